#include "daemon/vfs/activity.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/vfs/fill.h"

enum { JOBS_MAX = 4096 };

struct job_entry {
    struct job job;
    UT_hash_handle hh;
};

static void forget(struct vfs *vfs, struct job_entry *entry)
{
    TABLE_REMOVE(vfs->jobs, entry);
    free(entry->job.longest_wait_key);
    free(entry);
}

void activity_forget_jobs(struct vfs *vfs, uint64_t cutoff)
{
    struct job_entry *entry, *next;
    HASH_ITER(hh, vfs->jobs, entry, next)
        if (entry->job.clients == 0 && entry->job.seen_at < cutoff)
            forget(vfs, entry);
}

static bool make_room(struct vfs *vfs)
{
    if (HASH_COUNT(vfs->jobs) < JOBS_MAX)
        return true;
    struct job_entry *entry = vfs->jobs;
    while (entry && entry->job.clients > 0)
        entry = entry->hh.next;
    if (entry)
        forget(vfs, entry);
    return entry != NULL;
}

/* Adds the job if it is new. Returns NULL if too many are running. */
static struct job *touch_job(struct vfs *vfs, uint64_t id)
{
    struct job_entry *entry;
    HASH_FIND(hh, vfs->jobs, &id, sizeof id, entry);
    if (!entry) {
        if (!make_room(vfs))
            return NULL;
        entry = NEW(struct job_entry);
        entry->job.id = id;
        HASH_ADD(hh, vfs->jobs, job.id, sizeof id, entry);
    }
    entry->job.seen_at = clock_ms();
    return &entry->job;
}

bool activity_add_client(struct vfs *vfs, uint64_t id, const char name[JOB_NAME_MAX])
{
    struct job *job = touch_job(vfs, id);
    if (job && !job->name[0])
        memcpy(job->name, name, JOB_NAME_MAX);
    vfs->totals.running_jobs += job && job->clients++ == 0;
    return job != NULL;
}

void activity_remove_client(struct vfs *vfs, uint64_t id)
{
    struct job *job = touch_job(vfs, id);
    vfs->totals.running_jobs -= job && --job->clients == 0;
}

void activity_count(struct vfs *vfs, uint64_t id, enum client_counter counter, uint64_t amount)
{
    struct job *job = amount ? touch_job(vfs, id) : NULL;
    vfs->totals.counts[counter] += amount;
    if (job)
        job->counts[counter] += amount;
}

void activity_note_wait(struct vfs *vfs, uint64_t id, enum wait_kind kind, const char *key,
                        uint64_t us, uint64_t earlier_us)
{
    latency_add(&vfs->totals.waits[kind], us);
    struct job *job = touch_job(vfs, id);
    us += earlier_us;
    if (!job || us <= job->longest_wait_us)
        return;
    job->longest_wait_us = us;
    free(job->longest_wait_key);
    job->longest_wait_key = xstrdup(key);
}

bool activity_take_turn_to_tell(struct vfs *vfs, uint64_t id, uint64_t every_ms)
{
    struct job *job = touch_job(vfs, id);
    if (!job || (job->told_at && job->seen_at - job->told_at < every_ms))
        return false;
    job->told_at = job->seen_at;
    return true;
}

void activity_reset(struct vfs *vfs)
{
    memset(vfs->totals.counts, 0, sizeof vfs->totals.counts);
    activity_forget_jobs(vfs, UINT64_MAX);
}

const struct activity_totals *activity_totals(const struct vfs *vfs)
{
    return &vfs->totals;
}

struct job_wait activity_wait_of(const struct vfs *vfs, uint64_t job)
{
    struct job_wait wait = { 0 };
    for (const struct fill *fill = vfs->fills; fill; fill = fill->next) {
        if (fill->call.job != job || wait.count++ > 0)
            continue;
        wait.key = fill->key;
        if (fill->request.kind == VFS_FILL_MAPPING)
            wait.mapping_bytes = fill->request.mapping_end - fill->request.mapping_start;
        wait.mapping_cached_bytes = fill->cached_bytes;
    }
    return wait;
}

static int compare_recency(const struct job_entry *a, const struct job_entry *b)
{
    uint64_t x = a->job.clients ? UINT64_MAX : a->job.seen_at;
    uint64_t y = b->job.clients ? UINT64_MAX : b->job.seen_at;
    return (x < y) - (x > y);
}

void activity_each_job(struct vfs *vfs, void (*visit)(void *context, const struct job *job),
                       void *context)
{
    HASH_SORT(vfs->jobs, compare_recency);
    for (const struct job_entry *entry = vfs->jobs; entry; entry = entry->hh.next)
        visit(context, &entry->job);
}
