#include "daemon/write/upload/queue.h"

#include "base/alloc.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/barrier.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/order.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/schedule.h"
#include "daemon/write/upload/skip.h"
#include "daemon/write/upload/spill.h"
#include "daemon/write/upload/stored.h"

void upload_set_file(struct upload *upload, struct staged_file *file)
{
    if (file)
        staged_mark_unsaved(staged_hold(file));
    if (upload->file)
        DL_DELETE2(upload->file->uploads, upload, prev_of_file, next_of_file);
    if (upload->file)
        staged_mark_unsaved(upload->file); /* its bytes may no longer be dirty */
    staged_release(upload->file);
    upload->file = file;
    if (file)
        DL_APPEND2(file->uploads, upload, prev_of_file, next_of_file);
}

void upload_set_from(struct upload *upload, struct overlay_node *from)
{
    if (upload->from) {
        DL_DELETE2(upload->from->readers, upload, prev_reader, next_reader);
        overlay_mark_unsaved(upload->from);
        schedule_examine(
            upload->from->uploads); /* it may have been kept only as the source of this copy */
    }
    upload->from = from;
    if (from)
        DL_APPEND2(from->readers, upload, prev_reader, next_reader);
}

static void update_busy(struct overlay_node *node)
{
    for (; node->parent && node->is_busy != (node->uploads || node->busy_children);
         node = node->parent) {
        node->is_busy = !node->is_busy;
        if (node->is_busy)
            DL_APPEND2(node->parent->busy_children, node, prev_busy, next_busy);
        else
            DL_DELETE2(node->parent->busy_children, node, prev_busy, next_busy);
    }
}

void upload_move(struct upload *upload, struct overlay_node *node)
{
    if (upload->node) {
        DL_DELETE2(upload->node->uploads, upload, prev_of_key, next_of_key);
        update_busy(upload->node);
        overlay_mark_unsaved(upload->node);
    }
    upload->node = node;
    if (node) {
        DL_APPEND2(node->uploads, upload, prev_of_key, next_of_key);
        update_busy(node);
    }
}

struct upload *upload_insert(struct overlay_node *node, const struct upload_state *state,
                             struct staged_file *file, struct overlay_node *from)
{
    struct writer *writer = node->writer;
    struct upload *upload = NEW(struct upload);
    upload->saved = *state;
    upload_move(upload, node);
    upload_set_file(upload, file);
    upload_set_from(upload, from);
    DL_APPEND(writer->queue->all, upload);
    writer->queue->last_upload = state->number;
    writer->figures.pending_changes++;
    order_join(upload);
    schedule_examine(upload);
    return upload;
}

void uploads_add(struct overlay_node *node, struct upload_client client,
                 struct upload_request request)
{
    struct writer *writer = node->writer;
    uint64_t number = writer->queue->last_upload + 1;
    struct upload_state state = {
        .number = number,
        .oldest = request.oldest ? request.oldest : number,
        .id = random_id(),
        .content = request.content,
        .process_id = client.process_id ? client.process_id : random_id(),
        .job = client.job,
        .size = request.size,
        .save = request.rename_began,
        .kind = request.kind,
        .flags = request.flags | (writer->mode == WRITE_BACK ? UPLOAD_SYNCED : 0),
        .attributes = request.attributes ? *request.attributes : stored_for_upload(node, &request),
    };
    struct upload *before = last_upload_of(node);
    order_classify(node, &state, request.opened_at);
    if (before && state.kind != UFS_SET_ATTRIBUTES)
        skip_note_successor(before, &state);
    if (node->uploads && node->uploads->saved.kind == UFS_SET_ATTRIBUTES)
        schedule_examine(node->uploads); /* it may no longer be needed */
    struct upload *upload = upload_insert(node, &state, request.file, request.from);
    early_attach(upload);
    if (writer->mode == WRITE_BACK) {
        upload->due =
            stored_closes(upload) && state.kind == UFS_SET_ATTRIBUTES ? 0 : clock_ms() + GRACE_MS;
        upload->journal_mark = journal_next_mark(writer->journal);
    }
    upload_save(upload);
}

