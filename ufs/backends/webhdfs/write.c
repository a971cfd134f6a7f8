#include "ufs/backends/webhdfs/write.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "ufs/backends/webhdfs/append.h"
#include "ufs/backends/webhdfs/attributes.h"
#include "ufs/http/url.h"

#define COPY_PIECE (30 * MiB) /* whole stripes, under each of Hadoop's own erasure codes */

static const struct http_step *on_cleaned_up(struct http_op *op)
{
    attempt_take_outcome(op->attempt, &hdfs_op_of(op)->saved);
    return NULL;
}

/* No WRITE_ABORT follows a put or a copy whose outcome is clear, so they clean up themselves. */
static const struct http_step *finish_upload(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    if (op->write->step != WRITE_PUT && op->write->step != WRITE_COPY)
        return NULL;
    if (op->result->error == -ENOENT)
        ufs_attempt_fail_for_now(op->attempt,
                                 "its staged copy was removed; check who else writes there");
    attempt_take_outcome(&hdfs->saved, op->attempt);
    return hdfs_ask(op, on_cleaned_up, "DELETE", hdfs->staging, "DELETE&recursive=true");
}

static bool returned_false(const struct http_op *op)
{
    return !op->result->error && hdfs_returned_false(op->http.body, op->http.size);
}

/* Takes the status of the key. It leaves a directory's attr for the caller to judge. */
static bool meets_condition(struct http_op *op)
{
    const char *expected = op->write->expected;
    if (!hdfs_take_status(op) && op->result->error != -ENOENT)
        return false;
    op->result->error = expected && strcmp(expected, op->result->attr.tag) != 0 ? -EEXIST : 0;
    return !op->result->error;
}

/* A plain rename returns false both if the key has appeared and if the staged file has gone. */
static const struct http_step *on_refused_rename(struct http_op *op)
{
    if (hdfs_take_status(op) && hdfs_op_of(op)->replaces)
        ufs_attempt_fail(op->attempt, -ENOTSUP,
                         "this server cannot rename over a file, as HttpFS cannot; remove the "
                         "file first, or mount the name node itself");
    else if (!op->result->error)
        ufs_attempt_fail_for_now(op->attempt, "the name node refuses to rename it into place; "
                                              "check who else writes there");
    return finish_upload(op);
}

static const struct http_step *on_renamed(struct http_op *op)
{
    if (returned_false(op))
        return hdfs_ask_status(op, on_refused_rename, hdfs_op_of(op)->staged);
    if (!op->result->error)
        op->result->attr = op->attr;
    return finish_upload(op);
}

/* A rename that does not overwrite is the only atomic condition that HDFS has. */
static const struct http_step *on_destination(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    if (meets_condition(op) && op->result->attr.kind == ENTRY_DIRECTORY)
        ufs_attempt_fail(op->attempt, -EISDIR, "a directory has that name; remove it");
    if (op->result->error)
        return finish_upload(op);
    hdfs->replaces = op->result->attr.tag[0] != '\0';
    return hdfs_ask_with_path(op, on_renamed, "PUT", hdfs->staged,
                              hdfs->replaces ? "RENAME&renameoptions=OVERWRITE&destination"
                                             : "RENAME&destination",
                              op->request->key);
}

/* A cluster may have no extended attributes. A lost reply then looks like somebody else's write. */
static const struct http_step *on_id_set(struct http_op *op)
{
    return op->attempt->transient ? finish_upload(op)
                                  : hdfs_ask_status(op, on_destination, op->request->key);
}

static const struct http_step *on_attributes_stored(struct http_op *op)
{
    return op->result->error ? finish_upload(op)
                             : hdfs_set_id(op, on_id_set, hdfs_op_of(op)->staged, op->attr.tag);
}

static const struct http_step *on_staged(struct http_op *op)
{
    if (hdfs_take_status(op) && op->result->attr.size != op->write->size)
        http_op_garbled(op, "the file that was sent has another length there");
    if (op->result->error)
        return finish_upload(op);
    op->attr = op->result->attr;
    return hdfs_store_attributes(op, on_attributes_stored, hdfs_op_of(op)->staged);
}

static const struct http_step *on_created(struct http_op *op)
{
    const char *staged = hdfs_op_of(op)->staged;
    if (!op->result->error && op->write->step == WRITE_PUT)
        return hdfs_ask_status(op, on_staged, staged);
    snprintf(op->result->attr.tag, sizeof op->result->attr.tag, "%s", basename(staged));
    return finish_upload(op);
}

/* Only a file that its owner may write can grow, so such a copy gets its mode at the end. */
static bool sets_mode_late(const struct ufs_write *write)
{
    return write->step == WRITE_COPY && write->size > COPY_PIECE && (write->mode & 0777) &&
           !(write->mode & S_IWUSR) && !write->sets_attributes;
}

