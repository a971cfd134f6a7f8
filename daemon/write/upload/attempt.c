#include "daemon/write/upload/attempt.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/text.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/announce.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/order.h"
#include "daemon/write/upload/precondition.h"
#include "daemon/write/upload/problems.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/schedule.h"
#include "daemon/write/upload/spill.h"
#include "daemon/write/upload/stored.h"

enum { RETRY_FIRST_MS = 1000, RETRY_MAX_MS = 60000 };

#define PARTS_FROM MiB /* a smaller object goes up in one request */

struct attempt {
    struct ufs_change op;
    struct ufs_spill spill;
    struct upload *upload;
    enum { ATTEMPT_PREPARED, ATTEMPT_SUBMITTED, ATTEMPT_ENDED } state;
    char *session; /* the last that ufs has reported */
    bool has_new_session, is_unwanted;
    struct attempt *prev, *next;
};

static void finish(struct upload *upload);

/* Whether the source is as the mount shows it, although it has refused this upload. */
static bool is_needless_after_all(const struct upload *upload)
{
    const struct overlay_node *node = upload->node;
    enum ufs_change_kind kind = upload->saved.kind;
    if (kind == UFS_MAKE_DIRECTORY)
        return node->saved.base.kind == BASE_DIRECTORY;
    if (kind == UFS_REMOVE_DIRECTORY)
        return node->saved.kind == NODE_DIRECTORY || node->saved.base.kind != BASE_DIRECTORY;
    /* The source says nothing of this name, and never took it from us. */
    return kind == UFS_REMOVE && node->saved.base.kind == BASE_UNKNOWN &&
           !(node->saved.flags & NODE_IN_DOUBT);
}

static void fail(struct upload *upload, int error, const char *why, bool timed_out)
{
    struct writer *writer = upload->node->writer;
    bool is_refused = !timed_out && error != -ECANCELED;
    if (is_refused && is_needless_after_all(upload)) {
        finish(upload);
        return;
    }
    schedule_stop_running(upload);
    if (error == -ECANCELED)
        return;
    writer->queue->refused_at = is_refused ? clock_ms() : writer->queue->refused_at;
    /* Keys that may not delete, or may store no marker, must still get their checkpoints up. */
    if (is_refused && upload->saved.kind != UFS_STORE) {
        order_take_out(upload);
        schedule_wake_waiters(upload);
    }
    if (!upload->why)
        log_error("%s/%s: %s; it is kept, and will be tried again", writer->mount_path,
                  upload->node->key, why);
    writer->figures.upload_errors++;
    writer->figures.failed_uploads += !upload->why;
    free(upload->why);
    upload->why = xstrdup(why);
    upload->error = error;
    upload->timed_out = timed_out;
    upload->failed_at = clock_ms();
    upload->due = upload->failed_at +
                  MIN((uint64_t)RETRY_FIRST_MS << MIN(upload->failures, 10), RETRY_MAX_MS);
    upload->failures++;
}

/* A power cut must not bring back this upload once the next one of its key has landed. */
static void finish(struct upload *upload)
{
    struct overlay_node *node = upload->node;
    struct writer *writer = node->writer;
    schedule_stop_running(upload);
    if (upload->next_of_key && writer->mode == WRITE_BACK)
        upload->next_of_key->journal_mark = journal_next_mark(writer->journal);
    upload_remove(upload);
    writer->queue->progress_at = clock_ms();
    overlay_note_uploaded(node);
}

static void take_new_base(const struct upload *upload, const struct ufs_change *op)
{
    struct overlay_node *node = upload->node;
    struct ufs_attr attr = op->result.attr;
    bool only_sets = op->kind == UFS_SET_ATTRIBUTES;
    bool is_directory = op->kind == UFS_MAKE_DIRECTORY || op->attributes.kind == ENTRY_DIRECTORY;
    uint64_t content = only_sets ? node->saved.base.content : upload->saved.content;
    /* Those who have the old version open follow the file by its identity. */
    if (only_sets && node->target == node && strcmp(attr.tag, node->tag) != 0)
        node->saved.attributes.identity = overlay_identity(node);
    if (is_directory) {
        bool keeps_own = !only_sets && node->saved.base.kind == BASE_DIRECTORY;
        memcpy(&attr, keeps_own ? &node->saved.base.stored : &op->attributes, sizeof(struct attr));
    }
    overlay_set_base(node,
                     is_removal(op->kind) ? BASE_ABSENT
                     : is_directory       ? BASE_DIRECTORY
                                          : BASE_FILE,
                     &attr, clock_wall());
    node->saved.base.content = content;
}

