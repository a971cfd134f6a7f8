#include "daemon/prefetch/dataset_prefetch.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/iterator.h"

#define COST_MIN (4 * KiB)
#define EARNING_SIZE_MAX (256 * KiB) /* a miss in a large file earns fewer blocks */
#define CREDIT_MAX GiB

enum {
    JOBS_MAX = 64,
    FIRST_MISSES = 4, /* are ignored: they are often an index or labels, from elsewhere */
    ROUND_FIRST = 8,
    ROUND_MAX = 32, /* misses; `top` is the directory that holds those of the last round */
    FILES_PER_MISS_FIRST = 4,
    FILES_PER_MISS_MAX = 64,
    MISSES_BEFORE_NEW_PASS = 64,
    TYPES_MAX = 8,
    LARGER_MAX = 16,
    SKIP_COST = 64,
    STEPS_PER_TURN = 1024,
    LISTING_PAGES = 2,
    CREDIT_LIFE_MS = 500,
    LIFE_MS = 60000,
};

struct dataset_prefetch {
    struct prefetcher *prefetcher;
    uint64_t job, missed_at;
    unsigned references; /* the table's, and one for each load */

    char *top, *recent; /* `recent` holds the misses of this round; either may be NULL */
    unsigned misses, round_left, round_length, misses_outside;
    uint64_t types[TYPES_MAX], largest;
    unsigned type_count, files_per_miss;
    uint64_t credit;

    char key[PATH_MAX]; /* the cursor */
    uint64_t block;
    unsigned passes_left; /* how often the cursor may still come to the end of `top` */
    unsigned misses_since_end;
    uint64_t asked_to_list; /* a hash of the directory */
    bool may_list_more;
    UT_hash_handle hh;
};

struct loading {
    struct waiter waiter;
    struct dataset_prefetch *prefetch;
};

uint64_t file_type_of(const char *key)
{
    const char *dot = strrchr(basename(key), '.');
    size_t length = dot && isalpha((unsigned char)dot[1]) ? strlen(dot) : 0;
    return index_hash(dot ? dot : "", dot && !strchr(dot, '-') ? length : 0) | 1;
}

static void release(struct dataset_prefetch *prefetch)
{
    if (--prefetch->references > 0)
        return;
    free(prefetch->top);
    free(prefetch->recent);
    free(prefetch);
}

static void forget(struct prefetcher *prefetcher, struct dataset_prefetch *prefetch)
{
    TABLE_REMOVE(prefetcher->dataset_prefetches, prefetch);
    release(prefetch);
}

static struct dataset_prefetch *prefetch_for(struct prefetcher *prefetcher, const struct miss *miss)
{
    struct dataset_prefetch *prefetch;
    HASH_FIND(hh, prefetcher->dataset_prefetches, &miss->job, sizeof miss->job, prefetch);
    if (prefetch && prefetch->misses_outside < FIRST_MISSES)
        return prefetch;
    unsigned misses = prefetch ? FIRST_MISSES : 0;
    if (prefetch || HASH_COUNT(prefetcher->dataset_prefetches) >= JOBS_MAX)
        forget(prefetcher, prefetch ? prefetch : prefetcher->dataset_prefetches);
    prefetch = NEW(struct dataset_prefetch);
    prefetch->prefetcher = prefetcher;
    prefetch->job = miss->job;
    prefetch->references = 1;
    prefetch->misses = misses;
    prefetch->round_left = prefetch->round_length = ROUND_FIRST;
    HASH_ADD(hh, prefetcher->dataset_prefetches, job, sizeof prefetch->job, prefetch);
    return prefetch;
}

static void rewind_cursor(struct dataset_prefetch *prefetch)
{
    memcpy(prefetch->key, prefetch->top, strlen(prefetch->top) + 1);
    prefetch->block = 0;
}

static void end_round(struct dataset_prefetch *prefetch)
{
    char *old = prefetch->top;
    prefetch->top = prefetch->recent;
    prefetch->recent = NULL;
    bool widens = !old || !path_below(prefetch->top, old);
    if (widens)
        prefetch->files_per_miss = FILES_PER_MISS_FIRST;
    if (!old || !path_below(prefetch->key, prefetch->top)) {
        rewind_cursor(prefetch);
        prefetch->passes_left = 1;
    } else if (widens) {
        prefetch->passes_left = 2;
    }
    prefetch->round_length = widens ? ROUND_FIRST : MIN(2 * prefetch->round_length, ROUND_MAX);
    prefetch->round_left = prefetch->round_length;
    free(old);
}

static bool is_like_the_misses(const struct dataset_prefetch *prefetch, const char *key,
                               uint64_t size)
{
    uint64_t type = file_type_of(key);
    for (unsigned i = 0; i < MIN(prefetch->type_count, TYPES_MAX); i++)
        if (prefetch->types[i] == type)
            return size <= MAX(LARGER_MAX * prefetch->largest, BLOCK_SIZE);
    return false;
}

