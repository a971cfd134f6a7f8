#include "daemon/write/upload/early.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/cleanup.h"
#include "daemon/write/upload/queue.h"
#include "daemon/write/upload/stored.h"
#include "ufs/draft.h"

#define EARLY_FROM (32 * MiB) /* a smaller file has too few parts to gain */
#define HOLES_MAX (8 * MiB)

enum { EARLY_MAX = 32, POLL_MS = 25, GROWING_FOR_MS = 1000, YOUNG_MS = 250 };

/* A batch may read the first four fields, so only a turn changes them. */
struct early_upload {
    uint64_t id;
    char *key, *session; /* the last is NULL unless the store has an upload of that name */
    bool may_have_orphans;

    struct writer *writer;
    uint64_t file, job;
    char *expected;         /* the condition of its key when it began */
    struct attr attributes; /* of its file at that time */
    int fd;
    struct ufs_draft *draft; /* NULL before the begin, and once it is dropped and idle */
    struct upload *upload;   /* that has published the file; or NULL */
    uint64_t awaited_batch;  /* the one that writes its latest record */
    uint64_t size, grew_at;

    enum { EARLY_WANTED, EARLY_DROPPED, EARLY_ABANDONING, EARLY_ANSWERED } state;
    struct ufs_change abandon;
    struct cleanup cleanup;
    struct early_upload *prev, *next;
};

static void record(struct frame *frame, const struct early_upload *early, bool exists)
{
    frame_add(frame, 'e', &early->id, sizeof early->id);
    if (!exists)
        return;
    encode_number(frame, early->id);
    encode_number(frame, early->may_have_orphans);
    encode_string(frame, early->key);
    encode_string(frame, early->session);
}

static void save(struct early_upload *early)
{
    record(journal_frame(early->writer->journal), early, true);
    early->awaited_batch = early->writer->batches + 1;
}

static struct early_upload *add(struct writer *writer, uint64_t id, const char *key)
{
    struct early_upload *early = NEW(struct early_upload);
    *early = (struct early_upload){ .id = id, .key = xstrdup(key), .writer = writer, .fd = -1 };
    DL_APPEND(writer->queue->early, early);
    return early;
}

static void free_early(struct early_upload *early)
{
    LIST_TAKE_OUT(early->writer->queue->early, early);
    ufs_draft_free(early->draft);
    ufs_result_free(&early->abandon.result);
    free(early->expected);
    free(early->key);
    free(early->session);
    free(early);
}

/* A store ties an upload in parts to its key and to one size of part. A job that renames its files,
 * or writes some that are too large, would therefore send each save twice. */
static bool is_wasteful(const struct upload_queue *queue, uint64_t job)
{
    for (size_t i = 0; i < MIN(queue->wasteful_count, ARRAY_LEN(queue->wasteful_jobs)); i++)
        if (queue->wasteful_jobs[i] == job)
            return true;
    return false;
}

static void drop(struct early_upload *early, bool was_wasteful)
{
    struct upload_queue *queue = early->writer->queue;
    if (was_wasteful && !is_wasteful(queue, early->job))
        queue->wasteful_jobs[queue->wasteful_count++ % ARRAY_LEN(queue->wasteful_jobs)] =
            early->job;
    if (early->upload)
        early->upload->early = NULL;
    early->upload = NULL;
    early->state = EARLY_DROPPED;
    if (early->draft)
        ufs_draft_stop(early->draft);
    writer_wake(early->writer);
}

/* With `back`, a save may yet be removed or renamed, so its parts take only a link that is idle. */
static bool may_send(const struct writer *writer)
{
    return writer->mode == WRITE_THROUGH || !writer->queue->running;
}

static bool is_filled(const struct staged_file *file)
{
    return file->stamp.size <= file->space + HOLES_MAX && !(file->saved.flags & FILE_MAPPED);
}

static uint64_t size_max(const struct writer *writer)
{
    return ufs_draft_size_max(metadata_ufs(writer->metadata));
}

/* Any other file is published again and again, or has its bytes changed more often than not. */
static bool is_new_save(struct staged_file *file)
{
    return file->saved.state == STAGED_NEW && !file->saved.spilled.id && lifecycle_is_save(file);
}

/* S3 orders the versions of a key by when their uploads began. So the key must stay as it is from
 * then on, which the commit's condition proves if it is still the one of that time. */
static bool is_settled(const struct overlay_node *node)
{
    return node && !node->uploads && !node->is_checking && expected_of(node);
}