/* A stream's interim copy shows once it is in the source, and has the stream's mode. */
static void show_interim(struct overlay_node *node)
{
    struct attr of_stream = node->saved.attributes;
    overlay_show_base(node);
    attr_take_access(&node->saved.attributes, &of_stream);
    events_add_own(node, WRITE_CREATED);
}

/* A later upload of the key brings attributes of its own. */
static void send_amendment(const struct upload *upload)
{
    const struct upload_state *saved = &upload->saved;
    if (saved->flags & UPLOAD_AMENDED && !upload->next_of_key &&
        writer_stores_attributes(upload->node->writer))
        uploads_add(upload->node, (struct upload_client){ saved->job, saved->process_id },
                    (struct upload_request){ UFS_SET_ATTRIBUTES, UPLOAD_UNORDERED,
                                             .oldest = saved->oldest,
                                             .attributes = &saved->attributes });
}

static void succeed(struct upload *upload, const struct ufs_change *op)
{
    struct overlay_node *node = upload->node;
    node->saved.flags &= ~(NODE_IN_DOUBT | NODE_BASE_IS_GUESS | NODE_OPENED_BLINDLY);
    take_new_base(upload, op);
    announce_change(node);
    struct overlay_node *redirect =
        upload->from && !upload->file ? upload->from->redirected_from : NULL;
    if (redirect && redirect != upload->from)
        overlay_show_redirect(redirect, node);
    else if (upload->saved.kind == UFS_STORE && node->saved.kind == NODE_WHITEOUT &&
             !upload->next_of_key)
        show_interim(node);
    send_amendment(upload);
    order_note_landing(upload);
    finish(upload);
}

static void report_conflict(const struct upload *upload, const char *key, const char *reason)
{
    struct writer *writer = upload->node->writer;
    writer->figures.write_conflicts++;
    problems_report_conflict(writer, upload->saved.job, key, reason);
}

/* NULL if the source has nothing. */
static const struct ufs_attr *if_there(const struct ufs_attr *attr)
{
    return attr->tag[0] || attr->kind == ENTRY_DIRECTORY ? attr : NULL;
}

static void adopt_source_version(struct overlay_node *node, const struct ufs_attr *attr)
{
    overlay_set_base(node, base_kind_of(if_there(attr)), attr, clock_wall());
}

static void show_theirs(struct overlay_node *node)
{
    overlay_show_base(node);
    inode_assign(node, 0);
    events_add_own(node, WRITE_REVERTED);
}

/* The other writer's object stays. Our file, with all that is queued for it, gets a name beside it.
 */
static void keep_both(struct upload *upload, const struct ufs_attr *theirs)
{
    struct overlay_node *node = upload->node;
    struct writer *writer = node->writer;
    struct path_text key = overlay_key_beside(node, "", CONFLICT_SUFFIX, upload->saved.id);
    struct overlay_node *ours = overlay_get_node(writer, key.text, strlen(key.text));
    report_conflict(upload, node->key,
                    PATH_OF("somebody else changed the object meanwhile; theirs stays, and ours is "
                            "stored as %.1000s/%.2900s",
                            writer->mount_path, key.text));
    overlay_set_base(ours, BASE_ABSENT, NULL, clock_wall());
    ours->saved.attributes = node->saved.attributes;
    bool moves_view = node->saved.kind != NODE_DIRECTORY;
    if (node->file)
        overlay_show_file(ours, node->file);
    else if (node->target)
        overlay_show_redirect(ours, node->target);
    else
        overlay_show(ours, NODE_WHITEOUT);
    struct upload *each, *next;
    DL_FOREACH_SAFE2(node->readers, each, next, next_reader) {
        upload_set_from(each, ours);
        upload_save(each);
        schedule_examine(each);
    }
    DL_FOREACH_SAFE2(node->uploads, each, next, next_of_key) {
        if (each->saved.kind <= UFS_REMOVE)
            upload_move(each, ours);
        upload_save(each);
        schedule_wake_waiters(each);
    }
    adopt_source_version(node, theirs);
    if (moves_view)
        show_theirs(node);
    events_add_own(ours, WRITE_CREATED);
    overlay_keep_active(ours);
    schedule_stop_running(upload);
}

