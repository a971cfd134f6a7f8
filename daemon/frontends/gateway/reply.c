#include "daemon/frontends/gateway/reply.h"

#include "base/alloc.h"

enum { HEADERS_ROOM = 512, BLANK_EVERY_MS = 5000 };

static void keep_string(struct http_reply *reply, const char *text)
{
    size_t size = strlen(text) + 1;
    if (reply->headers_size + size > reply->headers_capacity) {
        reply->headers_capacity = reply->headers_size + size + HEADERS_ROOM;
        reply->headers = xrealloc(reply->headers, reply->headers_capacity);
    }
    memcpy(reply->headers + reply->headers_size, text, size);
    reply->headers_size += size;
}

void gateway_add_header(struct gateway_request *request, const char *name, const char *format, ...)
{
    char value[GATEWAY_HEAD_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    if (exchange_of(request)->slow.has_begun || length <= 0 || (size_t)length >= sizeof value)
        return;
    for (const char *c = value; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            return;
    keep_string(&exchange_of(request)->reply, name);
    keep_string(&exchange_of(request)->reply, value);
}

/* A stored page that a browser opens must not run as the gateway's own origin. */
void reply_with(struct exchange *exchange, unsigned status, uint64_t length,
                struct MHD_Response *(*make)(struct exchange *exchange))
{
    if (exchange->request.is_from_browser) {
        gateway_add_header(&exchange->request, "Content-Security-Policy", "sandbox");
        gateway_add_header(&exchange->request, "X-Content-Type-Options", "nosniff");
    }
    exchange->reply.status = status;
    exchange->reply.length = length;
    exchange->reply.make = make;
    exchange->has_replied = true;
    exchange_hand_back(exchange);
}

static struct MHD_Response *make_from_text(struct exchange *exchange)
{
    char *body = exchange->reply.body;
    struct MHD_Response *response =
        MHD_create_response_from_buffer_with_free_callback(exchange->reply.length, body, free);
    if (response)
        exchange->reply.body = NULL;
    return response;
}

void gateway_keep_client(struct gateway_request *request, const char *type, const char *opening)
{
    exchange_of(request)->slow =
        (struct slow_reply){ type, opening, .due_at = clock_ms() + BLANK_EVERY_MS };
}

static void send_rest_if_there(struct exchange *exchange)
{
    struct slow_reply *slow = &exchange->slow;
    if (!exchange->has_replied)
        return;
    if (exchange->is_on_loop) {
        slow->pending = text_after(slow->rest, slow->opening) ?: slow->rest;
        slow->is_last = true;
    }
    exchange_hand_back(exchange);
}

static ssize_t read_slowly(void *context, uint64_t position UNUSED, char *buffer, size_t room)
{
    struct exchange *exchange = context;
    struct slow_reply *slow = &exchange->slow;
    size_t size = strnlen(slow->pending, room);
    memcpy(buffer, slow->pending, size);
    slow->pending += size;
    if (size == 0 && slow->is_last)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0)
        exchange_hand_over(exchange, send_rest_if_there);
    return (ssize_t)size;
}

static struct MHD_Response *make_slow(struct exchange *exchange)
{
    return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, HEADERS_ROOM, read_slowly, exchange,
                                             NULL);
}

void reply_tick(struct exchange *exchange, uint64_t now)
{
    struct slow_reply *slow = &exchange->slow;
    if (!slow->due_at || now < slow->due_at || !exchange->is_on_loop || exchange->has_replied)
        return;
    slow->due_at = now + BLANK_EVERY_MS;
    slow->pending = slow->has_begun ? " " : slow->opening;
    if (!slow->has_begun) {
        gateway_add_header(&exchange->request, "Content-Type", "%s", slow->type);
        exchange->reply.status = MHD_HTTP_OK;
        exchange->reply.make = make_slow;
        slow->has_begun = true;
    }
    exchange_hand_back(exchange);
}

void gateway_reply(struct gateway_request *request, unsigned status, const char *type, char *body)
{
    struct exchange *exchange = exchange_of(request);
    if (exchange->slow.has_begun) {
        exchange->slow.rest = body ?: xstrdup("");
        exchange->has_replied = true;
        send_rest_if_there(exchange);
        return;
    }
    if (type)
        gateway_add_header(request, "Content-Type", "%s", type);
    exchange->reply.body = body;
    reply_with(exchange, status, body ? strlen(body) : 0, make_from_text);
}

static ssize_t read_nothing(void *context UNUSED, uint64_t position UNUSED, char *buffer UNUSED,
                            size_t size UNUSED)
{
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

static struct MHD_Response *make_from_length(struct exchange *exchange)
{
    return MHD_create_response_from_callback(exchange->reply.length, 1, read_nothing, NULL, NULL);
}

void gateway_reply_length(struct gateway_request *request, unsigned status, uint64_t length)
{
    reply_with(exchange_of(request), status, length, make_from_length);
}

enum MHD_Result reply_queue(struct exchange *exchange)
{
    const struct http_reply *reply = &exchange->reply;
    struct MHD_Response *response = reply->make(exchange);
    if (!response)
        return MHD_NO;
    for (size_t at = 0; at < reply->headers_size;) {
        const char *name = reply->headers + at, *value = name + strlen(name) + 1;
        MHD_add_response_header(response, name, value);
        at += strlen(name) + strlen(value) + 2;
    }
    enum MHD_Result result = MHD_queue_response(exchange->connection, reply->status, response);
    MHD_destroy_response(response);
    return result;
}