static void start_if_worthwhile(struct staged_file *file)
{
    struct writer *writer = file->writer;
    if (file->is_busy || !is_new_save(file) || !is_filled(file) || !is_settled(file->node) ||
        file->stamp.size > size_max(writer))
        return;
    /* A quick save with `back` has the processors to itself, since nobody waits for its upload. */
    bool is_in_grace = writer->mode == WRITE_BACK && clock_ms() < file->opened_at + GRACE_MS;
    if (is_in_grace || writer->queue->starts_no_early || !may_send(writer) ||
        is_wasteful(writer->queue, file->saved.job))
        return;
    size_t count = 0;
    struct early_upload *early;
    DL_FOREACH(writer->queue->early, early)
        if (++count == EARLY_MAX || early->file == file->saved.id)
            return;
    early = add(writer, random_id(), file->key);
    early->file = file->saved.id;
    early->expected = xstrdup(expected_of(file->node));
    early->attributes = stored_for_upload(file->node, &(struct upload_request){ 0 });
    early->job = file->saved.job;
    early->may_have_orphans = true;
    staged_open_later(file, O_RDONLY, &early->fd);
    save(early);
}

/* A file whose size was set beforehand is never seen to grow, so its zeros are not sent. */
bool early_consider(struct staged_file *file)
{
    uint64_t before = file->reviewed_size;
    file->reviewed_size = file->stamp.size;
    if (!writer_publishes(file->writer) || file->stamp.size < EARLY_FROM)
        return false;
    if (before > 0 && file->stamp.size > before)
        start_if_worthwhile(file);
    return before == 0;
}

/* Drops it if its file will not be published under its key, or as a file that it can serve. */
static void review(struct early_upload *early)
{
    if (early->state != EARLY_WANTED || early->upload)
        return;
    const struct staged_file *file = staged_find(early->writer, early->file);
    if (!file || !file->key || file->saved.state != STAGED_NEW)
        drop(early, false);
    else if (!text_same(file->key, early->key) || file->stamp.size > size_max(early->writer) ||
             file->saved.spilled.id)
        drop(early, true);
}

static void on_draft_changed(void *writer)
{
    writer_wake(writer);
}

static void poll_size(struct staged_file *file)
{
    staged_probe(file, PROBE_SIZE, clock_ms() < file->probe.at + POLL_MS ? 0 : file->probe.batch);
}

void early_note_open(const struct staged_file *file)
{
    if (file->writer->mode == WRITE_THROUGH)
        file->writer->queue->youngest = file->saved.id;
}

/* A fast disk takes a GiB between two reviews, so the file that was opened last is polled at first.
 */
static void watch_youngest(struct writer *writer)
{
    struct staged_file *file = staged_find(writer, writer->queue->youngest);
    if (!file || !staged_is_open(file) || clock_ms() >= file->opened_at + YOUNG_MS) {
        writer->queue->youngest = 0;
    } else if (clock_ms() >= file->opened_at + POLL_MS) {
        early_consider(file);
        poll_size(file);
    }
}

static uint64_t size_written(struct early_upload *early)
{
    if (early->upload)
        return early->upload->saved.size;
    struct staged_file *file = staged_find(early->writer, early->file);
    if (file->stamp.size != early->size)
        early->grew_at = clock_ms();
    early->size = file->stamp.size;
    if (clock_ms() < early->grew_at + GROWING_FOR_MS)
        poll_size(file);
    return is_filled(file) ? early->size : 0;
}

static void send_written(struct early_upload *early)
{
    struct writer *writer = early->writer;
    if (early->upload && early->upload->attempt) /* which is about to take the draft over */
        return;
    uint64_t size = size_written(early);
    if (early->draft)
        ufs_draft_allow(early->draft, early->session && may_send(writer) ? size : 0);
    else if (early->fd >= 0)
        early->draft =
            ufs_draft_begin_with(metadata_ufs(writer->metadata), early->key, early->id, early->fd,
                                 &early->attributes, on_draft_changed, writer);
}

static void on_abandoned(struct ufs_change *change)
{
    struct early_upload *early = CONTAINER_OF(change, struct early_upload, abandon);
    early->state = EARLY_ANSWERED;
    writer_wake(early->writer);
}

static void take_answer(struct early_upload *early)
{
    struct ufs_result *result = &early->abandon.result;
    early->state = EARLY_DROPPED;
    if (result->timed_out) {
        cleanup_note_timeout(&early->cleanup);
    } else {
        if (result->error)
            log_warning("%s: %s; the bucket's lifecycle rule must remove them",
                        early->writer->mount_path, result->why ?: strerror(-result->error));
        early->may_have_orphans &= early->session != NULL;
        free(early->session);
        early->session = NULL;
    }
    ufs_result_free(result);
}

static void discard(struct early_upload *early)
{
    struct writer *writer = early->writer;
    if (early->draft && !ufs_draft_is_idle(early->draft))
        return;
    ufs_draft_free(early->draft);
    staging_close_later(writer, early->fd);
    early->draft = NULL;
    early->fd = -1;
    if (!early->session && !early->may_have_orphans) {
        record(journal_frame(writer->journal), early, false);
        free_early(early);
        writer_wake(writer); /* for a flush */
    } else if (cleanup_is_due(&early->cleanup)) {
        early->state = EARLY_ABANDONING;
        early->abandon = (struct ufs_change){
            UFS_ABANDON,         early->key, .id = early->id, .fd = -1, .session = early->session,
            .done = on_abandoned
        };
        ufs_change_submit(metadata_ufs(writer->metadata), &early->abandon);
    }
}

