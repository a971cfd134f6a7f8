#include "daemon/frontends/s3/request.h"

#include <inttypes.h>

#include "base/alloc.h"

void *s3_begin(struct gateway_request *request, size_t size, void (*clear)(void *operation))
{
    s3_of(request)->clear_operation = clear;
    return s3_of(request)->operation = xzalloc(size);
}

static void send_xml(struct gateway_request *request, unsigned status, struct xml_writer *xml,
                     const char *root)
{
    xml_close(xml, root);
    char *body = xml->text.data;
    xml->text = (struct text){ 0 };
    gateway_reply(request, status, "application/xml", body);
}

void s3_reply_xml(struct gateway_request *request, struct xml_writer *xml, const char *root)
{
    send_xml(request, 200, xml, root);
}

void s3_keep_client(struct gateway_request *request)
{
    gateway_keep_client(request, "application/xml", XML_DECLARATION);
}

void s3_add_last_modified(struct gateway_request *request, time_t modified)
{
    char text[40];
    strftime(text, sizeof text, "%a, %d %b %Y %T GMT", gmtime_r(&modified, &(struct tm){ 0 }));
    gateway_add_header(request, "Last-Modified", "%s", text);
}

void s3_reply_marker(struct gateway_request *request, time_t modified)
{
    gateway_add_header(request, "ETag", "\"" EMPTY_ETAG "\"");
    s3_add_last_modified(request, modified);
    gateway_reply(request, 200, "application/x-directory", NULL);
}

static void put_printable(struct xml_writer *xml, const char *name, const char *raw)
{
    char buffer[2 * sizeof(struct error_text)];
    struct text text = TEXT_ON(buffer);
    text_add_printable(&text, raw);
    xml_put(xml, name, buffer);
}

/* The reply to a HEAD has no body, so its reason goes in a header. */
void s3_reply_error(struct gateway_request *request)
{
    const struct s3_error *error = &s3_of(request)->error;
    struct xml_writer xml = { 0 };
    if (strcmp(request->method, "HEAD") == 0) {
        gateway_add_header(request, "x-amz-error-code", "%s", s3_code_name(error->code));
        gateway_add_header(request, "x-amz-error-message", "%s", error->why.text);
    }
    char id[17];
    snprintf(id, sizeof id, "%016" PRIX64, random_id());
    gateway_add_header(request, "x-amz-request-id", "%s", id);
    xml_begin(&xml, "Error");
    xml_put(&xml, "Code", s3_code_name(error->code));
    put_printable(&xml, "Message", error->why.text);
    put_printable(&xml, "Resource", request->path);
    xml_put(&xml, "RequestId", id);
    send_xml(request, s3_code_status(error->code), &xml, "Error");
}

void s3_fail(struct gateway_request *request, enum s3_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(&s3_of(request)->error.why, format, arguments);
    va_end(arguments);
    s3_of(request)->error.code = code;
    s3_reply_error(request);
}

void s3_fail_read(struct gateway_request *request, const struct vfs_result *result)
{
    s3_error_of_read(&s3_of(request)->error, result->error, result->why);
    s3_reply_error(request);
}

void s3_fail_write(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_request *s3 = s3_of(request);
    if (s3->payload && s3->payload->error.code)
        s3->error = s3->payload->error;
    else
        s3_error_of_write(&s3->error, result->error, result->why);
    s3_reply_error(request);
}

static bool refuse_size(struct s3_error *error, enum payload_use use, uint64_t limit)
{
    return use == PAYLOAD_OBJECT
               ? s3_error_set(error, S3_EntityTooLarge,
                              "one request may send %" PRIu64 " GiB; upload it in smaller parts",
                              limit / GiB)
               : s3_error_set(error, S3_MaxMessageLengthExceeded,
                              "the XML is longer than this request's limit");
}

bool s3_expect_body(struct gateway_request *request, enum payload_use use, uint64_t limit)
{
    struct s3_request *s3 = s3_of(request);
    struct payload *payload = s3->payload = NEW(struct payload);
    if (!payload_init(payload, request, use, &s3->signature, s3->secret)) {
        s3->error = payload->error;
        return false;
    }
    return payload->length == GATEWAY_LENGTH_UNKNOWN || payload->length <= limit ||
           refuse_size(&s3->error, use, limit);
}

bool s3_number(struct gateway_request *request, const char *name, uint64_t *out)
{
    const char *text = gateway_parameter(request, name);
    return !text || (text_take_number(&text, out) && !*text) ||
           s3_error_set(&s3_of(request)->error, S3_InvalidArgument, "%s must be a whole number",
                        name);
}

bool s3_begin_listing(struct gateway_request *request, struct xml_writer *xml, const char *root)
{
    const char *encoding = gateway_parameter(request, "encoding-type") ?: "";
    const char *delimiter = gateway_parameter(request, "delimiter") ?: "";
    if (*encoding && strcmp(encoding, "url") != 0)
        return s3_error_set(&s3_of(request)->error, S3_InvalidArgument,
                            "encoding-type must be url");
    xml_begin(xml, root);
    xml->encodes_keys = *encoding;
    xml_put(xml, "EncodingType", *encoding ? encoding : NULL);
    xml_put_key(xml, "Prefix", gateway_parameter(request, "prefix") ?: "");
    xml_put_key(xml, "Delimiter", *delimiter ? delimiter : NULL);
    return true;
}

size_t s3_common_prefix(const char *key, size_t prefix_length, const char *delimiter)
{
    const char *found = *delimiter ? strstr(key + prefix_length, delimiter) : NULL;
    return found ? (size_t)(found - key) + strlen(delimiter) : 0;
}

static void after_document(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error == 0) {
        s3_of(request)->with_document(request, result);
    } else if (result->error == -EFBIG) {
        refuse_size(&s3_of(request)->error, PAYLOAD_DOCUMENT, 0);
        s3_reply_error(request);
    } else {
        s3_fail_write(request, result);
    }
}

void s3_receive_document(struct gateway_request *request, enum payload_use use, size_t limit,
                         gateway_step *done)
{
    s3_of(request)->with_document = done;
    if (s3_expect_body(request, use, limit))
        gateway_receive(request, limit, &s3_of(request)->payload->filter, after_document);
    else
        s3_reply_error(request);
}
