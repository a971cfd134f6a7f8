#include "ufs/backends/webhdfs/attributes.h"

#include "base/alloc.h"
#include "ufs/core/stored.h"
#include "ufs/http/url.h"

#define ATTRIBUTES_XATTR "xattr.name=user.accel.attributes"

static const struct http_step *on_attributes(struct http_op *op)
{
    if (op->result->error && !hdfs_lacks_xattr(op))
        return NULL;
    char buffer[STORED_TEXT_MAX];
    struct text text = TEXT_ON(buffer);
    hdfs_parse_xattr(op->http.body, op->http.size, &text);
    stored_parse_text(buffer, &op->attr);
    return http_op_give(op, op->attr);
}

const struct http_step *hdfs_ask_attributes(struct http_op *op)
{
    op->attr = op->result->attr;
    return hdfs_ask(op, on_attributes, NULL, op->request->key,
                    "GETXATTRS&" ATTRIBUTES_XATTR "&encoding=text");
}

const struct http_step *hdfs_store_attributes(struct http_op *op, hdfs_handler *then,
                                              const char *key)
{
    if (!op->write->sets_attributes)
        return then(op);
    char buffer[STORED_TEXT_MAX];
    struct text value = TEXT_ON(buffer);
    text_add(&value, "\""); /* the quotes tell HDFS that it is text */
    stored_format_text(op->write, &value);
    text_add(&value, "\"");
    char *encoded = http_encoded(buffer, "");
    const struct http_step *step =
        hdfs_ask(op, then, "PUT", key,
                 "SETXATTR&" ATTRIBUTES_XATTR "&xattr.value=%s&flag=CREATE,REPLACE", encoded);
    free(encoded);
    return step;
}

static const struct http_step *on_changed(struct http_op *op)
{
    return op->result->error ? NULL : http_op_give(op, op->attr);
}

static const struct http_step *on_permission_set(struct http_op *op)
{
    return op->result->error ? NULL : hdfs_store_attributes(op, on_changed, op->request->key);
}

/* Only one who may write to it can set its extended attributes. */
const struct http_step *hdfs_change_attributes(struct http_op *op)
{
    mode_t needed = op->write->step == WRITE_MAKE_DIRECTORY ? S_IRWXU : S_IRUSR | S_IWUSR;
    if (!(op->write->attributes.mode & ATTR_HAS_MODE))
        return on_permission_set(op);
    return hdfs_ask(op, on_permission_set, "PUT", op->request->key, "SETPERMISSION&permission=%o",
                    (op->write->mode & 01777) | needed);
}