static void drop_after_conflict(struct upload *upload, const char *reason)
{
    struct overlay_node *node = upload->node;
    report_conflict(upload, node->key, reason);
    struct overlay_node *redirect = upload->from ? upload->from->redirected_from : NULL;
    finish(upload);
    if (redirect && redirect != node) {
        overlay_show(redirect, NODE_WHITEOUT);
        events_add_own(redirect, WRITE_REVERTED);
    }
    if (!node->uploads && !node->file && node->saved.kind != NODE_DIRECTORY)
        show_theirs(node);
}

/* The base stays, so that any later upload of the key meets the other's object too. */
static void drop_attributes(struct upload *upload)
{
    struct overlay_node *node = upload->node;
    report_conflict(upload, node->key,
                    "somebody else changed the object meanwhile, so its attributes were not set");
    finish(upload);
    if (overlay_is_idle(node))
        overlay_supersede(node);
}

/* Nothing of such a file was acknowledged, so no copy need be kept. */
static void drop_conditional(struct upload *upload, const struct ufs_attr *theirs)
{
    adopt_source_version(upload->node, theirs);
    show_theirs(upload->node);
    drop_after_conflict(upload, "somebody else changed the object meanwhile, so the conditional "
                                "write was refused");
}

static void take_conflict(struct upload *upload, const struct ufs_attr *theirs)
{
    bool is_conditional = upload->saved.flags & UPLOAD_CONDITIONAL && !upload->next_of_key &&
                          !upload->node->readers && upload->node->file &&
                          upload->node->file->saved.content == upload->saved.content;
    if (upload->saved.kind == UFS_SET_ATTRIBUTES) {
        drop_attributes(upload);
    } else if (is_conditional) {
        drop_conditional(upload, theirs);
    } else if (precondition_adopt(upload->node, if_there(theirs))) {
        schedule_stop_running(upload);
    } else if (!if_there(theirs) && upload->node->saved.base.kind != BASE_ABSENT) {
        adopt_source_version(upload->node, theirs); /* it was only removed, so nothing is lost */
        schedule_stop_running(upload);
    } else if (upload->saved.kind == UFS_STORE) {
        keep_both(upload, theirs);
    } else if (upload->next_of_key && upload->next_of_key->saved.kind == UFS_STORE) {
        finish(upload); /* the next upload will meet the object too, and keep both */
    } else {
        adopt_source_version(upload->node, theirs);
        drop_after_conflict(upload,
                            "somebody else changed the object meanwhile, so it was not removed");
    }
}

static void take_lost_source(struct upload *upload)
{
    upload->must_upload = true;
    if (upload->file)
        schedule_stop_running(upload);
    else
        drop_after_conflict(
            upload, "the object that was renamed to this was changed or removed meanwhile by "
                    "somebody else; look for it under its old name");
}

static void proceed(struct upload *upload);

static void take_outcome(struct upload *upload, const struct ufs_change *op)
{
    struct writer *writer = upload->node->writer;
    const struct ufs_result *result = &op->result;
    if (op->kind == UFS_ABANDON && !result->timed_out && result->error != -ECANCELED) {
        /* A begin that got no reply may have left an empty upload before the one with a name. */
        free(upload->session);
        upload->session = *op->session ? xstrdup("") : NULL;
        proceed(upload);
        return;
    }
    if (op->kind != UFS_ABANDON && !op->may_have_landed && !upload->was_in_doubt)
        upload->saved.flags &= ~UPLOAD_IN_DOUBT;
    if (result->error == 0) {
        writer->figures.uploads += op->kind == UFS_STORE || op->kind == UFS_COPY;
        writer->figures.uploaded_bytes += op->uploaded;
        succeed(upload, op);
        return;
    }
    bool is_conflict = result->error == -EEXIST && !result->why;
    if (is_conflict)
        upload->saved.flags &= ~UPLOAD_IN_DOUBT;
    upload_save(upload);
    if (is_conflict)
        take_conflict(upload, &result->attr);
    else if (result->error == -ESTALE && op->kind == UFS_COPY)
        take_lost_source(upload);
    else if ((result->error == -ESTALE || result->error == -ENOENT) &&
             op->kind == UFS_SET_ATTRIBUTES)
        drop_attributes(upload);
    else
        fail(upload, result->error, result->why ? result->why : strerror(-result->error),
             result->timed_out);
}

