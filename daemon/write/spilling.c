#include "daemon/write/spilling.h"

#include "base/units.h"
#include "daemon/store/staging.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/owners.h"
#include "daemon/write/retire.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/schedule.h"
#include "daemon/write/upload/spill.h"

enum {
    /* A spill frees this share of the tier. More would stall writers for longer, and programs that
     * patch what they have written mostly patch its end. */
    SPILL_SHARE = 4,
    PIECE_SHARE = 16,
    TRIES_MAX = 3,
    READERS_LEAVE_MS = 2000,
    WRITER_ASKS_MS = 1000, /* a save that has filled the tier asks for more within this time */
    RETRY_MS = 100,
};

bool spilling_is_possible(struct staged_file *file)
{
    return staged_is_being_written(file) && file->node && lifecycle_is_save(file) &&
           !(file->saved.flags & (FILE_MAPPED | FILE_WAS_SHARED)) && spill_size_max(file) > 0;
}

uint64_t spilling_piece_max(const struct staged_file *file)
{
    uint64_t share = staging_capacity(file->writer->config.store) / PIECE_SHARE;
    return file->saved.use == USE_IN_PLACE || !spill_size_max(file)
               ? 0
               : MAX(share, spill_part_size(file->writer));
}

static uint64_t first_unspilled(const struct staged_file *file)
{
    return MAX(file->saved.spilled.end,
               file->saved.spilled.part_size ?: spill_part_size(file->writer));
}

static bool has_whole_part(const struct staged_file *file)
{
    return file->stamp.size >= first_unspilled(file) + spill_part_size(file->writer) ||
           file->saved.flags & FILE_IS_FREEING;
}

bool spilling_is_expected(struct writer *writer, const struct staged_file *own, uint64_t since)
{
    EACH_OPEN_FILE(writer, file)
        if (file != own &&
            (file->is_spilling || (clock_ms() < since + WRITER_ASKS_MS && file->may_spill &&
                                   staged_is_being_written(file) && has_whole_part(file))))
            return true;
    return false;
}

/* A file that has freed nothing can be read again. */
static int end_spill(struct write_op *op, int error)
{
    struct staged_file *file = op->file;
    if (!file->saved.spilled.end) {
        file->saved.spilled = (struct spilled){ 0 };
        staged_write_meta(file);
    }
    file->is_spilling = false;
    op_lock_file(op, false);
    op->failure = error;
    op->after_batch = op->writer->batches;
    op->resumes_at = op->no_space_since = 0;
    return op_go_on(op, op->spill.then);
}

static int refuse(struct write_op *op, const char *cause)
{
    struct error_text why;
    error_set(&why, -ENOSPC,
              "the disk tier %s is full, and this file cannot spill to the source: %s",
              staging_disk(op->writer->config.store), cause);
    op->why = why;
    return end_spill(op, -ENOSPC);
}

static int after_freeing(struct write_op *op)
{
    if (op->file_copy.error < 0)
        return end_spill(op, op_fail_on_disk(op, op->file_copy.error));
    op->file->saved.flags &= ~(uint64_t)FILE_IS_FREEING;
    staged_mark_unsaved(op->file);
    op->review = 0;
    return end_spill(op, 0);
}

static int free_parts(struct write_op *op)
{
    struct journal *journal = op->writer->journal;
    const struct spilled *spilled = &op->file->saved.spilled;
    if (!journal_await(journal, op->journal_mark))
        return -EINPROGRESS;
    if (journal_error(journal))
        return end_spill(op, op_fail_on_disk(op, journal_error(journal)));
    op->file_copy = (struct file_copy){ op->file->saved.id, .freed_from = op->spill.start,
                                        .freed_to = spilled->end };
    op->step = after_freeing;
    file_copy_start(op->writer, &op->file_copy, &op->waiter);
    return op_sleep(op);
}

/* The journal must say that the parts are in the source before they leave the disk. */
static int record_as_spilled(struct write_op *op, uint64_t end)
{
    struct staged_file *file = op->file;
    bool has_leftovers = file->saved.flags & FILE_IS_FREEING;
    op->spill.start = has_leftovers ? file->saved.spilled.part_size : first_unspilled(file);
    file->saved.spilled.end = end;
    file->saved.flags |= FILE_IS_FREEING;
    staged_mark_unsaved(file);
    op->journal_mark = journal_next_mark(op->writer->journal);
    return op_go_on(op, free_parts);
}

static int choose_parts(struct write_op *op);

/* Setting the xattr waits for the writes that are under way, and any later one moves the stamp. */
static int start_over(struct write_op *op)
{
    staged_write_meta(op->file);
    op->after_batch = op->writer->batches;
    return op_go_on(op, choose_parts);
}

static int check_unchanged(struct write_op *op)
{
    struct staged_file *file = op->file;
    if (!op_probe(op, file, PROBE_SIZE))
        return -EINPROGRESS;
    if (file->stamp.size == op->stamp.size && file->stamp.mtime_ns == op->stamp.mtime_ns)
        return record_as_spilled(op, op->spill.end);
    return ++op->spill.tries < TRIES_MAX
               ? start_over(op)
               : refuse(op, "something keeps changing it; enlarge the tier");
}

