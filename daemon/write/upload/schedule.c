#include "daemon/write/upload/schedule.h"

#include "daemon/write/journal/journal.h"
#include "daemon/write/slice.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/order.h"
#include "daemon/write/upload/skip.h"
#include "daemon/write/upload/stored.h"

enum {
    LOAD_MAX = 256, /* so many small uploads are under way at once, or an eighth as many large */
    LOAD_OF_LARGE = 8,
    /* What becomes of a removed file depends on whether its directory is removed next. */
    REMOVALS_OVER_MS = 250,
    REMOVALS_WAIT_MAX_MS = 2000,
};

static void dequeue(struct upload *upload)
{
    struct sequence *sequence = upload->sequence;
    if (!upload->list)
        return;
    DL_DELETE2(*upload->list, upload, prev_queued, next_queued);
    if (upload->list == &sequence->ready && !sequence->ready)
        DL_DELETE2(queue_of(upload)->ready_sequences, sequence, prev_ready, next_ready);
    upload->list = NULL;
    upload->blocker = NULL;
}

static void enqueue(struct upload *upload, struct upload **list)
{
    struct sequence *sequence = upload->sequence;
    dequeue(upload);
    if (list == &sequence->ready && !sequence->ready)
        DL_APPEND2(queue_of(upload)->ready_sequences, sequence, prev_ready, next_ready);
    upload->list = list;
    DL_APPEND2(*list, upload, prev_queued, next_queued);
}

static void enqueue_by_due(struct upload *upload, struct upload **list)
{
    struct upload *before = *list ? (*list)->prev_queued : NULL;
    while (before && before->due > upload->due)
        before = before == *list ? NULL : before->prev_queued;
    upload->list = list;
    DL_APPEND_ELEM2(*list, before, upload, prev_queued, next_queued);
}

void schedule_examine(struct upload *upload)
{
    if (!upload || upload->is_running)
        return;
    struct writer *writer = upload->node->writer;
    if (upload->list != &writer->queue->to_examine)
        enqueue(upload, &writer->queue->to_examine);
    writer_wake(writer);
}

void schedule_examine_if_idle(struct upload *upload)
{
    if (!upload->list || upload->blocker)
        schedule_examine(upload);
}

void schedule_wake_waiters(struct upload *upload)
{
    while (upload->waiters)
        schedule_examine(upload->waiters);
}

void schedule_leave(struct upload *upload)
{
    dequeue(upload);
    schedule_wake_waiters(upload);
    if (upload->node->uploads == upload)
        schedule_examine(upload->next_of_key);
}

static struct upload *if_before(struct upload *other, const struct upload *upload)
{
    return other && other->saved.number < upload->saved.number ? other : NULL;
}

static bool is_of_directory(const struct upload *upload)
{
    return upload->saved.kind == UFS_MAKE_DIRECTORY ||
           (upload->saved.kind == UFS_SET_ATTRIBUTES &&
            upload->saved.attributes.kind == ENTRY_DIRECTORY);
}

/* A directory whose marker the source has refused can still get files, unless it is closed. Nothing
 * goes into a closed one before its mode, not even what was queued while it was open. */
static struct upload *blocker_above(const struct upload *upload)
{
    for (const struct overlay_node *above = upload->node->parent; above; above = above->parent) {
        struct upload *first = above->uploads;
        if (first && first->saved.kind == UFS_SET_ATTRIBUTES && is_of_directory(first) &&
            stored_closes(first) && !is_removal(upload->saved.kind))
            return first;
        for (struct upload *other = first; other && if_before(other, upload);
             other = other->next_of_key)
            if (!is_of_directory(other) || !other->why || other->timed_out ||
                (stored_closes(other) && !is_removal(upload->saved.kind)))
                return other;
    }
    return NULL;
}

static struct upload *blocker_below(const struct overlay_node *node, const struct upload *upload)
{
    struct upload *found = NULL;
    for (const struct overlay_node *child = node->busy_children; child && !found;
         child = child->next_busy)
        if (!(found = if_before(child->uploads, upload)))
            found = blocker_below(child, upload);
    return found;
}

static struct upload *blocker_of(const struct upload *upload)
{
    const struct overlay_node *node = upload->node;
    struct upload *blocker = node->uploads != upload ? upload->prev_of_key : NULL;
    if (!blocker)
        blocker = if_before(node->readers, upload);
    if (!blocker && upload->from)
        blocker = if_before(upload->from->uploads, upload);
    if (!blocker && upload->stem && upload->stem->uploads != upload)
        blocker = upload->prev_of_stem;
    if (!blocker)
        blocker = blocker_above(upload);
    if (!blocker && !is_of_directory(upload))
        blocker = blocker_below(node, upload);
    return blocker;
}

static bool is_expedited(const struct writer *writer, const struct upload *upload)
{
    return upload->saved.oldest <= writer->queue->expedited_until;
}

static bool awaits_more_removals(const struct writer *writer, const struct upload *upload)
{
    const struct upload *next = upload->next_of_key;
    uint64_t now = clock_ms();
    return next && next->saved.kind == UFS_REMOVE && upload->saved.flags & UPLOAD_OVERTAKEN &&
           next->saved.number > writer->queue->expedited_until &&
           now < writer->queue->removed_at + REMOVALS_OVER_MS &&
           now < upload->removed_at + REMOVALS_WAIT_MAX_MS;
}

