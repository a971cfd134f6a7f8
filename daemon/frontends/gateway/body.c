#include "daemon/frontends/gateway/body.h"

#include "base/alloc.h"

/* A batch doubles while it fills quickly, so only a fast client has a large buffer. */
enum { BATCH_MIN = 16 << 10, BATCH_MAX = 1 << 20, QUICK_BATCH_MS = 50 };

static void after_batch(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct request_body *body = &exchange->body;
    if (result->error < 0 || body->is_complete) {
        exchange_end_body(exchange,
                          &(struct vfs_result){ result->error, result->why, .data = body->buffer,
                                                .size = body->size });
        return;
    }
    body->start = body->fill = 0;
    body->batch_started_at = clock_ms();
    exchange_hand_back(exchange);
}

static void take_batch(struct exchange *exchange)
{
    struct request_body *body = &exchange->body;
    if (body->error == 0 && body->file && body->fill > 0)
        vfs_write(body->file, GATEWAY_CALL(&exchange->request, after_batch), body->buffer,
                  body->fill, body->size - body->fill);
    else
        after_batch(&exchange->request, &(struct vfs_result){ body->error, .why = "" });
}

/* It leaves room for a NUL. */
static void reserve(struct request_body *body, size_t size)
{
    size_t needed = body->fill + size + 1;
    if (needed <= body->capacity && (body->fill > 0 || body->capacity <= 4 * body->batch))
        return;
    body->capacity = MAX(needed, body->file ? body->batch : 2 * body->fill) + size;
    body->buffer = xrealloc(body->buffer, body->capacity);
}

static void run_filter(struct request_body *body)
{
    ssize_t size = (ssize_t)(body->fill - body->start);
    if (body->filter)
        size = body->filter->run(body->filter, body->buffer + body->start, (size_t)size,
                                 body->is_complete);
    if (size < 0) {
        body->error = (int)size;
        return;
    }
    body->start = body->fill = body->start + (size_t)size;
    body->buffer[body->fill] = '\0';
    body->size += (uint64_t)size;
    if (body->size > body->limit)
        body->error = -EFBIG;
}

void body_add(struct exchange *exchange, const char *data, size_t size)
{
    struct request_body *body = &exchange->body;
    reserve(body, size);
    memcpy(body->buffer + body->fill, data, size);
    body->fill += size;
    run_filter(body);
    if (body->error == 0 && (!body->file || body->fill < body->batch))
        return;
    bool is_quick = clock_ms() - body->batch_started_at < QUICK_BATCH_MS;
    body->batch = is_quick ? MIN(2 * body->batch, BATCH_MAX) : MAX(body->batch / 2, BATCH_MIN);
    exchange_hand_over(exchange, take_batch);
}

void body_end(struct exchange *exchange)
{
    exchange->body.is_complete = true;
    reserve(&exchange->body, 0);
    run_filter(&exchange->body);
    exchange_hand_over(exchange, take_batch);
}

void gateway_receive_file(struct gateway_request *request, struct vfs_file *file, uint64_t limit,
                          struct gateway_filter *filter, gateway_step *done)
{
    struct exchange *exchange = exchange_of(request);
    struct request_body *body = &exchange->body;
    bool is_known = request->body_length != GATEWAY_LENGTH_UNKNOWN;
    if (is_known && request->body_length > limit && !filter) {
        done(request, &(struct vfs_result){ -EFBIG, .why = "" });
        return;
    }
    body->done = done;
    body->filter = filter;
    body->file = file;
    body->limit = limit;
    body->batch = BATCH_MIN;
    body->batch_started_at = clock_ms();
    /* A client reads no reply before it has sent all, so one that fails midway may finish. */
    body->discards_left = MAX(body->discards_left, MIN(request->body_length, limit));
    exchange_hand_back(exchange);
}

void gateway_receive(struct gateway_request *request, size_t limit, struct gateway_filter *filter,
                     gateway_step *done)
{
    gateway_receive_file(request, NULL, limit, filter, done);
}
