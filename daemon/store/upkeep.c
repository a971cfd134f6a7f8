/* daemon/store/upkeep.c: the store's periodic work, and the removal of what nobody uses. */
#include <dirent.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/store/mover.h"
#include "daemon/store/repair.h"
#include "daemon/store/space.h"
#include "daemon/store/wipe.h"

enum { TICK_MS_MAX = 500 }; /* a longer gap means that the daemon was paused, and not the disk */

static void expire(struct extent *extent, uint64_t cutoff)
{
    extent->oldest_fetch_ms = UINT64_MAX;
    for (struct block_cursor at = { 0 }; extent_next_block(extent, &at);)
        if (at.slot->fetched_ms <= cutoff)
            extent_withdraw(extent, at.slot, at.block->length, BLOCK_ADDR_NONE);
        else
            extent->oldest_fetch_ms = MIN(extent->oldest_fetch_ms, (uint64_t)at.slot->fetched_ms);
    extent_review(extent);
}

static void expire_group(struct eviction_group *group, uint64_t wall)
{
    uint64_t ttl = group->policy.ttl_ms;
    struct extent *extent, *next;
    if (ttl == 0 || ttl > wall)
        return;
    DL_FOREACH_SAFE(group->extents, extent, next)
        if (extent->oldest_fetch_ms <= wall - ttl && !extent->is_mixed)
            expire(extent, wall - ttl);
}

/* Programs read a tier themselves, and would hang on a stalled one. They ask the daemon about an
 * unverified block, so it can fetch that block anew, and the others stay for when the disk is back.
 */
static void mark_unverified(const struct store *store, const struct tier *tier)
{
    for (size_t i = 0; i < store->extent_count; i++) {
        const struct extent *extent = store->extents[i];
        for (struct block_cursor at = { 0 };
             extent->arena->tier == tier && extent_next_block(extent, &at);)
            at.slot->addr = extent_addr(extent, at.block->offset) | BLOCK_ADDR_UNVERIFIED;
    }
}

void store_tick(struct store *store)
{
    uint64_t now = clock_ms();
    FOR_EACH_TIER(store, tier)
        if (tier_tick(tier, MIN(now - store->ticked_at, TICK_MS_MAX)))
            mark_unverified(store, tier);
    store->ticked_at = now;
    for (struct eviction_group *group = store->groups; group; group = group->next)
        expire_group(group, clock_wall_ms());
    for (struct volume *volume = store->volumes; volume; volume = volume->next)
        if (volume->is_recovered && !volume->is_quiesced)
            repair_watch(volume);
    for (struct volume *volume = store->volumes; volume; volume = volume->next)
        if (volume->is_recovered)
            wipe_advance(volume);
    extents_release_orphans(store);
    space_trim(store);
    groups_forget_empty(store, NULL, clock_ms());
    mover_run(store);
    page_caches_tick(store);
}

struct removal {
    struct tier_job job;
    uint64_t *ids; /* those that stay: first the mounts and their users, then the volumes */
    size_t count, mount_count;
};

/* A disk that the user named may hold other things, so only what looks like accel's is removed. */
static bool looks_ours(const char *directory, const char *name)
{
    return access(PATH_OF("%s/%s/arena", directory, name), F_OK) == 0 ||
           access(PATH_OF("%s/%s/" CODE_DIR_PREFIX "%s", directory, name, name), F_OK) == 0;
}

static void remove_unused_in(const struct removal *removal, const char *directory, bool is_shared)
{
    DIR *dir = opendir(directory);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        const char *name = entry->d_name, *rest = name;
        uint64_t id = 0;
        size_t i = 0;
        if (!text_take_hex(&rest, &id) || *rest)
            continue;
        while (i < removal->count && removal->ids[i] != id)
            i++;
        if (i == removal->count && (!is_shared || looks_ours(directory, name)))
            remove_tree(PATH_OF("%s/%s", directory, name));
        else if (i >= removal->mount_count) /* the volume has outlived the mount of its id */
            remove_tree(PATH_OF("%s/%s/" CODE_DIR_PREFIX "%s", directory, name, name));
    }
    if (dir)
        closedir(dir);
}

static void remove_from_tier(struct tier_job *job)
{
    remove_unused_in(CONTAINER_OF(job, struct removal, job), job->tier->path,
                     !job->tier->is_private);
}

static void on_removed(struct tier_job *job)
{
    struct removal *removal = CONTAINER_OF(job, struct removal, job);
    free(removal->ids);
    free(removal);
}

void store_remove_unused(struct store *store, const uint64_t *ids, size_t count)
{
    FOR_EACH_TIER(store, tier) {
        struct removal *removal = NEW(struct removal);
        removal->job = (struct tier_job){ remove_from_tier, on_removed, .is_ordered = true };
        for (size_t i = 0; i < count; i++)
            APPEND(removal->ids, removal->count) = ids[i];
        for (const struct user_directory *each = store->user_directories; each; each = each->next)
            APPEND(removal->ids, removal->count) = each->id;
        removal->mount_count = removal->count;
        for (const struct volume *volume = store->volumes; volume; volume = volume->next)
            APPEND(removal->ids, removal->count) = volume->config.id;
        if (tier->number == 0)
            remove_unused_in(removal, PATH_OF("%s/mounts", store->run_dir), false);
        tier_run(tier, &removal->job);
    }
}
