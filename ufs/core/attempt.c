#include "ufs/core/attempt.h"

#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "ufs/change.h"
#include "ufs/core/queue.h"
#include "ufs/core/sink.h"

/* The attempts that are on their way back to the loop thread. */
static struct {
    pthread_mutex_t lock;
    struct ufs_attempt *attempts;
    struct ufs_attempt *announced; /* they may still be under way */
    pthread_rwlock_t stop_lock;    /* of the rest, so that the loop does not wait for its waker */
    uv_async_t wakeup;
    uv_loop_t *loop; /* NULL after the stop, since a thread that was stuck may finish at any time */
} finished = { .lock = PTHREAD_MUTEX_INITIALIZER, .stop_lock = PTHREAD_RWLOCK_INITIALIZER };

static _Thread_local struct {
    bool are_held;
    uint64_t owed_since_ns;
} wakeups;

void ufs_wakeups_hold(void)
{
    wakeups.are_held = true;
}

void ufs_wakeups_flush(uint64_t age_ns)
{
    if (!wakeups.owed_since_ns || clock_ns() - wakeups.owed_since_ns < age_ns)
        return;
    wakeups.owed_since_ns = 0;
    pthread_rwlock_rdlock(&finished.stop_lock);
    if (finished.loop)
        uv_async_send(&finished.wakeup);
    pthread_rwlock_unlock(&finished.stop_lock);
}

static void wake_loop(void)
{
    wakeups.owed_since_ns = wakeups.owed_since_ns ?: clock_ns();
    if (!wakeups.are_held)
        ufs_wakeups_flush(0);
}

static void return_to_loop(struct ufs_attempt *attempt)
{
    pthread_mutex_lock(&finished.lock);
    LL_PREPEND(finished.attempts, attempt);
    pthread_mutex_unlock(&finished.lock);
    wake_loop();
}

void attempt_announce_block(struct ufs_attempt *attempt)
{
    if (!attempt->first_block_ns)
        attempt->first_block_ns = clock_ns();
    pthread_mutex_lock(&finished.lock);
    if (!attempt->is_announced)
        LL_PREPEND2(finished.announced, attempt, next_announced);
    attempt->is_announced = true;
    pthread_mutex_unlock(&finished.lock);
    wake_loop();
}

/* Closing the last descriptor of a large file can take long, so the thread that read it does so. */
static void close_upload_file(struct ufs_write *write)
{
    if (write && write->fd >= 0) {
        close(write->fd);
        write->fd = -1;
    }
}

void ufs_attempt_finish(struct ufs_attempt *attempt)
{
    close_upload_file(attempt->write);
    if (attempt->sink)
        sink_finish(attempt);
    return_to_loop(attempt);
}

static struct ufs_write *copy_write(const struct ufs_write *original)
{
    struct ufs_write *write = xmalloc(sizeof *write);
    *write = *original;
    write->expected = xstrdup_or_null(write->expected);
    write->from = xstrdup_or_null(write->from);
    write->from_tag = xstrdup_or_null(write->from_tag);
    write->origin = xstrdup_or_null(write->origin);
    write->session = xstrdup_or_null(write->session);
    if (write->parts) {
        size_t size = write->part_count * sizeof *write->parts;
        write->parts = memcpy(xmalloc(size), write->parts, size);
    }
    write->fd = -1;
    return write;
}

/* No work here has a `done`, which would keep the daemon from exiting while a thread is stuck. */
static void compute_checksum(struct work *work)
{
    struct ufs_attempt *attempt = CONTAINER_OF(work, struct ufs_attempt, work);
    struct ufs_write *write = attempt->write;
    int err = attempt->abandoned ? 0
                                 : checksum_of_file(write->checksum.kind, write->fd, write->offset,
                                                    write->size, &write->checksum);
    if (err < 0)
        ufs_attempt_fail_locally(attempt, err);
    (err < 0 || attempt->abandoned ? ufs_attempt_finish : return_to_loop)(attempt);
}

static void perform(struct work *work)
{
    struct ufs_attempt *attempt = CONTAINER_OF(work, struct ufs_attempt, work);
    if (!attempt->abandoned)
        attempt->instance->ufs->backend->perform(attempt->instance->state, attempt);
    ufs_attempt_finish(attempt);
}

static void hand_to_backend(struct ufs_attempt *attempt)
{
    const struct ufs *ufs = attempt->instance->ufs;
    attempt->is_checksumming = false;
    attempt->next = NULL;
    attempt->work.run = perform;
    if (ufs->backend->perform)
        thread_pool_submit(ufs->perform_pool, &attempt->work);
    else
        ufs->backend->start(attempt->instance->state, attempt);
}

