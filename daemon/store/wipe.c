#include "daemon/store/wipe.h"

#include "base/alloc.h"
#include "daemon/store/trim.h"

enum { PATIENCE_MS = 3000 };

struct wipe_job {
    struct tier_job job;
    struct extent *extent;
    struct extent_range *gaps;
    size_t count;
    bool may_write, is_wiped;
};

static void wipe_gaps(struct tier_job *job)
{
    struct wipe_job *wipe = CONTAINER_OF(job, struct wipe_job, job);
    wipe->is_wiped = true;
    for (size_t i = 0; i < wipe->count; i++)
        wipe->is_wiped &= arena_wipe(wipe->extent, wipe->gaps[i], wipe->may_write);
}

static void wake_if_done(struct volume *volume)
{
    struct wiping *wiping = &volume->wiping;
    if ((!wiping->is_due && wiping->jobs == 0) || volume->is_quiesced ||
        clock_ms() >= wiping->gives_up_at)
        waiters_wake(&wiping->waiters, &(struct outcome){ 0 });
}

/* An extent that cannot be changed in place is given up, and is freed whole as soon as it may be.
 */
static void on_wiped(struct tier_job *job)
{
    struct wipe_job *wipe = CONTAINER_OF(job, struct wipe_job, job);
    struct extent *extent = wipe->extent;
    struct volume *volume = extent->arena->volume;
    if (!wipe->is_wiped)
        extent_withdraw_all(extent, BLOCK_ADDR_NONE);
    volume->wiping.jobs--;
    extent_leave(extent);
    wake_if_done(volume);
    free(wipe->gaps);
    free(wipe);
}

static int compare_starts(const void *a, const void *b)
{
    uint32_t x = ((const struct extent_range *)a)->start;
    uint32_t y = ((const struct extent_range *)b)->start;
    return (x > y) - (x < y);
}

/* The padding after a block is too short to have held one, and is left alone. */
static void find_gaps(struct wipe_job *wipe)
{
    struct extent_range *live = xmalloc((wipe->extent->block_count + 1) * sizeof *live);
    size_t count = 0;
    for (struct block_cursor at = { 0 }; extent_next_block(wipe->extent, &at);)
        live[count++] =
            (struct extent_range){ at.block->offset, at.block->offset + at.block->length };
    qsort(live, count, sizeof *live, compare_starts);
    live[count++] = (struct extent_range){ BLOCK_SIZE, BLOCK_SIZE };
    uint32_t start = 0;
    for (size_t i = 0; i < count; start = live[i++].end)
        if (live[i].start >= start + BLOCK_ALIGNMENT)
            APPEND(wipe->gaps, wipe->count) = (struct extent_range){ start, live[i].start };
    free(live);
}

/* Returns false if it has to wait for a block that is being written to the extent. */
static bool wipe_extent(struct extent *extent)
{
    extent_close(extent);
    if (extent->busy > extent->loans)
        return false;
    struct wipe_job *wipe = NEW(struct wipe_job);
    *wipe = (struct wipe_job){ { .run = wipe_gaps, .done = on_wiped }, .extent = extent };
    find_gaps(wipe);
    extent->may_have_remains = false;
    if (wipe->count == 0) {
        free(wipe);
        return true;
    }
    extent->arena->volume->wiping.jobs++;
    extent_enter(extent);
    wipe->may_write = !extent->loans && !extent->is_spliced;
    tier_submit(extent->arena->tier, &wipe->job);
    return true;
}

static void release_spares(struct arena *arena)
{
    struct extent *extent, *next;
    DL_FOREACH_SAFE(arena->tier->spares, extent, next)
        if (extent->arena == arena) {
            extent_take_spare(extent);
            extent_release(extent);
        }
}

/* Returns whether no extent is left for a later pass. */
static bool wipe_all(struct volume *volume)
{
    bool is_complete = true;
    for (unsigned i = 0; i < volume->store->tier_count; i++)
        if (!volume->arenas[i].is_lost)
            release_spares(&volume->arenas[i]);
    FOR_EACH_EXTENT(volume, extent)
        if (extent->may_have_remains && !extent->arena->is_lost)
            is_complete &= wipe_extent(extent);
    return is_complete;
}

void wipe_advance(struct volume *volume)
{
    struct wiping *wiping = &volume->wiping;
    if (wiping->is_due && !volume->is_quiesced)
        wiping->is_due = !wipe_all(volume);
    wake_if_done(volume);
}

/* With no waiter it may be called in the middle of a change to the index, so it starts nothing. */
void volume_wipe(struct volume *volume, struct waiter *waiter)
{
    struct wiping *wiping = &volume->wiping;
    wiping->is_due = true;
    if (!waiter)
        return;
    if (!wiping->waiters)
        wiping->gives_up_at = clock_ms() + PATIENCE_MS;
    waiters_add(&wiping->waiters, waiter);
    wipe_advance(volume);
}
