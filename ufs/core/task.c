/* ufs/core/task.c: takes an op through its attempts: retries, hedges and timeouts. */
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/units.h"
#include "ufs/core/attempt.h"
#include "ufs/core/queue.h"
#include "ufs/core/sink.h"
#include "ufs/core/stored.h"

enum {
    WATCH_MS = 50,
    BACKOFF_FIRST_MS = 25,
    BACKOFF_MAX_MS = 3000,
    STALL_MIN_MS = 10000,
    PROGRESS_BYTES = 4096,   /* less than this does not put off the timeout */
    NEVER_REACHED_MS = 3000, /* a source that has never answered is more likely a typo than down */
    REPLIES_PER_HEDGE = 50,
    HEDGES_SAVED_MAX = 16,
    BACKGROUND_HEDGE_FACTOR = 4,
    LONE_HEDGE_MS = 1000,
    DOWN_MS = 3000,
    WITHDRAW_WAIT_MS = 300, /* for a withdrawn request to stop, so that no part follows its abort */
};

#define NO_ANSWER "the source does not answer; check it and the network"

/* The slowest at which a store is expected to copy an object, and to join its parts. */
#define COPY_BYTES_PER_MS (32 * KiB)
#define COMMIT_BYTES_PER_MS (256 * KiB)

static struct step *step_of(const struct ufs_task *task)
{
    return is_write(task) ? CONTAINER_OF(task->op, struct step, op) : NULL;
}

/* How long the source may have to work on the request, with nothing to show. */
static uint64_t server_work_ms(const struct ufs_task *task)
{
    const struct ufs_write *write = task->op->request.write;
    if (!is_write(task))
        return 0;
    return write->step == WRITE_COPY || write->step == WRITE_COPY_PART
               ? MAX(write->size / COPY_BYTES_PER_MS, task->ufs->backend->copy_wait_ms)
           : write->step == WRITE_COMMIT ? write->size / COMMIT_BYTES_PER_MS
                                         : 0;
}

static uint64_t timeout_of(const struct ufs_task *task)
{
    const struct step *step = step_of(task);
    uint64_t timeout = task->ufs->timeout_ms;
    return step && step->timeout_ms ? MIN(step->timeout_ms, timeout)
                                    : timeout + server_work_ms(task);
}

bool task_may_take_effect(const struct ufs_task *task)
{
    return task->attempts[0] && !task->attempts[0]->is_checksumming;
}

static void abandon(struct ufs_attempt **attempt)
{
    if (!*attempt)
        return;
    if ((*attempt)->write)
        step_of((*attempt)->task)->uploaded += (*attempt)->uploaded;
    (*attempt)->task = NULL;
    (*attempt)->abandoned = true;
    if ((*attempt)->sink)
        sink_leave(*attempt);
    *attempt = NULL;
}

/* Of a task's two attempts, the other one goes on alone. */
static void drop_attempt(struct ufs_task *task, const struct ufs_attempt *attempt)
{
    abandon(&task->attempts[task->attempts[1] == attempt]);
    task->attempts[0] = task->attempts[0] ?: task->attempts[1];
    task->attempts[1] = NULL;
}

static void leave_state(struct ufs_task *task)
{
    DL_DELETE(task->ufs->tasks[task->state], task);
    lane_of(task)->running -= task->state == TASK_RUNNING;
    lane_of(task)->heap_bytes -= task->heap_bytes;
    if (is_write(task) && task_may_take_effect(task))
        step_of(task)->is_ambiguous = true;
    abandon(&task->attempts[0]);
    abandon(&task->attempts[1]);
}

static uint64_t heap_expected(const struct ufs_task *task)
{
    const struct ufs_sink *sink = task->op->sink;
    bool streams = sink && sink_may_stream(sink) && source_streams(task->ufs);
    return streams || is_write(task) ? 0 : bytes_expected(&task->op->request);
}

