/* daemon/metadata/state.h: one dataset's metadata. Private to daemon/metadata. */
#pragma once

#include "daemon/metadata/index_writer.h"
#include "daemon/metadata/metadata.h"
#include "daemon/metadata/turns.h"

struct metadata {
    struct index_writer index;
    uv_loop_t *loop;
    struct ufs *ufs;
    struct peer_group *peers; /* NULL outside a cluster; else `relay` is set too */
    const struct relay *relay;
    char *name;
    uint32_t ttl, listing_ttl;
    bool lists_ahead, is_closing;
    struct manifest *manifest; /* or NULL */
    enum ufs_attributes attributes;

    struct metadata *closed; /* which has what this one must not; or NULL */
    struct metadata *open;   /* the other way round; the two share one source */
    void (*withdrawn)(void *context);
    struct link_read *link_reads;

    struct lookup *lookups; /* the requests that are under way */
    struct list_dir *dir_lists;
    struct list_flat *flat_lists;
    struct list_ahead *list_aheads;
    unsigned flat_list_count, later_range_count, warnings;

    struct outage {
        uint64_t asking_since, certain_until;
        bool is_logged;
    } outage;
    struct snapshot {
        struct work work;
        bool is_running;
        const char *path;
        int index_fd;
        int64_t result; /* its size, or a negative errno */
        uint64_t index_state, heap_end, table, not_before;
    } snapshot;
    struct huge_index {
        struct work work;
        bool is_running;
        const struct store *store;
        int index_fd;
        uint64_t start, end;
    } huge_index;
    struct turns *turns;
    uint64_t compact_after, prune_after, pruned_size, pruned_evictions;
};

/* For a reply that has come, since many may come at once. After a stop there are no more turns, so
 * it is then woken from inside this call. */
static inline void metadata_take_turn(struct metadata *metadata, struct waiter *waiter)
{
    if (metadata->is_closing)
        waiter->wake(waiter, &(struct outcome){ 0 });
    else
        turns_wait(metadata->turns, waiter);
}
