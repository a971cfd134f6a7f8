#include "daemon/store/extent.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "daemon/store/trim.h"

enum { MAPPED_RETRY_MS = 500 };

static struct store *store_of(const struct extent *extent)
{
    return extent->arena->volume->store;
}

struct extent *extent_at(const struct volume *volume, uint64_t addr)
{
    struct extent *extent =
        arena_find(&volume->arenas[block_addr_tier(addr)], block_addr_extent(addr));
    return extent && extent->state == EXTENT_IN_USE ? extent : NULL;
}

/* Every count of live bytes changes here. */
static void count_bytes(struct extent *extent, int64_t change)
{
    struct volume_usage *usage = &extent->arena->volume->usage;
    const struct cache_policy *policy = &extent->group->policy;
    extent->live_bytes += (uint32_t)change;
    usage->cached_bytes += (uint64_t)change;
    usage->pinned_bytes += policy->pinned ? (uint64_t)change : 0;
    usage->memory_bytes += extent->arena->tier->number == 0 ? (uint64_t)change : 0;
    if (policy->quota)
        policy->quota->used += (uint64_t)change;
}

static void link_to_group(struct extent *extent, struct eviction_group *group)
{
    extent->group = group;
    extent->repeat_mark = group->repeat_bytes;
    DL_APPEND(group->extents, extent);
    group->extent_count++;
    group->extent_bytes += extent->size;
}

static void unlink_from_group(struct extent *extent)
{
    struct eviction_group *group = extent->group;
    DL_DELETE(group->extents, extent);
    group->extent_count--;
    group->extent_bytes -= extent->size;
    extent->group = NULL;
}

void extent_join(struct extent *extent, struct eviction_group *group)
{
    struct store *store = store_of(extent);
    *extent = (struct extent){
        .arena = extent->arena,
        .number = extent->number,
        .size = extent->size,
        .is_huge = extent->is_huge,
        .needs_renewal = extent->needs_renewal,
        .may_have_remains = extent->may_have_remains,
        .state = EXTENT_IN_USE,
        .oldest_fetch_ms = UINT64_MAX,
        .position = store->extent_count,
    };
    extent->born_at = extent->touched_at = clock_ns();
    APPEND(store->extents, store->extent_count) = extent;
    link_to_group(extent, group);
}

void extent_change_group(struct extent *extent, struct eviction_group *group)
{
    int64_t bytes = extent->live_bytes;
    group->read_at = MAX(group->read_at, extent->group->read_at);
    count_bytes(extent, -bytes);
    extent_close(extent);
    unlink_from_group(extent);
    link_to_group(extent, group);
    count_bytes(extent, bytes);
}

void extent_enqueue(struct extent *extent, struct extent **queue)
{
    if (extent->queue == queue)
        return;
    extent_dequeue(extent);
    extent->queue = queue;
    DL_APPEND2(*queue, extent, queue_prev, queue_next);
}

void extent_dequeue(struct extent *extent)
{
    if (extent->queue)
        DL_DELETE2(*extent->queue, extent, queue_prev, queue_next);
    extent->queue = NULL;
}

void extent_forget_blocks(struct extent *extent)
{
    count_bytes(extent, -(int64_t)extent->live_bytes);
    free(extent->blocks);
    extent->blocks = NULL;
    extent->block_count = 0;
}

static void take_out_of_use(struct extent *extent)
{
    struct store *store = store_of(extent);
    assert(extent->state == EXTENT_IN_USE && extent->busy == 0);
    extent_forget_blocks(extent);
    extent_dequeue(extent);
    extent_close(extent);
    extent_absorb_slack(extent);
    unlink_from_group(extent);
    struct extent *last = store->extents[--store->extent_count];
    store->extents[last->position = extent->position] = last;
}

static void punch(struct tier_job *job)
{
    struct extent *extent = CONTAINER_OF(job, struct extent, job);
    extent->job_error = arena_punch(extent) ? 0 : -EBUSY;
}

static void on_punched(struct tier_job *job)
{
    struct extent *extent = CONTAINER_OF(job, struct extent, job);
    extent->arena->busy--;
    extent->arena->volume->wiping.jobs--;
    extent->arena->tier->extent_bytes += extent->size;
    if (extent->job_error)
        DL_APPEND(store_of(extent)->orphans, extent);
    else
        arena_remove(extent);
}

/* While the job runs, the extent does not count against its tier, so that its room can be given out
 * at once. Its number stays taken. */
void extent_release(struct extent *extent)
{
    struct arena *arena = extent->arena;
    extent->state = EXTENT_ORPHAN;
    if (arena_is_mapped(extent)) {
        DL_APPEND(store_of(extent)->orphans, extent);
        return;
    }
    arena->busy++;
    arena->volume->wiping.jobs++;
    arena->tier->extent_bytes -= extent->size;
    extent->job = (struct tier_job){ .run = punch, .done = on_punched };
    tier_run(arena->tier, &extent->job);
}

/* An arena that is about to be closed or replaced must become idle, so it gets no more jobs. */
void extents_release_orphans(struct store *store)
{
    struct extent *extent, *next, *orphans = store->orphans;
    store->orphans = NULL;
    DL_FOREACH_SAFE(orphans, extent, next)
        if (extent->arena->is_lost || extent->arena->volume->is_quiesced)
            DL_APPEND(store->orphans, extent);
        else
            extent_release(extent);
}

void extent_take_spare(struct extent *extent)
{
    assert(extent->state == EXTENT_SPARE);
    DL_DELETE(extent->arena->tier->spares, extent);
}

