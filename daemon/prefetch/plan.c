#include "daemon/prefetch/plan.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/units.h"
#include "daemon/prefetch/random_reads.h"
#include "daemon/prefetch/readahead.h"
#include "daemon/prefetch/window.h"
#include "ipc/counters.h"
#include "ipc/message.h"

#define DEPTH_MIN (16 * MiB)
#define DEPTH_FIRST_MAX GiB
#define SIZE_GUESS (128 * KiB)

enum {
    FIRST_SHARE = 8, /* of the cache, for all the plans of a dataset */
    LARGEST_SHARE = 3,
    SEARCH_NEAR = 65536, /* items */
    SEARCH_ALL_EVERY_MS = 100,
    JUMP_SLACK = 4096,
    ACTIVE_MS = 10000,
    KEPT_ITEMS = 4096, /* before the cursor, so that the plan can go back to them */
    STEP_BEHIND_MAX = 256,
    STEP_NEXT_MAX = 8,
    MISSES_BEHIND_MAX = 8,
};

struct plan_item {
    uint32_t key_offset : 31, has_range : 1, block_id;
};

struct plan {
    struct prefetch_window window;
    uint64_t name, upload;
    bool owner_reads; /* so the reads of other jobs say nothing about it */
    bool is_complete;

    char *keys; /* as they were sent, with their ranges */
    size_t keys_size;
    struct plan_item *items;
    size_t count;
    uint64_t freed; /* the items before the first one here */
    char *top;

    size_t cursor; /* the item, and the byte of its range, that the next entry is for */
    uint64_t done;
    bool has_asked;   /* for that item's file, which the index did not know */
    uint64_t reached; /* the rank of the foremost item that has been read */
    uint64_t depth;   /* in bytes; 0 until it has had to grow */
    bool is_at_depth;
    size_t far_miss; /* the item after one that was read far past the window; or 0 */
    uint64_t searched_at;
    uint64_t miss_behind;   /* the rank of the last item that missed after the window had left it */
    unsigned misses_behind; /* the weight of such items that were near each other */
};

static struct plan *plan_of(struct prefetch_window *window)
{
    return CONTAINER_OF(window, struct plan, window);
}

static uint64_t largest_depth(const struct prefetch_window *window)
{
    return window_capacity(window) / LARGEST_SHARE / window->prefetcher->plan_count;
}

static uint64_t depth_of(const struct plan *plan)
{
    uint64_t share =
        window_capacity(&plan->window) / FIRST_SHARE / plan->window.prefetcher->plan_count;
    uint64_t depth = MAX(plan->depth, MIN(MAX(share, DEPTH_MIN), DEPTH_FIRST_MAX));
    return MAX(MIN(depth, largest_depth(&plan->window)), 2 * BLOCK_SIZE);
}

static const char *key_of(const struct plan *plan, size_t item)
{
    return plan->keys + plan->items[item].key_offset;
}

static struct plan_range range_of(const struct plan *plan, size_t item)
{
    struct plan_range range = { 0 };
    if (plan->items[item].has_range)
        memcpy(&range, strchr(key_of(plan, item), '\0') + 1, sizeof range);
    range.offset = MIN(range.offset, OBJECT_SIZE_MAX);
    range.length = MIN(range.length ? range.length : UINT64_MAX, OBJECT_SIZE_MAX);
    return range;
}

static void move_cursor(struct plan *plan, size_t item, uint64_t done)
{
    plan->cursor = item;
    plan->done = done;
    plan->has_asked = false;
}