static void enter_state(struct ufs_task *task, enum task_state state)
{
    task->state = state;
    lane_of(task)->running += state == TASK_RUNNING;
    task->heap_bytes = state == TASK_RUNNING ? heap_expected(task) : 0;
    lane_of(task)->heap_bytes += task->heap_bytes;
    if ((unsigned)state < N_QUEUES)
        queue_add(task);
    else
        DL_APPEND(task->ufs->tasks[state], task);
}

static void enter_queue(struct ufs_task *task)
{
    enter_state(task, is_write(task)         ? TASK_QUEUED_WRITE
                      : task->op->background ? TASK_QUEUED_BACKGROUND
                                             : TASK_QUEUED);
}

void task_start(struct ufs_task *task)
{
    leave_state(task);
    enter_state(task, TASK_RUNNING);
    if (task->failures == 0) /* time in a queue that was moving is no stall */
        task->progress_at = MAX(task->progress_at, task->ufs->progress_at);
    task->started_at = task->heard_at = task->moved_at = clock_ms();
    task->received = task->moved =
        task->sink ? (uint64_t)sink_landed(task->sink) * UFS_BLOCK_SIZE : 0;
    task->hedged = false;
    task->attempts[0] = attempt_start(task);
    task->attempts[0]->failures = task->failures;
}

static void complete(struct ufs_task *task, struct ufs_result result)
{
    struct ufs_op *op = task->op;
    leave_state(task);
    sink_release(task->sink);
    free(task->last_cause);
    free(task);
    op->task = NULL;
    op->result = result;
    op->done(op);
}

static const char *verb_of(const struct ufs_request *request)
{
    static const char *const verbs[] = { "look up", "read", "list", "list" };
    if (request->verb != UFS_WRITE)
        return verbs[request->verb];
    enum ufs_write_step step = request->write->step;
    return step == WRITE_REMOVE || step == WRITE_REMOVE_DIRECTORY ? "remove"
           : step == WRITE_ABORT                                  ? "discard the parts of"
                                                                  : "write";
}

static void note_failure(struct ufs *ufs, const char *cause, bool given_up)
{
    uint64_t now = clock_ms();
    char *copy = xstrdup(cause); /* `cause` may be the old last_cause */
    if (!ufs->last_cause)
        ufs->failing_since = now;
    free(ufs->last_cause);
    ufs->last_cause = copy;
    ufs->down |= given_up || now - ufs->failing_since >= DOWN_MS;
}

static void note_answer(struct ufs *ufs)
{
    free(ufs->last_cause);
    ufs->last_cause = NULL;
    ufs->down = false;
}

static void fail(struct ufs_task *task, int error, const char *cause)
{
    const struct ufs_request *request = &task->op->request;
    task->ufs->counters.origin_errors += error != -ECANCELED;
    char *why =
        xformat("cannot %s %s/%.300s: %s", verb_of(request), task->ufs->url, request->key, cause);
    bool timed_out = error == -ETIMEDOUT;
    complete(task, (struct ufs_result){
                       .error = timed_out ? -EIO : error, .why = why, .timed_out = timed_out });
}

static void time_out(struct ufs_task *task)
{
    const char *last = task->last_cause ? task->last_cause : task->ufs->last_cause;
    struct error_text cause;
    last = last ? last : "the source does not answer; check it, or raise the mount's timeout";
    error_set(&cause, 0, "timed out after %s with no progress: %s", DURATION_TEXT(timeout_of(task)),
              last);
    /* One request that fails among others that do not is no outage. */
    note_failure(task->ufs, last, task->ufs->progress_at <= task->progress_at);
    fail(task, -ETIMEDOUT, cause.text);
}

static void on_timer(uv_timer_t *timer);

static void wake_within(struct ufs *ufs, uint64_t ms)
{
    if (!uv_is_active((uv_handle_t *)&ufs->timer) || uv_timer_get_due_in(&ufs->timer) > ms)
        uv_timer_start(&ufs->timer, on_timer, ms, 0);
}

