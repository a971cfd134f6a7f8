#include "daemon/write/upload/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/store/staging.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/cleanup.h"
#include "daemon/write/upload/queue.h"

#define PART_MIN (8 * MiB)
#define PART_MAX (512 * MiB)

/* Each file keeps up to two parts on the tier, and has at most 10,000. */
enum { PARTS_IN_TIER = 256, PARTS_MAX = 1 << 20, REQUESTS_MAX = 32 };

/* A batch may read the first three fields, so only a turn changes them. */
struct spill {
    uint64_t id, part_count; /* no part has a number as high as that */
    char *directory;

    struct writer *writer;
    uint64_t file; /* one that has it; or 0 once there is none */
    enum { SPILL_RESTING, SPILL_TO_SEND, SPILL_SENDING, SPILL_TO_REMOVE, SPILL_REMOVING } state;
    uint64_t journal_mark; /* it must be synced before the next request */
    uint64_t part_size, next_part, end_part;
    unsigned requests;
    int fd;
    bool needs_trial;
    struct ufs_result failure; /* the first since it began to send or to remove */
    struct cleanup removal;
    struct spill *prev, *next;
};

struct part_request {
    struct ufs_change change;
    struct spill *spill;
    struct ufs_spill trial;
    struct path_text key;
};

static void record(struct frame *frame, const struct spill *spill, bool exists)
{
    frame_add(frame, 's', &spill->id, sizeof spill->id);
    if (!exists)
        return;
    encode_number(frame, spill->id);
    encode_number(frame, spill->part_count);
    encode_string(frame, spill->directory);
}

static struct spill *add(struct writer *writer, uint64_t id, const char *directory, size_t length)
{
    struct spill *spill = NEW(struct spill);
    *spill = (struct spill){
        .id = id, .directory = xstrndup(directory, length), .writer = writer, .fd = -1
    };
    DL_APPEND(writer->queue->spills, spill);
    return spill;
}

static void free_spill(struct spill *spill)
{
    LIST_TAKE_OUT(spill->writer->queue->spills, spill);
    ufs_result_free(&spill->failure);
    free(spill->directory);
    free(spill);
}

static struct spill *spill_of(const struct staged_file *file)
{
    struct spill *spill;
    DL_SEARCH_SCALAR(file->writer->queue->spills, spill, id, file->saved.spilled.id);
    return spill;
}

/* A file that has the spill, or NULL. The table is searched only when the last one found has gone.
 */
static struct staged_file *file_of(struct spill *spill)
{
    struct staged_file *file = staged_find(spill->writer, spill->file);
    if (spill->file && (!file || file->saved.spilled.id != spill->id)) {
        for (file = NULL; (file = staged_next(spill->writer, file));)
            if (file->saved.spilled.id == spill->id)
                break;
        spill->file = staged_id(file);
    }
    return file;
}

uint64_t spill_part_size(const struct writer *writer)
{
    uint64_t share = staging_capacity(writer->config.store) / PARTS_IN_TIER;
    return MIN(MAX(ALIGN_UP(share, BLOCK_SIZE), PART_MIN), PART_MAX);
}

uint64_t spill_size_max(const struct staged_file *file)
{
    const struct spill *spill = spill_of(file);
    struct ufs *ufs = metadata_ufs(file->writer->metadata);
    if (file->saved.spilled.id)
        return spill ? ufs_spill_parts_max(ufs, spill->directory) * file->saved.spilled.part_size
                     : 0;
    if (!file->key || !writer_publishes(file->writer))
        return 0;
    int length = (int)path_parent_length(file->key, strlen(file->key));
    return ufs_spill_parts_max(ufs, PATH_OF("%.*s", length, file->key)) *
           spill_part_size(file->writer);
}

void spill_begin(struct staged_file *file)
{
    struct spill *spill =
        add(file->writer, random_id(), file->key, path_parent_length(file->key, strlen(file->key)));
    spill->file = file->saved.id;
    record(journal_frame(file->writer->journal), spill, true);
    file->saved.spilled = (struct spilled){ spill->id, .part_size = spill_part_size(file->writer) };
    staged_write_meta(file);
}