static void wait_for(struct upload *upload, struct upload *blocker)
{
    enqueue(upload, &blocker->waiters);
    upload->blocker = blocker;
    /* What is held waits for the uploads behind it in its sequence, so those must not wait for it.
     */
    if ((upload->has_turn || !upload->order_list) &&
        (order_is_held(blocker) ||
         (blocker->order_list && blocker->was_held && !blocker->has_turn)))
        order_release(blocker);
}

static void examine(struct writer *writer, struct upload *upload)
{
    struct upload *blocker;
    dequeue(upload);
    if (awaits_more_removals(writer, upload))
        enqueue(upload, &writer->queue->deferred);
    else if (skip_if_needless(upload) || !order_lets_start(upload))
        return;
    else if ((blocker = blocker_of(upload)))
        wait_for(upload, blocker);
    else if (upload->due <= clock_ms() || (!upload->why && is_expedited(writer, upload)))
        enqueue(upload, &upload->sequence->ready);
    else if (upload->why)
        enqueue(upload, &writer->queue->retrying);
    else
        enqueue_by_due(upload, &writer->queue->delayed);
}

static unsigned load_of(const struct upload *upload)
{
    return upload->saved.size > MARKER_SIZE_MAX ? LOAD_OF_LARGE : 1;
}

/* Jobs take turns. Returns whether it has started one. */
static bool start_one(struct writer *writer)
{
    struct sequence *sequence = writer->queue->ready_sequences;
    if (!sequence || writer->queue->load >= LOAD_MAX)
        return false;
    struct upload *upload = sequence->ready;
    if (!journal_await(writer->journal, upload->journal_mark))
        return false;
    DL_DELETE2(writer->queue->ready_sequences, sequence, prev_ready, next_ready);
    DL_APPEND2(writer->queue->ready_sequences, sequence, prev_ready, next_ready);
    enqueue(upload, &writer->queue->running);
    writer->queue->load += load_of(upload);
    upload->is_running = true;
    attempt_begin(upload);
    return true;
}

void schedule_stop_running(struct upload *upload)
{
    queue_of(upload)->load -= load_of(upload);
    upload->is_running = false;
    schedule_examine(upload);
}

bool schedule_has_decided(const struct writer *writer)
{
    return !writer->queue->to_examine && !writer->queue->to_advance;
}

static bool take_step(struct writer *writer)
{
    struct upload *delayed = writer->queue->delayed;
    if (writer->queue->deferred && !awaits_more_removals(writer, writer->queue->deferred))
        examine(writer, writer->queue->deferred);
    else if (writer->queue->to_examine)
        examine(writer, writer->queue->to_examine);
    else if (writer->queue->to_advance)
        order_advance(writer);
    else if (delayed && (delayed->due <= clock_ms() || is_expedited(writer, delayed)))
        examine(writer, delayed);
    else
        return start_one(writer);
    return true;
}

void schedule_advance(struct writer *writer)
{
    for (struct slice slice = slice_start(); take_step(writer);)
        if (slice_is_over(&slice)) {
            writer_wake(writer);
            return;
        }
}

void uploads_expedite(struct writer *writer)
{
    if (writer->queue->expedited_until != writer->queue->last_upload)
        writer_wake(writer);
    writer->queue->expedited_until = writer->queue->last_upload;
}

void schedule_retry(struct upload *upload)
{
    if (upload->list != &queue_of(upload)->retrying)
        return;
    upload->due = 0;
    schedule_examine(upload);
}

struct upload *schedule_root_of(struct upload *upload)
{
    const struct writer *writer = upload->node->writer;
    for (uint64_t steps = 0; steps < writer->figures.pending_changes; steps++) {
        struct upload *awaited = upload->list ? upload->blocker : order_awaited_by(upload);
        if (!awaited || awaited == upload)
            break;
        upload = awaited;
    }
    return upload;
}

static uint64_t bytes_under_way(const struct upload_queue *queue)
{
    uint64_t sent = 0;
    for (const struct upload *upload = queue->running; upload; upload = upload->next_queued)
        sent += attempt_sent(upload);
    return sent;
}

void uploads_add_figures(const struct writer *writer, struct write_figures *figures)
{
    const struct upload *oldest = writer->queue->all;
    figures->oldest_pending_ms = oldest ? clock_ms() - oldest->queued_at : 0;
    figures->uploading_bytes = bytes_under_way(writer->queue);
}

void schedule_tick(struct writer *writer)
{
    uint64_t sent = bytes_under_way(writer->queue), now = clock_ms();
    for (struct upload *upload = writer->queue->running; upload; upload = upload->next_queued)
        attempt_tick(upload);
    if (sent > writer->queue->sent)
        writer->queue->progress_at = now;
    writer->queue->sent = sent;
    struct upload *upload, *next;
    DL_FOREACH_SAFE2(writer->queue->retrying, upload, next, next_queued)
        if (upload->due <= now)
            schedule_examine(upload);
}

bool uploads_are_running(const struct writer *writer)
{
    return writer->queue->running != NULL;
}

bool uploads_are_idle(const struct writer *writer)
{
    return !writer->queue->running && !writer->queue->checking;
}

bool uploads_make_progress(const struct writer *writer, uint64_t since)
{
    const struct upload_queue *queue = writer->queue;
    return queue->all && queue->refused_at < since &&
           clock_ms() < MAX(since, queue->progress_at) + writer->timeout_ms;
}