/* Half of the delay is random, so that the clients of a throttled store spread out. */
static void back_off(struct ufs_task *task, const char *cause, uint64_t at_least_ms)
{
    uint64_t ceiling = MIN(BACKOFF_MAX_MS, task->ufs->timeout_ms / 8);
    ceiling = MIN(ceiling, (uint64_t)BACKOFF_FIRST_MS << MIN(task->failures, 10));
    uint64_t delay = at_least_ms + ceiling / 2 + random_id() % (ceiling / 2 + 1);
    task->failures++;
    task->ufs->counters.origin_retries++;
    task->retry_at = clock_ms() + delay;
    free(task->last_cause);
    task->last_cause = xstrdup(cause);
    note_failure(task->ufs, cause, false);
    leave_state(task);
    enter_state(task, TASK_BACKING_OFF);
    wake_within(task->ufs, delay);
}

static void note_progress(struct ufs_task *task, uint64_t now)
{
    uint64_t received = task->attempts[0] ? task->attempts[0]->received : 0;
    if (task->attempts[1])
        received = MAX(received, task->attempts[1]->received);
    if (received > task->received) {
        task->received = received;
        task->heard_at = now;
    }
    /* A store that is at work on a copy or a commit says so with white space. */
    if (received >= task->moved + (server_work_ms(task) ? 1 : PROGRESS_BYTES)) {
        task->moved = received;
        task->moved_at = now;
    }
    if (received >= task->best_received + PROGRESS_BYTES) {
        task->best_received = received;
        task->progress_at = task->ufs->progress_at = now;
    }
}

static unsigned kind_of(const struct ufs_request *request, uint64_t bytes)
{
    return request->verb == UFS_READ   ? concurrency_class_of_read(bytes)
           : request->verb == UFS_STAT ? 0
                                       : CLASS_LISTING;
}

/* Unless a later request has been answered, it is more likely that all of them are slow. A long
 * read is judged by the block that it is at. */
static bool needs_hedge(const struct ufs_task *task, uint64_t now)
{
    const struct ufs *ufs = task->ufs;
    const struct ufs_request *request = &task->op->request;
    uint64_t since = MAX(task->started_at, task->landed_at), age = now - since;
    uint64_t landed = (uint64_t)task->landed * UFS_BLOCK_SIZE;
    uint64_t length = task->sink ? MIN(request->length - landed, UFS_BLOCK_SIZE) : request->length;
    uint64_t weighted_age = task->op->background ? age / BACKGROUND_HEDGE_FACTOR : age;
    return ufs->backend->hedges && !is_write(task) && !task->hedged && ufs->hedges_allowed >= 1 &&
           weighted_age >=
               concurrency_overdue_ms(&ufs->lanes[READS].concurrency, kind_of(request, length)) &&
           (ufs->answered_start > since || age >= LONE_HEDGE_MS) &&
           (task->received <= landed + length / 2 || now - task->heard_at >= age / 2);
}

static void hedge(struct ufs_task *task)
{
    task->hedged = true;
    task->ufs->hedges_allowed--;
    task->ufs->counters.origin_hedges++;
    queues_charge(task->ufs,
                  bytes_expected(&task->op->request) - (uint64_t)task->landed * UFS_BLOCK_SIZE);
    task->attempts[1] = attempt_start(task);
}

static void check_task(struct ufs_task *task, uint64_t now)
{
    struct ufs *ufs = task->ufs;
    bool running = task->state == TASK_RUNNING, queued = (unsigned)task->state < N_QUEUES;
    if (running)
        note_progress(task, now);
    if (running && !ufs->down && !is_write(task) &&
        MAX(task->heard_at, ufs->progress_at) + DOWN_MS <= now)
        note_failure(ufs, ufs->last_cause ? ufs->last_cause : NO_ANSWER, true);
    if (task->state == TASK_WITHDRAWN) {
        if (task->retry_at <= now)
            fail(task, -ECANCELED, "it was withdrawn");
    } else if (MAX(task->progress_at, queued ? ufs->progress_at : 0) + timeout_of(task) <= now) {
        time_out(task);
    } else if (running &&
               task->moved_at + MAX(STALL_MIN_MS, ufs->timeout_ms / 4) + server_work_ms(task) <=
                   now) {
        back_off(task, NO_ANSWER, 0);
    } else if (running && needs_hedge(task, now)) {
        hedge(task);
    } else if (task->state == TASK_BACKING_OFF && task->retry_at > now) {
        wake_within(ufs, MIN(task->retry_at - now, WATCH_MS));
    } else if (task->state == TASK_BACKING_OFF) {
        leave_state(task);
        enter_queue(task);
    }
}

