#include "daemon/store/index_binding.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include "daemon/store/huge_pages.h"
#include "daemon/store/repair.h"
#include "daemon/store/trim.h"

#define SMALL_INDEX (256 * KiB) /* stays in the run directory even with no memory tier */

/* A run directory on a disk may have been through a power cut, so only a tmpfs is trusted. */
struct volume_identity volume_identity(const struct volume *volume)
{
    const struct arena_file *memory = &volume->arenas[0].file;
    struct statfs fs;
    struct volume_identity identity = {
        .id = volume->config.id,
        .epoch = volume->config.epoch,
        .trusts_memory =
            memory->is_stamped && fstatfs(memory->fd, &fs) == 0 && fs.f_type == TMPFS_MAGIC,
        .starts_empty = !volume->store->tiers[1].runs_inline,
    };
    for (unsigned i = 0; i < TIERS_MAX; i++)
        identity.arena_ids[i] = volume->arenas[i].file.id;
    return identity;
}

/* Takes on an extent that an earlier daemon filled. Nothing more is packed into it, because a
 * snapshot may lack blocks that a reader of the live index is still copying. */
static struct extent *recover_extent(struct volume *volume, struct record *file, uint64_t block,
                                     const struct block_slot *slot)
{
    struct arena *arena = &volume->arenas[block_addr_tier(slot->addr)];
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    if (arena->file.fd < 0 ||
        extent_position(block_addr_extent(slot->addr)) >= arena->file.length ||
        !index_key(volume->ix, file, &key))
        return NULL;
    struct extent *extent = arena_add(arena, block_addr_extent(slot->addr));
    if (!extent)
        return NULL;
    struct cache_policy policy = volume_policy(volume, buffer, block);
    extent_join(extent, group_get(volume, buffer, strnlen(buffer, slot->group_length), &policy));
    return extent;
}

static void adopt(struct volume *volume, struct record *file, uint64_t block,
                  struct block_slot *slot)
{
    if (!block_addr_is_cached(slot->addr))
        return;
    struct extent_block adopted = { index_ref_of(volume->ix, file), block_length(file->size, block),
                                    block, block_addr_offset(slot->addr) };
    struct extent *extent = extent_at(volume, slot->addr);
    bool fits = adopted.offset + adopted.length <= BLOCK_SIZE;
    if (!extent && fits && !volume->is_recovered)
        extent = recover_extent(volume, file, block, slot);
    if (!extent || !fits) {
        slot->addr = BLOCK_ADDR_NONE;
        return;
    }
    extent->fill = MAX(extent->fill, ALIGN_UP(adopted.offset + adopted.length, BLOCK_ALIGNMENT));
    extent_add_block(extent, adopted, slot);
}

static void free_unknown_extents(struct arena *arena)
{
    for (uint32_t number = 0; (number = arena_next_with_data(arena, number)) != NO_EXTENT;
         number++) {
        if (arena_find(arena, number))
            continue;
        struct extent *extent = arena_add(arena, number);
        if (!extent)
            return;
        extent_release(extent);
    }
}

void volume_bind(struct volume *volume, const struct index *ix)
{
    volume->ix = ix;
    FOR_EACH_EXTENT(volume, extent) {
        extent->bytes_before_binding = extent->live_bytes;
        extent_forget_blocks(extent);
    }
    for (uint64_t i = 0; i <= ix->slot_mask; i++) {
        struct record *file = index_record(ix, (index_ref)ix->slots[i]);
        if (!file)
            continue;
        FOR_EACH_BLOCK_SLOT(ix, file, block, slot) {
            adopt(volume, file, block, slot);
            FOR_EACH_PIECE(ix, slot, piece)
                adopt(volume, file, piece_number(piece, block), &piece->slot);
        }
    }
    FOR_EACH_EXTENT(volume, extent) {
        extent->may_have_remains |= extent->live_bytes != extent->bytes_before_binding;
        extent_review(extent);
    }
    if (volume->is_recovered)
        return;
    volume->is_recovered = true;
    FOR_EACH_EXTENT(volume, extent) {
        extent_close_recovered(extent);
        huge_pages_request(extent);
    }
    for (unsigned i = 0; i < volume->store->tier_count; i++)
        if (volume->arenas[i].file.fd >= 0)
            free_unknown_extents(&volume->arenas[i]);
    volume_reclassify(volume);
    repair_watch(volume);
}

uint64_t volume_changes(const struct volume *volume)
{
    return volume->changes;
}

uint64_t volume_tier_size(const struct volume *volume, unsigned tier)
{
    return volume->store->tiers[tier].size;
}

bool volume_makes_huge_pages(const struct volume *volume)
{
    return volume->store->huge_pages;
}

bool volume_index_fits_in_memory(const struct volume *volume, uint64_t bytes)
{
    const struct tier *memory = &volume->store->tiers[0];
    uint64_t of_others = memory->overhead - (volume->index_tier == 0 ? volume->index_bytes : 0);
    return bytes <= SMALL_INDEX || of_others + bytes <= memory->size / 2;
}

void volume_charge_index(struct volume *volume, unsigned tier, uint64_t bytes)
{
    volume->store->tiers[volume->index_tier].overhead -= volume->index_bytes;
    volume->store->tiers[tier].overhead += bytes;
    volume->index_tier = tier;
    volume->index_bytes = bytes;
}

void volume_charge_snapshot(struct volume *volume, uint64_t bytes)
{
    volume->store->tiers[1].overhead += bytes - volume->snapshot_bytes;
    volume->snapshot_bytes = bytes;
}