/* Returns false if it failed the attempt. */
static bool prepare_write(struct ufs_attempt *attempt, const struct ufs_write *original)
{
    struct ufs *ufs = attempt->instance->ufs;
    struct ufs_write *write = attempt->write;
    int err = source_check_key(ufs, attempt->request.key);
    uint64_t object_max = source_write_traits(ufs).object_max;
    if (!ufs_is_writable(ufs)) {
        ufs_attempt_fail(attempt, -EROFS, "this kind of source is read-only; use write: local");
    } else if (err < 0) {
        ufs_attempt_fail(attempt, err, "the store cannot hold that name; choose a %s one",
                         err == -ENAMETOOLONG ? "shorter" : "plainer");
    } else if (object_max && write->size > object_max) {
        ufs_attempt_fail(attempt, -EFBIG, "the store's objects hold at most %s; split the file",
                         SIZE_TEXT(object_max));
    } else if (write_reads_file(write) &&
               (write->fd = fcntl(original->fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        ufs_attempt_fail_locally(attempt, -errno);
    }
    return !attempt->result.error;
}

struct ufs_attempt *attempt_start(struct ufs_task *task)
{
    struct ufs *ufs = task->ufs;
    const struct ufs_request *request = &task->op->request;
    struct ufs_attempt *attempt = NEW(struct ufs_attempt);
    attempt->request = *request;
    attempt->request.key = xstrdup(request->key);
    attempt->request.tag = xstrdup_or_null(request->tag);
    attempt->request.cursor = xstrdup_or_null(request->cursor);
    attempt->request.after = xstrdup_or_null(request->after);
    attempt->request.write = attempt->write = is_write(task) ? copy_write(request->write) : NULL;
    attempt->background = task->op->background;
    attempt->attributes = ufs->attributes.shown;
    attempt->counters = &ufs->counters;
    attempt->instance = ufs->instance;
    attempt->task = task;
    attempt->started_ns = clock_ns();
    ufs->instance->references++;
    if (task->sink)
        sink_join(task->sink, attempt, task->attempts[0] != NULL);

    if (attempt->write && !prepare_write(attempt, request->write)) {
        ufs_attempt_finish(attempt);
    } else if (attempt->write && attempt->write->fd >= 0 && attempt->write->checksum.kind) {
        attempt->is_checksumming = true;
        attempt->work.run = compute_checksum;
        thread_pool_submit(ufs->checksum_pool, &attempt->work);
    } else {
        hand_to_backend(attempt);
    }
    return attempt;
}

static void free_attempt(struct ufs_attempt *attempt)
{
    if (attempt->write) {
        free((char *)attempt->write->expected);
        free((char *)attempt->write->from);
        free((char *)attempt->write->from_tag);
        free((char *)attempt->write->origin);
        free((char *)attempt->write->session);
        free((struct ufs_part *)attempt->write->parts);
        sent_sum_free(&attempt->write->sent);
        free(attempt->write);
    }
    ufs_result_free(&attempt->result);
    sink_release(attempt->sink);
    free((char *)attempt->request.key);
    free((char *)attempt->request.tag);
    free((char *)attempt->request.cursor);
    free((char *)attempt->request.after);
    free(attempt);
}

static void on_returned(struct ufs_attempt *attempt)
{
    struct backend_instance *instance = attempt->instance;
    if (attempt->is_checksumming && attempt->task && !attempt->result.error &&
        attempt->write->step != WRITE_SUM) {
        hand_to_backend(attempt);
        return;
    }
    close_upload_file(attempt->write); /* it was abandoned just after its checksum */
    latency_add(&instance->ufs->latency,
                ((attempt->first_block_ns ?: clock_ns()) - attempt->started_ns) / 1000);
    if (attempt->task)
        task_conclude(attempt);
    free_attempt(attempt);
    instance_release(instance);
}

static struct ufs_attempt *next_announced(struct ufs_attempt *attempt)
{
    pthread_mutex_lock(&finished.lock);
    struct ufs_attempt *next = attempt->next_announced;
    attempt->is_announced = false;
    pthread_mutex_unlock(&finished.lock);
    return next;
}

/* An attempt announces its blocks before it returns, so none is freed while it is announced. */
static void on_wakeup(uv_async_t *wakeup UNUSED)
{
    struct ufs_attempt *attempt, *next, *oldest_first = NULL;
    pthread_mutex_lock(&finished.lock);
    LL_FOREACH_SAFE(finished.attempts, attempt, next)
        LL_PREPEND(oldest_first, attempt);
    struct ufs_attempt *announced = finished.announced;
    finished.attempts = finished.announced = NULL;
    pthread_mutex_unlock(&finished.lock);

    for (attempt = announced; attempt; attempt = next) {
        next = next_announced(attempt);
        if (attempt->task)
            task_note_blocks(attempt);
    }
    LL_FOREACH_SAFE(oldest_first, attempt, next)
        on_returned(attempt);
    queues_serve();
}

uv_loop_t *ufs_loop(void)
{
    return finished.loop;
}

void attempts_start(uv_loop_t *loop)
{
    finished.loop = loop;
    uv_async_init(loop, &finished.wakeup, on_wakeup);
}

void attempts_stop(void)
{
    pthread_rwlock_wrlock(&finished.stop_lock);
    finished.loop = NULL;
    pthread_rwlock_unlock(&finished.stop_lock);
    on_wakeup(NULL);
    uv_close((uv_handle_t *)&finished.wakeup, NULL);
}
