#include "ufs/backend.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "ufs/http/http.h"

enum {
    WATCH_MS = 100,
    BACKOFF_FIRST_MS = 25,
    BACKOFF_MAX_MS = 3000,
    STALL_MIN_MS = 10000,
    PROGRESS_BYTES = 4096,   /* less than this does not put off the timeout */
    NEVER_REACHED_MS = 3000, /* a source that has never answered is more likely a typo than down */
    BACKGROUND_CONCURRENCY = UFS_CONCURRENCY * 3 / 4,
};

enum task_state { TASK_QUEUED, TASK_QUEUED_BEHIND, TASK_RUNNING, TASK_BACKING_OFF, N_TASK_STATES };

/* An op on its way through one or more attempts. */
struct ufs_task {
    struct ufs *ufs;
    struct ufs_op *op;
    enum task_state state;
    struct ufs_attempt *attempt;
    unsigned failures;
    uint64_t progress_at, best_received; /* over all attempts */
    uint64_t heard_at, received;         /* in this one */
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
    bool reached, closed;
    uv_timer_t timer;
};

/* Finished attempts, on their way to the loop thread. */
static struct {
    pthread_mutex_t lock;
    struct ufs_attempt *attempts;
    uv_async_t bell;
    uv_loop_t *loop; /* NULL once stopped: a thread that was stuck may finish at any time */
} mailbox = { .lock = PTHREAD_MUTEX_INITIALIZER };

void ufs_result_free(struct ufs_result *result)
{
    for (size_t i = 0; i < result->entry_count; i++)
        free(result->entries[i].name);
    free(result->entries);
    free(result->why);
    free(result->data);
    free(result->cursor);
    *result = (struct ufs_result){ 0 };
}

void ufs_result_add_entry(struct ufs_result *result, const char *name, size_t length,
                          const struct ufs_attr *attr)
{
    APPEND(result->entries, result->entry_count) =
        (struct ufs_entry){ xstrndup(name, length), *attr };
}

void ufs_attempt_fail(struct ufs_attempt *attempt, int error, const char *format, ...)
{
    struct problem cause;
    va_list ap;
    va_start(ap, format);
    vsnprintf(cause.text, sizeof cause.text, format, ap);
    va_end(ap);
    ufs_result_free(&attempt->result);
    attempt->result = (struct ufs_result){ .error = error, .why = xstrdup(cause.text) };
}

void ufs_attempt_finish(struct ufs_attempt *attempt)
{
    pthread_mutex_lock(&mailbox.lock);
    LL_PREPEND(mailbox.attempts, attempt);
    if (mailbox.loop)
        uv_async_send(&mailbox.bell);
    pthread_mutex_unlock(&mailbox.lock);
}

static void release(struct ufs *ufs)
{
    if (--ufs->references > 0)
        return;
    ufs->backend->close(ufs->state);
    free(ufs->url);
    free(ufs);
}

static void leave_state(struct ufs_task *task)
{
    DL_DELETE(task->ufs->tasks[task->state], task);
    task->ufs->running -= task->state == TASK_RUNNING;
    if (task->attempt) {
        task->attempt->task = NULL;
        task->attempt->abandoned = true;
        task->attempt = NULL;
    }
}

static void enter_state(struct ufs_task *task, enum task_state state)
{
    task->state = state;
    DL_APPEND(task->ufs->tasks[state], task);
    task->ufs->running += state == TASK_RUNNING;
}

static char *copy_or_null(const char *string)
{
    return string ? xstrdup(string) : NULL;
}

static void start_attempt(struct ufs_task *task)
{
    struct ufs *ufs = task->ufs;
    leave_state(task);
    enter_state(task, TASK_RUNNING);
    if (task->failures == 0) /* time in a queue that was moving does not count */
        task->progress_at = MAX(task->progress_at, ufs->progress_at);
    task->heard_at = clock_ms();
    task->received = 0;

    struct ufs_attempt *attempt = task->attempt = NEW(struct ufs_attempt);
    attempt->request = task->op->request;
    attempt->request.key = xstrdup(attempt->request.key);
    attempt->request.tag = copy_or_null(attempt->request.tag);
    attempt->request.cursor = copy_or_null(attempt->request.cursor);
    attempt->counters = &ufs->counters;
    attempt->ufs = ufs;
    attempt->task = task;
    attempt->started_ns = clock_ns();
    ufs->references++;
    ufs->backend->start(ufs->state, attempt);
}

static void start_queued(struct ufs *ufs)
{
    while (!ufs->closed && ufs->tasks[TASK_QUEUED] && ufs->running < UFS_CONCURRENCY)
        start_attempt(ufs->tasks[TASK_QUEUED]);
    while (!ufs->closed && ufs->tasks[TASK_QUEUED_BEHIND] && ufs->running < BACKGROUND_CONCURRENCY)
        start_attempt(ufs->tasks[TASK_QUEUED_BEHIND]);
}

