#include "daemon/write/publish.h"

#include "base/alloc.h"
#include "daemon/write/attributes.h"
#include "daemon/write/interruption.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/partial.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/attempt.h"

#define DIGEST_FROM (256 * KiB) /* a smaller file goes up whole anyway */
#define FIRST_DIGEST_MAX (64 * MiB)

static int start_file_copy(struct write_op *op)
{
    op->step = op->after_copy;
    if (op->file_copy.to && !op->copy->inode) { /* it could not be created */
        op->file_copy.error = op->copy->error;
        return op->step(op);
    }
    file_copy_start(op->writer, &op->file_copy, &op->waiter);
    return op_sleep(op);
}

/* Runs op->file_copy, with `copies` into a new op->copy. */
static int run_file_copy(struct write_op *op, bool copies, write_step *then)
{
    op->after_copy = then;
    op->file_copy.from = op->file->saved.id;
    if (!copies)
        return start_file_copy(op);
    op_create_copy(op, &op->file->saved.attributes);
    op->copy->quota = op->file->quota;
    op->copy->saved.spilled = op->file->saved.spilled;
    op->file_copy.to = op->copy->saved.id;
    op->file_copy.syncs_to = op->writer->mode == WRITE_BACK;
    return op_after_commit(op, start_file_copy);
}

static int end_file_copy(struct write_op *op)
{
    const struct file_copy *copy = &op->file_copy;
    if (copy->syncs_from || copy->syncs_to)
        journal_note_new_file(op->writer->journal);
    if (copy->to)
        staged_remeasure(op->copy, copy->size);
    return copy->error < 0 ? op_fail_on_disk(op, copy->error) : 0;
}

static int resume_after_copy_on_write(struct write_op *op)
{
    int err = op_commit_error(op);
    return err < 0 ? err : op_go_on(op, op->after_copy_on_write);
}

static int move_uploads_to_copy(struct write_op *op)
{
    int err = end_file_copy(op);
    if (err < 0)
        return err;
    uploads_move_to_copy(op->file, op->copy, op->file_copy.size);
    staged_mark_unsaved(op->copy);
    if (op->writer->mode == WRITE_BACK)
        op->journal_mark = journal_next_mark(op->writer->journal);
    return op_after_commit(op, resume_after_copy_on_write);
}

/* With `back`, the journal must be synced too, or a power cut could point an upload at the file
 * again after it has been changed. */
int copy_on_write(struct write_op *op)
{
    struct staged_file *file = op->file;
    bool is_read = attempts_stop_reading(file);
    bool is_synced = journal_await(op->writer->journal, op->journal_mark);
    if (!file->uploads && !is_read && is_synced)
        return 0;
    op_lock_file(op, true);
    if (!file->uploads)
        return -EINPROGRESS;
    op->after_copy_on_write = op->step;
    op->file_copy = (struct file_copy){ .size = uploads_size_needed(file) };
    return run_file_copy(op, true, move_uploads_to_copy);
}

int op_copy_on_write(struct write_op *op)
{
    int err = op_take_file(op);
    if (err < 0)
        return err;
    struct staged_file *file = op->file;
    struct owner *owner = owner_find(file, op->mutation.handle);
    if (owner)
        owner->flags |= OWNER_WRITES;
    file->saved.flags |= FILE_REWRITABLE | (file->uploads ? FILE_NEEDS_COPIES : 0) |
                         (op->mutation.flags & MUTATION_MAPS ? FILE_MAPPED | FILE_NEEDS_COPIES : 0);
    if ((err = copy_on_write(op)) < 0)
        return err;
    if (!(op->mutation.flags & MUTATION_MAPS))
        setuid_note_write(op, file);
    bool may_be_save = op->mutation.flags & MUTATION_EMPTIES && owner && file->owner_count == 1;
    if (may_be_save && !op_probe(op, file, PROBE_SIZE))
        return -EINPROGRESS;
    if (may_be_save && !staged_is_changed(file)) {
        owner->flags |= OWNER_SAVES;
        lifecycle_empty(file);
    }
    return op_conclude(op, AWAIT_NOTHING);
}

static bool is_final(const struct write_op *op)
{
    return op->mutation.op == MUTATION_CLOSE;
}

static int finish_publishing(struct write_op *op)
{
    struct staged_file *file = op->file;
    if (is_final(op) && !(op->mutation.flags & MUTATION_STAYS)) {
        owner_remove(file, op->mutation.handle);
        if (op->has_writers || (file->node && file->saved.state == STAGED_FAILED))
            file->saved.flags |= file->owner_count ? 0 : FILE_HAS_OTHER_WRITERS;
        else
            lifecycle_close(file);
    }
    if (!op->is_interim)
        partial_remove_interim(op);
    if (file->node)
        overlay_keep_active(file->node);
    bool is_cheap = op->failure || (is_final(op) && !writer_publishes(op->writer));
    return op_conclude(op, is_cheap ? AWAIT_NOTHING : AWAIT_SAFETY);
}

/* No marker refers to a partial file, or to the daemon's own snapshot of a file that is still open,
 * so those keep no order. */
