#include "daemon/cluster/sharing/peer_read.h"

#include <xxhash.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "daemon/cluster/messages.h"

enum {
    HINTS_MAX = 4096,
    TRIES_MAX = 2,        /* the second is for another replica */
    SOURCE_MS_DECAY = 64, /* source_ms loses one part in this many at each tick */
};

enum read_state {
    READ_HELD, /* until the cluster has formed */
    READ_AT_PEER,
    READ_AT_SOURCE, /* the source's speed will show whether the peer was slow */
    READ_LOCAL,     /* a listing that this node owns */
};

struct peer_read {
    struct peer_reader *reader;
    struct query *query;
    struct block_request wanted;
    enum read_state state;
    struct rpc_call call;
    struct page_reader *page;
    uint64_t member;
    unsigned tries;
    bool is_relayed;
    uint32_t max_age_ms;
    uint64_t since, waited_ms; /* `since` restarts when somebody begins to wait */
    uint64_t delivered; /* the member's total before the wait; afterwards, its bytes during it */
    void (*done)(struct ufs_op *op);
    struct peer_read *prev, *next;
};

unsigned block_owners(const struct peer_group_config *config, const char *key, uint64_t block,
                      const struct member *owners[POLICY_REPLICAS_MAX])
{
    uint64_t of_file = XXH3_64bits_withSeed(key, strlen(key), config->source);
    block = block_whole(block); /* its owners have its pieces too */
    unsigned replicas = config->replicas_of(config->context, key);
    return cluster_owners(config->cluster, XXH3_64bits_withSeed(&block, sizeof block, of_file),
                          MIN(MAX(replicas, 1), POLICY_REPLICAS_MAX), owners);
}

static const struct member *listing_owner(const struct peer_group_config *config, const char *key)
{
    const struct member *owner = NULL;
    cluster_owners(config->cluster, XXH3_64bits_withSeed(key, strlen(key), config->source), 1,
                   &owner);
    return owner;
}

static bool is_block(const struct peer_read *read)
{
    return read->query->op.request.verb == UFS_READ;
}

static uint64_t *delivered_by(const struct peer_read *read)
{
    return &read->reader->delivered[read->member % ARRAY_LEN(read->reader->delivered)];
}

static struct query *end(struct peer_read *read)
{
    struct query *query = read->query;
    LIST_TAKE_OUT(read->reader->reads, read);
    query->peer_read = NULL;
    free(read);
    return query;
}

static void to_source(struct peer_read *read)
{
    struct ufs *ufs = metadata_ufs(read->reader->config->metadata);
    read->reader->counters->peer_fallbacks += read->tries > 0;
    rpc_cancel(&read->call);
    ufs_submit(ufs, &end(read)->op);
}

static void finish(struct peer_read *read, struct ufs_result result, uint32_t age)
{
    struct ufs *ufs = metadata_ufs(read->reader->config->metadata);
    bool is_stopped = read->reader->is_stopped;
    struct query *query = end(read);
    query->op.result = result;
    query->age = age;
    if (result.error || is_stopped)
        query->op.done(&query->op);
    else
        ufs_describe(ufs, &query->op);
}

/* An owner asks only the owners that rank before it. Other nodes spread their reads over all the
 * owners that are up. Returns NULL if the source must be asked. */
static const struct member *choose_for_block(struct peer_read *read)
{
    const struct member *owners[POLICY_REPLICAS_MAX];
    const struct peer_reader *reader = read->reader;
    unsigned count =
        block_owners(reader->config, read->query->op.request.key, read->wanted.block, owners);
    unsigned rank = 0;
    while (rank < count && !owners[rank]->is_self)
        rank++;
    read->is_relayed = rank < count;
    if (read->wanted.requester == REQUESTER_OWNER ||
        (read->wanted.requester == REQUESTER_PEER && rank == count))
        return NULL;
    uint64_t first = read->is_relayed ? 0 : cluster_self(reader->config->cluster)->id;
    for (unsigned i = 0; i < rank; i++)
        if (!owners[(first % rank + i) % rank]->down_reason)
            return owners[(first % rank + i) % rank];
    return NULL;
}

