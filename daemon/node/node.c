#include "daemon/node/node.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/node/ids.h"
#include "daemon/node/mount_set.h"
#include "daemon/node/table.h"
#include "daemon/store/access_dir.h"

enum { RECLASSIFY_EVERY_MS = 500, RECLASSIFY_REST = 20 };

struct node {
    struct node_context context;
    struct node_hooks hooks;
    struct mount_set *mounts;
    struct policy *prepared;
    int lock; /* of the run directory */
    uint64_t started_at;
    unsigned flushes;
    bool is_stopping;
    bool ring_has_changed; /* since the cached blocks were last classified by it */
    uint64_t reclassify_after;
};

struct node *node_new(uv_loop_t *loop, const struct node_hooks *hooks)
{
    struct node *node = NEW(struct node);
    *node = (struct node){ { .loop = loop }, *hooks, .lock = -1, .started_at = clock_ms() };
    node->context.run_dir = xstrdup(absolute_path(layout_run_dir()).text);
    node->mounts = mount_set_new(&node->context, hooks);
    return node;
}

int node_claim_run_dir(struct node *node, struct error_text *why)
{
    const char *run_dir = node->context.run_dir;
    node->lock = access_dir_claim(run_dir, "the run directory", why);
    int err = node->lock < 0 ? 0 : make_directories(PATH_OF("%s/mounts", run_dir), 0755);
    if (err < 0)
        return error_set(why, err, "cannot create %s/mounts: %s; check its permissions", run_dir,
                         strerror(-err));
    return MIN(node->lock, 0);
}

int node_prepare(struct node *node, struct policy *policy, struct error_text *why)
{
    struct node_context *context = &node->context;
    node->prepared = policy;
    if (!context->policy)
        context->policy = policy;
    int err = context->store ? store_check_policy(context->store, policy, why) : 0;
    if (err == 0 && context->store)
        err = cluster_check_policy(context->cluster, policy->cluster, why);
    return err < 0 ? err : mount_set_prepare(node->mounts, policy, why);
}

int node_commit(struct node *node, struct error_text *why)
{
    struct node_context *context = &node->context;
    int err = mount_set_publish(node->mounts, why);
    if (err < 0)
        return err;
    struct policy *old = context->policy, *policy = context->policy = node->prepared;
    node->prepared = NULL;
    mount_set_commit(node->mounts);
    ufs_set_bandwidth(NULL, policy->bandwidth);
    if (context->store)
        store_apply_policy(context->store, policy);
    if (context->cluster)
        cluster_apply_policy(context->cluster, policy->cluster, store_capacity(context->store));
    if (old != policy)
        policy_free(old);
    return 0;
}

void node_abort(struct node *node)
{
    mount_set_abort(node->mounts);
    if (node->prepared != node->context.policy)
        policy_free(node->prepared);
    node->prepared = NULL;
}

static void on_ring_changed(void *context)
{
    struct node *node = context;
    node->ring_has_changed = true;
    EACH_DATASET(node, dataset)
        if (metadata_peers(dataset_metadata(dataset)))
            peer_group_ring_changed(metadata_peers(dataset_metadata(dataset)));
}

static void on_member_up(void *node, const struct member *member)
{
    EACH_DATASET(node, dataset)
        if (metadata_peers(dataset_metadata(dataset)))
            peer_group_member_up(metadata_peers(dataset_metadata(dataset)), member);
}

static void collect_all_counters(void *node)
{
    node_collect_counters(node, NULL);
}

int node_start(struct node *node, struct error_text *why)
{
    struct node_context *context = &node->context;
    const struct policy *policy = context->policy;
    struct store_hooks store_hooks = { collect_all_counters, node, mount_id_of };
    struct cluster_hooks cluster_hooks = { on_ring_changed, on_member_up, node };
    int err =
        store_open(context->loop, context->run_dir, policy, store_hooks, &context->store, why);
    if (err == 0 && policy->cluster)
        err = cluster_open(context->loop, policy->cluster, store_capacity(context->store),
                           cluster_hooks, &context->cluster, why);
    if (err < 0 || (err = mount_set_start(node->mounts, why)) < 0) {
        table_withdraw(context->run_dir);
        return err;
    }
    writers_report_strays(context->store);
    store_begin_serving(context->store);
    return 0;
}

/* This visits every cached block, so a ring that keeps changing gets only a share of the time. */
static void reclassify_by_ring(struct node *node)
{
    uint64_t now = clock_ms();
    if (now < node->reclassify_after || !cluster_is_formed(node->context.cluster))
        return;
    node->ring_has_changed = false;
    EACH_DATASET(node, dataset)
        dataset_reclassify(dataset);
    node->reclassify_after = now + RECLASSIFY_EVERY_MS + RECLASSIFY_REST * (clock_ms() - now);
}

