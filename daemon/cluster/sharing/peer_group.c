/* daemon/cluster/sharing/peer_group.c: joins the reads, the listing cache and the invalidations of
 * one dataset. */
#include "daemon/cluster/peer_group.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/cluster/messages.h"
#include "daemon/cluster/sharing/invalidations.h"
#include "daemon/cluster/sharing/peer_read.h"

enum { AGE_MIN_MS = 2000 }; /* the index keeps whole seconds, so it cannot prove a lower age */

struct peer_group {
    struct peer_group_config config;
    struct peer_group_counters counters;
    struct freshness freshness;
    struct peer_reader reader;
    struct listing_cache *listings;
    struct invalidation_log *invalidations;
};

static void submit_listing(struct peer_group *peers, struct query *query)
{
    peer_reader_submit(&peers->reader, query, &(struct block_request){ 0 });
}

static void outdate(struct peer_group *peers, const char *key)
{
    freshness_outdate(&peers->freshness, key);
}

struct peer_group *peer_group_open(const struct peer_group_config *config)
{
    static const struct relay relay = { submit_listing, peer_group_hurry, outdate };
    struct peer_group *peers = NEW(struct peer_group);
    peers->config = *config;
    peers->freshness.metadata = config->metadata;
    peers->listings = listing_cache_open(&peers->freshness);
    peers->invalidations = invalidations_open(config->cluster, config->source);
    peers->reader = (struct peer_reader){ &peers->config, &peers->freshness, peers->listings,
                                          .counters = &peers->counters };
    metadata_set_peers(config->metadata, peers, &relay);
    return peers;
}

void peer_group_set_timeout(struct peer_group *peers, uint64_t timeout_ms)
{
    peers->reader.timeout_ms = timeout_ms;
}

void peer_group_tick(struct peer_group *peers)
{
    peer_group_ring_changed(peers);
    listing_cache_tick(peers->listings);
}

void peer_group_ring_changed(struct peer_group *peers)
{
    peer_reader_tick(&peers->reader);
    invalidations_tick(peers->invalidations);
}

void peer_group_member_up(struct peer_group *peers, const struct member *member)
{
    invalidations_member_up(peers->invalidations, member);
}

void peer_group_stop(struct peer_group *peers)
{
    peer_reader_stop(&peers->reader);
    listing_cache_stop(peers->listings);
    invalidations_stop(peers->invalidations);
}

void peer_group_close(struct peer_group *peers)
{
    if (!peers)
        return;
    listing_cache_close(peers->listings);
    free(peers->invalidations);
    free(peers);
}

bool peer_group_owns(const struct peer_group *peers, const char *key, uint64_t block)
{
    const struct member *owners[POLICY_REPLICAS_MAX];
    unsigned count = peers ? block_owners(&peers->config, key, block, owners) : 0;
    for (unsigned i = 0; i < count; i++)
        if (owners[i]->is_self)
            return true;
    return count == 0;
}

bool peer_group_needs_version(const struct peer_group *peers, const char *key)
{
    struct ufs_request read = { UFS_READ, .key = key };
    return peers && cluster_size(peers->config.cluster) > 1 &&
           (!peers->config.shares_names ||
            freshness_max_age_ms(&peers->freshness, &read) < AGE_MIN_MS);
}

void peer_group_read(struct peer_group *peers, struct query *query,
                     const struct block_request *block)
{
    peer_reader_submit(&peers->reader, query, block);
}

void peer_group_replicate(struct peer_group *peers, const char *key,
                          const struct block_request *block)
{
    peer_reader_replicate(&peers->reader, key, block);
}

void peer_group_serve_listing(struct peer_group *peers, struct rpc_request *request,
                              struct rpc_message message)
{
    if (peers->config.shares_names)
        listing_cache_serve(peers->listings, request, message);
    else
        rpc_reply(request, -EINVAL, (struct rpc_message){ 0 });
}

uint64_t peer_group_notify(struct peer_group *peers, const char *key,
                           enum invalidation invalidation)
{
    if (!peers)
        return 0;
    freshness_note_change(&peers->freshness, key, invalidation == INVALIDATE_TREE);
    return invalidations_send(peers->invalidations, key, invalidation);
}

bool peer_group_is_acknowledged(struct peer_group *peers, uint64_t sequence)
{
    return !peers || invalidations_are_delivered(peers->invalidations, sequence);
}

void peer_group_await(struct peer_group *peers, struct waiter *waiter)
{
    invalidations_await(peers->invalidations, waiter);
}

int peer_group_take_invalidations(struct peer_group *peers, struct rpc_message message,
                                  invalidation_visitor *also, void *context)
{
    if (message.body_size == 0)
        return -EINVAL;
    const char *cursor = message.body, *end = cursor + message.body_size;
    struct keyset trees = { 0 };
    bool is_valid = true;
    for (unsigned count = 0; cursor < end; count++) {
        unsigned char invalidation = (unsigned char)*cursor++;
        const char *key = take_text(&cursor, end, PATH_MAX);
        is_valid = key && invalidation < N_INVALIDATIONS && count < INVALIDATIONS_MAX &&
                   (!*key || path_is_key(key, strlen(key)));
        if (!is_valid)
            break;
        struct metadata *metadata = peers->config.metadata;
        bool may_have_closed =
            invalidation == INVALIDATE_STORED && metadata_may_have_closed(metadata, key);
        if (invalidation == INVALIDATE_TREE ||
            (may_have_closed && record_is_listable(metadata_find(metadata, key, strlen(key)))))
            keyset_add(&trees, key);
        freshness_note_change(&peers->freshness, key, invalidation == INVALIDATE_TREE);
        metadata_invalidate(metadata, key, invalidation);
        if (may_have_closed)
            metadata_look_up(metadata, key, NULL);
        also(context, key, invalidation);
    }
    metadata_invalidate_below(peers->config.metadata, &trees);
    keyset_clear(&trees);
    return is_valid ? 0 : -EINVAL;
}

uint64_t peer_group_source_id(const struct peer_group *peers)
{
    return peers->config.source;
}

struct peer_group_counters peer_group_counters(const struct peer_group *peers)
{
    return peers ? peers->counters : (struct peer_group_counters){ 0 };
}

void peer_group_count_served(struct peer_group *peers, uint64_t bytes)
{
    peers->counters.peer_served_bytes += bytes;
}