/* Adds the entry for the next bytes of the item's range, unless the file has no more. */
static struct window_entry *add_known(struct plan *plan, struct record *file)
{
    struct prefetcher *prefetcher = plan->window.prefetcher;
    const char *key = key_of(plan, plan->cursor);
    struct plan_range range = range_of(plan, plan->cursor);
    uint64_t offset = range.offset + plan->done, end = MIN(range.offset + range.length, file->size);
    if (offset >= end || !record_is_cacheable(file))
        return NULL;
    if (is_due(file->checked, clock_wall(), metadata_ttl(prefetcher->metadata)))
        metadata_renew(prefetcher->metadata, index_hash(key, strlen(key))); /* for its `open` */
    uint64_t block = offset / BLOCK_SIZE;
    if (random_reads_want_piece(prefetcher, file, end - range.offset) &&
        (block = fetch_find_block(prefetcher->fetcher, key, file, offset, 1)) == NO_BLOCK)
        block = piece_around(offset, end - offset);
    plan->done = block_end(file->size, block) - range.offset;
    struct window_entry *entry =
        window_add(&plan->window, key, file->version, block, block_length(file->size, block));
    entry->is_for_range =
        block_is_piece(block) || end < block_end(file->size, block) || offset > block_start(block);
    return entry;
}

/* A key that the index does not know is taken to be like the last file. After a small one, the plan
 * does not wait to see whether it has a second block. */
static void extend(struct prefetch_window *window)
{
    struct plan *plan = plan_of(window);
    for (; plan->cursor < plan->count; move_cursor(plan, plan->cursor + 1, 0)) {
        const char *key = key_of(plan, plan->cursor);
        struct answer answer = metadata_answer(window->prefetcher->metadata, key);
        uint64_t start = range_of(plan, plan->cursor).offset;
        struct window_entry *entry = NULL;
        if (answer.error == 0) {
            entry = add_known(plan, answer.record);
        } else if (answer.error == -EAGAIN && !plan->has_asked && plan->done == 0) {
            entry = window_add(window, key, 0, 0,
                               block_length(window->last_size ? window->last_size : SIZE_GUESS, 0));
            plan->has_asked = true;
            plan->done = BLOCK_SIZE - MIN(start, BLOCK_SIZE);
        } else if (answer.error == -EAGAIN && window->loading > 0 &&
                   (!window->last_size || window->last_size > BLOCK_SIZE || start >= BLOCK_SIZE)) {
            return;
        }
        if (entry) {
            entry->rank = (uint32_t)(plan->freed + plan->cursor + 1);
            return;
        }
    }
    window->is_over = plan->is_complete;
}

static bool permits(struct prefetch_window *window, const struct window_entry *entry,
                    uint64_t ahead, struct fetch_request *request)
{
    struct plan *plan = plan_of(window);
    window->lag = depth_of(plan);
    plan->is_at_depth = ahead >= window->lag;
    /* What is far off must not crowd the link, and slow down what is near. */
    if (plan->is_at_depth &&
        window->loading >= ufs_concurrency(metadata_ufs(window->prefetcher->metadata)) / 2)
        return false;
    request->group_length = strlen(plan->top);
    request->room = plan->is_at_depth ? ROOM_UNUSED : ROOM_OF_PLAN;
    /* While the window has claims, reading will free room. Without any, the cache has no room for
     * it at all, and its nearest blocks go through the heap. */
    if (plan->is_at_depth || ahead > DEPTH_MIN || window->claims > 0)
        request->if_no_room = FETCH_NOT;
    return !plan->is_at_depth || entry->version ||
           volume_has_unused_room(metadata_volume(window->prefetcher->metadata), entry->key,
                                  request->group_length, window->loading_bytes + BLOCK_SIZE);
}

static bool concerns(const struct plan *plan, uint64_t job)
{
    return !plan->owner_reads || job == plan->window.job;
}

static bool reached(struct prefetch_window *window, const struct window_entry *entry, uint64_t job)
{
    struct plan *plan = plan_of(window);
    plan->owner_reads |= job == window->job;
    if (concerns(plan, job))
        plan->reached = MAX(plan->reached, entry->rank);
    return concerns(plan, job);
}

static uint64_t size_of(const struct plan *plan)
{
    return plan->keys_size + plan->count * sizeof *plan->items;
}