static int await_parts(struct write_op *op)
{
    struct error_text cause;
    int err = spill_outcome(op->file, &cause);
    if (err < 0)
        return err == -EINPROGRESS ? err : refuse(op, cause.text);
    op->after_batch = op->writer->batches;
    return op_go_on(op, check_unchanged);
}

/* Where the spill is to end: after the whole parts that have no hole and lie before the write. */
static uint64_t end_for(const struct write_op *op)
{
    const struct staged_file *file = op->file;
    uint64_t part = file->saved.spilled.part_size;
    uint64_t wanted =
        MAX(op->spill.bytes, staging_capacity(op->writer->config.store) / SPILL_SHARE);
    uint64_t write_start = op->mutation.end - MIN(op->mutation.end, op->mutation.length);
    uint64_t end =
        MIN(MIN(file->probe.filled_to, write_start), first_unspilled(file) + wanted + part - 1);
    return end - end % part;
}

static int ask_for_guard(struct write_op *op, uint64_t end)
{
    op->file->is_spilling = false;
    op_lock_file(op, false);
    op->result = (struct mutation_result){ op->file->saved.id,
                                           .freed_from = op->file->saved.spilled.part_size,
                                           .freed_to = end };
    return 0;
}

static int choose_parts(struct write_op *op)
{
    struct staged_file *file = op->file;
    if (!op_probe(op, file, PROBE_SPILL | PROBE_DISTINCT_STAMP))
        return -EINPROGRESS;
    if (file->failed_batch > op->after_batch)
        return end_spill(op, op_fail_on_disk(op, file->error));
    if (file->saved.flags & FILE_IS_FREEING) /* an earlier daemon was cut off */
        return record_as_spilled(op, file->saved.spilled.end);
    if (file->probe.has_readers && !file->saved.spilled.end) {
        op->resumes_at = clock_ms() + RETRY_MS;
        return clock_ms() < op->spill.began_at + READERS_LEAVE_MS
                   ? -EINPROGRESS
                   : refuse(op,
                            "a program has it open for reading; stop that, or enlarge the tier");
    }
    if (file->stamp.size + staging_capacity(op->writer->config.store) > spill_size_max(file))
        return refuse(op, PATH_OF("with that tier, the store's parts hold at most %s; enlarge it",
                                  SIZE_TEXT(spill_size_max(file))));
    uint64_t end = end_for(op);
    if ((op->spill.has_too_little = end <= first_unspilled(file)))
        return end_spill(op, 0);
    if (end > op->mutation.guarded)
        return ask_for_guard(op, end);
    op->spill.end = end;
    op->stamp = file->stamp;
    spill_send(file, end);
    return op_go_on(op, await_parts);
}

int spilling_make_room(struct write_op *op, uint64_t bytes, write_step *then)
{
    struct staged_file *file = op->file;
    if (file->is_busy)
        return -EINPROGRESS;
    if ((op->spill.has_too_little = !has_whole_part(file)))
        return then(op);
    op->spill = (struct spilling){ then, bytes, .began_at = clock_ms() };
    op_lock_file(op, true);
    file->is_spilling = true;
    if (file->uploads || attempts_stop_reading(file))
        return refuse(op, "an earlier state of it is still to be uploaded; see `accel status`");
    if (!file->saved.spilled.id)
        spill_begin(file);
    return start_over(op);
}

static int await_retirement(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct staged_file *file = op->file;
    if (!file->node || !file->saved.spilled.id) {
        op_use_file(op, NULL);
        op->review = op->no_space_since = 0;
        return op_after_commit(op, op->spill.then);
    }
    if (!owners_await_review(op) || (file->is_busy && !file->is_spilling))
        return -EINPROGRESS;
    if (staged_is_open(file))
        return error_set(&op->why, -EIO,
                         "it has outgrown the disk tier and is still being written, so the node "
                         "lacks parts of it; open it once its writer has closed it");
    uploads_expedite(writer);
    if (file->uploads && uploads_make_progress(writer, op->started_at))
        op->no_space_since = clock_ms();
    else if (file->uploads || clock_ms() >= op->no_space_since + writer->timeout_ms)
        return error_set(&op->why, -EIO,
                         "it has outgrown the disk tier, so it can be opened only once it is in "
                         "the source; see `accel status`");
    return -EINPROGRESS;
}

int spilling_await_upload(struct write_op *op, write_step *then)
{
    op->spill.then = then;
    op->no_space_since = clock_ms();
    return op_go_on(op, await_retirement);
}

static int succeed(UNUSED struct write_op *op)
{
    return 0;
}

int op_await_upload(struct write_op *op)
{
    op_use_file(op, staged_find(op->writer, op->mutation.file));
    return op->file ? spilling_await_upload(op, succeed) : op_after_commit(op, succeed);
}
