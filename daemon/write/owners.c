#include "daemon/write/owners.h"

#include <fcntl.h>

#include "daemon/write/attributes.h"
#include "daemon/write/interruption.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/inotify.h"
#include "daemon/write/partial.h"
#include "daemon/write/publish.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/precondition.h"

enum { STREAM_PERIOD_MS = 30000 };

/* The caller has a fresh probe of the file, which the operation may use too. */
static struct write_op *start(struct staged_file *file, write_step *step, enum mutation_op kind)
{
    struct write_op *op = write_op_new(file->writer, step, file->node ? file->node->key : "", "");
    op->mutation = (struct mutation){ .op = kind, .file = file->saved.id };
    op->mutation.process_id = file->owner_count ? file->owners[0].process_id : 0;
    op->job = file->saved.job;
    op->after_batch = file->probe.batch - 1;
    op_use_file(op, file);
    op_lock_file(op, true);
    return op;
}

/* Whether an owner other than `except` has one of the flags. */
static bool has_owner_with(const struct staged_file *file, uint32_t flags,
                           const struct owner *except)
{
    for (size_t i = 0; i < file->owner_count; i++)
        if (&file->owners[i] != except && file->owners[i].flags & flags)
            return true;
    return false;
}

/* A program without the library sends no close, so its end cannot be told from a kill. */
static bool was_killed(const struct staged_file *file, const struct owner *gone)
{
    return gone->process_id || (gone->flags & OWNER_HAS_LIBRARY && file->stamp.size == 0);
}

/* A killed child does not interrupt a stream, but is noted for when the opener closes that. */
static bool interrupts(struct staged_file *file, const struct owner *killed)
{
    if (!(killed->flags & OWNER_SAVES))
        return false;
    if (!lifecycle_is_stream(file))
        return killed->flags & (OWNER_OPENED | OWNER_WRITES);
    file->saved.flags |= (killed->flags & OWNER_IS_COMMAND ? FILE_LOST_COMMAND : 0) |
                         (killed->flags & OWNER_WRITES ? FILE_LOST_WRITER : 0);
    return killed->flags & OWNER_OPENED || !has_owner_with(file, OWNER_SAVES, killed);
}

/* Those who share a lock file must go on sharing it, whatever one of them had written there. */
static bool is_shared_lock_file(const struct staged_file *file, const struct owner *killed)
{
    return has_owner_with(file, OWNER_OPENED, killed) &&
           (file->stamp.size == 0 || (file->stamp.size <= LOCK_FILE_MAX && file->probe.is_locked));
}

static void remove_dead_owners(struct staged_file *file)
{
    bool is_interrupted = false;
    for (size_t i = file->owner_count; i-- > 0;) {
        const struct owner *owner = &file->owners[i];
        if (!owner->is_gone)
            continue;
        is_interrupted |= was_killed(file, owner) && interrupts(file, owner);
        owner_remove(file, owner->handle);
        file->saved.flags |= FILE_HAS_OTHER_WRITERS;
    }
    if (is_interrupted && !is_shared_lock_file(file, NULL))
        interrupt_by_kill(file);
}

void owners_set_aside(struct staged_file *file)
{
    start(file, partial_set_aside, MUTATION_CLOSE);
}

/* The daemon does not see a write, but finds it at the next probe. */
static void note_writes(struct staged_file *file, const void *origin)
{
    setuid_review(file);
    bool has_stayed_empty = file->stamp.size == 0 && file->told.size == 0;
    if (file->key && !has_stayed_empty && stamps_differ(file->stamp, file->told))
        events_add(file->writer,
                   (struct write_event){ WRITE_MODIFIED, file->key, .origin = origin });
    file->told = file->stamp;
}

void owners_review(struct staged_file *file)
{
    if (file->is_busy || !staged_is_open(file))
        return;
    note_writes(file, NULL);
    remove_dead_owners(file);
    interrupt_if_stray(file);
    /* A program that was refused a write may yet remove the file itself, by its name. */
    bool is_given_up = file->saved.state == STAGED_FAILED && file->node &&
                       (!file->saved.refusal || !has_owner_with(file, OWNER_SAVES, NULL));
    if (is_given_up)
        owners_set_aside(file);
    else if (file->owner_count == 0 && !file->probe.has_writers)
        op_tell(start(file, publish, MUTATION_CLOSE), WRITE_CLOSED, file->key, false);
}

static bool is_stream_due(struct staged_file *file)
{
    if (clock_ms() < file->period_at + STREAM_PERIOD_MS)
        return false;
    bool is_stream = lifecycle_is_stream(file);
    file->period_at = clock_ms();
    file->period_size = file->stamp.size;
    return is_stream;
}

static void publish_if_due(struct staged_file *file)
{
    if (!file->node || file->is_busy || !staged_is_open(file) || !writer_publishes(file->writer) ||
        file->saved.state == STAGED_FAILED)
        return;
    uint64_t every_ms = staged_rules(file).sync_every_ms;
    if (every_ms ? clock_ms() < file->published_at + every_ms : !is_stream_due(file))
        return;
    if (file->node->saved.flags & NODE_BASE_IS_GUESS)
        precondition_check(file->node);
    bool is_interim = !interruption_keeps(file);
    if (is_interim)
        partial_keep_interim(file);
    if (is_interim ? file->stamp.size != file->saved.published.size : staged_is_changed(file))
        start(file, publish, MUTATION_SYNC)->is_interim = is_interim;
}

