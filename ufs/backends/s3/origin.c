#include "ufs/backends/s3/origin.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/core/stored.h"
#include "ufs/http/mime.h"
#include "ufs/http/object.h"

void s3_add_inherited(struct http_op *op)
{
    struct http_call *http = &op->http;
    const struct s3_op *s3 = s3_op_of(op);
    if (!(op->index & WITHOUT_ID))
        http_add_header(http, S3_ID_HEADER ": %016" PRIx64, op->write->id);
    if (!s3->inherited)
        http_add_header(http, "content-type: %s", mime_type_of(op->key));
    for (const struct curl_slist *line = s3->inherited; line; line = line->next)
        http_add_header(http, "%s", line->data);
    if (s3->tags && !(op->index & WITHOUT_TAGS))
        http_add_header(http, "x-amz-tagging: %s", s3->tags);
    if (op->write->step == WRITE_COPY && (s3->tags || op->index & WITHOUT_TAGS))
        http_add_header(http, "x-amz-tagging-directive: REPLACE");
}

static bool is_inherited(const char *line)
{
    static const char *const starts[] = { "cache-control:",    "content-disposition:",
                                          "content-encoding:", "content-language:",
                                          "expires:",          S3_METADATA_START };
    if (text_after(line, "content-encoding:") && strstr(line, "aws-chunked"))
        return false; /* it would describe our request, and not the object */
    for (size_t i = 0; i < ARRAY_LEN(starts); i++)
        if (text_after(line, starts[i]))
            return !text_after(line, S3_ID_HEADER ":");
    return false;
}

static void add_origin_path(struct http_op *op)
{
    http_op_add_path(op, "/", PATH_OF("%s%s", cloud_of(op)->prefix, op->write->origin), "/");
    text_add(&op->target, op->write->step == WRITE_MAKE_DIRECTORY ? "/" : "");
}

static void build_tags(struct http_op *op)
{
    add_origin_path(op);
    http_op_add_parameter(op, "tagging", "");
}

static const struct http_step *handle_tags(struct http_op *op)
{
    if (http_status_may_pass(op->http.status))
        return http_op_refused(op);
    if (!op->succeeded || !op->http.size)
        return &s3_main_request;
    op->cursor = xstrdup(op->http.body);
    const char *flaw = s3_parse_tags(op->http.body, op->http.size, &s3_op_of(op)->tags);
    return flaw ? http_op_unusable(op, flaw) : &s3_main_request;
}

/* Every object gets an id of its own. That replaces all metadata, so the rest must be sent again.
 */
static const struct http_step *inherit(struct http_op *op)
{
    static const struct http_step get_tags = { build_tags, handle_tags };
    struct s3_op *s3 = s3_op_of(op);
    bool is_ours = http_header(&op->http, S3_ID_HEADER);
    const char *type = http_header(&op->http, "Content-Type");
    type = mime_type_for(op->key, op->write->origin, type && *type ? type : NULL, is_ours);
    s3->inherited = curl_slist_append(NULL, PATH_OF("content-type: %s", type));
    for (struct curl_header *header = NULL;
         (header = curl_easy_nextheader(op->http.easy, CURLH_HEADER, -1, header));) {
        char buffer[STORED_VALUE_MAX + 1];
        size_t start = strlen(S3_METADATA_START);
        const char *value =
            strncasecmp(header->name, S3_METADATA_START, start) == 0
                ? stored_inherit(op->write, header->name + start, header->value, buffer)
                : header->value;
        if (!value)
            continue;
        char *line = xformat("%s: %s", header->name, value);
        for (char *c = line; *c != ':'; c++)
            *c = (char)tolower((unsigned char)*c);
        if (*header->value && header->index == 0 && is_inherited(line))
            s3->inherited = curl_slist_append(s3->inherited, line);
        free(line);
    }
    const char *tag_count = http_header(&op->http, "x-amz-tagging-count");
    return tag_count && !text_same(tag_count, "0") ? &get_tags : &s3_main_request;
}

static void build_origin(struct http_op *op)
{
    op->http.head = true;
    add_origin_path(op);
}

static const struct http_step *handle_origin(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    if (!write->from && (s3_is_missing(op) || op->http.status == 403))
        return &s3_main_request;
    if (!op->succeeded)
        return s3_is_missing(op) ? http_op_answer(op, -ESTALE) : http_op_refused(op);
    http_object_take(op);
    if (op->result->error)
        return NULL;
    op->attr = op->result->attr;
    if (write->from && (op->attr.size != write->size ||
                        (write->from_tag && !text_same(write->from_tag, op->attr.tag))))
        return http_op_answer(op, -ESTALE);
    op->index |= http_header(&op->http, "x-rgw-object-type") ? TAGS_GO_AFTER : 0;
    return write->step != WRITE_COMMIT || op->index & TAGS_GO_AFTER ? inherit(op)
                                                                    : &s3_main_request;
}

const struct http_step s3_ask_for_origin = { build_origin, handle_origin };

/* A copy takes its original's tags along, even if we may not see that it has any. */
bool s3_leave_out_refused(struct http_op *op)
{
    unsigned before = op->index;
    if ((s3_op_of(op)->tags || op->write->step == WRITE_COPY) && s3_error_is(op, "AccessDenied"))
        op->index |= WITHOUT_TAGS;
    if (s3_error_is(op, "MetadataTooLarge"))
        op->index |= WITHOUT_ID;
    return op->index != before;
}

static void build_restore(struct http_op *op)
{
    op->http.method = "PUT";
    http_op_add_path(op, "/", op->key, "/");
    http_op_add_parameter(op, "tagging", "");
    http_set_body(&op->http, "application/xml", xstrdup(op->cursor));
}

static const struct http_step *handle_restore(struct http_op *op)
{
    return http_op_give(op, op->attr);
}

const struct http_step *s3_restore_tags(struct http_op *op)
{
    static const struct http_step restore = { build_restore, handle_restore };
    op->attr = op->result->attr;
    bool is_due = op->index & TAGS_GO_AFTER && op->cursor && write_commits(op->write);
    return is_due && !op->result->error ? &restore : NULL;
}