static void complete(struct ufs_task *task, struct ufs_result result)
{
    struct ufs_op *op = task->op;
    leave_state(task);
    free(task->last_cause);
    free(task);
    op->task = NULL;
    op->result = result;
    op->done(op);
}

static void fail(struct ufs_task *task, int error, const char *cause)
{
    static const char *const verbs[] = { "look up", "read", "list" };
    const struct ufs_request *request = &task->op->request;
    task->ufs->counters.origin_errors += error != -ECANCELED;
    char *why = xformat("cannot %s %s/%.300s: %s", verbs[request->verb], task->ufs->url,
                        request->key, cause);
    complete(task, (struct ufs_result){ .error = error, .why = why });
}

static void time_out(struct ufs_task *task)
{
    struct problem cause;
    problem_set(
        &cause, 0, "timed out after %s with no progress: %s", DURATION_TEXT(task->ufs->timeout_ms),
        task->last_cause ? task->last_cause
                         : "the source does not answer; check it, or raise the mount's timeout");
    fail(task, -EIO, cause.text);
}

static void on_timer(uv_timer_t *timer);

static void wake_within(struct ufs *ufs, uint64_t ms)
{
    if (!uv_is_active((uv_handle_t *)&ufs->timer) || uv_timer_get_due_in(&ufs->timer) > ms)
        uv_timer_start(&ufs->timer, on_timer, ms, 0);
}

/* Half of the delay is random, so that the clients of a throttled store spread out. */
static void back_off(struct ufs_task *task, const char *cause)
{
    uint64_t ceiling = MIN(BACKOFF_MAX_MS, task->ufs->timeout_ms / 8);
    ceiling = MIN(ceiling, (uint64_t)BACKOFF_FIRST_MS << MIN(task->failures, 10));
    uint64_t delay = ceiling / 2 + random_id() % (ceiling / 2 + 1);
    task->failures++;
    task->ufs->counters.origin_retries++;
    task->retry_at = clock_ms() + delay;
    free(task->last_cause);
    task->last_cause = xstrdup(cause);
    leave_state(task);
    enter_state(task, TASK_BACKING_OFF);
    wake_within(task->ufs, delay);
}

static void note_progress(struct ufs_task *task, uint64_t now)
{
    uint64_t received = task->attempt->received;
    if (received > task->received) {
        task->received = received;
        task->heard_at = now;
    }
    if (received >= task->best_received + PROGRESS_BYTES) {
        task->best_received = received;
        task->progress_at = task->ufs->progress_at = now;
    }
}

static void watch(struct ufs_task *task, uint64_t now)
{
    struct ufs *ufs = task->ufs;
    if (task->attempt)
        note_progress(task, now);
    bool queued = task->state == TASK_QUEUED || task->state == TASK_QUEUED_BEHIND;
    if (MAX(task->progress_at, queued ? ufs->progress_at : 0) + ufs->timeout_ms <= now) {
        time_out(task);
    } else if (task->attempt && task->heard_at + MAX(STALL_MIN_MS, ufs->timeout_ms / 4) <= now) {
        back_off(task, "the source does not answer; check it and the network");
    } else if (task->state == TASK_BACKING_OFF && task->retry_at > now) {
        wake_within(ufs, MIN(task->retry_at - now, WATCH_MS));
    } else if (task->state == TASK_BACKING_OFF) {
        leave_state(task);
        enter_state(task, TASK_QUEUED);
    }
}

/* An op's callback may move any task, so the order is noted first. Only `visit` frees one. */
static void each_task(struct ufs *ufs, int state, void (*visit)(struct ufs_task *, uint64_t),
                      uint64_t now)
{
    struct ufs_task *task, *next;
    DL_FOREACH(ufs->tasks[state], task)
        task->next_to_visit = task->next;
    LL_FOREACH_SAFE2(ufs->tasks[state], task, next, next_to_visit)
        visit(task, now);
}

static void on_timer(uv_timer_t *timer)
{
    struct ufs *ufs = CONTAINER_OF(timer, struct ufs, timer);
    uint64_t now = clock_ms();
    for (int state = 0; state < N_TASK_STATES; state++)
        each_task(ufs, state, watch, now);
    start_queued(ufs);
    if (ufs->running || ufs->tasks[TASK_BACKING_OFF])
        wake_within(ufs, WATCH_MS);
}

static void conclude(struct ufs_task *task, struct ufs_attempt *attempt)
{
    struct ufs *ufs = task->ufs;
    struct ufs_result *result = &attempt->result;
    uint64_t now = clock_ms();
    ufs->reached |= !attempt->unreachable;
    if (!result->why) {
        ufs->progress_at = now;
        struct ufs_result taken = *result;
        *result = (struct ufs_result){ 0 };
        complete(task, taken);
    } else if (attempt->transient && (ufs->reached || now - task->progress_at < NEVER_REACHED_MS)) {
        note_progress(task, now);
        back_off(task, result->why);
    } else {
        fail(task, result->error, result->why);
    }
}

