/* ufs/core/source.h: an open source. It is private to ufs/core, and for the loop thread only. */
#pragma once

#include "ufs/core/backend.h"
#include "ufs/core/concurrency_limit.h"
#include "ufs/core/task.h"
#include "ufs/core/token_bucket.h"

enum { N_RANKS = 2, FLOWS = 64 };

/* Reads and writes have separate limits, so that a long upload never holds up a miss. */
enum { READS, WRITES, N_LANES };

/* A back end that was opened with one set of settings. The source holds a reference to its current
 * instance, and each attempt holds one to the instance that it started on. */
struct backend_instance {
    struct ufs *ufs;
    void *state;
    unsigned references;
};

struct ufs {
    const struct ufs_backend *backend;
    struct backend_instance *instance;
    unsigned instance_count; /* the source is freed with the last one */
    char *url;
    uint64_t timeout_ms;
    /* Each source has its own pools, so that a file system that hangs stalls no other source. */
    struct thread_pool *checksum_pool, *perform_pool;
    struct ufs_counters counters;
    struct latency latency;
    struct ufs_task *tasks[N_TASK_STATES];
    struct lane {
        struct concurrency_limit concurrency;
        unsigned running;
        uint64_t heap_bytes; /* that the replies to the running tasks will take */
    } lanes[N_LANES];
    uint64_t progress_at;
    uint64_t answered_start; /* when the latest request that has been answered was sent */
    char *last_cause;        /* of the latest retry, if there has been no answer since */
    uint64_t failing_since;
    bool reached, down;
    bool buffers_replies; /* the latest reply that might have been streamed was not */
    uv_timer_t timer;

    struct ufs_attribute_settings attributes;
    struct directory *directories; /* see ufs/core/directories.h */
    size_t directories_swept;      /* how many the last sweep left */
    unsigned wide_samples;
    bool is_in_place, has_seen_attributes;

    double hedges_allowed;
    struct token_bucket bytes, background_requests;
    struct flow {
        uint64_t job, last_tag;
    } flows[N_RANKS][FLOWS]; /* the latest finish tag of each job; see queue.c */
    struct ufs *prev, *next;
};

void instance_release(struct backend_instance *instance);

static inline bool source_streams(const struct ufs *ufs)
{
    return ufs->backend->streams && !ufs->buffers_replies;
}

static inline struct lane *lane_of(const struct ufs_task *task)
{
    return &task->ufs->lanes[is_write(task) ? WRITES : READS];
}

/* Whether it has the objects of ufs/core/link.h and ufs/core/directories.h. */
static inline bool source_has_link_objects(const struct ufs *ufs)
{
    return ufs->backend->write_traits && !ufs->backend->is_file_system;
}

struct ufs_write_traits source_write_traits(const struct ufs *ufs); /* zeros if it is read-only */
int source_check_key(const struct ufs *ufs, const char *key); /* it allows the keys of parts */