void node_tick(struct node *node)
{
    if (node->is_stopping)
        return;
    EACH_DATASET(node, dataset)
        dataset_tick(dataset);
    EACH_MOUNT(node, mount)
        mount_tick(mount);
    if (node->ring_has_changed)
        reclassify_by_ring(node);
    store_tick(node->context.store);
}

void node_advance(struct node *node)
{
    mount_set_advance(node->mounts);
    EACH_MOUNT(node, mount)
        if (mount_writer(mount))
            writer_advance(mount_writer(mount));
    EACH_DATASET(node, dataset)
        dataset_advance(dataset);
}

bool node_is_stopping(const struct node *node)
{
    return node->is_stopping;
}

bool node_is_closing(const struct node *node)
{
    return mount_set_is_closing(node->mounts);
}

static void on_flushed(void *node, const struct mutation_outcome *outcome UNUSED)
{
    ((struct node *)node)->flushes--;
}

void node_flush(struct node *node)
{
    struct mutation_request flush = {
        { .op = MUTATION_FLUSH }, "", "", .done = on_flushed, .context = node
    };
    EACH_MOUNT(node, mount) {
        uint64_t pending = writer_figures(mount_writer(mount)).pending_changes;
        if (pending)
            log_info("%s: flushing %ju changes before it stops", mount_path(mount),
                     (uintmax_t)pending);
        if (mount_writer(mount)) {
            node->flushes++;
            writer_take(mount_writer(mount), &flush);
        }
    }
}

bool node_is_flushing(const struct node *node)
{
    return node->flushes > 0;
}

enum { LEFTOVERS_LOGGED = 100 };

struct leftovers {
    const struct mount *mount;
    uint64_t count;
};

static void log_leftover(void *context, const struct write_problem *problem)
{
    struct leftovers *leftovers = context;
    if (++leftovers->count <= LEFTOVERS_LOGGED)
        log_error("left: %s: %s%s%s", mount_path_of(leftovers->mount, problem->key).text,
                  problem->reason, problem->file ? "; its data is in " : "",
                  problem->file ? problem->file : "");
}

/* Returns whether any change has not reached the source. */
static bool report_leftovers(const struct mount *mount)
{
    struct write_figures figures = writer_figures(mount_writer(mount));
    if (figures.pending_changes) {
        writer_each_leftover(mount_writer(mount), &(struct mutation_request){ .key = "" },
                             UINT64_MAX, log_leftover, &(struct leftovers){ .mount = mount });
        log_error("%s: %ju changes have not reached the source; a daemon with this mount and this "
                  "first disk tier will carry them out",
                  mount_path(mount), (uintmax_t)figures.pending_changes);
    }
    if (figures.open_files && mount_config(mount)->write != WRITE_LOCAL)
        log_warning("%s: %ju files are still open for writing; closing them waits for the next "
                    "daemon",
                    mount_path(mount), (uintmax_t)figures.open_files);
    return figures.pending_changes > 0;
}

bool node_stop(struct node *node)
{
    bool leaves_changes = false;
    node->is_stopping = true;
    EACH_MOUNT(node, mount)
        leaves_changes |= report_leftovers(mount);
    mount_set_stop(node->mounts);
    return leaves_changes;
}

bool node_leave_cluster(struct node *node)
{
    if (node->context.cluster && !cluster_leave(node->context.cluster))
        return false;
    if (node->context.cluster)
        cluster_close(node->context.cluster);
    node->context.cluster = NULL;
    return true;
}

void node_free(struct node *node)
{
    if (node->context.store)
        store_close(node->context.store);
    if (node->lock >= 0)
        close(node->lock);
    mount_set_free(node->mounts);
    policy_free(node->context.policy);
    free(node->context.run_dir);
    free(node);
}

const struct node_context *node_context(const struct node *node)
{
    return &node->context;
}

uint64_t node_uptime_ms(const struct node *node)
{
    return clock_ms() - node->started_at;
}

void node_collect_counters(struct node *node, struct mount *mount)
{
    node->hooks.collect_counters(node->hooks.context, mount);
}

struct mount *const *node_mounts(const struct node *node)
{
    return mount_set_mounts(node->mounts);
}

struct dataset *const *node_datasets(const struct node *node)
{
    return mount_set_datasets(node->mounts);
}

struct mount *node_find_mount(const struct node *node, const char *path, const char **key)
{
    EACH_MOUNT(node, mount)
        if ((*key = path_below(path, mount_path(mount))))
            return mount;
    return NULL;
}
