/* daemon/store/state.h: the store, its volumes and its quotas. Private to daemon/store. */
#pragma once

#include "daemon/store/arena.h"
#include "daemon/store/blocks.h"

struct quota {
    char *name;
    uint64_t limit, used, reserved;
    uint64_t dirty; /* of staged files; a part of `reserved` */
    struct quota *next;
};

struct user_directory {
    uint64_t id, mount_id;
    uid_t user;
    struct user_directory *next;
};

struct store {
    char *run_dir;
    int run_lock; /* only to tell whether the run directory has been deleted; or -1 */
    struct tier tiers[TIERS_MAX];
    unsigned tier_count;
    enum eviction_kind eviction;
    struct store_hooks hooks;
    uint64_t collect_after, evictions, ticked_at;
    uint64_t staged_bytes; /* a part of the first disk tier's overhead */
    struct volume *volumes;
    struct eviction_group *groups;
    struct quota *quotas;
    struct copy *copies; /* least recently used first */

    struct extent **extents; /* all that belong to a group, in no order */
    size_t extent_count, scan_cursor;
    struct extent *orphans;

    struct thread_pool *collapsers; /* see huge_pages.h */
    _Atomic bool huge_pages;
    bool has_collapsed;

    struct extent *to_promote; /* read lately from a slower tier */
    struct extent *to_compact; /* mostly dead, or holding blocks of several policies */
    unsigned blocks_moving;
    uint64_t lent_extents;
    struct user_directory *user_directories; /* see copies.h */
};

struct volume {
    struct store *store;
    struct volume_config config;
    const struct index *ix;
    struct arena arenas[TIERS_MAX];
    struct eviction_group *groups; /* by name */
    struct volume_usage usage;
    uint64_t index_bytes, snapshot_bytes, counter_bytes, changes;
    uint64_t *mount_ids;
    size_t mount_count;
    char *snapshot_path;
    unsigned index_tier;
    unsigned policy_version; /* rises when cache policies may have changed */
    bool is_recovered;       /* it has taken over what an earlier daemon left */
    _Atomic bool is_quiesced;
    struct wiping {
        bool is_due;
        unsigned jobs; /* that wipe an extent, or free one */
        uint64_t gives_up_at;
        struct waiter *waiters;
    } wiping;
    struct volume *prev, *next;
};

#define FOR_EACH_TIER(store, each) /* NOLINTNEXTLINE(bugprone-macro-parentheses) */ \
    for (__auto_type each = (store)->tiers; each < (store)->tiers + (store)->tier_count; each++)

static inline struct cache_policy volume_policy(const struct volume *volume, const char *key,
                                                uint64_t block)
{
    struct cache_policy policy;
    volume->config.cache_policy_of(volume->config.context, key, block, &policy);
    return policy;
}

static inline uint64_t *volume_find_mount(const struct volume *volume, uint64_t mount_id)
{
    for (size_t i = 0; i < volume->mount_count; i++)
        if (volume->mount_ids[i] == mount_id)
            return &volume->mount_ids[i];
    return NULL;
}