static const struct http_step *create(struct http_op *op, hdfs_handler *handler)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    char permission[32] = "";
    mode_t mode = (op->write->mode & 0777) | (sets_mode_late(op->write) ? S_IWUSR : 0);
    mode |= mode && op->write->sets_attributes ? S_IWUSR : 0; /* or it would take no xattr */
    if (mode)
        snprintf(permission, sizeof permission, "&permission=%o", mode);
    hdfs->staged = xformat("%s/%016" PRIx64, hdfs->staging, random_id());
    return hdfs_ask(op, handler, "PUT", hdfs->staged, "CREATE&overwrite=true%s", permission);
}

static const struct http_step *on_copied(struct http_op *op)
{
    return op->result->error ? finish_upload(op)
                             : hdfs_ask_status(op, on_staged, hdfs_op_of(op)->staged);
}

/* CONCAT takes a list of paths, and has no way to quote the comma between them. */
static bool can_concat(struct http_op *op)
{
    return !strchr(cluster_of(op)->root, ',') && !strchr(hdfs_op_of(op)->staging, ',');
}

static hdfs_handler on_original;

static const struct http_step *on_piece_written(struct http_op *op)
{
    return op->result->error ? finish_upload(op)
                             : hdfs_ask_status(op, on_original, op->write->from);
}

/* An erasure-coded file refuses APPEND, so each further piece is a file that is joined to it. */
static const struct http_step *on_first_piece_status(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    if (!hdfs_take_status(op) || !hdfs_has_flag(op->http.body, op->http.size, "ecBit"))
        return on_piece_written(op);
    hdfs->piece = xformat("%s.piece", hdfs->staged);
    if (hdfs_has_flag(op->http.body, op->http.size, "encBit") || !can_concat(op))
        ufs_attempt_fail(op->attempt, -ENOTSUP,
                         "HDFS cannot join erasure-coded files in an encryption zone or below a "
                         "name with a comma; rename the file back, and use hdfs dfs -mv");
    return on_piece_written(op);
}

static const struct http_step *on_first_piece(struct http_op *op)
{
    return op->result->error || op->write->size <= COPY_PIECE
               ? on_piece_written(op)
               : hdfs_ask_status(op, on_first_piece_status, hdfs_op_of(op)->staged);
}

static const struct http_step *on_piece_created(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    return op->result->error ? finish_upload(op)
                             : hdfs_ask_with_path(op, on_piece_written, "POST", hdfs->staged,
                                                  "CONCAT&sources", hdfs->piece);
}

static const struct http_step *on_piece_read(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    struct http_call *http = &op->http;
    if (op->result->error == -ENOENT)
        http_op_answer(op, -ESTALE);
    if (!op->result->error && http->size == 0)
        http_op_garbled(op, "it has no bytes");
    if (op->result->error)
        return finish_upload(op);
    hdfs->copied += http->size;
    op->attempt->counters->origin_bytes += http->size;
    hdfs->data = (struct http_payload){ .data = http->body, .size = http->size };
    http->body = NULL;
    if (hdfs->piece)
        return hdfs_ask(op, on_piece_created, "PUT", hdfs->piece, "CREATE&overwrite=true");
    return hdfs->staged ? hdfs_ask(op, on_piece_written, "POST", hdfs->staged, "APPEND")
                        : create(op, on_first_piece);
}

/* HDFS cannot copy, so the bytes pass through the daemon in pieces. The original's status is
 * checked before and after each piece. */
static const struct http_step *on_original(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    const struct ufs_write *write = op->write;
    const struct ufs_attr *attr = &op->result->attr;
    bool exists = hdfs_take_status(op);
    if (exists && !hdfs->staged)
        op->attr = *attr;
    if (exists ? attr->kind == ENTRY_DIRECTORY || attr->size != write->size ||
                     strcmp(attr->tag, write->from_tag ?: op->attr.tag) != 0
               : op->result->error == -ENOENT)
        http_op_answer(op, -ESTALE);
    if (op->result->error)
        return finish_upload(op);
    if (hdfs->copied >= write->size && sets_mode_late(write))
        return hdfs_ask(op, on_copied, "PUT", hdfs->staged, "SETPERMISSION&permission=%o",
                        write->mode & 0777);
    if (hdfs->copied >= write->size)
        return hdfs->staged ? on_copied(op) : create(op, on_piece_written);
    hdfs->data_limit = MIN(write->size - hdfs->copied, COPY_PIECE);
    return hdfs_ask(op, on_piece_read, NULL, write->from, "OPEN&offset=%" PRIu64 "&length=%zu",
                    hdfs->copied, hdfs->data_limit);
}

