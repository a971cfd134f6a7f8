/* ufs/core/backend.h: what a back end implements. It makes one attempt at a request. Queueing,
 * retries and timeouts are the core's job. */
#pragma once

#include "base/thread_pool.h"
#include "ufs/core/write_step.h"
#include "ufs/ufs.h"

/* An attempt has its own copy of the request, so that an op can time out while a thread is still
 * stuck in it. From `start` until ufs_attempt_finish it belongs to the back end, on any thread. */
struct ufs_attempt {
    struct ufs_request request;
    struct ufs_result result;
    struct ufs_counters *counters;  /* NULL for work that is not counted as traffic to a source */
    enum ufs_attributes attributes; /* it need not ask for any others */
    bool background;                /* nobody was waiting when it started */
    bool transient;                 /* the error may pass, so the request is tried again */
    bool throttled;                 /* the source asks for fewer requests */
    bool unreachable;               /* no connection was made */
    bool was_resent;                /* a request of it that changes something was sent twice */
    uint64_t retry_after_ms;        /* the shortest wait before the next try */
    _Atomic uint64_t received;      /* bytes moved in either direction, which count as progress */
    _Atomic uint64_t uploaded;      /* bytes of write->fd that have been sent */
    _Atomic bool abandoned;         /* nobody needs the result, so it should finish soon */
    _Atomic unsigned failures;      /* of earlier attempts at the same request */
    /* If the reply may go to ufs_attempt_stream, the size that the object must have; else 0. */
    uint64_t streams_object_size;

    struct ufs_attempt *next; /* for the queue of whoever owns the attempt */

    struct backend_instance *instance; /* the rest is private */
    struct ufs_task *task;
    uint64_t started_ns;
    struct ufs_write *write;
    struct work work;
    bool is_checksumming;
    struct shared_sink *sink;
    bool was_buffered; /* the sink got the reply from the heap */
    bool is_timed;     /* the time to its first block stands for its latency */
    bool is_announced; /* it is on its way to the loop with news of a block */
    uint64_t first_block_ns;
    struct ufs_attempt *next_announced;
};

/* Every function but `perform` is called on the loop thread. `state` is what `open` gave. */
struct ufs_backend {
    bool takes_endpoint; /* it uses the mount's endpoint, although it has no default_endpoint */
    bool lists_flat, lists_whole_trees, lists_ranges;
    bool is_file_system;    /* it has links of its own, and lists all attributes */
    bool lists_no_metadata; /* so only a request for an object shows other tools' attributes */
    bool keeps_time;        /* an object's time stays when its attributes change */
    bool gives_crcs;        /* it answers a request with wants_crc */
    bool hedges;            /* a second attempt is likely to overtake a slow one */
    bool streams;           /* its reads use ufs_attempt_stream, so they may be long */
    unsigned requests_per_second; /* what the service's own endpoint allows prefetch; or 0 */
    unsigned copy_wait_ms;        /* how long the service may take over any copy; or 0 */
    int (*open)(const struct ufs_config *config, void **state, struct error_text *why);
    void (*close)(void *state); /* called once no attempt is left */
    const char *(*identity)(const void *state);

    /* A back end has one of these two. `start` must not block, and leads to ufs_attempt_finish.
     * `perform` may block: it runs on the source's own threads, and its return ends the attempt. */
    void (*start)(void *state, struct ufs_attempt *attempt);
    void (*perform)(void *state, struct ufs_attempt *attempt);

    /* The rest may be NULL. */
    const char *(*default_endpoint)(void); /* the environment's, or NULL */
    /* Adds where the store is, if the URL and the endpoint do not determine that. */
    void (*locate)(const struct ufs_config *config, struct text *location);
    bool (*refuses_flat)(const void *state); /* this source cannot, despite lists_flat */
    /* Takes over what must survive a reconfiguration, before `state` gets its first attempt. */
    void (*inherit)(void *state, void *old_state);
    /* A back end that has this is writable, and also gets the steps of ufs/core/write_step.h. */
    struct ufs_write_traits (*write_traits)(void *state);
    /* Why no object can have that name: 0, -ENAMETOOLONG or -EINVAL. */
    int (*check_key)(const void *state, const char *key);
};

const struct ufs_backend *ufs_backend_of(const char *url); /* in ufs/ufs.c; NULL if there is none */

uv_loop_t *ufs_loop(void); /* for a back end's own handles */

/* Any thread may call the rest. */
void ufs_attempt_finish(struct ufs_attempt *attempt);
PRINTF(3) void ufs_attempt_fail(struct ufs_attempt *attempt, int error, const char *format, ...);
void ufs_attempt_fail_for_now(struct ufs_attempt *attempt, const char *cause); /* -EIO, transient */

/* After the first, the attempts that this thread finishes do not wake the loop until the second
 * finds that one has waited for `age_ns`. The thread must flush with 0 before it waits. */
void ufs_wakeups_hold(void);
void ufs_wakeups_flush(uint64_t age_ns);

/* Passes on the bytes of a read as they arrive, from `at` 0 on, in place of result.data. The reply
 * must be known to hold the very range and version. If it returns false, the attempt must end. */
bool ufs_attempt_stream(struct ufs_attempt *attempt, uint64_t at, const void *bytes, size_t count);

/* Fails it because write->fd cannot be read. */
void ufs_attempt_fail_locally(struct ufs_attempt *attempt, int error);

/* A back end may keep an outcome in a spare attempt while it makes further requests. The first
 * function copies only the error and how to treat it. The second moves the whole result too. */
void attempt_copy_failure(struct ufs_attempt *attempt, const struct ufs_attempt *other);
void attempt_take_outcome(struct ufs_attempt *attempt, struct ufs_attempt *other);

void ufs_result_add_entry(struct ufs_result *result, const char *name, size_t length,
                          const struct ufs_attr *attr);