static void discard(struct extent *extent)
{
    if (extent->state == EXTENT_IN_USE)
        take_out_of_use(extent);
    else if (extent->state == EXTENT_SPARE)
        extent_take_spare(extent);
    else
        DL_DELETE(store_of(extent)->orphans, extent);
    arena_remove(extent);
}

void extents_close_arena(struct arena *arena)
{
    assert(arena->busy == 0);
    for (size_t i = 0; i < arena->segment_count; i++) {
        for (size_t j = 0; j < SEGMENT_EXTENTS; j++)
            if (arena->segments[i]->extents[j])
                discard(arena->segments[i]->extents[j]);
        arena_free_segment(arena->segments[i]);
    }
    free(arena->segments);
    arena->segments = NULL;
    arena->segment_count = arena->first_with_room = 0;
    if (arena->file.fd >= 0)
        tier_close_fd(arena->tier, arena->file.fd);
    arena->file = (struct arena_file){ .fd = -1 };
}

void extent_enter(struct extent *extent)
{
    extent->busy++;
    extent->arena->busy++;
}

void extent_leave(struct extent *extent)
{
    extent->busy--;
    extent->arena->busy--;
    if (extent->arena->busy == 0) /* until then, more writes follow, and each tick stamps it */
        arena_stamp(extent->arena);
    extent_review(extent);
}

void extent_review(struct extent *extent)
{
    if (extent->busy > 0)
        return;
    if (extent->live_bytes == 0) {
        take_out_of_use(extent);
        extent_release(extent);
    } else if (extent->is_mixed ||
               extent->live_bytes + BLOCK_ALIGNMENT * extent->block_count < extent->fill / 2) {
        extent_enqueue(extent, &store_of(extent)->to_compact);
    }
}

void extent_add_block(struct extent *extent, struct extent_block block,
                      const struct block_slot *slot)
{
    APPEND(extent->blocks, extent->block_count) = block;
    extent->oldest_fetch_ms = MIN(extent->oldest_fetch_ms, (uint64_t)slot->fetched_ms);
    count_bytes(extent, block.length);
}

bool extent_next_block(const struct extent *extent, struct block_cursor *cursor)
{
    const struct index *ix = extent->arena->volume->ix;
    while (cursor->next < extent->block_count) {
        const struct extent_block *block = cursor->block = &extent->blocks[cursor->next++];
        cursor->slot = index_block_slot(ix, index_record(ix, block->file), block->block);
        uint64_t addr = cursor->slot ? cursor->slot->addr : BLOCK_ADDR_NONE;
        if (block_addr_is_cached(addr) &&
            (addr & ~BLOCK_ADDR_STATE) == extent_addr(extent, block->offset))
            return true;
    }
    return false;
}

bool extent_find_block(const struct extent *extent, uint32_t offset, uint64_t checksum, size_t hint,
                       struct block_cursor *cursor)
{
    for (size_t i = 0; i < extent->block_count; i++) {
        cursor->next = (hint + i) % extent->block_count;
        if (extent->blocks[cursor->next].offset == offset && extent_next_block(extent, cursor) &&
            cursor->block->offset == offset && cursor->slot->checksum == checksum)
            return true;
    }
    return false;
}

bool extent_block_key(const struct extent *extent, const struct extent_block *block,
                      struct block_key *key)
{
    const struct index *ix = extent->arena->volume->ix;
    struct text text = TEXT_ON(key->text);
    return index_key(ix, index_record(ix, block->file), &text);
}

void extent_withdraw(struct extent *extent, struct block_slot *slot, uint32_t length,
                     uint64_t new_addr)
{
    atomic_store_explicit(&slot->addr, new_addr, memory_order_release);
    count_bytes(extent, -(int64_t)length);
    extent->may_have_remains = true;
}

static void drop_slot(struct volume *volume, struct block_slot *slot, uint32_t length)
{
    struct extent *extent = block_addr_is_cached(slot->addr) ? extent_at(volume, slot->addr) : NULL;
    if (extent) {
        extent_withdraw(extent, slot, length, BLOCK_ADDR_NONE);
        extent_review(extent);
    }
}

void block_drop(struct volume *volume, const struct record *file, uint64_t block,
                struct block_slot *slot)
{
    FOR_EACH_PIECE(volume->ix, slot, piece)
        drop_slot(volume, &piece->slot, block_length(file->size, piece_number(piece, block)));
    drop_slot(volume, slot, block_length(file->size, block));
}

void extent_withdraw_all(struct extent *extent, uint64_t new_addr)
{
    for (struct block_cursor at = { 0 }; extent_next_block(extent, &at);)
        extent_withdraw(extent, at.slot, at.block->length, new_addr);
}

bool extent_evict(struct extent *extent)
{
    uint64_t now = clock_ms();
    struct eviction_group *group = extent->group;
    if (arena_is_mapped(extent)) {
        extent->mapped_until = now + MAPPED_RETRY_MS;
        extent->touched_at = clock_ns();
        return false;
    }
    extent_withdraw_all(extent, BLOCK_ADDR_EVICTED);
    group->was_evicted_as_idle |= group->read_at && group_is_idle(group, now);
    store_of(extent)->evictions++;
    take_out_of_use(extent);
    if (extent->size < BLOCK_SIZE || extent->is_spliced) {
        extent_release(extent);
        return true;
    }
    extent->state = EXTENT_SPARE;
    extent->needs_renewal = true;
    DL_APPEND(extent->arena->tier->spares, extent);
    return true;
}