bool spill_is_lost(const struct staged_file *file)
{
    return !spill_of(file);
}

struct ufs_spill spill_describe(const struct staged_file *file)
{
    const struct spill *spill = spill_of(file);
    const struct spilled *spilled = &file->saved.spilled;
    return (struct ufs_spill){ spill->directory, spill->id, spilled->part_size, spilled->end };
}

static void submit_requests(struct spill *spill);

static void on_answer(struct ufs_change *change)
{
    struct part_request *request = CONTAINER_OF(change, struct part_request, change);
    struct spill *spill = request->spill;
    spill->requests--;
    if (change->result.error && !spill->failure.error)
        spill->failure = change->result;
    else
        ufs_result_free(&change->result);
    if (!change->spill)
        spill->writer->queue->spilled_bytes += change->uploaded;
    free(request);
    submit_requests(spill);
    writer_wake(spill->writer);
}

/* Part 0 is a trial, which joins the file's first two parts as its upload will. Nothing is freed
 * until that has shown that the store can copy parts, and that the keys may read them. */
static void submit(struct spill *spill, uint64_t part)
{
    struct part_request *request = NEW(struct part_request);
    uint64_t size = spill->part_size;
    request->spill = spill;
    request->trial = (struct ufs_spill){ spill->directory, spill->id, size, 2 * size };
    request->key = ufs_spill_key(&request->trial, part);
    struct ufs_change *change = &request->change;
    *change = (struct ufs_change){ UFS_REMOVE, request->key.text, .id = random_id(),
                                   .fd = spill->fd, .done = on_answer };
    if (spill->state == SPILL_SENDING) {
        change->kind = UFS_STORE;
        change->start = part * size;
        change->size = (MAX(part, 1) + 1) * size;
        change->spill = part ? NULL : &request->trial;
    }
    spill->requests++;
    ufs_change_submit(metadata_ufs(spill->writer->metadata), change);
}

static void submit_requests(struct spill *spill)
{
    if (spill->writer->is_stopping && !spill->failure.error)
        spill->failure.error = -ECANCELED;
    if (spill->failure.error)
        return;
    while (spill->requests < REQUESTS_MAX && spill->next_part < spill->end_part)
        submit(spill, spill->next_part++);
    if (!spill->requests && spill->needs_trial) {
        spill->needs_trial = false;
        submit(spill, 0);
    }
}

static void prepare(struct spill *spill, uint64_t first_part, uint64_t end_part)
{
    ufs_result_free(&spill->failure);
    spill->failure = (struct ufs_result){ 0 };
    spill->next_part = first_part;
    spill->end_part = end_part;
    spill->part_count = MAX(spill->part_count, end_part);
    record(journal_frame(spill->writer->journal), spill, true);
    spill->journal_mark = journal_next_mark(spill->writer->journal);
}

void spill_send(struct staged_file *file, uint64_t end)
{
    const struct spilled *spilled = &file->saved.spilled;
    struct spill *spill = spill_of(file);
    prepare(spill, MAX(spilled->end / spilled->part_size, 1), end / spilled->part_size);
    spill->state = SPILL_TO_SEND;
    spill->part_size = spilled->part_size;
    spill->needs_trial = !spilled->end;
    staged_open_later(file, O_RDONLY, &spill->fd);
}

int spill_outcome(const struct staged_file *file, struct error_text *why)
{
    const struct spill *spill = spill_of(file);
    const struct ufs_result *failure = &spill->failure;
    return spill->state != SPILL_RESTING ? -EINPROGRESS
           : failure->error
               ? error_set(why, failure->error, "%s", failure->why ?: strerror(-failure->error))
               : 0;
}

static void end_sending(struct spill *spill)
{
    staging_close_later(spill->writer, spill->fd);
    spill->fd = -1;
    spill->state = SPILL_RESTING;
    spill->needs_trial = false;
    writer_wake(spill->writer);
}