void upload_remove(struct upload *upload)
{
    struct writer *writer = upload->node->writer;
    record_upload(journal_frame(writer->journal), upload, false);
    for (struct upload_barrier *b = upload->is_watched ? writer->queue->barriers : NULL; b;
         b = b->next)
        if (b->watched == upload && (b->watched = upload->next))
            b->watched->is_watched = true;
    early_detach(upload);
    schedule_leave(upload);
    order_leave(upload);
    upload_move(upload, NULL);
    upload_set_file(upload, NULL);
    upload_set_from(upload, NULL);
    LIST_TAKE_OUT(writer->queue->all, upload);
    writer->figures.pending_changes--;
    writer->figures.failed_uploads -= upload->why != NULL;
    writer_wake(writer);
    free(upload->session);
    free(upload->why);
    free(upload);
}

void uploads_add_renamed(struct overlay_node *from, struct overlay_node *to,
                         struct upload_client client, uint32_t flags)
{
    struct staged_file *shown = from->file;
    const struct upload *last = last_upload_of(from);
    struct base *base = &from->saved.base;
    struct upload_request request = { UFS_STORE, UPLOAD_OF_RENAME | UPLOAD_INHERITS | flags,
                                      .from = from };
    if (shown && staged_is_unpublished(shown))
        return;
    if (last && last->saved.kind == UFS_STORE) {
        request.flags |= last->saved.flags & (UPLOAD_COMMITS | UPLOAD_IS_LAST) ? UPLOAD_COMMITS : 0;
        request.file = last->file;
        request.size = last->saved.size;
        request.content = last->saved.content;
        request.oldest = last->saved.oldest;
    } else if (!last && base->kind == BASE_FILE) {
        request.file = shown && !staged_is_open(shown) && !shown->is_busy ? shown : NULL;
        request.size = base->size;
        request.content = base->content = base->content ? base->content : random_id();
    } else {
        return;
    }
    uploads_add(to, client, request);
}

uint64_t uploads_last_number(const struct writer *writer)
{
    return writer->queue->last_upload;
}

/* Where the source has the bytes that an upload is to copy. */
static struct overlay_node *origin_of(const struct upload *upload)
{
    const struct upload *earlier = NULL;
    for (const struct upload *c = upload->from->uploads; c; c = c->next_of_key)
        if (c->saved.number < upload->saved.number && c->saved.kind < UFS_ABANDON)
            earlier = c;
    return earlier && earlier->from ? origin_of(earlier) : upload->from;
}

struct last_upload uploads_last_of(const struct overlay_node *node)
{
    const struct upload *last = last_upload_of(node);
    if (!last)
        return (struct last_upload){ 0 };
    struct attr attributes = last->saved.attributes;
    attributes.mode &= ATTR_PERMISSIONS;
    return (struct last_upload){ last->saved.number,
                                 last->saved.kind == UFS_STORE,
                                 last->saved.size,
                                 last->file,
                                 last->from && !last->file ? origin_of(last) : NULL,
                                 attributes };
}

uint64_t uploads_size_needed(const struct staged_file *file)
{
    uint64_t size = 0;
    for (const struct upload *upload = file->uploads; upload; upload = upload->next_of_file)
        size = MAX(size, upload->saved.size);
    return size;
}

void uploads_move_to_copy(struct staged_file *file, struct staged_file *copy, uint64_t size)
{
    struct upload *upload, *next;
    DL_FOREACH_SAFE2(file->uploads, upload, next, next_of_file)
        if (upload->saved.size <= size) {
            upload_set_file(upload, copy);
            upload_save(upload);
        }
}

void uploads_mark_synced(struct writer *writer)
{
    for (struct upload *upload = writer->queue->all; upload; upload = upload->next) {
        upload->saved.flags |= UPLOAD_SYNCED;
        upload_save(upload);
    }
}

struct upload_queue *uploads_new(void)
{
    return NEW(struct upload_queue);
}

void uploads_free(struct writer *writer)
{
    early_free_all(writer);
    spills_free(writer);
    struct upload *upload, *next;
    DL_FOREACH_SAFE(writer->queue->all, upload, next)
        upload_remove(upload);
    free(writer->queue);
}