/* An append sets its id before it joins the tail, so it has landed only if the tail is gone. */
static const struct http_step *on_tail(struct http_op *op)
{
    bool is_joined = op->result->error == -ENOENT;
    if (!op->result->error || is_joined) {
        http_op_give(op, op->attr);
        op->result->id = is_joined ? op->write->id : 0;
    }
    return NULL;
}

static const struct http_step *on_id(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    const struct http_call *http = &op->http;
    if (op->result->error && !hdfs_lacks_xattr(op))
        return NULL;
    http_op_give(op, op->attr);
    op->result->id = hdfs_parse_id_xattr(http->body, http->size, op->attr.tag);
    uint64_t appender = hdfs_parse_id_xattr(http->body, http->size,
                                            hdfs_grown_tag(op->attr.tag, op->attr.size).text);
    if (!appender || appender != op->write->id)
        return NULL;
    hdfs->staged = xformat("%s" HDFS_TAIL, hdfs->staging);
    return hdfs_ask_status(op, on_tail, hdfs->staged);
}

static const struct http_step *on_stat(struct http_op *op)
{
    if (hdfs_take_status(op) && op->result->attr.kind == ENTRY_DIRECTORY)
        http_op_answer(op, -ENOENT);
    op->attr = op->result->attr;
    return op->result->error ? NULL : hdfs_ask(op, on_id, NULL, op->request->key, HDFS_GET_ID);
}

static const struct http_step *on_deleted(struct http_op *op)
{
    bool is_no_error =
        op->result->error == -ENOENT ||
        text_same(hdfs_op_of(op)->exception.name, "PathIsNotEmptyDirectoryException");
    return is_no_error ? http_op_answer(op, 0) : NULL;
}

/* DELETE would remove a file and an empty directory alike. */
static const struct http_step *on_status_to_remove(struct http_op *op)
{
    const struct ufs_attr *found = &op->result->attr;
    bool wants_directory = op->write->step == WRITE_REMOVE_DIRECTORY;
    if (!meets_condition(op) ||
        !(wants_directory ? found->kind == ENTRY_DIRECTORY : found->tag[0] != '\0'))
        return NULL;
    return hdfs_ask(op, on_deleted, "DELETE", op->request->key, "DELETE&recursive=false");
}

static const struct http_step *on_made(struct http_op *op)
{
    if (returned_false(op))
        ufs_attempt_fail(op->attempt, -EIO, "the name node refuses it; see its log");
    bool is_done = op->result->error || !op->write->sets_attributes || !*op->request->key;
    return is_done ? NULL : hdfs_change_attributes(op);
}

static const struct http_step *on_status_to_change(struct http_op *op)
{
    if (!meets_condition(op))
        return NULL;
    op->attr = op->result->attr;
    return hdfs_change_attributes(op);
}

const struct http_step *hdfs_first_write_step(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    const struct ufs_write *write = op->write;
    const char *key = op->request->key, *session = write->session;
    uint64_t id = write->id; /* a session starts with the id of its change */
    bool has_session = session && text_take_hex(&session, &id);
    hdfs->staging = xformat("%.*s" HDFS_STAGING "%016" PRIx64, (int)(basename(key) - key), key, id);
    if (has_session && text_same(session, HDFS_TAIL) &&
        (write->step == WRITE_COMMIT || write->step == WRITE_ABORT))
        return hdfs_end_append(op);
    switch (write->step) {
    case WRITE_STAT:
        return hdfs_ask_status(op, on_stat, key);
    case WRITE_PUT:
    case WRITE_PART:
        hdfs->data = http_payload_of(write);
        return create(op, on_created);
    case WRITE_COPY:
        return hdfs_ask_status(op, on_original, write->from);
    case WRITE_BEGIN:
        if (write->kept && !can_concat(op))
            return http_op_answer(op, -EAGAIN);
        op->result->cursor = xformat("%016" PRIx64 "%s", id, write->kept ? HDFS_TAIL : "");
        return NULL;
    case WRITE_COMMIT:
        hdfs->staged = http_join(hdfs->staging, write->parts[0].tag);
        return hdfs_ask_status(op, on_staged, hdfs->staged);
    case WRITE_ABORT:
        return has_session
                   ? hdfs_ask(op, on_deleted, "DELETE", hdfs->staging, "DELETE&recursive=true")
                   : NULL;
    case WRITE_REMOVE:
    case WRITE_REMOVE_DIRECTORY:
        return hdfs_ask_status(op, on_status_to_remove, key);
    case WRITE_MAKE_DIRECTORY:
        return hdfs_ask(op, on_made, "PUT", key, "MKDIRS");
    case WRITE_SET_ATTRIBUTES:
        return hdfs_ask_status(op, on_status_to_change, key);
    default: /* the traits rule it out */
        ufs_attempt_fail(op->attempt, -ENOTSUP, "HDFS cannot copy a part");
        return NULL;
    }
}