/* An attempt with several things to report is on the list once. */
static void report(struct attempt *attempt)
{
    struct writer *writer = attempt->upload->node->writer;
    if (!attempt->has_new_session && attempt->state != ATTEMPT_ENDED)
        DL_APPEND(writer->queue->reported, attempt);
    writer_wake(writer);
}

static void on_done(struct ufs_change *op)
{
    struct attempt *attempt = CONTAINER_OF(op, struct attempt, op);
    report(attempt);
    attempt->state = ATTEMPT_ENDED;
}

static void on_session(struct ufs_change *op, const char *session)
{
    struct attempt *attempt = CONTAINER_OF(op, struct attempt, op);
    if (op->kind == UFS_ABANDON)
        return;
    report(attempt);
    free(attempt->session);
    attempt->session = xstrdup_or_null(session);
    attempt->has_new_session = true;
}

static void set_session(struct upload *upload, const char *session)
{
    free(upload->session);
    upload->session = xstrdup_or_null(session);
    upload_save(upload);
}

static void end_attempt(struct attempt *attempt)
{
    struct ufs_change *op = &attempt->op;
    struct upload *upload = attempt->upload;
    staging_close_later(upload->node->writer, op->fd);
    upload->attempt = NULL;
    upload->reads = 0;
    if (op->kind != UFS_ABANDON && !text_same(upload->session, attempt->session))
        set_session(upload, attempt->session);
    take_outcome(upload, op);
    free((char *)op->expected);
    free((char *)op->from_tag);
    free((char *)op->session);
    ufs_result_free(&op->result);
    free(attempt->session);
    free(attempt);
}

void attempts_take_reports(struct writer *writer)
{
    for (struct attempt *attempt; (attempt = writer->queue->reported);) {
        LIST_TAKE_OUT(writer->queue->reported, attempt);
        attempt->has_new_session = false;
        if (attempt->state == ATTEMPT_ENDED)
            end_attempt(attempt);
        else
            set_session(attempt->upload, attempt->session);
    }
}

static void submit(struct writer *writer, struct attempt *attempt)
{
    struct ufs_change *op = &attempt->op;
    if (writer->is_stopping || attempt->upload->is_withdrawn) {
        op->result.error = -ECANCELED;
        on_done(op);
    } else if (op->kind == UFS_STORE && op->fd < 0) {
        op->result.error = -EIO;
        op->result.why = xformat("cannot read its staged file %s: %s; check that disk, or remove "
                                 "the file from the mount",
                                 staged_path(attempt->upload->file).text, strerror(-op->fd));
        on_done(op);
    } else {
        attempt->state = ATTEMPT_SUBMITTED;
        ufs_change_submit(metadata_ufs(writer->metadata), op);
    }
    if (op->kind != UFS_ABANDON)
        early_detach(attempt->upload);
}

void attempts_submit_prepared(struct writer *writer)
{
    for (struct attempt *attempt; (attempt = writer->queue->prepared);) {
        LIST_TAKE_OUT(writer->queue->prepared, attempt);
        submit(writer, attempt);
    }
}

/* How many of its first bytes are in the source already, under its own key. */
static uint64_t kept_of(const struct upload *upload)
{
    const struct base *base = &upload->node->saved.base;
    bool appends = base->kind == BASE_FILE && base->content == upload->saved.content &&
                   base->size < upload->saved.size;
    return appends ? base->size : 0;
}

static const char *origin_of(const struct upload *upload)
{
    const struct overlay_node *origin = upload->from ?: upload->node;
    const struct base *base = &origin->saved.base;
    return upload->saved.flags & UPLOAD_INHERITS && base->kind == BASE_FILE &&
                   base->stored.kind != ENTRY_LINK && upload->saved.attributes.kind != ENTRY_LINK
               ? origin->key
               : NULL;
}