static size_t encode_block_request(const struct peer_reader *reader, const char *key,
                                   const struct block_request *wanted,
                                   const struct block_request_head *start, void *head)
{
    struct block_request_head *encoded = memcpy(head, start, sizeof *start);
    encoded->source = reader->config->source;
    encoded->version = wanted->version;
    encoded->block = wanted->block;
    encoded->group_length = (uint32_t)MIN(wanted->group_length, GROUP_LENGTH_UNKNOWN);
    encoded->flags |= wanted->is_speculative ? BLOCK_SPECULATIVE : 0;
    return (size_t)(stpcpy(encoded->key, key) + 1 - (char *)head);
}

static size_t encode_read(const struct peer_read *read, void *head)
{
    const struct ufs_op *op = &read->query->op;
    struct block_request_head start = { .job = op->job,
                                        .max_age_ms = read->max_age_ms,
                                        .flags = (op->background ? BLOCK_BACKGROUND : 0) |
                                                 (read->is_relayed ? BLOCK_RELAYED : 0) };
    return encode_block_request(read->reader, op->request.key, &read->wanted, &start, head);
}

static size_t encode_listing(const struct peer_read *read, void *head)
{
    const struct ufs_op *op = &read->query->op;
    struct listing_request_head *encoded = head;
    *encoded = (struct listing_request_head){ .source = read->reader->config->source,
                                              .max_age_ms = read->max_age_ms,
                                              .is_background = op->background,
                                              .is_flat = op->request.verb == UFS_LIST_FLAT,
                                              .has_cursor = op->request.cursor != NULL };
    char *cursor = stpcpy(encoded->text, op->request.key) + 1;
    return (size_t)(stpcpy(cursor, op->request.cursor ? op->request.cursor : "") + 1 -
                    (char *)head);
}

static bool take_block(struct peer_read *read, struct rpc_message reply)
{
    const struct wire_attr *head = reply.head;
    if (reply.head_size != sizeof *head || head->tag[UFS_TAG_MAX] || head->size > OBJECT_SIZE_MAX)
        return false;
    struct ufs_result result = { .attr = { .size = head->size,
                                           .mtime_ns = attr_time(head->mtime),
                                           .may_have_attributes = head->has_attributes },
                                 .data = reply.body,
                                 .size = reply.body_size };
    memcpy(result.attr.tag, head->tag, sizeof head->tag);
    const struct block_request *wanted = &read->wanted;
    bool is_wanted = wanted->version ? version_of(&result.attr) == wanted->version
                                     : head->age <= read->max_age_ms / 1000 + 1;
    if (!is_wanted || reply.body_size != (head->size ? block_length(head->size, wanted->block) : 0))
        return false;
    read->reader->counters->peer_bytes += reply.body_size;
    finish(read, result, wanted->version ? 0 : head->age);
    return true;
}

static bool take_page(struct peer_read *read, struct rpc_message reply)
{
    struct ufs_result page;
    uint32_t age_ms;
    if (!page_unpack(reply, &page, &age_ms) || age_ms > read->max_age_ms) {
        ufs_result_free(&page);
        return false;
    }
    free(reply.body);
    enum ufs_attributes shown = ufs_attributes_shown(metadata_ufs(read->reader->config->metadata));
    if (((const struct page_head *)reply.head)->attributes == shown) {
        finish(read, page, DIV_UP(age_ms, 1000));
    } else { /* that node's mount has another `attributes` or `access` */
        ufs_result_free(&page);
        to_source(read);
    }
    return true;
}

static void warn_of_other_policy(struct peer_read *read)
{
    struct peer_reader *reader = read->reader;
    const struct member *member = cluster_find(reader->config->cluster, read->member);
    if (member && !reader->has_warned)
        log_warning("mount %s: the node %s does not mount this source at the same endpoint, so its "
                    "share is read from the source; give all nodes the same mounts",
                    metadata_name(reader->config->metadata), member->name);
    reader->has_warned = true;
}

/* Any other error is the reply of a node that works. */
static bool is_peer_failure(int error)
{
    return error == -ETIMEDOUT || error == -ECONNREFUSED || error == -ECONNRESET ||
           error == -EACCES || error == -EPROTO || error == -EPROTONOSUPPORT || error == -EBADMSG;
}

static void route(struct peer_read *read);

