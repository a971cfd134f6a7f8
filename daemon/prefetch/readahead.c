#include "daemon/prefetch/readahead.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/metadata/iterator.h"
#include "daemon/prefetch/dataset_prefetch.h"
#include "daemon/prefetch/window.h"

#define DEPTH_MAX (256 * MiB)
#define DEPTH_LEAP (24 * MiB)           /* saves a round trip of growing */
#define DEPTH_IN_SMALL_CACHE (32 * MiB) /* most of it then waits on the heap */

enum {
    READAHEADS_MAX = 128,
    DEPTH_FACTOR = 3,
    CACHE_SHARE = 4,
    NAMES_SKIPPED_MAX = 64,
    LISTING_PAGES = 4,
    /* Among few files, a shuffled reader soon reads any guess by chance. So a guess holds only
     * until the dataset has had this many other misses, and small files need several good guesses
     * in a row. */
    NEXT_SMALL_FILE_MISSES_MAX = 16,
    NEXT_LARGE_FILE_MISSES_MAX = 3, /* since a large file causes only one or two */
    NEXT_BLOCK_MISSES_MAX = 64,
    SMALL_FILE_GUESSES = 3,
    FILES_BEFORE_EVICTING = 3, /* good guesses, before the next file may evict anything */
};

struct readahead {
    struct prefetch_window window;
    char *scope;
    unsigned guesses_needed, files_entered;
    uint64_t front_version; /* of the file that is being read */
    uint64_t reached_at_miss;
    uint64_t block;         /* the next one of the file that `key` names */
    uint64_t only_type;     /* of large files, which may have small ones between them; or 0 */
    uint64_t asked_to_list; /* a hash of the directory */
    char key[PATH_MAX];
};

static struct readahead *readahead_of(struct prefetch_window *window)
{
    return CONTAINER_OF(window, struct readahead, window);
}

static bool is_running(const struct readahead *readahead)
{
    return readahead->guesses_needed == 0 && readahead->window.read_in_order > 0;
}

static void list_for(struct readahead *readahead, size_t length)
{
    uint64_t hash = index_hash(readahead->key, length);
    bool is_worth_it =
        readahead->window.read_in_order > BLOCK_SIZE || length > strlen(readahead->scope);
    if (!is_running(readahead) || !is_worth_it || readahead->asked_to_list == hash)
        return;
    readahead->asked_to_list = hash;
    metadata_prefetch_listing(readahead->window.prefetcher->metadata, readahead->key, length,
                              LISTING_PAGES);
}

static void extend(struct prefetch_window *window)
{
    struct readahead *readahead = readahead_of(window);
    const struct metadata *metadata = window->prefetcher->metadata;
    struct text key = { readahead->key, strlen(readahead->key), sizeof readahead->key, false };
    struct record *file = metadata_find(metadata, key.data, key.length);
    for (int skipped = 0; !metadata_may_prefetch(metadata, key.data, file) ||
                          readahead->block >= block_count(file->size);
         skipped++) {
        struct iterator_step step = skipped < NAMES_SKIPPED_MAX ? metadata_next(metadata, 0, &key)
                                                                : (struct iterator_step){ 0 };
        if (step.is_blocked)
            list_for(readahead, step.unlisted);
        if (!(file = step.record))
            return;
        bool is_wanted = !readahead->only_type || readahead->only_type == file_type_of(key.data);
        readahead->block = is_wanted ? 0 : UINT64_MAX;
    }
    window_add(window, key.data, file->version, readahead->block,
               block_length(file->size, readahead->block));
    readahead->block++;
}

static bool permits(struct prefetch_window *window, const struct window_entry *entry,
                    uint64_t ahead, struct fetch_request *request)
{
    const struct readahead *readahead = readahead_of(window);
    size_t scope_length = strlen(readahead->scope);
    if (scope_length < path_parent_length(entry->key, strlen(entry->key)))
        request->group_length = scope_length; /* one eviction group for all of its directories */
    if (readahead->files_entered < FILES_BEFORE_EVICTING &&
        entry->version != readahead->front_version) {
        request->room = ROOM_UNUSED;
        request->if_no_room = FETCH_NOT;
    }
    uint64_t most =
        MIN(MAX(window_capacity(window) / CACHE_SHARE, DEPTH_IN_SMALL_CACHE), DEPTH_MAX);
    bool is_past_header = readahead->only_type && window->read_in_order >= 2 * BLOCK_SIZE;
    uint64_t depth =
        MIN(MAX(DEPTH_FACTOR * window->read_in_order, is_past_header ? DEPTH_LEAP : 0), most);
    window->lag = MAX(depth / 2, BLOCK_SIZE);
    request->is_far_ahead = prefetch_is_far_ahead(window->prefetcher, ahead);
    return is_running(readahead) && ahead <= depth && path_below(entry->key, readahead->scope);
}

