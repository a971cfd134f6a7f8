/* daemon/frontends/control/fanout.h: runs a command on every member of the cluster, this node among
 * them, for the keys of a task's parts. Loop thread only.
 *
 * Between nodes (TOPIC_COMMAND) a message has no head, and its body is a request or a reply of
 * ipc/control.h. Each path in it is portable (portable_path.h). TOTAL gains `share_bytes`, what
 * that node has to load, and the last reply gains `ring` (daemon/node/report/members.h). A peer's
 * replies are valid JSON and may be anything else, so read them with json_take_count and
 * json_take_text. */
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/frontends/control/task.h"

enum run_state {
    RUN_ASKED,
    RUN_WORKING,
    RUN_DONE,
    RUN_REFUSED, /* it answered "failed" */
    RUN_LOST,
};

/* One node's run of the command. */
struct node_run {
    char *name, *address; /* no address without a cluster */
    bool is_self;
    enum run_state state;
    json_t *reply; /* the latest, or NULL. Once done, its failures have this node's paths */
    char *problem; /* or NULL */

    struct fanout *fanout; /* the rest is private */
    uint64_t id;
    struct rpc_call call;
    struct task *local;
};

static inline bool run_is_open(const struct node_run *run)
{
    return run->state == RUN_ASKED || run->state == RUN_WORKING;
}

enum reach { REACH_ALL, REACH_UP, REACH_SELF }; /* REACH_UP leaves out those that are down */

struct fanout {
    struct task *task;
    enum reach reach;
    uint64_t started_tick;
    size_t open, count;
    struct node_run runs[];
};

/* Replaces the task's fanout, and takes `request`, which lacks `version` and `paths`. The task's
 * next round runs once every run has ended. */
void fanout_start(struct task *task, json_t *request, enum reach reach);

bool fanout_has_ended(struct fanout *fanout);
void fanout_free(struct fanout *fanout); /* stops what is still running; NULL is fine */

/* Gives a problem to each node that ended with another ring than this one has. */
void fanout_compare_rings(struct fanout *fanout);

/* The item of a run's `entries` that is about this key, or NULL. */
const json_t *fanout_entry(const struct node_run *run, const struct mount *mount, const char *key);

/* Adds `nodes`, a NODE for each run in their order, and any `caveat`. Returns the array. */
json_t *fanout_put_nodes(json_t *reply, const struct fanout *fanout);

#define FANOUT_EACH(fanout, run)                                                                  \
    for (const struct node_run *(run) = (fanout)->runs; (run) < (fanout)->runs + (fanout)->count; \
         (run)++)
