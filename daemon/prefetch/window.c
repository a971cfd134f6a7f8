#include "daemon/prefetch/window.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "ipc/counters.h"

#define WEIGHT_MIN (16 * KiB) /* so that a window of tiny files has a bounded number of them */
#define LOADING_BYTES_MAX (256 * MiB)
#define NEAR (128 * MiB) /* a fast disk delivers this much between a few polls of the readers */

enum {
    ENTRIES_MAX = 32768,
    ENTRIES_PER_TURN = 1024,
    RANGE_STEP = 3, /* more than 1, since some entries are never seen to be read */
    FOLLOW_CLOSELY_MS = 2000,
    OVER_LIFE_MS = 30000,
    KEEP_ON_HEAP_MS = 10000
};

static struct volume *volume_of(const struct prefetcher *prefetcher)
{
    return metadata_volume(prefetcher->metadata);
}

uint64_t window_capacity(const struct prefetch_window *window)
{
    return store_capacity(volume_store(volume_of(window->prefetcher)));
}

static uint64_t weight_of(const struct window_entry *entry)
{
    return MAX(entry->length, WEIGHT_MIN);
}

static struct window_entry **chain_of(struct prefetcher *prefetcher, uint32_t block_id)
{
    return &prefetcher->chains[block_id % ENTRY_CHAINS];
}

struct window_entry *window_add(struct prefetch_window *window, const char *key, uint64_t version,
                                uint64_t block, uint32_t length)
{
    size_t size = strlen(key) + 1;
    struct window_entry *entry = xmalloc(sizeof *entry + size);
    *entry = (struct window_entry){ .window = window,
                                    .block_id = block_id_make(index_hash(key, size - 1), block),
                                    .length = length,
                                    .position = window->end,
                                    .version = version,
                                    .block = block };
    memcpy(entry->key, key, size);
    window->end += weight_of(entry);
    window->entry_count++;
    DL_APPEND(window->entries, entry);
    window->first_far = window->first_far ?: entry;
    DL_APPEND2(*chain_of(window->prefetcher, entry->block_id), entry, chain_prev, chain_next);
    return window->pending = entry;
}

static void count_loading(struct window_entry *entry, int change)
{
    entry->window->loading += (unsigned)change;
    entry->window->loading_bytes += (uint64_t)change * entry->length;
}

static void drop(struct prefetch_window *window, struct window_entry *entry)
{
    volume_unclaim(volume_of(window->prefetcher), entry->claim, entry->rank);
    DL_DELETE2(*chain_of(window->prefetcher, entry->block_id), entry, chain_prev, chain_next);
    if (window->first_far == entry)
        window->first_far = entry->next;
    LIST_TAKE_OUT(window->entries, entry);
    window->entry_count--;
    window->claims -= entry->claim.addr != BLOCK_ADDR_NONE;
    if (window->pending == entry)
        window->pending = NULL;
    if (!entry->is_loading) {
        free(entry);
        return;
    }
    count_loading(entry, -1);
    entry->window = NULL;
}

void window_drop_entries(struct prefetch_window *window)
{
    while (window->entries)
        drop(window, window->entries);
    window->front = window->end;
}

static void claim(struct window_entry *entry)
{
    struct prefetcher *prefetcher = entry->window->prefetcher;
    struct record *file = metadata_find(prefetcher->metadata, entry->key, strlen(entry->key));
    if (!file || file->kind != ENTRY_FILE || !block_exists(file->size, entry->block))
        return;
    entry->window->last_size = file->size;
    entry->claim = volume_claim(volume_of(prefetcher),
                                fetch_block_addr(prefetcher->fetcher, file, entry->block));
    entry->window->claims += entry->claim.addr != BLOCK_ADDR_NONE;
    if (entry->is_near)
        volume_read_ahead(volume_of(prefetcher), &entry->claim, entry->length);
}

