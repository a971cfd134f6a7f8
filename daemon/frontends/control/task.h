/* daemon/frontends/control/task.h: a command (ipc/control.h) on its way. Loop thread only.
 * A command is a function that runs in rounds. A round starts some work on the task's parts, and
 * the next one runs once all of that has ended. The last round sets the reply or fails the task. */
#pragma once

#include "base/containers.h"
#include "daemon/frontends/control/control.h"
#include "daemon/node/report/json.h"
#include "daemon/prefetch/warmer.h"

struct control {
    struct node *node;
    reload_function *reload;
    void *context;
    struct router *router;
    struct task *tasks;
    uint64_t ticks;
};

/* The part of a task that concerns one mount, which stays open until the task ends. */
struct part {
    struct task *task;
    struct mount *mount;
    struct keyset keys;
    struct walk walk;
    struct warmer *warmer; /* or NULL */
    struct keyset unpinned;
    struct waiter announcement;
    struct part *prev, *next;
};

enum task_state { TASK_GOES_ON, TASK_DONE, TASK_FAILED };
typedef enum task_state command(struct task *task);

struct task {
    struct control *control;
    struct node *node;
    command *run;
    command *run_share; /* what each node runs of a command for the whole cluster */
    json_t *request;    /* NULL for the daemon's own work */

    /* Lends a reply to the requester, which gets exactly one that is the last. NULL if none waits.
     */
    void (*tell)(struct task *task, json_t *reply, bool is_last);
    void *requester;
    uint64_t replied_at;

    bool (*may_start)(struct task *task); /* or NULL; the first round waits for it */
    uint64_t ring, ring_since;            /* for one that waits until the members stay the same */
    unsigned round;
    bool abandoned;
    bool sees_writes;   /* the first round waits until the cache has what was written */
    bool changes_pins;  /* each round waits until no pins of its mounts are being saved */
    bool after_closing; /* the next round waits until no mount is closing */
    bool is_share;      /* every node runs it, each for the blocks that it owns */
    struct part *parts;
    struct fanout *fanout; /* or NULL */
    unsigned busy;         /* with something other than the parts' walks and warmers */
    struct waiter waiter;
    struct totals totals;
    json_t *reply;
    struct error_text why;
    struct task *prev, *next;
};

/* Each takes over the request. The caller sets `tell` and `requester`. */
struct task *task_new(struct control *control, command *run, json_t *request);
struct task *task_new_share(struct control *control, command *run, json_t *request);

void task_abandon(struct task *task);
void task_give_up(struct task *task); /* replies with the reason of task_fail, and abandons it */
void task_report_progress(struct task *task);
PRINTF(2) enum task_state task_fail(struct task *task, const char *format, ...);
struct part *task_part(struct task *task, struct mount *mount);

/* A `may_start` that waits for the first look for the other nodes. */
bool task_knows_the_members(struct task *task);

/* Sorts the request's `paths` into parts, or else fails the task and returns false. */
bool task_take_paths(struct task *task);

/* The same for its one `path`, which must be in a mount. */
bool task_take_path(struct task *task);

/* Counts a failure if the index knows, without asking, that a key does not exist. */
bool task_fail_if_absent(struct task *task, const struct mount *mount, const char *key);

void task_start_walks(struct task *task);
enum task_state task_reply_with_totals(struct task *task);

/* The round ends only once the kernel mounts have dropped what has changed so far. */
void task_await_kernel(struct task *task);
