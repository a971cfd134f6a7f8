#include "daemon/frontends/gateway/head.h"

#include <arpa/inet.h>
#include <microhttpd.h>

#include "base/alloc.h"
#include "policy/address.h"
#include "ufs/http/url.h"

const char *gateway_header(const struct gateway_request *request, const char *name)
{
    for (size_t i = 0; i < request->header_count; i++)
        if ((request->headers[i].name[0] | ' ') == (name[0] | ' ') &&
            strcasecmp(request->headers[i].name, name) == 0)
            return request->headers[i].value;
    return NULL;
}

const char *gateway_parameter(const struct gateway_request *request, const char *name)
{
    for (size_t i = 0; i < request->parameter_count; i++)
        if (strcmp(request->parameters[i].name, name) == 0)
            return request->parameters[i].value;
    return NULL;
}

bool host_is_loopback(const char *host)
{
    struct address address;
    if (!*host || *host == ':' || !address_parse(host, 1, &address))
        return false;
    if (address.family != AF_UNSPEC)
        return text_after(address.host, "127.") || strcmp(address.host, "::1") == 0;
    const char *dot = strrchr(address.host, '.');
    return strcmp(dot ? dot + 1 : address.host, "localhost") == 0;
}

static char *keep(char **room, const char *text, size_t length)
{
    char *copy = memcpy(*room, text, length);
    copy[length] = '\0';
    *room += length + 1;
    return copy;
}

static const char *keep_trimmed(char **room, const char *text)
{
    size_t length = strlen(text);
    while (length > 0 && (text[length - 1] == ' ' || text[length - 1] == '\t'))
        length--;
    return keep(room, text, length);
}

/* Returns false if there are more than `most`. */
static bool split_query(char *query, struct gateway_field *parameters, size_t most, size_t *count)
{
    for (char *name; (name = strsep(&query, "&"));) {
        if (!*name)
            continue;
        if (*count == most)
            return false;
        char *value = strchrnul(name, '=');
        if (*value)
            *value++ = '\0';
        http_decode(name, true);
        http_decode(value, true);
        parameters[(*count)++] = (struct gateway_field){ name, value };
    }
    return true;
}

/* Node's fetch sends Sec-Fetch-Mode too, but only a browser sends these. */
static bool is_from_browser(const struct gateway_request *request)
{
    return gateway_header(request, "Origin") || gateway_header(request, "Referer") ||
           gateway_header(request, "Sec-Fetch-Site") ||
           text_after(gateway_header(request, "User-Agent") ?: "", "Mozilla/");
}

/* A proxy in front might take another of two lengths, and so let one client speak for the next. */
static bool find_body_length(struct gateway_request *request)
{
    const char *coding = gateway_header(request, "Transfer-Encoding");
    const char *length = gateway_header(request, "Content-Length");
    for (size_t i = 0; i < request->header_count; i++) {
        const struct gateway_field *header = &request->headers[i];
        if ((length && !strcasecmp(header->name, "Content-Length") &&
             strcmp(header->value, length) != 0) ||
            (coding && !strcasecmp(header->name, "Transfer-Encoding") &&
             strcasecmp(header->value, "chunked") != 0))
            return false;
    }
    request->body_length = coding ? GATEWAY_LENGTH_UNKNOWN : 0;
    return coding || !length || (text_take_number(&length, &request->body_length) && !*length);
}

unsigned head_parse(const struct head *head, struct gateway_request *request,
                    struct gateway_field **storage, const char **why)
{
    size_t header_count = MIN(head->header_count, GATEWAY_HEADERS_MAX);
    size_t target_length = strlen(head->target), path_length = strcspn(head->target, "?");
    const char *query = head->target + path_length + (path_length < target_length);
    size_t most_parameters = MIN(strlen(query), GATEWAY_PARAMETERS_MAX);
    size_t size = strlen(head->method) + target_length + 3;
    for (size_t i = 0; i < header_count; i++)
        size += strlen(head->headers[i].name) + strlen(head->headers[i].value) + 2;

    size_t field_count = header_count + most_parameters;
    struct gateway_field *fields = xmalloc(field_count * sizeof *fields + size + path_length + 1);
    char *room = (char *)(fields + field_count), *path = keep(&room, head->target, path_length);
    http_decode(path, false);
    for (size_t i = 0; i < header_count; i++) {
        fields[i].name = keep(&room, head->headers[i].name, strlen(head->headers[i].name));
        fields[i].value = keep_trimmed(&room, head->headers[i].value);
    }
    *storage = fields;
    request->method = keep(&room, head->method, strlen(head->method));
    request->raw_path = keep(&room, head->target, path_length);
    request->path = path;
    request->headers = fields;
    request->header_count = header_count;
    request->parameters = fields + header_count;
    request->host = gateway_header(request, "Host") ?: "";
    request->is_from_browser = is_from_browser(request);

    if (!find_body_length(request)) {
        request->body_length = GATEWAY_LENGTH_UNKNOWN - 1; /* too long to be skipped */
        *why = "the length of the body is not clear; send one Content-Length, or chunks";
        return MHD_HTTP_BAD_REQUEST;
    }
    if (size > GATEWAY_HEAD_MAX || head->header_count > GATEWAY_HEADERS_MAX) {
        *why = "a request may have 128 headers, and 16 KiB of them and its URL together";
        return MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE;
    }
    if (!split_query(keep(&room, query, strlen(query)), fields + header_count, most_parameters,
                     &request->parameter_count)) {
        *why = "a URL may have 64 parameters";
        return MHD_HTTP_BAD_REQUEST;
    }
    *why = "the gateway is no proxy; make it the client's endpoint";
    return *head->target == '/' ? 0 : MHD_HTTP_BAD_REQUEST;
}