static bool reached(struct prefetch_window *window, const struct window_entry *entry,
                    uint64_t job UNUSED)
{
    struct readahead *readahead = readahead_of(window);
    uint64_t misses = window->prefetcher->misses - readahead->reached_at_miss;
    bool is_prompt = misses <= (entry->block > 0       ? NEXT_BLOCK_MISSES_MAX
                                : readahead->only_type ? NEXT_LARGE_FILE_MISSES_MAX
                                                       : NEXT_SMALL_FILE_MISSES_MAX);
    if (entry == window->pending) {
        if (!is_prompt)
            return false;
        readahead->guesses_needed -= readahead->guesses_needed > 0;
    }
    /* A shuffled reader also comes to each file in the end, so only a prompt read counts. */
    readahead->files_entered += is_prompt && entry->block == 0 && entry->position > window->front;
    if (entry->position > window->front)
        readahead->front_version = entry->version;
    if (entry->position > window->front || is_running(readahead))
        readahead->reached_at_miss = window->prefetcher->misses;
    readahead->scope[path_common_length(readahead->scope, entry->key)] = '\0';
    return true;
}

static void free_readahead(struct prefetch_window *window)
{
    window->prefetcher->readahead_count--;
    free(readahead_of(window)->scope);
    free(readahead_of(window));
}

static const struct window_kind readahead_kind = { extend, permits, reached, free_readahead,
                                                   .life_ms = 30000 };

/* Shuffled reads start a window at every miss, and those must not push out one that is running. */
static void make_room(struct prefetcher *prefetcher)
{
    struct prefetch_window *window, *victim = NULL;
    DL_FOREACH(prefetcher->windows, window) {
        if (window->kind == &readahead_kind && (!victim || window->used_at < victim->used_at))
            victim = window;
        if (window->kind == &readahead_kind && !is_running(readahead_of(window))) {
            victim = window;
            break;
        }
    }
    if (victim)
        window_end(victim);
}

static struct readahead *new_readahead(struct prefetcher *prefetcher, const struct miss *miss)
{
    if (prefetcher->readahead_count >= READAHEADS_MAX)
        make_room(prefetcher);
    prefetcher->readahead_count++;
    struct readahead *readahead = NEW(struct readahead);
    readahead->window = (struct prefetch_window){ .kind = &readahead_kind,
                                                  .prefetcher = prefetcher,
                                                  .job = miss->job };
    readahead->scope = xstrdup(miss->key);
    bool is_large = miss->file->size > BLOCK_SIZE;
    readahead->only_type = is_large ? file_type_of(miss->key) : 0;
    readahead->guesses_needed = is_large ? 0 : SMALL_FILE_GUESSES;
    readahead->front_version = miss->file->version;
    readahead->reached_at_miss = prefetcher->misses;
    memcpy(readahead->key, miss->key, strlen(miss->key) + 1);
    window_begin(&readahead->window);
    return readahead;
}

void readahead_start_after_mapping(struct prefetcher *prefetcher, const struct miss *miss)
{
    struct readahead *readahead = new_readahead(prefetcher, miss);
    readahead->block = block_count(miss->file->size);
    readahead->window.read_in_order = miss->file->size;
}

void readahead_start(struct prefetcher *prefetcher, const struct miss *miss)
{
    struct readahead *readahead = new_readahead(prefetcher, miss);
    /* A read from the start of a file already suggests a sequential reader, so that block is an
     * entry too. */
    readahead->block = miss->offset == 0 ? 0 : block_count(miss->offset + MAX(miss->length, 1));
    if (miss->offset == 0) {
        extend(&readahead->window);
        readahead->window.pending = NULL;
    }
}

void readahead_stop(struct prefetcher *prefetcher, uint64_t job, uint64_t version)
{
    struct prefetch_window *window, *next;
    DL_FOREACH_SAFE(prefetcher->windows, window, next)
        if (window->kind == &readahead_kind && window->job == job &&
            readahead_of(window)->front_version == version)
            window_end(window);
}
