/* ufs/backend.h: what a back end implements. It makes one attempt at a request; queueing, retries
 * and timeouts live above it. */
#pragma once

#include "ufs/ufs.h"

/* Has its own copy of everything, so that an op can time out while a thread is still stuck in the
 * attempt. From `start` until ufs_attempt_finish it belongs to the back end, on any thread. */
struct ufs_attempt {
    struct ufs_request request;
    struct ufs_result result;
    struct ufs_counters *counters;
    bool transient;            /* the error may pass: try again */
    bool throttled;            /* the source asks for fewer requests */
    bool unreachable;          /* no connection was made */
    _Atomic uint64_t received; /* bytes so far; this is what counts as progress */
    _Atomic bool abandoned;    /* nobody wants the result: finish as soon as possible */

    struct ufs_attempt *next; /* for the queue of whoever owns the attempt */

    struct ufs *ufs; /* the rest is private */
    struct ufs_task *task;
    uint64_t started_ns;
};

struct ufs_backend {
    const char *scheme;
    bool lists_flat;
    bool hedges;                  /* a second attempt may well overtake a slow one */
    unsigned requests_per_second; /* that the service's own endpoint allows prefetch; or 0 */
    int (*open)(const struct ufs_config *config, void **state, struct problem *why);
    void (*start)(void *state, struct ufs_attempt *attempt); /* on the loop thread; never blocks */
    void (*close)(void *state);                              /* once no attempt is left */
    const char *(*identity)(const void *state);
    const char *(*default_endpoint)(void); /* may be NULL, as may its result */
};
extern const struct ufs_backend ufs_s3, ufs_file;

/* Any thread may call these. */
void ufs_attempt_finish(struct ufs_attempt *attempt);
PRINTF(3) void ufs_attempt_fail(struct ufs_attempt *attempt, int error, const char *format, ...);
void ufs_result_add_entry(struct ufs_result *result, const char *name, size_t length,
                          const struct ufs_attr *attr);