/* Records what the next daemon must know, should this one die during the try. */
static void note_try(struct upload *upload)
{
    struct overlay_node *node = upload->node;
    upload->was_in_doubt = upload->saved.flags & UPLOAD_IN_DOUBT;
    upload->saved.flags |= UPLOAD_IN_DOUBT;
    node->saved.flags |= NODE_INDEX_IS_STALE;
    overlay_mark_unsaved(node);
    node = upload->saved.kind == UFS_STORE            ? node->parent
           : upload->saved.kind == UFS_MAKE_DIRECTORY ? node
                                                      : NULL;
    for (; node; node = node->parent)
        if (!(node->saved.flags & NODE_BEGUN)) {
            node->saved.flags |= NODE_BEGUN;
            overlay_mark_unsaved(node);
        }
    /* ufs begins an upload in parts as soon as it reports that, before a batch could journal it. */
    if (upload->saved.kind == UFS_STORE && upload->saved.size > PARTS_FROM)
        upload->session = xstrdup("");
}

/* Notes if they are not those that the upload is to leave. Once a reader must ask for a file's mode
 * anyway, its times cost nothing more. */
static struct attr attributes_to_send(struct upload *upload, const struct ufs_draft *draft)
{
    const struct base *base = &upload->node->saved.base;
    struct attr attr = draft ? early_attributes(upload) : upload->saved.attributes;
    bool keeps_own = upload->saved.kind == UFS_MAKE_DIRECTORY && base->kind == BASE_DIRECTORY;
    if (!stored_is_same(keeps_own ? &base->stored : &attr, &upload->saved.attributes))
        upload->saved.flags |= UPLOAD_AMENDED;
    else if (!(upload->saved.flags & UPLOAD_IN_DOUBT))
        upload->saved.flags &= ~UPLOAD_AMENDED;
    if (!draft && attr.mode & ATTR_HAS_ANY && attr.kind != ENTRY_DIRECTORY)
        attr.mode |= ATTR_HAS_TIMES;
    return attr;
}

static void prepare(struct upload *upload, enum ufs_change_kind kind)
{
    struct overlay_node *node = upload->node;
    bool sets_on_file =
        kind == UFS_SET_ATTRIBUTES && upload->saved.attributes.kind != ENTRY_DIRECTORY;
    const char *expected = sets_on_file ? node->tag : kind <= UFS_REMOVE ? expected_of(node) : NULL;
    bool is_spilled = kind == UFS_STORE && upload->file->saved.spilled.end;
    uint64_t kept = kind == UFS_STORE && expected && !is_spilled ? kept_of(upload) : 0;
    const char *origin = kind == UFS_STORE ? origin_of(upload) : NULL;
    struct ufs_draft *draft =
        kind == UFS_STORE && !kept && !origin && !is_spilled ? early_draft_for(upload) : NULL;
    upload->attempt = NEW(struct attempt);
    upload->attempt->upload = upload;
    upload->attempt->op = (struct ufs_change){
        .kind = kind,
        .key = node->key,
        .expected = xstrdup_or_null(expected),
        .id = upload->saved.id,
        .fd = -1,
        .size = sets_on_file ? node->saved.base.size : upload->saved.size,
        .kept = kept,
        .from = kind == UFS_COPY ? upload->from->key : NULL,
        .from_tag = kind == UFS_COPY ? xstrdup(upload->from->tag) : NULL,
        .origin = origin,
        .draft = draft,
        .mode = upload->saved.attributes.mode & ATTR_PERMISSIONS,
        .session = kind == UFS_ABANDON ? xstrdup(upload->session) : NULL,
        .note_session = on_session,
        .done = on_done,
    };
    if (kind != UFS_ABANDON && !is_removal(kind))
        upload->attempt->op.attributes = attributes_to_send(upload, draft);
    if (is_spilled && upload->saved.size) {
        upload->attempt->spill = spill_describe(upload->file);
        upload->attempt->op.spill = &upload->attempt->spill;
    }
    upload->reads = kind == UFS_STORE ? upload->file->saved.id : 0;
    if (kind == UFS_STORE)
        staged_open_later(upload->file, O_RDONLY, &upload->attempt->op.fd);
    if (kind != UFS_ABANDON)
        note_try(upload);
    upload_save(upload);
    DL_APPEND(node->writer->queue->prepared, upload->attempt);
}

