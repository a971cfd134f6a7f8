#include "daemon/frontends/peer/peer.h"

#include "base/alloc.h"
#include "daemon/frontends/peer/block_server.h"

static struct peer_group *peers_of(const struct dataset *dataset)
{
    return metadata_peers(dataset_metadata(dataset));
}

/* Each message about a source starts with that source's id. */
static bool is_about(const struct dataset *dataset, struct rpc_message message)
{
    return message.head_size >= sizeof(uint64_t) &&
           peer_group_source_id(peers_of(dataset)) == *(const uint64_t *)message.head;
}

/* A node that is stopping still has the source, and must be told again when it is back. */
static int refusal_of(const struct node *node)
{
    return node_is_stopping(node) ? -ESHUTDOWN : -ENODEV;
}

/* Returns NULL, after replying, if no dataset has that source. */
static struct dataset *find_dataset(const struct node *node, struct rpc_request *request,
                                    struct rpc_message message)
{
    EACH_DATASET(node, dataset)
        if (is_about(dataset, message))
            return dataset;
    rpc_reply(request, refusal_of(node), (struct rpc_message){ 0 });
    return NULL;
}

static void on_block(void *node, struct rpc_request *request, struct rpc_message message)
{
    const struct dataset *dataset = find_dataset(node, request, message);
    if (dataset)
        block_server_answer(dataset_fetcher(dataset), request, message);
    free(message.body);
}

static void on_listing(void *node, struct rpc_request *request, struct rpc_message message)
{
    const struct dataset *dataset = find_dataset(node, request, message);
    if (dataset)
        peer_group_serve_listing(peers_of(dataset), request, message);
    free(message.body);
}

/* The reply waits until programs on this node see the changes. */
struct invalidations {
    const struct node *node;
    struct dataset *dataset; /* to which they are being applied */
    struct rpc_request *request;
    int error;
    unsigned pending;
};

static void invalidate_the_rest(void *context, const char *key, enum invalidation invalidation)
{
    const struct invalidations *all = context;
    fetch_invalidate(dataset_fetcher(all->dataset), key, invalidation == INVALIDATE_TREE);
    EACH_MOUNT(all->node, mount)
        if (mount_dataset(mount) == all->dataset && mount_writer(mount))
            writer_invalidate(mount_writer(mount), key, invalidation);
}

static void on_applied(void *context)
{
    struct invalidations *all = context;
    if (--all->pending > 0)
        return;
    rpc_reply(all->request, all->error, (struct rpc_message){ 0 });
    free(all);
}

static void on_invalidations(void *node, struct rpc_request *request, struct rpc_message message)
{
    struct invalidations *all = NEW(struct invalidations);
    *all = (struct invalidations){ node, .request = request, refusal_of(node), .pending = 1 };
    EACH_DATASET(node, dataset) {
        all->dataset = dataset;
        if (is_about(dataset, message))
            all->error =
                peer_group_take_invalidations(peers_of(dataset), message, invalidate_the_rest, all);
    }
    EACH_MOUNT(node, mount)
        if (mount_writer(mount) && is_about(mount_dataset(mount), message)) {
            all->pending++;
            writer_await(mount_writer(mount), on_applied, all);
        }
    EACH_MOUNT(node, mount)
        if (is_about(mount_dataset(mount), message)) {
            all->pending++;
            vfs_settle(mount_vfs(mount), on_applied, all);
        }
    on_applied(all);
    free(message.body);
}

void peer_frontend_listen(struct node *node)
{
    struct rpc *rpc = cluster_rpc(node_context(node)->cluster);
    rpc_handle(rpc, TOPIC_BLOCK, on_block, node);
    rpc_handle(rpc, TOPIC_LISTING, on_listing, node);
    rpc_handle(rpc, TOPIC_INVALIDATION, on_invalidations, node);
}