/* A load that failed is not repeated here. Its reader will try again, and be told the error. */
static void on_loaded(struct waiter *waiter, const struct outcome *outcome UNUSED)
{
    struct window_entry *entry = CONTAINER_OF(waiter, struct window_entry, waiter);
    if (!entry->window) {
        free(entry);
        return;
    }
    count_loading(entry, -1);
    entry->is_loading = false;
    entry->window->is_due = true;
    claim(entry);
}

/* Returns false if there is no room. */
static bool start_load(struct window_entry *entry, const struct fetch_request *request)
{
    struct prefetcher *prefetcher = entry->window->prefetcher;
    struct record *file = metadata_find(prefetcher->metadata, entry->key, strlen(entry->key));
    int err = 0;
    entry->waiter.wake = on_loaded;
    if (record_is_cacheable(file) && block_exists(file->size, entry->block)) {
        err = fetch_block(prefetcher->fetcher, request, file, entry->block, &entry->waiter);
    } else if (!entry->version &&
               metadata_answer(prefetcher->metadata, entry->key).error == -EAGAIN) {
        fetch_unknown(prefetcher->fetcher, request, &entry->waiter);
        err = -EINPROGRESS;
    }
    if (err == 0)
        claim(entry);
    entry->is_loading = err == -EINPROGRESS;
    if (entry->is_loading)
        count_loading(entry, 1);
    return err != -ENOSPC;
}

static bool is_busy(const struct prefetch_window *window)
{
    return window->loading >= fetcher_loads_at_once(window->prefetcher->fetcher) ||
           window->loading_bytes >= LOADING_BYTES_MAX || window->entry_count >= ENTRIES_MAX ||
           fetcher_is_crowded(window->prefetcher->fetcher);
}

static void advance(struct prefetch_window *window)
{
    window->is_due = false;
    while (window->entries && window->entries->position < window->front &&
           (window->front - window->entries->position > window->lag ||
            window->entry_count >= ENTRIES_MAX))
        drop(window, window->entries);
    for (unsigned steps = 0; steps < ENTRIES_PER_TURN; steps++) {
        if (!window->pending)
            window->kind->extend(window);
        struct window_entry *entry = window->pending;
        if (!entry || is_busy(window))
            return;
        struct fetch_request request = { .key = entry->key,
                                         .job = window->job,
                                         .group_length = GROUP_OF_JOB,
                                         .if_no_room = FETCH_IF_HEAP_HAS_ROOM,
                                         .background = true };
        if (!window->kind->permits(window, entry, entry->position - window->front, &request) ||
            !start_load(entry, &request))
            return;
        window->pending = NULL;
    }
    window->is_due = true;
}

static void read_near_entries(struct prefetch_window *window)
{
    for (struct window_entry *entry;
         (entry = window->first_far) && entry->position < window->front + NEAR;
         window->first_far = entry->next) {
        entry->is_near = true;
        volume_read_ahead(volume_of(window->prefetcher), &entry->claim, entry->length);
    }
}

void windows_advance(struct prefetcher *prefetcher)
{
    struct prefetch_window *window, *next;
    DL_FOREACH_SAFE(prefetcher->windows, window, next) {
        if (window->is_due)
            advance(window);
        read_near_entries(window);
        if (window->is_over && !window->entries)
            window_end(window);
    }
    volume_send_read_ahead(volume_of(prefetcher));
}

enum read_kind { READ_PARTIAL, READ_IN_ORDER, READ_FINISHED };

static void reach(struct prefetch_window *window, struct window_entry *entry, enum read_kind kind)
{
    window->used_at = clock_ms();
    window->is_due = true;
    /* Neighbouring ranges share blocks and pieces, so this read may be for another entry, far
     * behind. Then it must neither move the window far, nor release this one. */
    uint64_t step = entry->is_reached ? 0 : RANGE_STEP * weight_of(entry);
    uint64_t most = entry->is_for_range ? window->front + step : UINT64_MAX;
    window->front = MAX(window->front, MIN(entry->position, most));
    entry->is_reached = true;
    if (kind != READ_PARTIAL && !entry->is_counted) {
        entry->is_counted = true;
        window->read_in_order += weight_of(entry);
    }
    if (window->pending == entry)
        window->pending = NULL;
    if (entry->is_for_range ? entry->position <= window->front && !entry->is_loading
                            : kind == READ_FINISHED)
        drop(window, entry);
}