void owners_request_review(struct writer *writer)
{
    writer->review.is_wanted = true;
    writer_wake(writer);
}

bool owners_await_review(struct write_op *op)
{
    if (!op->review) {
        op->review = op->writer->review.started + 1;
        owners_request_review(op->writer);
    }
    return op->writer->review.ended >= op->review;
}

void owners_advance(struct writer *writer)
{
    struct review *review = &writer->review;
    if (review->started == review->ended) {
        if (!review->is_wanted)
            return;
        *review = (struct review){ review->started + 1, review->ended, .after = writer->batches };
        staging_update_open_list(writer);
        EACH_OPEN_FILE(writer, file)
            file->awaits_review = true;
    }
    bool has_ended = true;
    EACH_OPEN_FILE(writer, file) {
        if (file->awaits_review && staged_probe(file, PROBE_SIZE, review->after)) {
            file->awaits_review = false;
            owners_review(file);
            publish_if_due(file);
            review->is_wanted |= early_consider(file);
        }
        has_ended &= !file->awaits_review;
    }
    if (!has_ended)
        return;
    review->ended++;
    if (writer->ops || review->is_wanted)
        writer_wake(writer);
}

/* A program that a process becomes by exec takes over that process's role. Any other is a child. */
static uint32_t inherited_flags(struct staged_file *file, const struct mutation *mutation)
{
    enum { PASSES_WITH_EXEC = OWNER_OPENED | OWNER_IS_COMMAND };
    struct owner *parent = owner_find(file, mutation->parent);
    if (!parent)
        return mutation->open_flags & O_APPEND ? 0 : OWNER_SAVES;
    uint32_t flags = parent->flags & OWNER_SAVES;
    if (parent->pid == (uint32_t)mutation->pid) {
        flags |= parent->flags & PASSES_WITH_EXEC;
        parent->flags &= ~PASSES_WITH_EXEC;
    } else if (parent->flags & OWNER_OPENED && !(parent->flags & OWNER_INHERITED)) {
        bool is_first = !(file->saved.flags & FILE_HAD_CHILD);
        flags |= is_first ? OWNER_IS_COMMAND : 0;
        file->saved.flags |= is_first ? FILE_HAD_CHILD : FILE_HAD_CHILDREN;
    }
    return flags;
}

static void use_as_output(struct staged_file *file)
{
    if (file->saved.use != USE_SAVE)
        return;
    file->saved.use = USE_OUTPUT;
    staged_mark_unsaved(file);
    if (file->node && file->node->saved.flags & NODE_BASE_IS_GUESS)
        precondition_check(file->node); /* which tells whether it replaces an object */
}

static void add_inheritor(struct write_op *op, uint64_t process_id, uint32_t flags)
{
    const struct mutation *mutation = &op->mutation;
    struct staged_file *file = op->file;
    if (file->saved.state == STAGED_CLOSED)
        lifecycle_open(file, mutation->open_flags, false);
    if ((mutation->open_flags & O_ACCMODE) != O_WRONLY)
        file->saved.flags |= FILE_WAS_SHARED;
    if (mutation->flags & MUTATION_IS_OUTPUT)
        use_as_output(file);
    owner_add(file, (struct owner){ process_id, mutation->handle, OWNER_INHERITED | flags,
                                    .pid = (uint32_t)mutation->pid });
}

/* The inheritor's writes will not be announced, so nothing that is queued may depend on them. */
static int prepare_for_inheritor(struct write_op *op)
{
    int err = op_take_file(op);
    if (err < 0 || op->mutation.open_flags & O_APPEND)
        return err;
    op->file->saved.flags |= FILE_REWRITABLE | FILE_NEEDS_COPIES;
    return copy_on_write(op);
}

int op_inherit(struct write_op *op)
{
    int err = prepare_for_inheritor(op);
    if (err < 0)
        return err;
    op->file->saved.flags |= FILE_NEEDS_COPIES;
    add_inheritor(op, 0,
                  inherited_flags(op->file, &op->mutation) |
                      (op->mutation.flags & MUTATION_HAS_LIBRARY ? OWNER_HAS_LIBRARY : 0));
    return op_conclude(op, AWAIT_NOTHING);
}

int op_join(struct write_op *op)
{
    int err = prepare_for_inheritor(op);
    if (err < 0)
        return err;
    struct staged_file *file = op->file;
    uint32_t flags = 0;
    for (size_t i = file->owner_count; i-- > 0;)
        if (!file->owners[i].process_id && file->owners[i].pid == (uint32_t)op->mutation.pid) {
            flags |= file->owners[i].flags;
            owner_remove(file, file->owners[i].handle);
        }
    add_inheritor(op, op->mutation.process_id,
                  flags ? flags : inherited_flags(file, &op->mutation));
    return op_conclude(op, AWAIT_NOTHING);
}