static void end_removing(struct spill *spill)
{
    struct writer *writer = spill->writer;
    writer_wake(writer); /* for a flush */
    if (spill->failure.timed_out) {
        spill->state = SPILL_RESTING;
        cleanup_note_timeout(&spill->removal);
        return;
    }
    if (spill->failure.error)
        log_warning("%s: %s; remove the objects " UFS_PART_START "%016jx-* there by hand",
                    writer->mount_path, spill->failure.why ?: strerror(-spill->failure.error),
                    (uintmax_t)spill->id);
    record(journal_frame(writer->journal), spill, false);
    free_spill(spill);
}

static void start_when_synced(struct spill *spill)
{
    struct journal *journal = spill->writer->journal;
    if (!journal_await(journal, spill->journal_mark))
        return;
    bool sends = spill->state == SPILL_TO_SEND;
    if (!sends && journal_error(journal)) /* a file that needs the parts could come back */
        return;
    spill->state = sends ? SPILL_SENDING : SPILL_REMOVING;
    spill->failure.error = journal_error(journal) ?: sends ? MIN(spill->fd, 0) : 0;
    submit_requests(spill);
    writer_wake(spill->writer);
}

static void advance(struct spill *spill)
{
    if (spill->requests)
        return;
    if (spill->state == SPILL_SENDING) {
        end_sending(spill);
    } else if (spill->state == SPILL_REMOVING) {
        end_removing(spill);
    } else if (spill->state != SPILL_RESTING) {
        start_when_synced(spill);
    } else if (!file_of(spill) && cleanup_is_due(&spill->removal)) {
        prepare(spill, 0, spill->part_count);
        spill->state = SPILL_TO_REMOVE;
    }
}

void spills_advance(struct writer *writer)
{
    writer->figures.uploaded_bytes += writer->queue->spilled_bytes;
    writer->queue->spilled_bytes = 0;
    struct spill *spill, *next;
    DL_FOREACH_SAFE(writer->queue->spills, spill, next)
        advance(spill);
}

static bool awaits_retirement(const struct staged_file *file, uint64_t since)
{
    return file && file->node && file->held_at < since && overlay_is_idle(file->node);
}

bool spills_await_retirement(const struct writer *writer, uint64_t since)
{
    struct spill *spill;
    DL_FOREACH(writer->queue->spills, spill)
        if (awaits_retirement(file_of(spill), since))
            return true;
    return false;
}

bool spills_await_removed(struct writer *writer, uint64_t since)
{
    bool have_gone = !spills_await_retirement(writer, since);
    struct spill *spill;
    DL_FOREACH(writer->queue->spills, spill) {
        const struct staged_file *file = file_of(spill);
        bool is_needed = file && (staged_is_open(file) || staged_is_held(file));
        have_gone &=
            is_needed || journal_error(writer->journal) || !cleanup_hurry(&spill->removal, since);
    }
    return have_gone;
}

bool spills_are_idle(const struct writer *writer)
{
    const struct spill *spill;
    DL_FOREACH(writer->queue->spills, spill)
        if (spill->requests)
            return false;
    return true;
}

bool spills_exist(const struct writer *writer)
{
    return writer->queue->spills != NULL;
}

void restore_spill(struct writer *writer, struct record_reader *reader)
{
    uint64_t id = decode_number(reader), part_count = decode_number(reader);
    const char *directory = decode_string(reader);
    if (!reader->is_whole || !id || part_count > PARTS_MAX ||
        !is_valid_key(directory, strlen(directory)))
        return;
    struct spill *spill = add(writer, id, directory, strlen(directory));
    spill->part_count = part_count;
    spill->file = UINT64_MAX; /* so that the table is searched */
}

void spills_record_all(const struct writer *writer)
{
    const struct spill *spill;
    DL_FOREACH(writer->queue->spills, spill)
        record(journal_rewrite_frame(writer->journal), spill, true);
}

void spills_free(struct writer *writer)
{
    struct spill *spill, *next;
    DL_FOREACH_SAFE(writer->queue->spills, spill, next) {
        if (spill->fd >= 0)
            close(spill->fd);
        free_spill(spill);
    }
}