/* If a window has a block twice, a read counts for its first entry. */
static bool note_read(struct prefetcher *prefetcher, uint64_t job, uint32_t block_id,
                      enum read_kind kind)
{
    uint64_t number = ++prefetcher->reads;
    bool found = false;
    struct window_entry *entry, *next;
    DL_FOREACH_SAFE2(*chain_of(prefetcher, block_id), entry, next, chain_next) {
        struct prefetch_window *window = entry->window;
        if (entry->block_id != block_id || window->last_read == number ||
            !window->kind->reached(window, entry, job))
            continue;
        window->last_read = number;
        found = true;
        reach(window, entry, kind);
    }
    return found;
}

bool windows_have(struct prefetcher *prefetcher, const char *key, uint64_t block)
{
    uint32_t block_id = block_id_make(index_hash(key, strlen(key)), block);
    const struct window_entry *entry;
    DL_SEARCH_SCALAR2(*chain_of(prefetcher, block_id), entry, block_id, block_id, chain_next);
    return entry != NULL;
}

bool windows_note_miss(struct prefetcher *prefetcher, const struct miss *miss)
{
    uint32_t block_id = block_id_make(index_hash(miss->key, strlen(miss->key)), miss->block);
    return note_read(prefetcher, miss->job, block_id,
                     miss->offset % BLOCK_SIZE == 0 ? READ_IN_ORDER : READ_PARTIAL);
}

void prefetch_note_touch(struct prefetcher *prefetcher, uint64_t job, uint64_t touch)
{
    note_read(prefetcher, job, touch_block_id(touch),
              touch & TOUCH_FINISHED ? READ_FINISHED : READ_PARTIAL);
}

bool prefetcher_follows_readers(const struct prefetcher *prefetcher)
{
    uint64_t now = clock_ms();
    const struct prefetch_window *window;
    DL_FOREACH(prefetcher->windows, window)
        if (window->entry_count > 2 && window->used_at + FOLLOW_CLOSELY_MS > now)
            return true;
    return false;
}

void window_begin(struct prefetch_window *window)
{
    window->used_at = clock_ms();
    window->is_due = true;
    DL_APPEND(window->prefetcher->windows, window);
}

void window_end(struct prefetch_window *window)
{
    window_drop_entries(window);
    LIST_TAKE_OUT(window->prefetcher->windows, window);
    window->kind->free(window);
}

/* A block that found no room must last until a slow reader gets to it. */
static void keep_on_heap(const struct prefetch_window *window, uint64_t now)
{
    if (window->used_at + KEEP_ON_HEAP_MS <= now ||
        !fetcher_has_unstored_blocks(window->prefetcher->fetcher))
        return;
    const struct window_entry *entry;
    DL_FOREACH(window->entries, entry)
        if (entry->position >= window->front && !entry->claim.addr && !entry->is_loading)
            fetch_keep_on_heap(window->prefetcher->fetcher, entry->key, entry->version,
                               entry->block);
}

void windows_tick(struct prefetcher *prefetcher, bool ends_all)
{
    uint64_t now = clock_ms();
    struct prefetch_window *window, *next;
    DL_FOREACH_SAFE(prefetcher->windows, window, next)
        if ((!prefetcher->is_enabled && !window->kind->is_asked_for) || ends_all ||
            window->used_at + (window->is_over ? OVER_LIFE_MS : window->kind->life_ms) <= now) {
            window_end(window);
        } else {
            window->is_due = true; /* room or a listing may have come */
            keep_on_heap(window, now);
        }
}
