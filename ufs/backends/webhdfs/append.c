#include "ufs/backends/webhdfs/append.h"

#include "base/alloc.h"
#include "ufs/backends/webhdfs/attributes.h"
#include "ufs/http/url.h"

static bool has_failed(const struct http_op *op)
{
    return op->result->error && op->result->error != -ENOENT;
}

/* Another file or another length means that somebody wrote between the check and the CONCAT. */
static const struct http_step *on_outcome(struct http_op *op)
{
    const struct ufs_attr *attr = &op->result->attr;
    bool differs = hdfs_take_status(op) &&
                   !text_same(hdfs_grown_tag(attr->tag, attr->size).text,
                              hdfs_grown_tag(op->write->expected, op->write->size).text);
    return differs ? http_op_answer(op, -EEXIST) : NULL;
}

static const struct http_step *on_joined(struct http_op *op)
{
    return op->result->error ? NULL : hdfs_ask_status(op, on_outcome, op->request->key);
}

/* Without the id, a lost reply would look like a conflict, so the append fails without it. */
static const struct http_step *on_id_set(struct http_op *op)
{
    if (op->result->error)
        return NULL;
    return hdfs_ask_with_path(op, on_joined, "POST", op->request->key, "CONCAT&sources",
                              hdfs_op_of(op)->staged);
}

static const struct http_step *on_attributes_stored(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    if (op->result->error || write->part_count == 0)
        return op->result->error ? NULL : http_op_give(op, op->attr);
    return hdfs_set_id(op, on_id_set, op->request->key,
                       hdfs_grown_tag(write->expected, write->size).text);
}

static const struct http_step *on_target(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    if (!hdfs_take_status(op))
        return NULL;
    if (!text_same(op->result->attr.tag, write->expected))
        return http_op_answer(op, -EEXIST);
    if ((write->mode & 0777) && !hdfs_has_mode(op->http.body, op->http.size, write->mode))
        return http_op_answer(op, -EAGAIN);
    op->attr = op->result->attr;
    return hdfs_store_attributes(op, on_attributes_stored, op->request->key);
}

static const struct http_step *on_tail(struct http_op *op)
{
    if (!hdfs_take_status(op))
        return NULL;
    if (op->result->attr.size != op->write->size - op->write->kept)
        return http_op_answer(op, -EAGAIN);
    return hdfs_ask_status(op, on_target, op->request->key);
}

/* If the staged file is missing, an earlier attempt may have moved it. */
static const struct http_step *on_moved(struct http_op *op)
{
    return has_failed(op) ? NULL : hdfs_ask_status(op, on_tail, hdfs_op_of(op)->staged);
}

static const struct http_step *on_staging_removed(struct http_op *op)
{
    return has_failed(op) ? NULL : http_op_answer(op, 0);
}

static const struct http_step *remove_staging(struct http_op *op)
{
    return hdfs_ask(op, on_staging_removed, "DELETE", hdfs_op_of(op)->staging,
                    "DELETE&recursive=true");
}

/* The session starts with the change's id, and so does an attribute that this change has set. */
static const struct http_step *on_id_to_remove(struct http_op *op)
{
    const char *session = op->write->session;
    if (op->result->error || !op->http.body ||
        !memmem(op->http.body, op->http.size, session, strlen(session) - strlen(HDFS_TAIL)))
        return remove_staging(op);
    return hdfs_ask(op, remove_staging, "PUT", op->request->key, "REMOVEXATTR&" HDFS_ID_XATTR);
}

/* A tail that was still there was never joined. Our id must then go too, or it would claim somebody
 * else's append of the same length. */
static const struct http_step *on_tail_removed(struct http_op *op)
{
    if (has_failed(op))
        return NULL;
    if (op->result->error || hdfs_returned_false(op->http.body, op->http.size))
        return remove_staging(op);
    return hdfs_ask(op, on_id_to_remove, NULL, op->request->key, HDFS_GET_ID);
}

const struct http_step *hdfs_end_append(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    hdfs->staged = xformat("%s" HDFS_TAIL, hdfs->staging);
    if (op->write->step == WRITE_ABORT)
        return hdfs_ask(op, on_tail_removed, "DELETE", hdfs->staged, "DELETE&recursive=false");
    if (op->write->part_count == 0)
        return hdfs_ask_status(op, on_target, op->request->key);
    op->key = http_join(hdfs->staging, op->write->parts[0].tag);
    return hdfs_ask_with_path(op, on_moved, "PUT", op->key,
                              "RENAME&renameoptions=OVERWRITE&destination", hdfs->staged);
}
