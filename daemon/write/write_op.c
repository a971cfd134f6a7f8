#include "daemon/write/write_op.h"

#include "base/alloc.h"
#include "daemon/write/commit.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/staging_dir.h"
#include "daemon/write/upload/announce.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/problems.h"
#include "daemon/write/upload/spill.h"
#include "daemon/write/writer_state.h"

static void on_woken(struct waiter *waiter, const struct outcome *outcome)
{
    struct write_op *op = CONTAINER_OF(waiter, struct write_op, waiter);
    op->is_asleep = false;
    op->has_given_up |= op->gives_up_at && outcome->error && outcome->error != INDEX_CLOSED;
    /* What has turned out to be closed is asked for again, in the other dataset. */
    op->woken_with = op->gives_up_at || outcome->error == INDEX_CLOSED ? 0 : outcome->error;
    op->open.was_closed = outcome->error == INDEX_CLOSED;
    if (op->woken_with)
        error_set(&op->why, 0, "%s", outcome->why ? outcome->why : "");
    writer_wake(op->writer);
}

struct write_op *write_op_new(struct writer *writer, write_step *step, const char *key,
                              const char *other_key)
{
    struct write_op *op = NEW(struct write_op);
    op->writer = writer;
    op->step = step;
    op->key = xstrdup(key);
    op->other_key = xstrdup(other_key);
    op->waiter.wake = on_woken;
    op->started_at = clock_ms();
    op->after_batch = writer->batches;
    op->open.fd = -1;
    DL_APPEND(writer->ops, op);
    writer_wake(writer);
    return op;
}

int op_sleep(struct write_op *op)
{
    op->is_asleep = true;
    op->gives_up_at = 0;
    return -EINPROGRESS;
}

int op_go_on(struct write_op *op, write_step *step)
{
    op->step = step;
    return step(op);
}

void op_lock_file(struct write_op *op, bool locks)
{
    if (op->has_locked_file == locks)
        return;
    op->file->is_busy = op->has_locked_file = locks;
    if (!locks && op->writer->ops->next) /* another operation may be waiting for it */
        writer_wake(op->writer);
}

void op_use_file(struct write_op *op, struct staged_file *file)
{
    if (op->file == file)
        return;
    op_lock_file(op, false);
    staged_release(op->file);
    op->file = file ? staged_hold(file) : NULL;
}

int op_take_file(struct write_op *op)
{
    struct staged_file *file = staged_find(op->writer, op->mutation.file);
    if (!file || file->target)
        return error_set(&op->why, -EIO,
                         "the daemon no longer has this open file; see whether its first disk "
                         "tier was changed or wiped");
    op_use_file(op, file);
    op->result.file = file->saved.id;
    return file->is_busy && !op->has_locked_file ? -EINPROGRESS : 0;
}

int op_fail_on_disk(struct write_op *op, int error)
{
    return error_set(&op->why, error == -ENOSPC || error == -EDQUOT ? error : -EIO,
                     "cannot write in %s: %s; check that disk", op->writer->dir->path,
                     strerror(-error));
}

bool op_probe(const struct write_op *op, struct staged_file *file, unsigned questions)
{
    return staged_probe(file, questions, op->after_batch);
}

void op_tell(const struct write_op *op, enum write_event_kind kind, const char *key,
             bool is_directory)
{
    if (key)
        events_add(op->writer,
                   (struct write_event){ kind, key, kind == WRITE_RENAMED ? op->other_key : NULL,
                                         is_directory, op->origin });
}

void op_create_copy(struct write_op *op, const struct attr *attributes)
{
    staged_release(op->copy);
    op->copy = staged_create(op->writer, attributes);
    op->open.version = 0;
    op->open.has_empty_file = false;
}

int op_after_commit(struct write_op *op, write_step *step)
{
    op->awaited_commit = commit_has_changes(op->writer) ? commit_count(op->writer) + 1 : 0;
    op->waits_after = op->writer->batches;
    op->step = step;
    return op->awaited_commit ? -EINPROGRESS : step(op);
}

int op_commit_error(struct write_op *op)
{
    int err = op->awaited_commit ? commit_error(op->writer, op->awaited_commit) : 0;
    if (op->file && op->file->failed_batch > op->waits_after)
        err = op->file->error;
    if (op->copy && op->copy->failed_batch > op->waits_after)
        err = op->copy->error;
    if (err == -ETXTBSY) /* the file is a running program, and nothing is wrong with the disk */
        return err;
    return err < 0 ? op_fail_on_disk(op, err) : 0;
}

static int await_journal(struct write_op *op)
{
    struct journal *journal = op->writer->journal;
    if (!journal_await(journal, op->journal_mark))
        return -EINPROGRESS;
    return journal_error(journal) ? op_fail_on_disk(op, journal_error(journal)) : 0;
}

static int await_other_nodes(struct write_op *op)
{
    bool is_flush = op->mutation.op == MUTATION_FLUSH;
    if (op->barrier.failure && !is_flush) /* a flush lists its failures instead */
        return op->barrier.failure;
    if (!announce_has_spread(op->writer, op->announcement) ||
        (is_flush && (!early_await_dropped(op->writer, op->barrier.since) ||
                      !spills_await_removed(op->writer, op->barrier.since))))
        return -EINPROGRESS;
    return is_flush ? 0 : problems_take_conflict(op->writer, &op->barrier.scope, &op->why);
}

