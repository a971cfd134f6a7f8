/* daemon/vfs/activity.h: what the users of a mount have read and waited for, through any front end.
 * Loop thread only. */
#pragma once

#include "ipc/counters.h"
#include "ufs/latency.h"

struct vfs;

struct job {
    uint64_t id;
    char name[JOB_NAME_MAX + 1];
    uint64_t counts[N_CLIENT_COUNTERS];
    unsigned clients; /* it is running while it has any */
    uint64_t seen_at, told_at;
    uint64_t longest_wait_us;
    char *longest_wait_key; /* or NULL */
};

enum wait_kind { WAIT_DATA, WAIT_METADATA, N_WAIT_KINDS };

struct activity_totals {
    uint64_t counts[N_CLIENT_COUNTERS];
    struct latency waits[N_WAIT_KINDS];
    uint64_t waiting, running_jobs;
};

/* The oldest of a job's fills that wait just now. */
struct job_wait {
    uint64_t count; /* of all of them */
    const char *key;
    uint64_t mapping_bytes, mapping_cached_bytes; /* 0 unless it is for a mapping */
};

const struct activity_totals *activity_totals(const struct vfs *vfs);
struct job_wait activity_wait_of(const struct vfs *vfs, uint64_t job);

/* Visits the jobs that run, and then those that ended last. */
void activity_each_job(struct vfs *vfs, void (*visit)(void *context, const struct job *job),
                       void *context);

/* A client of the job has come or gone. The first returns false if there are too many jobs. */
bool activity_add_client(struct vfs *vfs, uint64_t job, const char name[JOB_NAME_MAX]);
void activity_remove_client(struct vfs *vfs, uint64_t job);

void activity_count(struct vfs *vfs, uint64_t job, enum client_counter counter, uint64_t amount);
void activity_note_wait(struct vfs *vfs, uint64_t job, enum wait_kind kind, const char *key,
                        uint64_t us, uint64_t earlier_us);

/* Whether the job was last told of a failure over `every_ms` ago; if so, it is being told now. */
bool activity_take_turn_to_tell(struct vfs *vfs, uint64_t job, uint64_t every_ms);

/* Forgets the jobs that ended before that time of clock_ms. */
void activity_forget_jobs(struct vfs *vfs, uint64_t cutoff);

/* Zeroes the mount's counts. A job that runs keeps its own, so that its report is whole. */
void activity_reset(struct vfs *vfs);