static void free_plan(struct prefetch_window *window)
{
    struct plan *plan = plan_of(window);
    window->prefetcher->plan_count--;
    window->prefetcher->plan_bytes -= size_of(plan);
    free(plan->keys);
    free(plan->items);
    free(plan->top);
    free(plan);
}

static const struct window_kind plan_kind = { extend,    permits,           reached,
                                              free_plan, .life_ms = 600000, .is_asked_for = true };

static void deepen(struct plan *plan, uint64_t depth)
{
    plan->depth = MIN(MAX(depth, depth_of(plan)), largest_depth(&plan->window));
    plan->window.is_due = true;
}

static uint32_t first_block_id(const struct miss *miss)
{
    return block_id_make(index_hash(miss->key, strlen(miss->key)), 0);
}

static bool holds(const struct plan *plan, size_t item, const struct miss *miss)
{
    struct plan_range range = range_of(plan, item);
    return miss->offset - range.offset < range.length && strcmp(key_of(plan, item), miss->key) == 0;
}

/* Returns the first item from `first` up to `end` that holds this miss, or else `count`. */
static size_t search(const struct plan *plan, const struct miss *miss, size_t first, size_t end)
{
    uint32_t block_id = first_block_id(miss);
    for (size_t i = first; i < end; i++)
        if (plan->items[i].block_id == block_id && holds(plan, i, miss))
            return i;
    return plan->count;
}

/* Returns the nearest range that the window has left and that holds this miss, or else `count`. */
static size_t search_behind(const struct plan *plan, const struct miss *miss)
{
    const struct window_entry *oldest = plan->window.entries;
    size_t left = oldest ? MAX(oldest->rank - 1, plan->freed) - plan->freed : plan->cursor;
    uint32_t block_id = first_block_id(miss);
    for (size_t i = left; i-- > left - MIN(left, KEPT_ITEMS);)
        if (plan->items[i].block_id == block_id && plan->items[i].has_range && holds(plan, i, miss))
            return i;
    return plan->count;
}

static size_t search_ahead(struct plan *plan, const struct miss *miss)
{
    uint64_t now = clock_ms();
    size_t end = MIN(plan->count, plan->cursor + SEARCH_NEAR);
    if (plan->far_miss || plan->searched_at + SEARCH_ALL_EVERY_MS <= now) {
        plan->searched_at = now;
        end = plan->count;
    }
    return search(plan, miss, plan->cursor, end);
}

static void resume_at(struct plan *plan, size_t item, uint64_t done)
{
    move_cursor(plan, item, done);
    plan->reached = plan->freed + item + 1;
    plan->window.is_due = true;
}

/* Ranges share pieces and recur, so the window can mistake a read and overtake its readers. They
 * then miss on one item after another that it has left. */
static void turn_back(struct plan *plan, size_t found)
{
    uint64_t rank = plan->freed + found + 1, last = plan->miss_behind;
    if (rank == last)
        return;
    bool is_near = MAX(rank, last) - MIN(rank, last) < STEP_BEHIND_MAX;
    bool is_next = rank - last <= STEP_NEXT_MAX; /* which chance hardly explains */
    plan->miss_behind = rank;
    plan->misses_behind = is_near ? plan->misses_behind + (is_next ? MISSES_BEHIND_MAX / 2 : 1) : 1;
    if (plan->misses_behind < MISSES_BEHIND_MAX)
        return;
    plan->misses_behind = 0;
    window_drop_entries(&plan->window);
    plan->window.is_over = false;
    resume_at(plan, found, 0);
}

/* Workers read a batch each, so one may be well ahead of the others: then the window was too short.
 * Two misses that are further off, and near each other, mean that the job has skipped a part. */
