#include "daemon/frontends/s3/canonical.h"

#include <ctype.h>
#include <openssl/hmac.h>

#include "base/alloc.h"
#include "ufs/http/url.h"

/* Encoding triples a text at most. What does not fit is cut off, and then signs nothing. */
enum { ROOM = 4 * GATEWAY_HEAD_MAX };

static int compare_fields(const void *a, const void *b)
{
    const struct gateway_field *x = a, *y = b;
    return strcmp(x->name, y->name) ?: strcmp(x->value, y->value);
}

/* Ends the string that began at `start`, and returns it. */
static const char *end_string(struct text *room, size_t start)
{
    text_add_bytes(room, "", 1);
    return room->data + start;
}

static const char *keep_encoded(struct text *room, const char *raw, const char *keep)
{
    size_t start = room->length;
    http_add_encoded(room, raw, keep);
    return end_string(room, start);
}

static void add_query(struct text *query, const struct gateway_request *request)
{
    char buffer[ROOM];
    struct text room = TEXT_ON(buffer);
    struct gateway_field fields[GATEWAY_PARAMETERS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < request->parameter_count; i++) {
        if (strcmp(request->parameters[i].name, "X-Amz-Signature") == 0)
            continue;
        fields[count].name = keep_encoded(&room, request->parameters[i].name, "");
        fields[count++].value = keep_encoded(&room, request->parameters[i].value, "");
    }
    qsort(fields, count, sizeof *fields, compare_fields);
    for (size_t i = 0; i < count; i++) {
        text_add(query, i ? "&" : "");
        text_add(query, fields[i].name);
        text_add(query, "=");
        text_add(query, fields[i].value);
    }
    query->overflow |= room.overflow;
}

/* Joins the values of all headers of one name. With `squeezes`, a run of blanks becomes one. */
static void add_values(struct text *text, const struct gateway_request *request, const char *name,
                       bool squeezes)
{
    const char *separator = "";
    for (size_t i = 0; i < request->header_count; i++) {
        if (strcasecmp(request->headers[i].name, name) != 0)
            continue;
        text_add(text, separator);
        separator = ",";
        for (const char *word = request->headers[i].value; *word;) {
            size_t length = strcspn(word, squeezes ? " \t" : "");
            text_add_bytes(text, word, length);
            word += length + strspn(word + length, " \t");
            text_add(text, *word ? " " : "");
        }
    }
}

struct sigv4_hash canonical_v4(const struct gateway_request *request, const char *signed_headers,
                               size_t length, enum path_form form, struct sigv4_request scope,
                               const char *secret)
{
    char buffer[ROOM];
    struct text room = TEXT_ON(buffer);
    struct sigv4_header headers[GATEWAY_HEADERS_MAX];
    add_query(&room, request);
    scope.query = end_string(&room, 0);
    scope.method = request->method;
    scope.path = form == PATH_AS_SENT ? request->raw_path : keep_encoded(&room, request->path, "/");
    scope.headers = headers;
    const char *name = signed_headers, *end = signed_headers + length;
    for (; name < end && scope.header_count < ARRAY_LEN(headers);
         name += strcspn(name, ";, ") + 1) {
        struct sigv4_header *header = &headers[scope.header_count++];
        size_t start = room.length;
        text_add_bytes(&room, name, strcspn(name, ";, "));
        header->name = end_string(&room, start);
        start = room.length;
        add_values(&room, request, header->name, true);
        header->value = end_string(&room, start);
    }
    return room.overflow || name < end ? (struct sigv4_hash){ "" }
                                       : sigv4_signature(&scope, secret);
}

static int compare_field_names(const void *a, const void *b)
{
    return strcasecmp(((const struct gateway_field *)a)->name,
                      ((const struct gateway_field *)b)->name);
}

/* A presigned URL may carry its headers as parameters. */
static void add_amz_headers(struct text *text, const struct gateway_request *request)
{
    struct gateway_field fields[GATEWAY_HEADERS_MAX + GATEWAY_PARAMETERS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < request->header_count; i++)
        if (is_amz_name(request->headers[i].name))
            fields[count++] = (struct gateway_field){ request->headers[i].name, NULL };
    for (size_t i = 0; i < request->parameter_count; i++)
        if (is_amz_name(request->parameters[i].name) &&
            !gateway_header(request, request->parameters[i].name))
            fields[count++] = request->parameters[i];
    qsort(fields, count, sizeof *fields, compare_field_names);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && !fields[i].value && compare_field_names(&fields[i - 1], &fields[i]) == 0)
            continue;
        for (const char *c = fields[i].name; *c; c++)
            text_add_bytes(text, &(char){ (char)tolower((unsigned char)*c) }, 1);
        text_add(text, ":");
        if (fields[i].value)
            text_add(text, fields[i].value);
        else
            add_values(text, request, fields[i].name, false);
        text_add(text, "\n");
    }
}

/* Version 2 covers only these parameters, so each that selects an operation must be among them. */
static void add_subresources(struct text *text, const struct gateway_request *request)
{
    // clang-format off
    static const char *const sorted[] = {
        "acl", "cors", "delete", "lifecycle", "location", "logging", "notification", "partNumber",
        "policy", "requestPayment", "response-cache-control", "response-content-disposition",
        "response-content-encoding", "response-content-language", "response-content-type",
        "response-expires", "restore", "tagging", "torrent", "uploadId", "uploads", "versionId",
        "versioning", "versions", "website",
    };
    // clang-format on
    const char *separator = "?";
    for (size_t i = 0; i < ARRAY_LEN(sorted); i++) {
        const char *value = gateway_parameter(request, sorted[i]);
        if (!value)
            continue;
        text_add(text, separator);
        text_add(text, sorted[i]);
        text_add(text, *value ? "=" : "");
        text_add(text, value);
        separator = "&";
    }
}

struct sigv4_hash canonical_v2(const struct gateway_request *request, bool is_in_url,
                               enum path_form form, const char *host_bucket, const char *secret)
{
    const char *date = gateway_header(request, "x-amz-date") ? "" : gateway_header(request, "Date");
    const char *const lines[] = { request->method, gateway_header(request, "Content-MD5"),
                                  gateway_header(request, "Content-Type"),
                                  is_in_url ? gateway_parameter(request, "Expires") : date };
    char buffer[ROOM];
    struct text text = TEXT_ON(buffer);
    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        text_add(&text, lines[i] ?: "");
        text_add(&text, "\n");
    }
    add_amz_headers(&text, request);
    text_add(&text, host_bucket ? "/" : "");
    text_add(&text, host_bucket ?: "");
    text_add(&text, request->raw_path);
    if (form == PATH_NORMAL && !host_bucket && !strchr(request->path + 1, '/'))
        text_add(&text, "/");
    add_subresources(&text, request);

    struct sigv4_hash signature = { "" };
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size;
    if (!text.overflow && HMAC(EVP_sha1(), secret, (int)strlen(secret), (unsigned char *)buffer,
                               text.length, digest, &size))
        EVP_EncodeBlock((unsigned char *)signature.text, digest, (int)size);
    return signature;
}
