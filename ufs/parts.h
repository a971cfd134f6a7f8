/* ufs/parts.h: what ufs.c, queue.c and task.c share. Loop thread only. */
#pragma once

#include "ufs/allowance.h"
#include "ufs/backend.h"
#include "ufs/pace.h"

/* The first two are the queues, in the order in which they are served. */
enum task_state { TASK_QUEUED, TASK_QUEUED_BEHIND, TASK_RUNNING, TASK_BACKING_OFF, N_TASK_STATES };

enum { N_QUEUES = 2, FLOWS = 61 };

/* An op on its way through one or more attempts. */
struct ufs_task {
    struct ufs *ufs;
    struct ufs_op *op;
    enum task_state state;
    uint64_t turn;                   /* in a queue, lower ones go first */
    struct ufs_attempt *attempts[2]; /* the second is a hedge */
    bool hedged;
    unsigned failures;
    uint64_t progress_at, best_received; /* over all attempts */
    uint64_t started_at, heard_at, received;
    uint64_t retry_at;
    char *last_cause;
    struct ufs_task *prev, *next, *next_to_visit;
};

struct ufs {
    const struct ufs_backend *backend;
    void *state;
    char *url;
    uint64_t timeout_ms;
    struct ufs_counters counters;
    struct latency latency;
    struct ufs_task *tasks[N_TASK_STATES];
    unsigned running;
    unsigned references; /* the timer and each unfinished attempt */
    uint64_t progress_at;
    uint64_t answered_start; /* when the latest request that has been answered was sent */
    char *last_cause;        /* of a retry, since the last answer */
    bool reached;
    uv_timer_t timer;

    struct pace pace;
    double hedges_allowed;
    struct allowance bytes, requests_behind;
    uint64_t last_turns[N_QUEUES][FLOWS];
    struct ufs *prev, *next;
};

/* queue.c */
void queues_start(uv_loop_t *loop);
void queues_stop(void);
void queues_join(struct ufs *ufs);
void queues_leave(struct ufs *ufs);
void queue_add(struct ufs_task *task); /* to the queue that its state names */
void queues_serve(void);               /* starts whatever may start */
void queues_charge(struct ufs *ufs, uint64_t bytes);
bool queues_are_metered(const struct ufs *ufs);

/* What a request will bring, if that is known. */
static inline uint64_t bytes_expected(const struct ufs_request *request)
{
    return request->verb == UFS_READ && request->tag ? request->length : 0;
}

/* task.c */
void task_start(struct ufs_task *task);
void task_conclude(struct ufs_attempt *attempt);
void tasks_cancel(struct ufs *ufs);