/* An op's callback may move any task, so the order is saved first. Only `action` frees a task. */
static void each_task(struct ufs *ufs, int state, void (*action)(struct ufs_task *, uint64_t),
                      uint64_t now)
{
    struct ufs_task *task, *next;
    DL_FOREACH(ufs->tasks[state], task)
        task->next_in_scan = task->next;
    LL_FOREACH_SAFE2(ufs->tasks[state], task, next, next_in_scan)
        action(task, now);
}

static void on_timer(uv_timer_t *timer)
{
    struct ufs *ufs = CONTAINER_OF(timer, struct ufs, timer);
    uint64_t now = clock_ms();
    if (queues_are_metered(ufs) && !ufs->tasks[TASK_RUNNING] && !ufs->tasks[TASK_BACKING_OFF])
        ufs->progress_at = now; /* waiting for bandwidth is not the source's fault */
    for (int state = 0; state < N_TASK_STATES; state++)
        each_task(ufs, state, check_task, now);
    queues_serve();
    for (int state = 0; state < N_TASK_STATES; state++)
        if (ufs->tasks[state])
            wake_within(ufs, WATCH_MS);
}

/* Large requests are compared by their time per byte. A copy or a commit says nothing of the
 * load. */
static void note_write(struct ufs_task *task, const struct ufs_attempt *attempt, double ms)
{
    struct lane *lane = lane_of(task);
    uint64_t bytes = bytes_expected(&attempt->request);
    step_of(task)->checksum = attempt->write->checksum;
    step_of(task)->write.sent.checksum = attempt->write->sent.checksum;
    if (attempt->write->step != WRITE_STAT && !server_work_ms(task))
        concurrency_note_reply(&lane->concurrency, concurrency_class_of_read(bytes),
                               ms / MAX(1, (double)bytes / (2 * MiB)), lane->running,
                               task->ufs->progress_at);
}

static void note_success(struct ufs *ufs, uint64_t started_at, uint64_t now)
{
    ufs->progress_at = now;
    ufs->answered_start = MAX(ufs->answered_start, started_at);
    note_answer(ufs);
}

/* A long read is timed to its first block, which makes it comparable to a read of one block. */
static void note_latency(struct ufs *ufs, struct ufs_attempt *attempt, uint64_t bytes,
                         uint64_t end_ns)
{
    double ms = (double)(end_ns - attempt->started_ns) / 1e6;
    if (!attempt->is_timed)
        concurrency_note_reply(&ufs->lanes[READS].concurrency, kind_of(&attempt->request, bytes),
                               ms / MAX(1, (double)bytes / UFS_BLOCK_SIZE),
                               ufs->lanes[READS].running, ufs->progress_at);
    attempt->is_timed = true;
}

void task_note_blocks(struct ufs_attempt *attempt)
{
    struct ufs_task *task = attempt->task;
    uint64_t now = clock_ms();
    unsigned landed = sink_landed(task->sink);
    if (landed == task->landed)
        return;
    if (task->attempts[1] == attempt) /* the hedge has taken over */
        drop_attempt(task, task->attempts[0]);
    task->ufs->reached = true;
    note_success(task->ufs, MAX(attempt->started_ns / 1000000, task->landed_at), now);
    note_latency(task->ufs, attempt, UFS_BLOCK_SIZE, attempt->first_block_ns);
    task->hedged = task->attempts[1] != NULL;
    task->failures = 0;
    task->landed = landed;
    task->landed_at = task->progress_at = now;
    task->op->sink->landed(task->op, landed);
}

static void filter_attributes(struct ufs *ufs, struct ufs_attr *attr)
{
    ufs->has_seen_attributes |= attr->mode & ATTR_HAS_ANY && !attr->is_foreign;
    stored_filter(attr, ufs->attributes.shown);
}

