/* daemon/store/store.h: the tiers, and the cached blocks in them.
 *
 * A volume is one dataset's part of every tier. The store knows a block by its slot in the
 * dataset's index, and nothing else changes that slot. Blocks that are read together, and have the
 * same cache policy, form an eviction group. Each group fills extents of its own, and an extent is
 * evicted whole. blocks.h stores and reads blocks, and index_binding.h ties a volume to its index.
 *
 * Threading: the loop thread only. Each tier has threads for its file calls, and each `done` runs
 *            later, on the loop thread, exactly once.
 * Failures:  a tier that fails or hangs costs fetches, and never fails a read. */
#pragma once

#include <uv.h>

#include "base/files.h"
#include "base/thread_pool.h"
#include "base/waiter.h"
#include "ipc/index.h"
#include "policy/policy.h"

struct store;
struct volume;
struct quota;

struct store_hooks {
    void (*collect_touches)(void *context); /* called before the store chooses what to evict */
    void *context;
    uint64_t (*mount_id)(const struct policy_mount *mount); /* called for writable mounts alone */
};

/* Locks each disk tier, and logs the sizes that it picks where the policy has none. */
int store_open(uv_loop_t *loop, const char *run_dir, const struct policy *policy,
               struct store_hooks hooks, struct store **out, struct error_text *why);

/* Ends the start-up. Until this call the store may block on a disk, and after it, it does not. A
 * volume that is opened later starts empty, and opens its disk tiers in the background. */
void store_begin_serving(struct store *store);

/* Does the background work. Call it a few times a second. */
void store_tick(struct store *store);

/* Copies the memory tier to the lasting disks, as far as their free room and a few seconds allow.
 * It blocks, so call it only at a stop, once every volume is idle. */
void store_flush_to_disk(struct store *store);
void store_close(struct store *store); /* after every volume, once the loop has run dry */

/* A reload may change sizes and the eviction policy. The check fails if the disks differ. */
int store_check_policy(const struct store *store, const struct policy *policy,
                       struct error_text *why);
void store_apply_policy(struct store *store, const struct policy *policy);

/* Removes the directories, in the tiers and in the run directory's mounts/, of every id that is
 * neither in `ids` nor that of an open volume. */
void store_remove_unused(struct store *store, const uint64_t *ids, size_t count);

/* The threads for all work that may block on that tier's file system. */
struct thread_pool *store_threads(const struct store *store, unsigned tier);

void store_close_fd(struct store *store, unsigned tier, int fd); /* in the background */

/* Whether work on that tier has not come back for some seconds. */
bool store_tier_is_stalled(const struct store *store, unsigned tier);

/* Returns the quota of this name, with a new limit. It lives as long as the store. */
struct quota *store_quota(struct store *store, const char *name, uint64_t limit);
uint64_t quota_limit(const struct quota *quota);

uint64_t store_capacity(const struct store *store); /* for blocks, over all tiers */
uint64_t store_evictions(const struct store *store);

/* The capacity that a file takes when it is packed with others of its size. */
uint64_t store_footprint(uint64_t file_size);

struct tier_report {
    const char *path;
    bool is_memory, holds_blocks;
    uint64_t size, used, huge_bytes;
};
bool store_report_tier(const struct store *store, unsigned tier, struct tier_report *report);

struct cache_policy {
    bool pinned;
    bool is_foreign;     /* another node owns the block, so it is the first to go */
    uint64_t ttl_ms;     /* 0 for none */
    struct quota *quota; /* or NULL */
};

struct volume_config {
    uint64_t id, epoch; /* the id names the volume's directory in each tier */
    struct access_scope access;
    void (*cache_policy_of)(void *context, const char *key, uint64_t block,
                            struct cache_policy *policy);
    void *context;
};

int volume_open(struct store *store, const struct volume_config *config, struct volume **out,
                struct error_text *why);

/* Stops its background work. The volume may be closed once it is idle. */
void volume_quiesce(struct volume *volume);
bool volume_is_idle(const struct volume *volume);
void volume_close(struct volume *volume);

/* A disk that does not answer within a moment gets the new access when it does. */
int volume_set_access(struct volume *volume, const struct access_scope *access,
                      struct error_text *why);

/* Gives a mount a directory on the first disk, with the volume's access, for its real copies and
 * its pins. The copies that an earlier daemon left there are removed. */
void volume_add_mount(struct volume *volume, uint64_t mount_id);
void volume_remove_mount(struct volume *volume, uint64_t mount_id);

struct store *volume_store(const struct volume *volume);

/* Counts the clients' counter files against the memory tier. */
void volume_charge_counters(struct volume *volume, uint64_t bytes);

/* Both take a block address, and any value is safe. A touch reports a read. A block that is held is
 * not evicted for that long. */
void volume_touch(struct volume *volume, uint64_t addr);
void volume_hold(struct volume *volume, uint64_t addr, uint64_t ms);

void volume_drop_file(struct volume *volume, struct record *file);

/* Erases from the arenas what is left of every block that has been dropped. `waiter` may be NULL.
 * It is woken when that is done, or after a few seconds, and perhaps before this returns. Bytes
 * that a program has mapped go only when it unmaps them. */
void volume_wipe(struct volume *volume, struct waiter *waiter);

/* Drops the unpinned blocks and the real copies of each file that `chosen` picks, and the blocks of
 * files that have left the index. `chosen` may be NULL. */
typedef bool volume_filter(void *context, const char *key);
void volume_drop_where(struct volume *volume, volume_filter *chosen, void *context);

/* Asks again for the cache policy of every cached block, after it may have changed. */
void volume_reclassify(struct volume *volume);

struct volume_usage {
    uint64_t cached_bytes, pinned_bytes, memory_bytes;
};
struct volume_usage volume_usage(const struct volume *volume);
