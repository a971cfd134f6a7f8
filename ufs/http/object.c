#include "ufs/http/object.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ufs/core/stored.h"
#include "ufs/http/date.h"

static bool stream(struct http_call *call, const char *bytes, size_t count)
{
    bool goes_on = ufs_attempt_stream(call->attempt, call->size, bytes, count);
    call->size += goes_on ? count : 0;
    return goes_on;
}

/* Any reply that is in the least unusual stays on the heap, and is judged when it is whole. */
static void choose_sink(struct http_call *call)
{
    struct http_op *op = CONTAINER_OF(call, struct http_op, http);
    const struct ufs_request *request = op->request;
    uint64_t first, last, size;
    curl_off_t length = -1;
    curl_easy_getinfo(call->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    bool is_exact = call->status == 206 && (uint64_t)length == request->length &&
                    http_parse_range(http_header(call, "Content-Range"), &first, &last, &size) &&
                    first == request->offset && last - first + 1 == request->length &&
                    size == op->attempt->streams_object_size;
    call->sink = is_exact && op->source->dialect->is_streamable(op) ? stream : NULL;
}

bool http_object_is_version(const struct http_op *op, const char *etag)
{
    struct ufs_attr attr;
    return http_take_tag(etag, &attr) && text_same(attr.tag, op->request->tag);
}

void http_object_ask_range(struct http_op *op)
{
    const struct ufs_request *request = op->request;
    if (op->attempt->streams_object_size && op->source->dialect->is_streamable)
        op->http.choose_sink = choose_sink;
    op->http.body_limit = request->length;
    op->http.skip = request->offset;
    op->http.cut_at_limit = true;
    if (!request->whole) /* stores give no checksum with a range */
        http_add_header(&op->http, "Range: bytes=%" PRIu64 "-%" PRIu64, request->offset,
                        request->offset + request->length - 1);
}

void http_object_ask(struct http_op *op)
{
    http_object_ask_range(op);
    if (op->request->tag)
        http_add_header(&op->http, "If-Match: \"%s\"", op->request->tag);
}

void http_add_condition(struct http_call *call, const char *expected)
{
    if (expected && *expected)
        http_add_header(call, "If-Match: \"%s\"", expected);
    else if (expected)
        http_add_header(call, "If-None-Match: *");
}

bool http_take_tag(const char *etag, struct ufs_attr *attr)
{
    etag = etag ?: "";
    etag += text_after(etag, "W/") ? 2 : 0;
    etag += *etag == '"';
    size_t length = strcspn(etag, "\"");
    bool is_valid = length > 0 && length <= UFS_TAG_MAX;
    for (size_t i = 0; is_valid && i < length; i++)
        is_valid = isprint((unsigned char)etag[i]);
    snprintf(attr->tag, sizeof attr->tag, "%.*s", is_valid ? (int)length : 0, etag);
    return is_valid;
}

uint64_t http_parse_id(const char *text)
{
    uint64_t id;
    return text && text_take_hex(&text, &id) ? id : 0;
}

bool http_parse_range(const char *header, uint64_t *first, uint64_t *last, uint64_t *total)
{
    const char *s = header ? text_after(header, "bytes ") : NULL;
    return s && text_take_number(&s, first) && *s++ == '-' && text_take_number(&s, last) &&
           *s++ == '/' && text_take_number(&s, total) && !*s && *first <= *last && *last < *total;
}

/* Returns what is wrong with the reply, or NULL. */
static const char *find_size(const struct http_call *call, uint64_t *size)
{
    const struct ufs_request *request = &call->attempt->request;
    uint64_t first, last;
    if (call->status == 206) {
        if (!http_parse_range(http_header(call, "Content-Range"), &first, &last, size) ||
            first != request->offset || last - first + 1 != call->size)
            return "its Content-Range is not the range that was asked for";
    } else {
        const char *length = http_header(call, "Content-Length");
        bool whole = !call->head && !call->cut && call->skip == 0;
        if (call->status != 200 || (length ? !text_take_number(&length, size) : !whole))
            return "it does not give the object's size";
        if (!length)
            *size = request->offset + call->size;
    }
    if (!call->head && request->whole && *size != request->length)
        return "its size is not that of this version";
    if (!call->head && call->size != MIN(request->length, *size - MIN(request->offset, *size)))
        return "its body is not as long as the range that was asked for";
    return NULL;
}

void http_object_take(struct http_op *op)
{
    http_object_take_as(op, http_header(&op->http, "ETag"));
}

void http_object_take_as(struct http_op *op, const char *tag)
{
    struct http_call *call = &op->http;
    struct ufs_attempt *attempt = op->attempt;
    struct ufs_result *result = op->result;
    attempt->counters->origin_bytes += call->body ? call->size : 0;
    bool tagged = http_take_tag(tag, &result->attr);
    if (tagged && attempt->request.tag && strcmp(attempt->request.tag, result->attr.tag) != 0) {
        result->error = -ESTALE; /* a server that ignores If-Match */
        return;
    }
    const char *flaw = tagged ? find_size(call, &result->attr.size) : "it has no usable ETag";
    if (flaw) {
        ufs_attempt_fail(attempt, -EIO,
                         "the reply cannot be used: %s; check the server and any "
                         "proxy before it",
                         flaw);
        attempt->transient = tagged;
        return;
    }
    result->attr.mtime_ns = http_parse_mtime(http_header(call, "Last-Modified"));
    result->data = call->body;
    result->size = call->size;
    call->body = NULL;
}

void http_object_take_attributes(struct http_op *op, const char *prefix)
{
    struct stored_keys keys = { 0 };
    if (op->result->error)
        return;
    for (struct curl_header *header = NULL;
         (header = curl_easy_nextheader(op->http.easy, CURLH_HEADER, -1, header));)
        if (strncasecmp(header->name, prefix, strlen(prefix)) == 0)
            stored_take(&keys, header->name + strlen(prefix), header->value);
    stored_apply(&keys, &op->result->attr);
}

void http_object_add_attributes(struct http_op *op, const char *prefix, char dash)
{
    struct stored_pairs pairs = stored_pairs_of(op->write, dash);
    for (const struct stored_pair *pair = pairs.items; *pair->name; pair++)
        http_add_header(&op->http, "%s%s: %s", prefix, pair->name, pair->value);
}

void http_object_verify(struct http_op *op, enum checksum_kind kind, const char *claimed)
{
    struct ufs_result *result = op->result;
    if (op->request->wants_crc)
        checksum_parse_crc(kind, claimed, &result->crc);
    if (!result->error && result->data && result->size == result->attr.size &&
        checksum_contradicts(kind, claimed, result->data, result->size))
        ufs_attempt_fail_for_now(op->attempt, "its bytes do not match the store's checksum; check "
                                              "the object, and any proxy before the store");
}