static uint32_t order_flags_of(const struct write_op *op)
{
    const struct staged_file *file = op->file;
    if (file->saved.state == STAGED_PARTIAL || (!is_final(op) && !op->done))
        return UPLOAD_UNORDERED;
    return !is_final(op) || file->saved.flags & FILE_WAS_RENAMED ? UPLOAD_COMMITS : UPLOAD_IS_LAST;
}

/* A snapshot that starts with the one before keeps its content id, so only the rest need go up.
 * That is certain of a file that can only be appended to. Of any other, the digests tell. */
static void note_content(struct staged_file *file, const struct file_copy *copy)
{
    struct file_state *saved = &file->saved;
    bool extends = !(saved->flags & FILE_REWRITABLE) ||
                   (copy->digests && saved->digest && copy->prefix_digest == saved->digest);
    saved->content = extends && saved->content ? saved->content : random_id();
    saved->digest = copy->digests ? copy->digest : 0;
}

static int after_snapshot(struct write_op *op)
{
    struct staged_file *file = op->file;
    int err = end_file_copy(op);
    if (err < 0) { /* the program is told that it failed, so no later try may publish it */
        if (is_final(op)) {
            owner_remove(file, op->mutation.handle);
            file->saved.flags |= FILE_HAS_OTHER_WRITERS;
            interrupt_by_refusal(file, err);
        }
        return err;
    }
    if (file->saved.state == STAGED_FAILED) /* another writer was refused meanwhile */
        return finish_publishing(op);
    note_content(file, &op->file_copy);
    staged_keep_in_journal(file, op->is_in_journal);
    bool is_save = file->saved.use != USE_APPEND && file->saved.use != USE_IN_PLACE;
    uint32_t flags = order_flags_of(op) | (file->saved.state == STAGED_OPEN ? UPLOAD_INHERITS : 0);
    if (file->saved.flags & FILE_IS_CONDITIONAL && op->writer->mode == WRITE_THROUGH)
        flags |= UPLOAD_CONDITIONAL;
    file->saved.flags &= ~(uint64_t)FILE_IS_CONDITIONAL;
    if (file->node && writer_publishes(op->writer)) {
        uploads_add(op->is_interim ? partial_interim_node(op) : file->node, op_client(op),
                    (struct upload_request){ UFS_STORE, flags, op->file_copy.to ? op->copy : file,
                                             .size = op->stamp.size, .content = file->saved.content,
                                             .opened_at = is_save ? file->opened_at : 0,
                                             .has_times = op->stamp.mtime_ns ==
                                                          file->saved.attributes.mtime_ns });
    }
    file->saved.published = op->stamp;
    file->published_at = clock_ms();
    if (!op->is_interim)
        lifecycle_note_published(file);
    return finish_publishing(op);
}

/* A checkpoint is synced once and then closed, so reading it all again would gain nothing. */
static bool is_worth_a_digest(const struct write_op *op)
{
    struct staged_file *file = op->file;
    uint64_t size = op->stamp.size;
    bool is_last = is_final(op) && op->mutation.flags & MUTATION_ALONE;
    if (!writer_publishes(op->writer) || !(file->saved.flags & FILE_REWRITABLE) ||
        (is_last && !file->saved.digest) || file->saved.spilled.id || size < DIGEST_FROM ||
        size <= file->saved.published.size)
        return false;
    return file->saved.digest ||
           (op->has_writers && (file->saved.state != STAGED_NEW || size <= FIRST_DIGEST_MAX ||
                                lifecycle_is_stream(file)));
}

int publish(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct staged_file *file = op->file;
    uint64_t flags = file->saved.flags;
    unsigned questions = is_final(op) ? PROBE_WRITERS : PROBE_DISTINCT_STAMP;
    op_lock_file(op, true);
    if (!op_probe(op, file, questions))
        return -EINPROGRESS;
    setuid_review(file);
    size_t own = owner_find(file, op->mutation.handle) ? 1 : 0;
    op->has_writers = !is_final(op) || file->owner_count > own || file->probe.has_writers;
    if (!file->node && !is_final(op))
        file->saved.flags |= FILE_WAS_SYNCED;
    if (!file->node || (is_final(op) && !writer_publishes(writer)) || !staged_is_changed(file))
        return finish_publishing(op);
    if (op->has_writers && !op_probe(op, file, questions | PROBE_DISTINCT_STAMP))
        return -EINPROGRESS;
    op->stamp = file->stamp;
    bool is_alone = op->mutation.flags & MUTATION_ALONE && file->owner_count == 1 &&
                    !(flags & (FILE_NEEDS_COPIES | FILE_HAS_OTHER_WRITERS));
    bool copies =
        writer_publishes(writer) && op->has_writers && flags & FILE_REWRITABLE && !is_alone;
    op->is_in_journal = !copies && !(flags & FILE_MAPPED) && staged_fits_in_journal(file);
    /* Syncing also makes the next store to a mapping move the stamp. */
    bool syncs = (writer->mode != WRITE_THROUGH && !copies && !op->is_in_journal) ||
                 (op->has_writers && flags & FILE_MAPPED);
    op->file_copy = (struct file_copy){ .size = op->stamp.size,
                                        .syncs_from = syncs,
                                        .digests = is_worth_a_digest(op),
                                        .prefix = file->saved.published.size };
    return copies || syncs || op->file_copy.digests ? run_file_copy(op, copies, after_snapshot)
                                                    : op_go_on(op, after_snapshot);
}