static void succeed(struct ufs_task *task, struct ufs_attempt *attempt, uint64_t now_ns)
{
    struct ufs *ufs = task->ufs;
    struct ufs_result taken = attempt->result;
    attempt->result = (struct ufs_result){ 0 };
    note_success(ufs, attempt->started_ns / 1000000, now_ns / 1000000);
    ufs->hedges_allowed = MIN(ufs->hedges_allowed + 1.0 / REPLIES_PER_HEDGE, HEDGES_SAVED_MAX);
    if (attempt->streams_object_size && !taken.error)
        ufs->buffers_replies = attempt->was_buffered;
    if (!bytes_expected(&attempt->request))
        queues_charge(ufs, taken.size);
    if (is_write(task))
        note_write(task, attempt, (double)(now_ns - attempt->started_ns) / 1e6);
    else
        note_latency(ufs, attempt, taken.size, now_ns);
    filter_attributes(ufs, &taken.attr);
    for (size_t i = 0; i < taken.entry_count; i++)
        filter_attributes(ufs, &taken.entries[i].attr);
    complete(task, taken);
}

void task_conclude(struct ufs_attempt *attempt)
{
    struct ufs_task *task = attempt->task;
    struct ufs *ufs = task->ufs;
    const struct ufs_result *result = &attempt->result;
    uint64_t now_ns = clock_ns(), now = now_ns / 1000000;
    if (is_write(task) && attempt->write->step == WRITE_SUM && !result->error) {
        step_of(task)->checksum = attempt->write->checksum; /* which says nothing of the source */
        complete(task, (struct ufs_result){ 0 });
        return;
    }
    ufs->reached |= !attempt->unreachable;
    if (attempt->throttled)
        concurrency_note_throttled(&lane_of(task)->concurrency, lane_of(task)->running, now);
    if (is_write(task)) {
        note_progress(task, now);
        abandon(&task->attempts[0]);
        step_of(task)->is_ambiguous |=
            attempt->was_resent || (result->why && attempt->transient && !attempt->unreachable);
    }
    if (!result->why) {
        succeed(task, attempt, now_ns);
    } else if (task->attempts[1]) { /* the other one may yet succeed */
        drop_attempt(task, attempt);
    } else if (attempt->transient && (ufs->reached || now - task->progress_at < NEVER_REACHED_MS)) {
        note_progress(task, now);
        back_off(task, result->why, attempt->retry_after_ms);
    } else {
        if (attempt->transient)
            note_failure(ufs, result->why, true);
        else
            note_answer(ufs);
        fail(task, result->error, result->why);
    }
}

void task_submit(struct ufs *ufs, struct ufs_op *op)
{
    struct ufs_task *task = op->task = NEW(struct ufs_task);
    *task = (struct ufs_task){ .ufs = ufs, .op = op, .progress_at = clock_ms() };
    task->sink = op->sink ? sink_share(op) : NULL;
    enter_queue(task);
    queues_serve();
    wake_within(ufs, WATCH_MS);
}

void ufs_hurry(struct ufs_op *op)
{
    op->background = false;
    if (op->task && op->task->state == TASK_QUEUED_BACKGROUND) {
        leave_state(op->task);
        enter_queue(op->task);
        queues_serve();
    }
}

void task_withdraw(struct ufs_task *task)
{
    if (task->state == TASK_WITHDRAWN)
        return;
    task->retry_at = clock_ms() + (task_may_take_effect(task) ? WITHDRAW_WAIT_MS : 0);
    leave_state(task);
    enter_state(task, TASK_WITHDRAWN);
    wake_within(task->ufs, 0);
}

static void cancel(struct ufs_task *task, uint64_t now UNUSED)
{
    fail(task, -ECANCELED, "the mount is closing");
}

/* A callback may submit more ops or move the remaining ones, so this repeats until none is left. */
void tasks_cancel(struct ufs *ufs)
{
    for (bool any = true; any;) {
        any = false;
        for (int state = 0; state < N_TASK_STATES; state++) {
            any |= ufs->tasks[state] != NULL;
            each_task(ufs, state, cancel, 0);
        }
    }
}