void dataset_prefetch_note_miss(struct prefetcher *prefetcher, const struct miss *miss)
{
    struct dataset_prefetch *prefetch = prefetch_for(prefetcher, miss);
    prefetch->missed_at = clock_ms();
    if (++prefetch->misses <= FIRST_MISSES)
        return;
    prefetch->largest = MAX(prefetch->largest, miss->file->size);
    if (!is_like_the_misses(prefetch, miss->key, 0))
        prefetch->types[prefetch->type_count++ % TYPES_MAX] = file_type_of(miss->key);
    if (!prefetch->recent)
        prefetch->recent = xstrdup(miss->key);
    prefetch->recent[path_common_length(prefetch->recent, miss->key)] = '\0';
    bool is_outside = prefetch->top && !path_below(miss->key, prefetch->top);
    prefetch->misses_outside = is_outside ? prefetch->misses_outside + 1 : 0;
    if (--prefetch->round_left == 0)
        end_round(prefetch);
    if (!prefetch->top || is_outside)
        return;

    uint64_t size = MIN(MAX(miss->file->size, COST_MIN), EARNING_SIZE_MAX);
    prefetch->credit = MIN(prefetch->credit + prefetch->files_per_miss * size, CREDIT_MAX);
    prefetch->files_per_miss += prefetch->files_per_miss < FILES_PER_MISS_MAX;
    prefetch->may_list_more = true;
    if (prefetch->passes_left == 0 && ++prefetch->misses_since_end >= MISSES_BEFORE_NEW_PASS)
        prefetch->passes_left = 1;
}

static void on_loaded(struct waiter *waiter, const struct outcome *outcome)
{
    struct loading *loading = CONTAINER_OF(waiter, struct loading, waiter);
    if (outcome->error)
        loading->prefetch->credit = 0;
    release(loading->prefetch);
    free(loading);
}

static void spend(struct dataset_prefetch *prefetch, uint64_t cost)
{
    prefetch->credit -= MIN(cost, prefetch->credit);
}

static void load_block(struct dataset_prefetch *prefetch, struct record *file)
{
    struct fetch_request request = { .key = prefetch->key,
                                     .job = prefetch->job,
                                     .group_length = MIN(
                                         strlen(prefetch->top),
                                         path_parent_length(prefetch->key, strlen(prefetch->key))),
                                     .if_no_room = FETCH_NOT,
                                     .room = ROOM_UNUSED,
                                     .background = true,
                                     .unhurried = true };
    struct loading *loading = NEW(struct loading);
    *loading = (struct loading){ { .wake = on_loaded }, prefetch };
    int err = fetch_block(prefetch->prefetcher->fetcher, &request, file, prefetch->block,
                          &loading->waiter);
    if (err == -EINPROGRESS)
        prefetch->references++;
    else
        free(loading);
    /* When there is no room for other nodes' blocks, each node still loads the ones that it
     * owns. */
    if (err == -ENOSPC && !peer_group_owns(metadata_peers(prefetch->prefetcher->metadata),
                                           prefetch->key, prefetch->block))
        err = 0;
    spend(prefetch, err == -ENOSPC ? UINT64_MAX
                    : err == 0     ? SKIP_COST
                                   : MAX(block_length(file->size, prefetch->block), COST_MIN));
    prefetch->block += err != -ENOSPC;
}

/* Each miss pays for a few more pages of a directory that holds the cursor up. */
static void list_for(struct dataset_prefetch *prefetch, size_t length)
{
    uint64_t hash = index_hash(prefetch->key, length);
    bool is_new = prefetch->asked_to_list != hash;
    if (!is_new && !prefetch->may_list_more)
        return;
    metadata_prefetch_listing(prefetch->prefetcher->metadata, prefetch->key, length, LISTING_PAGES);
    spend(prefetch, is_new ? COST_MIN : 0);
    prefetch->asked_to_list = hash;
    prefetch->may_list_more = false;
}

/* Returns false if it has to wait for a listing. */
static bool take_step(struct dataset_prefetch *prefetch)
{
    const struct metadata *metadata = prefetch->prefetcher->metadata;
    struct text key = { prefetch->key, strlen(prefetch->key), sizeof prefetch->key, false };
    struct record *file = metadata_find(metadata, key.data, key.length);
    if (metadata_may_prefetch(metadata, key.data, file) &&
        prefetch->block < block_count(file->size) &&
        is_like_the_misses(prefetch, key.data, file->size)) {
        load_block(prefetch, file);
        return true;
    }
    struct iterator_step step = metadata_next(metadata, strlen(prefetch->top), &key);
    if (step.is_blocked) {
        list_for(prefetch, step.unlisted);
    } else if (step.record) {
        prefetch->block = 0;
        spend(prefetch, SKIP_COST);
    } else {
        rewind_cursor(prefetch);
        prefetch->passes_left--;
        prefetch->misses_since_end = 0;
    }
    return !step.is_blocked;
}

void dataset_prefetch_advance(struct prefetcher *prefetcher)
{
    for (struct dataset_prefetch *prefetch = prefetcher->dataset_prefetches; prefetch;
         prefetch = prefetch->hh.next) {
        if (prefetch->credit > 0 && prefetch->missed_at + CREDIT_LIFE_MS <= clock_ms())
            prefetch->credit = 0;
        unsigned most = fetcher_loads_at_once(prefetcher->fetcher);
        for (unsigned steps = 0; steps < STEPS_PER_TURN && prefetch->credit > 0 &&
                                 prefetch->passes_left > 0 && prefetch->references <= most &&
                                 !fetcher_is_crowded(prefetcher->fetcher) && take_step(prefetch);
             steps++)
            continue;
    }
}

void dataset_prefetch_tick(struct prefetcher *prefetcher, bool ends_all)
{
    uint64_t now = clock_ms();
    struct dataset_prefetch *prefetch, *next;
    HASH_ITER(hh, prefetcher->dataset_prefetches, prefetch, next)
        if (!prefetcher->is_enabled || ends_all || prefetch->missed_at + LIFE_MS <= now)
            forget(prefetcher, prefetch);
}