static void on_reply(struct rpc_call *call, int error, struct rpc_message reply)
{
    struct peer_read *read = CONTAINER_OF(call, struct peer_read, call);
    *delivered_by(read) += reply.body_size;
    if (error == 0 && (is_block(read) ? take_block(read, reply) : take_page(read, reply)))
        return;
    free(reply.body);
    if (error == -ENODEV)
        warn_of_other_policy(read);
    if (error == 0 || is_peer_failure(error)) {
        cluster_report_failure(read->reader->config->cluster, read->member,
                               error ? error : -EBADMSG);
        route(read);
    } else if (error == -ENOENT && is_block(read) && !read->wanted.version) {
        finish(read, (struct ufs_result){ .error = -ENOENT }, 0);
    } else {
        to_source(read);
    }
}

static void send_request(struct peer_read *read, const struct member *member)
{
    _Alignas(uint64_t) char head[sizeof(struct block_request_head) + PATH_MAX + UFS_CURSOR_MAX + 8];
    size_t size = is_block(read) ? encode_read(read, head) : encode_listing(read, head);
    read->state = READ_AT_PEER;
    read->member = member->id;
    read->delivered = *delivered_by(read);
    read->tries++;
    read->reader->counters->peer_requests++;
    read->call = (struct rpc_call){ .done = on_reply };
    rpc_send(cluster_rpc(read->reader->config->cluster), member->address,
             is_block(read) ? TOPIC_BLOCK : TOPIC_LISTING,
             (struct rpc_message){ .head = head, .head_size = size }, &read->call);
    if (is_block(read) && !read->query->op.background)
        rpc_hurry(&read->call); /* so that it overtakes the blocks of prefetch */
}

static void on_own_page(void *context, const struct ufs_result *failure, struct rpc_message page)
{
    struct peer_read *read = context;
    if (!failure && take_page(read, page))
        return;
    free(page.body);
    if (!failure || failure->error == -EMSGSIZE)
        to_source(read);
    else
        finish(read,
               (struct ufs_result){ failure->error, xstrdup_or_null(failure->why),
                                    .timed_out = failure->timed_out },
               0);
}

static void route(struct peer_read *read)
{
    struct peer_reader *reader = read->reader;
    const struct ufs_request *request = &read->query->op.request;
    const struct member *member =
        is_block(read) ? choose_for_block(read) : listing_owner(reader->config, request->key);
    read->max_age_ms = freshness_max_age_ms(reader->freshness, request);
    if (!member || member->down_reason || read->tries == TRIES_MAX ||
        (!is_block(read) &&
         (read->max_age_ms == 0 || cluster_size(reader->config->cluster) == 1))) {
        to_source(read);
    } else if (member->is_self) {
        read->state = READ_LOCAL;
        read->page = listing_cache_get(reader->listings, request, read->max_age_ms,
                                       read->query->op.background, on_own_page, read);
    } else {
        send_request(read, member);
    }
}

void peer_reader_submit(struct peer_reader *reader, struct query *query,
                        const struct block_request *wanted)
{
    query->age = 0;
    if (reader->is_stopped || (!wanted->version && !reader->config->shares_names)) {
        ufs_submit(metadata_ufs(reader->config->metadata), &query->op);
        return;
    }
    struct peer_read *read = query->peer_read = NEW(struct peer_read);
    *read = (struct peer_read){ reader, query, *wanted, .since = clock_ms() };
    DL_APPEND(reader->reads, read);
    if (cluster_is_formed(reader->config->cluster))
        route(read);
}

void peer_group_hurry(struct query *query)
{
    struct peer_read *read = query->peer_read;
    if (!read || read->state == READ_AT_SOURCE) {
        ufs_hurry(&query->op);
        return;
    }
    if (!query->op.background)
        return;
    query->op.background = false;
    read->since = clock_ms();
    read->delivered = *delivered_by(read);
    if (read->state == READ_AT_PEER)
        rpc_hurry(&read->call);
    else if (read->state == READ_LOCAL)
        listing_cache_hurry(read->page);
}

/* Another node now waits for this read. If passing it on could form a cycle, the source takes it.
 */
