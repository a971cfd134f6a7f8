/* ufs/core/task.h: an op on its way through one or more attempts. It is private to ufs/core, and
 * for the loop thread only. */
#pragma once

#include "ufs/core/backend.h"

/* The first N_QUEUES states are the queues. Writes rank with demand reads, above background ops. */
enum task_state {
    TASK_QUEUED,
    TASK_QUEUED_WRITE,
    TASK_QUEUED_BACKGROUND,
    TASK_RUNNING,
    TASK_BACKING_OFF,
    TASK_WITHDRAWN,
    N_TASK_STATES
};

enum { N_QUEUES = 3 };

struct ufs_task {
    struct ufs *ufs;
    struct ufs_op *op;
    enum task_state state;
    uint64_t finish_tag;             /* in a queue, the lowest goes first */
    struct ufs_attempt *attempts[2]; /* the second is a hedge */
    bool hedged;
    unsigned failures;
    uint64_t progress_at, best_received;     /* over all attempts */
    uint64_t started_at, heard_at, received; /* of the current attempt */
    uint64_t moved_at, moved;                /* like the last two, but a trickle does not count */
    uint64_t retry_at;
    uint64_t heap_bytes; /* its share of its lane's, while it runs */
    struct shared_sink *sink;
    unsigned landed;    /* blocks that the caller has been told of */
    uint64_t landed_at; /* the latest of them */
    char *last_cause;
    struct ufs_task *prev, *next, *next_in_scan;
};

/* Every op with the verb UFS_WRITE is embedded in one of these, as one step of a change. */
struct step {
    struct ufs_op op;
    struct ufs_write write;
    uint64_t timeout_ms;      /* if it is to be shorter than the source's */
    struct checksum checksum; /* of what was sent */
    uint64_t uploaded;        /* by the attempts that have ended */
    bool is_ambiguous;        /* an attempt got no clear answer, so it may have taken effect */
    char *spilled_key;        /* of the part that it copies; or NULL */

    struct ufs_upload *upload;
    void (*done)(struct ufs_upload *upload, struct step *step);
    struct step *prev, *next;
};

static inline bool is_write(const struct ufs_task *task)
{
    return task->op->request.verb == UFS_WRITE;
}

/* Like ufs_submit, but the key is an object's, and the result is what the store has said. */
void task_submit(struct ufs *ufs, struct ufs_op *op);

void task_start(struct ufs_task *task);
void task_conclude(struct ufs_attempt *attempt);        /* the attempt has finished */
void task_note_blocks(struct ufs_attempt *attempt);     /* blocks of its reply have landed */
bool task_may_take_effect(const struct ufs_task *task); /* the back end is working on it */
void task_withdraw(struct ufs_task *task); /* it ends with -ECANCELED, but not inside this call */
void tasks_cancel(struct ufs *ufs);
