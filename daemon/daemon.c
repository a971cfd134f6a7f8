#include "daemon/daemon.h"

#include "base/alloc.h"
#include "daemon/frontends/control/control.h"
#include "daemon/frontends/fuse/fuse.h"
#include "daemon/frontends/gateway/gateway.h"
#include "daemon/frontends/ipc/ipc.h"
#include "daemon/frontends/metrics/exporter.h"
#include "daemon/frontends/peer/peer.h"
#include "daemon/frontends/s3/s3.h"
#include "daemon/frontends/webhdfs/webhdfs.h"
#include "daemon/frontends/zmq/router.h"

enum { TICK_MS = 125 };

enum daemon_state { DAEMON_SERVING, DAEMON_DRAINING, DAEMON_STOPPING };

static const struct gateway_protocol *const protocols[] = { &webhdfs_protocol, &s3_protocol, NULL };

struct daemon {
    enum daemon_state state;
    struct node *node;
    struct ipc_frontend *ipc;
    struct node_hooks ipc_hooks;
    struct fuse_frontend *fuse;
    struct control *control;
    struct gateway *gateway;
    struct exporter *exporter; /* or NULL */
    struct policy_file *policy_file;
    bool leaves_changes;
    uv_timer_t tick;
    uv_prepare_t each_turn;
};

static int attach(void *context, struct mount *mount, const struct policy_mount *config,
                  struct error_text *why)
{
    const struct daemon *daemon = context;
    int err = daemon->ipc_hooks.attach(daemon->ipc, mount, config, why);
    return err < 0 ? err : fuse_frontend_attach(daemon->fuse, mount, config, why);
}

static void detach(void *context, struct mount *mount, enum mount_state state)
{
    const struct daemon *daemon = context;
    daemon->ipc_hooks.detach(daemon->ipc, mount, state);
    fuse_frontend_detach(daemon->fuse, mount, state);
}

static void collect_counters(void *context, struct mount *mount)
{
    const struct daemon *daemon = context;
    daemon->ipc_hooks.collect_counters(daemon->ipc, mount);
}

/* Takes over the policy. */
static int apply_policy(struct daemon *daemon, struct policy *policy, struct error_text *why)
{
    const struct policy *old = node_context(daemon->node)->policy;
    bool moves_exporter = !old || !text_same(old->metrics_host, policy->metrics_host) ||
                          old->metrics_port != policy->metrics_port;
    struct exporter *exporter = NULL;
    int err = node_prepare(daemon->node, policy, why);
    if (err == 0 && moves_exporter)
        err = exporter_open(daemon->node, policy, &exporter, why);
    if (err == 0)
        err = gateway_prepare(daemon->gateway, policy, why);
    if (err < 0 || (err = node_commit(daemon->node, why)) < 0) {
        exporter_close(exporter);
        gateway_abort(daemon->gateway);
        node_abort(daemon->node);
        return err;
    }
    gateway_commit(daemon->gateway);
    if (moves_exporter) {
        exporter_close(daemon->exporter);
        daemon->exporter = exporter;
    }
    return 0;
}

static void begin_serving(struct daemon *daemon)
{
    node_collect_counters(daemon->node, NULL);
    control_warm_by_rules(daemon->control);
}

static int apply_new_policy(void *daemon, struct policy *policy, struct error_text *why)
{
    int err = apply_policy(daemon, policy, why);
    if (err == 0)
        begin_serving(daemon);
    return err;
}

static void reload_for_command(void *daemon, struct waiter *waiter)
{
    policy_file_reload(((struct daemon *)daemon)->policy_file, waiter);
}

static void on_tick(uv_timer_t *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, tick);
    node_tick(daemon->node);
    ipc_frontend_tick(daemon->ipc);
    fuse_frontend_tick(daemon->fuse);
    control_tick(daemon->control);
    gateway_tick(daemon->gateway);
    exporter_tick(daemon->exporter);
    log_tick();
}

static void finish_stopping(struct daemon *daemon)
{
    ipc_frontend_close(daemon->ipc);
    gateway_close(daemon->gateway);
    fuse_frontend_close(daemon->fuse);
    ufs_stop();
    uv_close((uv_handle_t *)&daemon->tick, NULL);
    uv_close((uv_handle_t *)&daemon->each_turn, NULL);
}

