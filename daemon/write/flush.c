#include "daemon/write/flush.h"

#include "base/alloc.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/owners.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/problems.h"

/* A file whose last descriptor the kernel has closed counts as closed, though no tick has seen that
 * yet. The review starts operations for such files, which come after this one on the list. */
static bool has_seen_last_closes(struct write_op *op)
{
    struct writer *writer = op->writer;
    if (!owners_await_review(op))
        return false;
    if (!op->has_asked) {
        op->has_asked = true;
        DL_DELETE(writer->ops, op);
        DL_APPEND(writer->ops, op);
    }
    for (const struct write_op *other = writer->ops; other != op; other = other->next)
        if (other->mutation.op == MUTATION_CLOSE && (other->has_locked_file || !other->done))
            return false;
    return true;
}

static void end_flush(struct write_op *op, int error UNUSED)
{
    if (op->mutation.flags & MUTATION_BEFORE_STOP && op->barrier.failure)
        op->writer->given_up_since = op->barrier.since;
}

int op_flush(struct write_op *op)
{
    struct writer *writer = op->writer;
    if (!has_seen_last_closes(op))
        return -EINPROGRESS;
    /* A flush with no process is the daemon's own at a stop. It does not wait again for uploads
     * that have failed the flush just before it. */
    bool follows_failure = !op->mutation.process_id && writer->given_up_since;
    op->barrier.since = follows_failure ? writer->given_up_since : clock_ms();
    op->barrier.scope.last_upload = uploads_last_number(writer);
    if (!op->mutation.process_id)
        early_drop_unpublished(writer);
    early_await_dropped(writer, op->barrier.since); /* beside the uploads, and again after them */
    op->at_end = end_flush;
    return op_await_source(op);
}

struct discard {
    volume_filter *chosen;
    void (*done)(void *context, uint64_t bytes);
    void *context;
    uint64_t bytes;
};

static uint64_t discard_local(struct overlay_node *node, volume_filter *chosen, void *context)
{
    uint64_t bytes = 0;
    bool keeps_child = false;
    EACH_CHILD(node, child) {
        bytes += discard_local(child, chosen, context);
        keeps_child |= child->saved.kind != NODE_CLEAR;
    }
    if (!node->parent || keeps_child || !chosen(context, node->key) ||
        (node->file && (staged_is_open(node->file) || node->file->is_busy)))
        return bytes;
    bytes += node->file ? node->file->stamp.size : 0;
    if (node->saved.kind != NODE_CLEAR)
        events_add_own(node, WRITE_REVERTED);
    overlay_show(node, NODE_CLEAR);
    return bytes;
}

static int discard_chosen(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct discard *discard = op->context;
    if (!has_seen_last_closes(op))
        return -EINPROGRESS;
    if (!writer_publishes(writer))
        discard->bytes = discard_local(overlay_root(writer), discard->chosen, discard->context);
    discard->bytes += problems_discard(writer, discard->chosen, discard->context);
    return op_conclude(op, AWAIT_NOTHING);
}

static void end_discard(struct write_op *op, int error UNUSED)
{
    struct discard *discard = op->context;
    journal_request_sync(op->writer->journal); /* which deletes the files */
    discard->done(discard->context, discard->bytes);
    free(discard);
}

void writer_discard(struct writer *writer, volume_filter *chosen,
                    void (*done)(void *context, uint64_t bytes), void *context)
{
    struct discard *discard = NEW(struct discard);
    *discard = (struct discard){ chosen, done, .context = context };
    struct write_op *op = write_op_new(writer, discard_chosen, "", "");
    op->context = discard;
    op->at_end = end_discard;
}