static void on_mail(uv_async_t *bell UNUSED)
{
    struct ufs_attempt *attempt, *next, *oldest_first = NULL;
    pthread_mutex_lock(&mailbox.lock);
    LL_FOREACH_SAFE(mailbox.attempts, attempt, next)
        LL_PREPEND(oldest_first, attempt);
    mailbox.attempts = NULL;
    pthread_mutex_unlock(&mailbox.lock);

    LL_FOREACH_SAFE(oldest_first, attempt, next) {
        latency_add(&attempt->ufs->latency, (clock_ns() - attempt->started_ns) / 1000);
        if (attempt->task)
            conclude(attempt->task, attempt);
        start_queued(attempt->ufs);
        release(attempt->ufs);
        ufs_result_free(&attempt->result);
        free((char *)attempt->request.key);
        free((char *)attempt->request.tag);
        free((char *)attempt->request.cursor);
        free(attempt);
    }
}

void ufs_submit(struct ufs *ufs, struct ufs_op *op)
{
    struct ufs_task *task = op->task = NEW(struct ufs_task);
    *task = (struct ufs_task){ .ufs = ufs, .op = op, .progress_at = clock_ms() };
    enter_state(task, op->background ? TASK_QUEUED_BEHIND : TASK_QUEUED);
    start_queued(ufs);
    wake_within(ufs, WATCH_MS);
}

void ufs_hurry(struct ufs_op *op)
{
    op->background = false;
    if (op->task && op->task->state == TASK_QUEUED_BEHIND) {
        leave_state(op->task);
        enter_state(op->task, TASK_QUEUED);
        start_queued(op->task->ufs);
    }
}

static const struct ufs_backend *backend_of(const char *url)
{
    static const struct ufs_backend *const backends[] = { &ufs_s3, &ufs_file, NULL };
    for (size_t i = 0; backends[i]; i++) {
        const char *rest = text_after(url, backends[i]->scheme);
        if (rest && text_after(rest, "://"))
            return backends[i];
    }
    return NULL;
}

const char *ufs_endpoint(const char *url, const char *endpoint)
{
    const struct ufs_backend *backend = backend_of(url);
    if (!backend || !backend->default_endpoint)
        return NULL;
    return endpoint ? endpoint : backend->default_endpoint();
}

int ufs_open(const struct ufs_config *config, struct ufs **out, struct problem *why)
{
    const struct ufs_backend *backend = backend_of(config->url);
    if (!backend)
        return problem_set(why, -EINVAL, "no back end reads %s", config->url);
    void *state;
    int err = backend->open(config, &state, why);
    if (err < 0)
        return err;
    struct ufs *ufs = *out = NEW(struct ufs);
    *ufs = (struct ufs){ .backend = backend,
                         .state = state,
                         .url = xstrdup(config->url),
                         .timeout_ms = config->timeout_ms,
                         .references = 1 };
    uv_timer_init(mailbox.loop, &ufs->timer);
    return 0;
}

void ufs_set_timeout(struct ufs *ufs, uint64_t timeout_ms)
{
    ufs->timeout_ms = timeout_ms;
}

static void on_timer_closed(uv_handle_t *timer)
{
    release(CONTAINER_OF(timer, struct ufs, timer));
}

static void cancel(struct ufs_task *task, uint64_t now UNUSED)
{
    fail(task, -ECANCELED, "the mount is closing");
}

/* Returns whether there were any. Callbacks may submit more, and move those that are left. */
static bool cancel_tasks(struct ufs *ufs)
{
    bool any = false;
    for (int state = 0; state < N_TASK_STATES; state++) {
        any |= ufs->tasks[state] != NULL;
        each_task(ufs, state, cancel, 0);
    }
    return any;
}

void ufs_close(struct ufs *ufs)
{
    ufs->closed = true;
    while (cancel_tasks(ufs))
        continue;
    uv_close((uv_handle_t *)&ufs->timer, on_timer_closed);
}

const struct ufs_counters *ufs_counters(const struct ufs *ufs)
{
    return &ufs->counters;
}

const struct latency *ufs_latency(const struct ufs *ufs)
{
    return &ufs->latency;
}

const char *ufs_identity(const struct ufs *ufs)
{
    return ufs->backend->identity(ufs->state);
}

void ufs_start(uv_loop_t *loop)
{
    mailbox.loop = loop;
    uv_async_init(loop, &mailbox.bell, on_mail);
}

void ufs_stop(void)
{
    http_stop();
    pthread_mutex_lock(&mailbox.lock);
    mailbox.loop = NULL;
    pthread_mutex_unlock(&mailbox.lock);
    on_mail(NULL);
    uv_close((uv_handle_t *)&mailbox.bell, NULL);
}