int op_as_output(struct write_op *op)
{
    int err = op_take_file(op);
    if (err < 0)
        return err;
    use_as_output(op->file);
    return op_conclude(op, AWAIT_NOTHING);
}

/* Returns 0 once the operation may work on its file, and the overlay has followed any rename of it.
 */
static int take_reviewed(struct write_op *op)
{
    int err = op_take_file(op);
    if (err < 0)
        return err;
    struct staged_file *file = op->file;
    unsigned for_publish = op->mutation.op == MUTATION_CLOSE ? PROBE_WRITERS : PROBE_DISTINCT_STAMP;
    for_publish |= op->mutation.flags & MUTATION_KILLED ? PROBE_LOCKS : 0;
    if (!op_probe(op, file, PROBE_PLACE | for_publish))
        return -EINPROGRESS;
    if (file->probe.is_misplaced && !op->has_scanned) {
        op->has_scanned = true;
        inotify_request_scan(op->writer->inotify, "");
        return -EINPROGRESS;
    }
    note_writes(file, op->origin);
    if (op->mutation.flags & MUTATION_REFUSED)
        interrupt_by_refusal(file, -ENOSPC);
    interrupt_if_stray(file);
    if (file->owner_count > 1 || !owner_find(file, op->mutation.handle))
        owners_review(file);
    return file->is_busy && !op->has_locked_file ? -EINPROGRESS : 0;
}

/* Whether the caller must learn that its bytes will not be under the file's name. A stream's
 * writers need not: they are all still in one file. */
static bool has_lost_its_save(const struct write_op *op)
{
    struct staged_file *file = op->file;
    if (file->saved.state != STAGED_FAILED && file->saved.state != STAGED_PARTIAL)
        return false;
    return op->mutation.flags & MUTATION_REFUSED ||
           (!lifecycle_is_stream(file) &&
            (op->mutation.op == MUTATION_SYNC || op->mutation.flags & MUTATION_HAS_WRITTEN));
}

static int explain_lost_save(struct write_op *op)
{
    const struct staged_file *file = op->file;
    int refusal = file->saved.refusal;
    return error_set(&op->why, refusal == ENOSPC || refusal == EDQUOT ? -refusal : -EIO,
                     "%s, so the name keeps what it had; what was written goes to a hidden "
                     "partial file beside it, which `accel status` names",
                     refusal ? "a write to it was refused"
                             : "a process that was writing it was killed");
}

int op_sync(struct write_op *op)
{
    if (!op->mutation.file)
        return op_conclude(op, AWAIT_SAFETY);
    int err = take_reviewed(op);
    if (err < 0)
        return err;
    if (op->file->saved.state == STAGED_FAILED || has_lost_its_save(op))
        return explain_lost_save(op);
    return op_go_on(op, publish);
}

/* A shell may open the file itself for a command's output, and close it after the command. */
static bool has_lost_a_child(struct staged_file *file, const struct mutation *close)
{
    uint64_t flags = file->saved.flags;
    if (!lifecycle_is_stream(file) && flags & FILE_LOST_WRITER)
        return true;
    return flags & FILE_LOST_COMMAND && !(flags & FILE_HAD_CHILDREN) &&
           !(close->flags & MUTATION_HAS_WRITTEN);
}

/* Besides the last owner, an opener publishes the file if its save is complete, or if every write
 * to it counts. */
static bool publishes_at_close(struct staged_file *file, const struct owner *owner,
                               const struct mutation *close)
{
    if (file->owner_count == (owner ? 1 : 0))
        return true;
    return owner && owner->flags & OWNER_OPENED &&
           (!has_owner_with(file, OWNER_SAVES, owner) ||
            (close->flags & MUTATION_HAS_WRITTEN && interruption_keeps(file)));
}

static int await_setting_aside(struct write_op *op)
{
    return op->file->is_busy ? -EINPROGRESS : op_conclude(op, AWAIT_NOTHING);
}

int op_close(struct write_op *op)
{
    int err = take_reviewed(op);
    if (err < 0)
        return err;
    const struct mutation *mutation = &op->mutation;
    struct staged_file *file = op->file;
    const struct owner *owner = owner_find(file, mutation->handle);
    if (mutation->flags & MUTATION_FAILED
            ? file->owner_count == 1
            : owner && owner->flags & OWNER_OPENED && has_lost_a_child(file, mutation))
        interrupt_by_kill(file);
    if (mutation->flags & MUTATION_KILLED && owner && interrupts(file, owner) &&
        !is_shared_lock_file(file, owner))
        interrupt_by_kill(file);
    if (owner && !(mutation->flags & MUTATION_STAYS))
        op_tell(op, WRITE_CLOSED, file->key, false);
    if (has_lost_its_save(op))
        op->failure = explain_lost_save(op);
    if (file->saved.state != STAGED_FAILED && publishes_at_close(file, owner, mutation))
        return op_go_on(op, publish);
    if (!(mutation->flags & MUTATION_STAYS))
        owner_remove(file, mutation->handle);
    if (file->saved.state == STAGED_FAILED)
        owners_review(file);
    return op_go_on(op, await_setting_aside);
}
