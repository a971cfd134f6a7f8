#include "daemon/write/upload/restore.h"

#include "base/alloc.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/records.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/problems.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/spill.h"

void uploads_record_all(const struct writer *writer)
{
    for (const struct upload *upload = writer->queue->all; upload; upload = upload->next)
        record_upload(journal_rewrite_frame(writer->journal), upload, true);
    for (const struct problem *each = writer->queue->problems; each; each = each->next)
        record_problem(journal_rewrite_frame(writer->journal), each, true);
    early_record_all(writer);
    spills_record_all(writer);
}

void restore_upload(struct writer *writer, struct record_reader *reader)
{
    struct upload_state state;
    decode_upload(reader, &state);
    struct staged_file *file = staged_find(writer, decode_number(reader));
    const char *key = decode_string(reader), *from_key = decode_string(reader);
    const char *session = decode_string(reader);
    if (!reader->is_whole || state.kind > UFS_SET_ATTRIBUTES || state.kind == UFS_COPY ||
        state.number >> 62 || state.number <= writer->queue->last_upload)
        return;
    if (reader->is_version_1) { /* it does not say which files are markers, so any may be */
        state.flags = (state.flags & (UPLOAD_IN_DOUBT | UPLOAD_SYNCED)) | UPLOAD_COMMITS;
        state.save = state.number;
    }
    struct overlay_node *node = restore_key(writer, key);
    bool stores = state.kind == UFS_STORE;
    struct overlay_node *from = stores ? restore_key(writer, from_key) : NULL;
    if (!node || (stores && !file && !from))
        return;
    struct upload *upload = upload_insert(node, &state, stores ? file : NULL, from);
    if (*session)
        upload->session = xstrdup(session + 1);
}

void restore_problem(struct writer *writer, struct record_reader *reader)
{
    struct problem_state state;
    decode_problem(reader, &state);
    struct staged_file *file = staged_find(writer, decode_number(reader));
    const char *key = decode_string(reader), *reason = decode_string(reader);
    const char *partial_key = reader->is_version_1 ? "" : decode_string(reader);
    if (reader->is_whole &&
        (state.kind == WRITE_PROBLEM_CONFLICT || state.kind == WRITE_PROBLEM_PARTIAL))
        problems_add(writer, &state, key, reason, partial_key, file);
}

void uploads_drop_unsound(struct writer *writer, bool has_rebooted)
{
    struct upload *upload, *next;
    DL_FOREACH_SAFE(writer->queue->all, upload, next) {
        struct staged_file *file = upload->file;
        bool is_short = file && file->stamp.size < upload->saved.size;
        bool is_unsynced = file && has_rebooted && !(upload->saved.flags & UPLOAD_SYNCED);
        if (!is_short && !is_unsynced)
            continue;
        if (file->node)
            lifecycle_fail(file, 0);
        else
            problems_report_stray(file, upload->node->key,
                                  is_short
                                      ? "its staged file has been cut short, so it is not published"
                                      : "the machine went down before its upload was acknowledged");
        /* The removal that follows a rename must not take the only whole copy. */
        for (struct upload *later = upload->from ? upload->from->uploads : NULL; later;
             later = later->next_of_key)
            if (later->saved.kind == UFS_REMOVE && later->saved.number > upload->saved.number)
                later->saved.kind = UFS_ABANDON;
        upload_set_file(upload, NULL);
        upload->saved.kind = UFS_ABANDON;
    }
}