static void catch_up(struct plan *plan, const struct miss *miss)
{
    struct prefetch_window *window = &plan->window;
    size_t found = search_ahead(plan, miss), last = plan->far_miss;
    if (last == found + 1 && range_of(plan, found).length <= BLOCK_SIZE)
        return; /* one record has missed twice, which is no more evidence than once */
    plan->far_miss = 0;
    /* Ranges overlap, so a miss may be in an item on either side. The nearer one is more likely. */
    size_t behind = search_behind(plan, miss);
    if (behind < plan->count &&
        (found == plan->count || plan->cursor - behind < found - plan->cursor)) {
        turn_back(plan, behind);
        return;
    }
    if (found == plan->count)
        return;
    window->used_at = clock_ms();
    struct plan_range range = range_of(plan, found);
    uint64_t size = MIN(miss->file->size, MAX(range.length, PIECE_UNIT));
    uint64_t done = block_end(miss->file->size, miss->block) - range.offset;
    uint64_t ahead = window->end - window->front + (found - plan->cursor) * size;
    if (found > plan->cursor && size <= BLOCK_SIZE && ahead < largest_depth(window)) {
        deepen(plan, 2 * ahead);
    } else if (found == plan->cursor ? done > plan->done
                                     : last && MAX(last, found) - MIN(last, found) < JUMP_SLACK) {
        if (found > plan->cursor || size > BLOCK_SIZE)
            window_drop_entries(window);
        resume_at(plan, found, done);
    } else if (found > plan->cursor) {
        plan->far_miss = found + 1;
    }
}

bool plans_note_miss(struct prefetcher *prefetcher, const struct miss *miss, bool was_foreseen)
{
    bool is_planned = false;
    for (struct prefetch_window *window = prefetcher->plan_count ? prefetcher->windows : NULL;
         window; window = window->next) {
        struct plan *plan = plan_of(window);
        if (window->kind != &plan_kind || !concerns(plan, miss->job) ||
            !path_below(miss->key, plan->top))
            continue;
        bool had_it = was_foreseen && window->last_read == prefetcher->reads;
        if (had_it && plan->is_at_depth)
            deepen(plan, depth_of(plan) + depth_of(plan) / 8);
        else if (!had_it)
            catch_up(plan, miss);
        is_planned |= window->used_at + ACTIVE_MS > clock_ms();
    }
    return is_planned;
}

static void expect(const struct plan *plan, size_t item)
{
    struct prefetcher *prefetcher = plan->window.prefetcher;
    const char *key = key_of(plan, item);
    struct record *file = metadata_find(prefetcher->metadata, key, strlen(key));
    if (!file || file->kind != ENTRY_FILE || !file->body)
        return;
    struct plan_range range = range_of(plan, item);
    /* Reads that hit all over a file would keep its read-ahead going, which a header has begun. */
    if (range.offset > 0)
        readahead_stop(prefetcher, plan->window.job, file->version);
    for (uint64_t offset = range.offset; offset < MIN(range.offset + range.length, file->size);) {
        uint64_t block = index_find_piece(metadata_index(prefetcher->metadata), file, offset, 1);
        block = block == NO_BLOCK ? offset / BLOCK_SIZE : block;
        volume_expect(metadata_volume(prefetcher->metadata),
                      fetch_block_addr(prefetcher->fetcher, file, block),
                      (uint32_t)(plan->freed + item + 1));
        offset = block_end(file->size, block);
    }
}

/* The window has its own copies of the keys before the cursor. */
static void free_passed_items(struct plan *plan)
{
    size_t passed = plan->cursor - MIN(plan->cursor, KEPT_ITEMS);
    if (passed < MAX(KEPT_ITEMS, plan->count / 2))
        return;
    uint32_t bytes = plan->items[passed].key_offset;
    plan->window.prefetcher->plan_bytes -= bytes + passed * sizeof *plan->items;
    memmove(plan->keys, plan->keys + bytes, plan->keys_size -= bytes);
    plan->count -= passed;
    for (size_t i = 0; i < plan->count; i++) {
        plan->items[i] = plan->items[passed + i];
        plan->items[i].key_offset -= bytes;
    }
    plan->freed += passed;
    plan->cursor -= passed;
    plan->far_miss = 0;
}