/* An outcome may change what a name shows, as a conflict does, so the reply follows its commit. */
static int await_uploads(struct write_op *op)
{
    if (!barrier_has_passed(op->writer, &op->barrier, &op->why))
        return -EINPROGRESS;
    op->announcement = announce_mark(op->writer);
    return op_after_commit(op, await_other_nodes);
}

int op_await_source(struct write_op *op)
{
    struct upload_scope *scope = &op->barrier.scope;
    *scope = (struct upload_scope){ op->key, op->other_key, op->mutation.flags & MUTATION_OF_JOB,
                                    op->job, scope->last_upload };
    barrier_start(op->writer, &op->barrier, op->mutation.op == MUTATION_FLUSH);
    return op_go_on(op, await_uploads);
}

static int await_outcome(struct write_op *op)
{
    struct writer *writer = op->writer;
    int err = op_commit_error(op);
    if (err < 0)
        return err;
    if (op->open.concerns_readers)
        metadata_find(writer->metadata, "", 0)->updates++;
    if (op->failure || op->await == AWAIT_NOTHING || !op->done)
        return op->failure;
    if (writer->mode == WRITE_THROUGH)
        return *op->key ? op_await_source(op) : 0;
    op->journal_mark = journal_last_mark(writer->journal);
    return op->await == AWAIT_SAFETY ? op_go_on(op, await_journal) : 0;
}

/* Its uploads may start before its commit has ended, so the barrier counts from here. */
static int commit_and_await(struct write_op *op, enum await await)
{
    const struct staged_file *file = op->file;
    if (op->mutation.file && file) {
        free(op->key);
        op->key = xstrdup(file->key ? file->key : "");
        op->result.frozen = file->uploads ? file->stamp.size : 0;
        op->result.freed_from = file->saved.spilled.part_size;
        op->result.freed_to = file->saved.spilled.end;
    }
    op->await = await;
    op->barrier.scope.last_upload = uploads_last_number(op->writer);
    op->barrier.since = clock_ms();
    return op_after_commit(op, await_outcome);
}

int op_conclude(struct write_op *op, enum await await)
{
    op_lock_file(op, false);
    if (op->file)
        staged_mark_unsaved(op->file);
    if (op->mutation.token && !op->failure)
        token_add(op->writer, op->mutation.token, op->result.file);
    return commit_and_await(op, await);
}

int op_repeat_reply(struct write_op *op)
{
    op_use_file(op, staged_find(op->writer, op->result.file));
    uint32_t kind = op->mutation.op;
    bool waits = kind == MUTATION_SET ? writer_stores_attributes(op->writer)
                                      : kind == MUTATION_SYMLINK ||
                                            (kind >= MUTATION_SYNC && kind <= MUTATION_RENAME);
    return commit_and_await(op, waits ? AWAIT_SAFETY : AWAIT_NOTHING);
}

void op_reply(struct write_op *op, int error)
{
    struct mutation_outcome outcome = { error, op->why.text, op->result, op->key,
                                        op->barrier.scope.last_upload };
    op->done(op->context, &outcome);
    op->done = NULL;
}

static void finish(struct write_op *op, int error)
{
    struct writer *writer = op->writer;
    barrier_cancel(writer, &op->barrier);
    op_use_file(op, NULL);
    staged_release(op->copy);
    LIST_TAKE_OUT(writer->ops, op);
    if (op->done)
        op_reply(op, error);
    else if (error < 0 && error != -ECANCELED && op->why.text[0])
        log_error("%s/%s: %s", writer->mount_path, op->key, op->why.text);
    keyset_clear(&op->listed);
    free(op->key);
    free(op->other_key);
    free((gid_t *)op->caller.groups);
    free(op);
    if (writer->ops)
        writer_wake(writer);
}

static int give_failure(struct write_op *op)
{
    return op->failure;
}

void write_op_run(struct write_op *op)
{
    struct writer *writer = op->writer;
    if (op->is_asleep && op->gives_up_at && clock_ms() >= op->gives_up_at) {
        waiter_give_up(&op->waiter);
        op->is_asleep = false;
        op->has_given_up = true;
    }
    bool is_cancelled = writer->is_stopping && op != writer->renamer && !op->outlasts_stop;
    if (op->is_asleep || op->awaited_commit > commit_count(writer) ||
        (op->resumes_at && !is_cancelled && clock_ms() < op->resumes_at))
        return;
    int result = is_cancelled ? -ECANCELED : op->woken_with;
    /* A file that was replaced while it was fetched is looked up again. */
    if (result == 0 || (result == -ESTALE && op->mutation.op == MUTATION_OPEN))
        result = op->step(op);
    if (result == -EINPROGRESS)
        return;
    if (op->at_end)
        op->at_end(op, result);
    op->at_end = NULL;
    /* A refusal may rest on what another operation has just changed. A program that is told EEXIST
     * must then find the name, so the reply waits for that commit too. */
    if (result < 0 && op->done && op->step != give_failure && !is_cancelled) {
        op->failure = result;
        op->woken_with = 0;
        if (op_after_commit(op, give_failure) == -EINPROGRESS)
            return;
    }
    finish(op, result);
}