static void start_store(struct upload *upload)
{
    const struct base *from = upload->from ? &upload->from->saved.base : NULL;
    bool is_there = from && from->kind == BASE_FILE &&
                    (!upload->file ||
                     (from->content == upload->saved.content && from->size == upload->saved.size));
    if (upload->node->saved.base.kind == BASE_DIRECTORY) {
        keep_both(upload, &(struct ufs_attr){ .kind = ENTRY_DIRECTORY });
    } else if (is_there && !upload->must_upload) {
        prepare(upload, UFS_COPY);
    } else if (!upload->file) {
        take_lost_source(upload);
    } else if (upload->file->saved.spilled.end && spill_is_lost(upload->file)) {
        fail(upload, -EIO,
             "the journal has lost where its spilled parts are; remove the file from the mount",
             false);
    } else {
        prepare(upload, UFS_STORE);
    }
}

/* Keys that may not read could not tell what a failed condition has met. A link is another object
 * than the file of its name, so no condition on that file would meet it. */
static bool must_ask_first(const struct overlay_node *node)
{
    return node->is_checking ||
           (node->saved.flags & NODE_HAS_MET_LINK && node->uploads->saved.kind == UFS_STORE) ||
           (node->saved.flags & NODE_BASE_IS_GUESS && node->saved.base.kind == BASE_UNKNOWN &&
            !node->writer->queue->may_stat);
}

static bool has_nothing_to_set(const struct upload *upload)
{
    return upload->saved.kind == UFS_SET_ATTRIBUTES &&
           upload->saved.attributes.kind != ENTRY_DIRECTORY &&
           upload->node->saved.base.kind != BASE_FILE;
}

static void proceed(struct upload *upload)
{
    enum ufs_change_kind kind = upload->saved.kind;
    if (upload->node->writer->is_stopping)
        schedule_stop_running(upload);
    else if (upload->session)
        prepare(upload, UFS_ABANDON);
    else if (kind == UFS_ABANDON || has_nothing_to_set(upload))
        finish(upload);
    else if (must_ask_first(upload->node))
        precondition_check(upload->node);
    else if (kind == UFS_STORE)
        start_store(upload);
    else
        prepare(upload, kind);
}

void attempt_begin(struct upload *upload)
{
    upload->tried_at = clock_ms();
    upload->is_withdrawn = false;
    proceed(upload);
}

void attempt_after_check(struct upload *upload, const struct ufs_result *result)
{
    struct overlay_node *node = upload->node;
    bool has_met_link = node->saved.flags & NODE_HAS_MET_LINK && upload->saved.kind == UFS_STORE;
    if (has_met_link && !result->error) {
        node->saved.flags &= ~NODE_HAS_MET_LINK;
        node->saved.flags |= NODE_INDEX_IS_STALE;
        keep_both(upload, &result->attr);
    } else if (has_met_link || node->saved.flags & NODE_BASE_IS_GUESS) {
        fail(upload, result->error, result->why ? result->why : strerror(-result->error),
             result->timed_out);
    } else {
        schedule_stop_running(upload); /* it may have nothing left to do */
    }
}

void attempt_withdraw(struct upload *upload)
{
    struct attempt *attempt = upload->attempt;
    if (upload->is_withdrawn || attempt->op.kind == UFS_ABANDON || attempt->state == ATTEMPT_ENDED)
        return;
    attempt->is_unwanted = true;
    if (attempt->state == ATTEMPT_PREPARED || ufs_change_withdraw(&attempt->op)) {
        upload->is_withdrawn = true;
        upload->reads = 0;
    }
}

void attempt_tick(struct upload *upload)
{
    if (upload->attempt && upload->attempt->is_unwanted)
        attempt_withdraw(upload);
}

uint64_t attempt_sent(const struct upload *upload)
{
    const struct attempt *attempt = upload->attempt;
    return attempt && attempt->state == ATTEMPT_SUBMITTED ? ufs_change_sent(&attempt->op) : 0;
}

bool attempts_stop_reading(const struct staged_file *file)
{
    bool is_read = false;
    for (struct upload *upload = file->writer->queue->running; upload;
         upload = upload->next_queued) {
        if (upload->reads == file->saved.id && upload->file != file)
            attempt_withdraw(upload);
        is_read |= upload->reads == file->saved.id;
    }
    return is_read;
}