static const char *after_item(const struct plan_part *part, const char *key)
{
    return strchr(key, '\0') + 1 + (part->has_ranges ? sizeof(struct plan_range) : 0);
}

static void add_items(struct plan *plan, const struct plan_part *part)
{
    struct prefetcher *prefetcher = plan->window.prefetcher;
    prefetcher->plan_bytes -= size_of(plan);
    plan->keys = xrealloc(plan->keys, plan->keys_size + part->size + 1);
    memcpy(plan->keys + plan->keys_size, part->items, part->size);
    for (const char *key = part->items; key < part->items + part->size;
         key = after_item(part, key)) {
        size_t length = strlen(key);
        APPEND(plan->items, plan->count) = (struct plan_item){
            plan->keys_size + (size_t)(key - part->items),
            part->has_ranges,
            block_id_make(index_hash(key, length), 0),
        };
        if (!plan->top)
            plan->top = xstrndup(key, path_parent_length(key, length));
        plan->top[MIN(path_common_length(plan->top, key), path_parent_length(key, length))] = '\0';
        expect(plan, plan->count - 1);
    }
    plan->keys_size += part->size;
    prefetcher->plan_bytes += size_of(plan);
    plan->window.is_due = true;
}

/* A plan that a shell announced for some other job has no owner, so any job replaces it. */
static bool is_replaced_by(const struct plan *old, const struct plan_part *part)
{
    return old->name == part->name && concerns(old, part->job);
}

static struct plan *find_plan(struct prefetcher *prefetcher, const struct plan_part *part)
{
    struct prefetch_window *window, *next;
    DL_FOREACH_SAFE(prefetcher->windows, window, next) {
        if (window->kind != &plan_kind)
            continue;
        if (part->is_first && is_replaced_by(plan_of(window), part))
            window_end(window);
        else if (!part->is_first && plan_of(window)->upload == part->upload)
            return plan_of(window);
    }
    return NULL;
}

static bool has_valid_items(const struct plan_part *part)
{
    const char *key = part->items, *end = key + part->size;
    while (key < end && memchr(key, '\0', (size_t)(end - key)) && *key &&
           path_is_key(key, strlen(key)))
        key = after_item(part, key);
    return key == end;
}

/* With no entry left, the readers have also passed the items that named nothing. */
static int items_ahead(const struct plan *plan)
{
    uint64_t passed = plan->window.entries ? plan->reached : plan->freed + plan->cursor;
    return (int)(plan->freed + plan->count - passed);
}

int prefetch_plan(struct prefetcher *prefetcher, const struct plan_part *part,
                  struct error_text *why)
{
    if (!has_valid_items(part))
        return error_set(why, -EINVAL, "the plan has a path that is not clean");
    struct plan *plan = find_plan(prefetcher, part);
    if (part->is_first && part->size == 0) /* it has been withdrawn */
        return 0;
    if (!part->is_first && !plan)
        return error_set(why, -ESRCH, "the plan has been replaced or has ended; announce it again");
    if (plan)
        free_passed_items(plan);
    if (prefetcher->plan_bytes + part->size > PLAN_BYTES_MAX ||
        (!plan && prefetcher->plan_count == PLANS_MAX)) {
        if (plan)
            plan->is_complete = true;
        return error_set(why, -E2BIG,
                         "a mount follows at most %d plans with %s of paths; announce less at "
                         "once, or use `accel plan --stream`",
                         PLANS_MAX, SIZE_TEXT(PLAN_BYTES_MAX));
    }
    if (!plan) {
        plan = NEW(struct plan);
        plan->window = (struct prefetch_window){ .kind = &plan_kind,
                                                 .prefetcher = prefetcher,
                                                 .job = part->job };
        plan->name = part->name;
        plan->upload = part->upload;
        prefetcher->plan_count++;
        window_begin(&plan->window);
    }
    plan->is_complete = part->is_last;
    add_items(plan, part);
    return items_ahead(plan);
}