static void follow_draft(struct early_upload *early)
{
    const char *session = ufs_draft_session(early->draft);
    bool may_have_orphans = ufs_draft_may_have_orphans(early->draft);
    if (!session == !early->session && may_have_orphans == early->may_have_orphans)
        return;
    free(early->session);
    early->session = xstrdup_or_null(session);
    early->may_have_orphans = may_have_orphans;
    save(early);
}

/* Each request waits for the record that would let the next daemon undo it. */
void early_advance(struct writer *writer)
{
    watch_youngest(writer);
    struct early_upload *early, *next;
    DL_FOREACH_SAFE(writer->queue->early, early, next) {
        review(early);
        if (early->draft)
            follow_draft(early);
        if (early->state == EARLY_ANSWERED)
            take_answer(early);
        if (early->awaited_batch > writer->batches)
            continue;
        if (early->state == EARLY_WANTED)
            send_written(early);
        else if (early->state == EARLY_DROPPED)
            discard(early);
    }
}

void early_drop_unpublished(struct writer *writer)
{
    writer->queue->starts_no_early = true;
    struct early_upload *early;
    DL_FOREACH(writer->queue->early, early)
        if (early->state == EARLY_WANTED && !early->upload)
            drop(early, false);
}

bool early_await_dropped(struct writer *writer, uint64_t since)
{
    bool have_gone = true;
    struct early_upload *early;
    DL_FOREACH(writer->queue->early, early) {
        review(early);
        have_gone &= early->state == EARLY_WANTED || !cleanup_hurry(&early->cleanup, since);
    }
    return have_gone;
}

uint64_t early_poll_ms(const struct writer *writer)
{
    const struct early_upload *early;
    DL_FOREACH(writer->queue->early, early)
        if (early->state == EARLY_WANTED && clock_ms() < early->grew_at + GROWING_FOR_MS)
            return POLL_MS;
    return writer->queue->youngest ? POLL_MS : 0;
}

bool early_is_idle(const struct writer *writer)
{
    const struct early_upload *early;
    DL_FOREACH(writer->queue->early, early)
        if (early->state == EARLY_ABANDONING || (early->draft && !ufs_draft_is_idle(early->draft)))
            return false;
    return true;
}

bool early_exists(const struct writer *writer)
{
    return writer->queue->early != NULL;
}

void early_attach(struct upload *upload)
{
    const struct overlay_node *node = upload->node;
    struct early_upload *early = upload->file && !upload->from ? queue_of(upload)->early : NULL;
    while (early && (early->state != EARLY_WANTED || early->upload ||
                     early->file != staged_id(node->file) || !text_same(early->key, node->key)))
        early = early->next;
    if ((upload->early = early))
        early->upload = upload;
}

/* Only the first try finds an early upload attached, so no object has the id that it replaces. */
struct ufs_draft *early_draft_for(struct upload *upload)
{
    struct early_upload *early = upload->early;
    if (!early || !early->draft || !text_same(early->key, upload->node->key) ||
        !text_same(early->expected, expected_of(upload->node)) ||
        !ufs_draft_fits(early->draft, upload->saved.size))
        return NULL;
    /* Other attributes are set afterwards, but it must not land with wider rights. */
    if (writer_stores_attributes(early->writer) &&
        !stored_is_within(&early->attributes, &upload->saved.attributes))
        return NULL;
    ufs_draft_allow(early->draft, 0);
    upload->saved.id = early->id;
    return early->draft;
}

struct attr early_attributes(const struct upload *upload)
{
    return upload->early->attributes;
}

void early_detach(struct upload *upload)
{
    const struct upload *next = upload->next_of_key;
    if (upload->early)
        drop(upload->early, !upload->attempt && next && next->saved.flags & UPLOAD_OF_RENAME &&
                                next->saved.kind == UFS_REMOVE);
}

void early_record_all(const struct writer *writer)
{
    const struct early_upload *early;
    DL_FOREACH(writer->queue->early, early)
        record(journal_rewrite_frame(writer->journal), early, true);
}

void restore_early(struct writer *writer, struct record_reader *reader)
{
    uint64_t id = decode_number(reader), may_have_orphans = decode_number(reader);
    const char *key = decode_string(reader), *session = decode_string(reader);
    if (!reader->is_whole || !*key || !is_valid_key(key, strlen(key)))
        return;
    struct early_upload *early = add(writer, id, key);
    early->session = *session ? xstrdup(session) : NULL;
    early->may_have_orphans = may_have_orphans;
    early->state = EARLY_DROPPED;
}

void early_free_all(struct writer *writer)
{
    struct early_upload *early, *next;
    DL_FOREACH_SAFE(writer->queue->early, early, next) {
        if (early->upload)
            early->upload->early = NULL;
        if (early->fd >= 0)
            close(early->fd);
        free_early(early);
    }
}
