#include "ufs/backends/azure/origin.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/core/stored.h"
#include "ufs/http/mime.h"
#include "ufs/http/object.h"
#include "ufs/http/url.h"
#include "ufs/http/xml.h"

/* Ten tags, each with a key of 128 characters and a value of 256, all percent-encoded. */
enum { TAGS_SIZE_MAX = 10 * (3 * (128 + 256) + 2) };
enum { TAGS_HEADER_MAX = 2000 }; /* what Azure promises to take in x-ms-tags */

/* libcurl 7.88 leaves the line's end in a value that is empty. */
static bool is_empty(const char *value)
{
    return !value || !value[strspn(value, "\r\n")];
}

static void keep_header(struct curl_slist **list, const char *start, const char *name,
                        const char *value)
{
    char *line =
        is_empty(value) ? xformat("%s%s;", start, name) : xformat("%s%s: %s", start, name, value);
    *list = curl_slist_append(*list, line);
    free(line);
}

static void add_headers(struct http_op *op, const struct curl_slist *line)
{
    for (; line; line = line->next)
        http_add_header(&op->http, "%s", line->data);
}

void azure_add_properties(struct http_op *op)
{
    add_headers(op, azure_op_of(op)->properties);
    if (!azure_op_of(op)->properties)
        http_add_header(&op->http, "x-ms-blob-content-type: %s", mime_type_of(op->key));
}

void azure_add_metadata(struct http_op *op)
{
    http_add_header(&op->http, AZURE_ID_HEADER ": %016" PRIx64, op->write->id);
    http_object_add_attributes(op, AZURE_METADATA_START, '_');
    add_headers(op, azure_op_of(op)->metadata);
}

void azure_add_metadata_and_tags(struct http_op *op)
{
    azure_add_metadata(op);
    if (azure_op_of(op)->tags)
        http_add_header(&op->http, "x-ms-tags: %s", azure_op_of(op)->tags);
}

/* Credentials that have expired say nothing of what they allow. */
static bool is_denied(const struct http_op *op)
{
    return op->http.status == 403 && !azure_error_is(op, "AuthenticationFailed");
}

bool azure_drop_tags(struct http_op *op)
{
    struct azure_op *azure = azure_op_of(op);
    if (!azure->tags)
        return false;
    bool is_too_long = op->http.status == 400 && strlen(azure->tags) > TAGS_HEADER_MAX;
    if (!is_too_long && !is_denied(op))
        return false;
    free(azure->tags);
    azure->tags = NULL;
    return true;
}

static void address_origin(struct http_op *op)
{
    azure_address(op, PATH_OF("%s%s", cloud_of(op)->prefix, op->write->origin));
}

static void build_tags(struct http_op *op)
{
    address_origin(op);
    text_add(&op->target, "?comp=tags");
}

struct tags_reader {
    struct xml_reader xml;
    struct text query;
};

static void on_tag_element(struct xml_reader *xml, const char *path, const char *value)
{
    struct text *query = &CONTAINER_OF(xml, struct tags_reader, xml)->query;
    bool is_key = text_same(path, "/Tags/TagSet/Tag/Key");
    if (is_key || text_same(path, "/Tags/TagSet/Tag/Value")) {
        text_add(query, !is_key ? "=" : query->length ? "&" : "");
        http_add_encoded(query, value, "");
    }
    if (query->overflow)
        xml_reject(xml, "it has more tags than a blob can");
}

static const struct http_step *handle_tags(struct http_op *op)
{
    struct azure_op *azure = azure_op_of(op);
    if (!op->succeeded)
        return is_denied(op) || azure_is_missing(op) ? azure->after_origin : http_op_refused(op);
    char query[TAGS_SIZE_MAX];
    struct tags_reader reader = { { .element = on_tag_element }, TEXT_ON(query) };
    const char *flaw = xml_read(&reader.xml, op->http.body, op->http.size);
    azure->tags = *query ? xstrdup(query) : NULL;
    return flaw ? http_op_unusable(op, flaw) : azure->after_origin;
}

static void keep_property(struct http_op *op, const char *name)
{
    const char *value = http_header(&op->http, name);
    if (!is_empty(value))
        keep_header(&azure_op_of(op)->properties, "x-ms-blob-", name, value);
}

static void keep_properties(struct http_op *op)
{
    static const char *const names[] = { "content-encoding", "content-language",
                                         "content-disposition", "cache-control" };
    struct azure_op *azure = azure_op_of(op);
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        keep_property(op, names[i]);
    struct ufs_attr attr;
    /* The MD5 stays true only for a copy of this very version. */
    if (http_take_tag(http_header(&op->http, "ETag"), &attr) &&
        text_same(attr.tag, op->write->from_tag))
        keep_property(op, "content-md5");

    bool is_ours = http_header(&op->http, AZURE_ID_HEADER);
    const char *old = http_header(&op->http, "Content-Type");
    const char *type =
        mime_type_for(op->key, op->write->origin, is_empty(old) ? NULL : old, is_ours);
    azure->changes_type = !text_same(type, old);
    keep_header(&azure->properties, "x-ms-blob-", "content-type", type);
}

static void keep_metadata(struct http_op *op, const struct curl_header *header)
{
    size_t start = strlen(AZURE_METADATA_START);
    if (strncasecmp(header->name, AZURE_METADATA_START, start) != 0 ||
        strcasecmp(header->name, AZURE_ID_HEADER) == 0 || header->index > 0)
        return;
    char buffer[STORED_VALUE_MAX + 1];
    const char *value = stored_inherit(op->write, header->name + start, header->value, buffer);
    if (value)
        keep_header(&azure_op_of(op)->metadata, AZURE_METADATA_START, header->name + start, value);
}

static void build_origin(struct http_op *op)
{
    op->http.head = true;
    address_origin(op);
}

static const struct http_step *handle_origin(struct http_op *op)
{
    static const struct http_step get_tags = { build_tags, handle_tags };
    struct azure_op *azure = azure_op_of(op);
    if (is_denied(op) || azure_is_missing(op) || azure_is_folder(op))
        return azure->after_origin;
    if (!op->succeeded)
        return http_op_refused(op);
    keep_properties(op);
    for (struct curl_header *header = NULL;
         (header = curl_easy_nextheader(op->http.easy, CURLH_HEADER, -1, header));)
        keep_metadata(op, header);
    return text_same(http_header(&op->http, "x-ms-tag-count") ?: "0", "0") ? azure->after_origin
                                                                           : &get_tags;
}

const struct http_step *azure_inherit(struct http_op *op, const struct http_step *then)
{
    static const struct http_step get_origin = { build_origin, handle_origin };
    azure_op_of(op)->after_origin = then;
    return op->write->origin ? &get_origin : then;
}

void azure_clear_origin(struct http_op *op)
{
    curl_slist_free_all(azure_op_of(op)->properties);
    curl_slist_free_all(azure_op_of(op)->metadata);
    free(azure_op_of(op)->tags);
}