/* Long work is advanced from here and is never called back, so that it ends, and frees what it
 * owns, with nothing else of the daemon's on the stack. */
static void on_each_turn(uv_prepare_t *handle)
{
    struct daemon *daemon = CONTAINER_OF(handle, struct daemon, each_turn);
    control_advance(daemon->control);
    if (daemon->state == DAEMON_SERVING && !node_is_closing(daemon->node))
        policy_file_advance(daemon->policy_file, apply_new_policy, daemon);
    ipc_frontend_advance(daemon->ipc);
    if (daemon->state == DAEMON_DRAINING && !node_is_flushing(daemon->node))
        daemon_stop(daemon);
    fuse_frontend_advance(daemon->fuse, daemon->node);
    node_advance(daemon->node);
    control_advance(daemon->control); /* again, for those that waited for the steps above */
    if (daemon->state == DAEMON_STOPPING && !node_is_closing(daemon->node) &&
        control_is_idle(daemon->control) && gateway_is_idle(daemon->gateway) &&
        node_leave_cluster(daemon->node))
        finish_stopping(daemon);
}

static int start_node(struct daemon *daemon, const struct policy_source *source,
                      struct error_text *why)
{
    struct policy *policy;
    int err = policy_load(source->file, source->mounts, source->mount_count, &policy, why);
    if (err < 0)
        return err;
    if ((err = node_claim_run_dir(daemon->node, why)) < 0 ||
        (err = control_listen(daemon->control, why)) < 0) {
        policy_free(policy);
        return err;
    }
    if ((err = apply_policy(daemon, policy, why)) < 0 || (err = node_start(daemon->node, why)) < 0)
        return err;
    if (node_context(daemon->node)->cluster) {
        peer_frontend_listen(daemon->node);
        control_listen_to_peers(daemon->control);
    }
    begin_serving(daemon);
    return 0;
}

int daemon_start(uv_loop_t *loop, const struct policy_source *source, struct daemon **out,
                 struct error_text *why)
{
    struct daemon *daemon = *out = NEW(struct daemon);
    ufs_start(loop);
    daemon->ipc = ipc_frontend_new(loop);
    daemon->ipc_hooks = ipc_frontend_hooks(daemon->ipc);
    daemon->fuse = fuse_frontend_new(loop);
    struct node_hooks hooks = { attach, detach, collect_counters, daemon };
    daemon->node = node_new(loop, &hooks);
    daemon->control = control_new(daemon->node, reload_for_command, daemon);
    webhdfs_start(daemon->control);
    daemon->gateway = gateway_new(daemon->node, protocols);
    daemon->policy_file = policy_file_open(loop, source);
    uv_timer_init(loop, &daemon->tick);
    uv_timer_start(&daemon->tick, on_tick, TICK_MS, TICK_MS);
    uv_prepare_init(loop, &daemon->each_turn);
    uv_prepare_start(&daemon->each_turn, on_each_turn);
    int err = start_node(daemon, source, why);
    if (err < 0)
        daemon_stop(daemon);
    return err;
}

struct node *daemon_node(const struct daemon *daemon)
{
    return daemon->node;
}

void daemon_reload(struct daemon *daemon)
{
    policy_file_reload(daemon->policy_file, NULL);
}

bool daemon_drain(struct daemon *daemon)
{
    if (daemon->state != DAEMON_SERVING)
        return false;
    daemon->state = DAEMON_DRAINING;
    node_flush(daemon->node);
    return true;
}

void daemon_stop(struct daemon *daemon)
{
    if (daemon->state == DAEMON_STOPPING)
        return;
    daemon->state = DAEMON_STOPPING;
    control_stop(daemon->control);
    gateway_stop(daemon->gateway);
    policy_file_close(daemon->policy_file);
    exporter_close(daemon->exporter);
    daemon->exporter = NULL;
    daemon->leaves_changes = node_stop(daemon->node);
}

bool daemon_free(struct daemon *daemon)
{
    bool leaves_changes = daemon->leaves_changes;
    routers_stop();
    control_free(daemon->control);
    node_free(daemon->node);
    free(daemon);
    return leaves_changes;
}