void peer_group_join(struct query *query, enum requester requester)
{
    struct peer_read *read = query->peer_read;
    if (!read || requester <= read->wanted.requester)
        return;
    read->wanted.requester = requester;
    if (read->state == READ_AT_PEER && (requester == REQUESTER_OWNER || !read->is_relayed))
        to_source(read);
}

/* A member counts as slow only if the source proves more than twice as fast. This spares one that
 * was sending other blocks all the while, and one that was itself waiting for a slow source. */
static void on_source_done(struct ufs_op *op)
{
    struct peer_read *read = CONTAINER_OF(op, struct query, op)->peer_read;
    struct peer_reader *reader = read->reader;
    reader->source_ms = clock_ms() - read->since;
    uint64_t replies = 1 + read->delivered / MAX(op->result.size, 64 * KiB);
    if (!op->result.error && !reader->is_stopped &&
        2 * reader->source_ms * replies < read->waited_ms)
        cluster_report_failure(reader->config->cluster, read->member, -ETIME);
    op->done = read->done;
    end(read);
    op->done(op);
}

static void fall_back_from_slow_peer(struct peer_read *read, uint64_t now)
{
    struct ufs_op *op = &read->query->op;
    rpc_cancel(&read->call);
    read->reader->counters->peer_fallbacks++;
    read->state = READ_AT_SOURCE;
    read->waited_ms = op->background ? 0 : now - read->since;
    read->delivered = *delivered_by(read) - read->delivered;
    read->since = now;
    read->done = op->done;
    op->done = on_source_done;
    ufs_submit(metadata_ufs(read->reader->config->metadata), op);
}

void peer_reader_tick(struct peer_reader *reader)
{
    struct cluster *cluster = reader->config->cluster;
    uint64_t now = clock_ms();
    /* This is longer than the limit on silence, so that a dead node is not taken for a slow one. */
    uint64_t patience = MIN(MAX(cluster_patience_ms(cluster) * 3 / 2, 2 * reader->source_ms),
                            reader->timeout_ms / 2);
    reader->source_ms -= reader->source_ms / SOURCE_MS_DECAY;
    struct peer_read *read, *next;
    DL_FOREACH_SAFE(reader->reads, read, next) {
        if (read->state == READ_HELD && cluster_is_formed(cluster)) {
            route(read);
        } else if (read->state == READ_AT_PEER) {
            const struct member *member = cluster_find(cluster, read->member);
            if (!member || member->down_reason) {
                rpc_cancel(&read->call);
                route(read);
            } else if (now >=
                       read->since + (read->query->op.background ? reader->timeout_ms : patience)) {
                fall_back_from_slow_peer(read, now);
            }
        }
    }
}

void peer_reader_stop(struct peer_reader *reader)
{
    reader->is_stopped = true;
    struct peer_read *read, *next;
    DL_FOREACH_SAFE(reader->reads, read, next)
        if (read->state == READ_HELD || read->state == READ_AT_PEER)
            to_source(read);
}

static unsigned open_hints; /* of all datasets, since a hint may outlive its dataset */

static void on_hint_done(struct rpc_call *call, int error UNUSED, struct rpc_message reply)
{
    open_hints--;
    free(reply.body);
    free(call);
}

/* No node can push bytes to another, so the first owner asks the others to load the block. A hint
 * that is lost costs only that replica. */
void peer_reader_replicate(struct peer_reader *reader, const char *key,
                           const struct block_request *wanted)
{
    const struct member *owners[POLICY_REPLICAS_MAX];
    unsigned count = block_owners(reader->config, key, wanted->block, owners);
    if (count < 2 || !owners[0]->is_self || reader->is_stopped)
        return;
    _Alignas(uint64_t) char head[sizeof(struct block_request_head) + PATH_MAX];
    struct block_request_head start = { .flags = BLOCK_BACKGROUND | BLOCK_KEEP_ONLY };
    size_t size = encode_block_request(reader, key, wanted, &start, head);
    for (unsigned i = 1; i < count && open_hints < HINTS_MAX; i++) {
        if (owners[i]->down_reason)
            continue;
        struct rpc_call *call = NEW(struct rpc_call);
        call->done = on_hint_done;
        open_hints++;
        rpc_send(cluster_rpc(reader->config->cluster), owners[i]->address, TOPIC_BLOCK,
                 (struct rpc_message){ .head = head, .head_size = size }, call);
    }
}
