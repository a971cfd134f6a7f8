/* daemon/frontends/gateway/file_reply.c: sends a range of a file, one borrowed span at a time.
 *
 * libmicrohttpd sends with no copy only from one range of one descriptor, but an object's blocks
 * lie anywhere in the tiers, and may not have arrived yet. So the response gets a placeholder as
 * its descriptor, and the daemon defines the sendfile64 that libmicrohttpd calls on it. With TLS it
 * calls a reader instead, since the bytes must pass through the cipher. */
#include <sys/eventfd.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/containers.h"
#include "daemon/frontends/gateway/reply.h"

enum {
    ONE_PIECE_MAX = 128 << 10, /* so much goes out with the headers, in one call */
    TLS_BUFFER = 64 << 10,
    STAGED_BUFFER = 512 << 10,
    WANTED_MIN = 16 << 20,
    HEAP_SPANS_MAX = 16 << 20,
    SMALL_SPAN = 16 << 10,
};

/* This thread's exchanges that have a placeholder, by their sockets. */
static _Thread_local struct exchange *senders;

/* ---- On the loop ---- */

/* A client may ask for the rest of a file and hang up, so the source is asked for little more than
 * it has taken so far. While slow clients hold much of the heap, others may get little of it. */
static void borrow(struct exchange *exchange, gateway_step *done)
{
    struct file_reply *reply = &exchange->file;
    uint64_t wanted = MAX(WANTED_MIN, reply->offset - reply->start);
    if (exchange->context->heap_bytes > HEAP_SPANS_MAX && !(reply->span && reply->span->fd >= 0))
        wanted = SMALL_SPAN;
    exchange_give_back_span(exchange);
    reply->heap_promise = MIN(MIN(reply->end - reply->offset, wanted), VFS_HEAP_SPAN_MAX);
    exchange->context->heap_bytes += reply->heap_promise;
    reply->span_offset = reply->offset;
    vfs_borrow(reply->file, GATEWAY_CALL(&exchange->request, done), reply->offset,
               MIN(reply->end - reply->offset, wanted), !exchange->request.is_tls);
}

static struct file_reply *keep_span(struct gateway_request *request,
                                    const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    exchange->context->heap_bytes -= exchange->file.heap_promise;
    exchange_keep_span(exchange, result->error == 0 ? result->span : NULL);
    return &exchange->file;
}

static void after_next_span(struct gateway_request *request, const struct vfs_result *result)
{
    struct file_reply *reply = keep_span(request, result);
    reply->has_failed = !reply->span;
    if (result->error < 0 && result->error != -ECANCELED)
        log_warning("gateway: the reply for %s was cut short: %s", request->path,
                    *result->why ? result->why : strerror(-result->error));
    exchange_hand_back(exchange_of(request));
}

static void borrow_next_span(struct exchange *exchange)
{
    borrow(exchange, after_next_span);
}

/* ---- On an HTTP thread, or one of a disk ---- */

/* Returns how many bytes went to the target or the socket, or an errno. */
static ssize_t move_from_span(const struct exchange *exchange, char *target, size_t most)
{
    const struct file_reply *reply = &exchange->file;
    const struct vfs_span *span = reply->span;
    uint64_t skipped = reply->offset - reply->span_offset;
    size_t size = MIN(most, span->size - skipped);
    off_t position = (off_t)(span->position + skipped);
    ssize_t moved = (ssize_t)size;
    if (target && span->data)
        memcpy(target, (const char *)span->data + skipped, size);
    else if (target)
        moved = pread(span->fd, target, size, position);
    else if (span->fd < 0)
        moved = send(exchange->socket, (const char *)span->data + skipped, size, MSG_NOSIGNAL);
    else
        moved = syscall(SYS_sendfile, exchange->socket, span->fd, &position, size);
    return moved > 0 ? moved : moved == 0 ? -ENODATA : -errno;
}

static bool has_changed(const struct file_reply *reply)
{
    struct stat st;
    return fstat(reply->span->fd, &st) < 0 || time_in_ns(st.st_mtim) != reply->mtime_ns;
}

/* A socket would keep the very pages that sendfile gave it, and so send what is written to them
 * later. So a staged file is copied, and each copy is checked once it has been read. */
static ssize_t move_from_staged(const struct exchange *exchange, char *target, size_t most)
{
    char buffer[STAGED_BUFFER];
    ssize_t size =
        move_from_span(exchange, target ?: buffer, target ? most : MIN(most, sizeof buffer));
    if (size < 0 || has_changed(&exchange->file))
        return size < 0 ? size : -ESTALE;
    if (!target && (size = send(exchange->socket, buffer, (size_t)size, MSG_NOSIGNAL)) < 0)
        return -errno;
    return size;
}

static void move_on_disk_thread(struct work *work)
{
    struct exchange *exchange = CONTAINER_OF(work, struct exchange, file.work);
    struct file_reply *reply = &exchange->file;
    ssize_t moved = (reply->must_not_change ? move_from_staged
                                            : move_from_span)(exchange, reply->target, reply->most);
    pthread_mutex_lock(&reply->lock);
    reply->moved = moved;
    reply->disk_move = DISK_MOVE_DONE;
    pthread_mutex_unlock(&reply->lock);
    MHD_resume_connection(exchange->connection);
}

/* The same, or -EINPROGRESS once it has suspended the connection. */
static ssize_t move_or_suspend(struct exchange *exchange, char *target, size_t most)
{
    struct file_reply *reply = &exchange->file;
    if (reply->has_failed)
        return -EIO;
    if (reply->disk_move == DISK_MOVE_DONE) {
        reply->disk_move = DISK_MOVE_NONE;
        return reply->moved;
    }
    if (!reply->span || reply->offset == reply->span_offset + reply->span->size)
        return -ENOBUFS;
    if (reply->span->data)
        return move_from_span(exchange, target, most);
    reply->disk_move = DISK_MOVE_RUNNING;
    reply->target = target;
    reply->most = most;
    reply->work = (struct work){ .run = move_on_disk_thread };
    MHD_suspend_connection(exchange->connection);
    thread_pool_submit(reply->span->threads, &reply->work);
    return -EINPROGRESS;
}

static ssize_t move(struct exchange *exchange, char *target, size_t most)
{
    struct file_reply *reply = &exchange->file;
    pthread_mutex_lock(&reply->lock);
    ssize_t moved = move_or_suspend(exchange, target, most);
    if (moved > 0)
        reply->offset += (uint64_t)moved;
    pthread_mutex_unlock(&reply->lock);
    if (moved != -ENOBUFS)
        return moved;
    exchange_hand_over(exchange, borrow_next_span);
    return -EINPROGRESS;
}

static ssize_t read_for_tls(void *exchange, uint64_t position UNUSED, char *buffer, size_t size)
{
    ssize_t moved = move(exchange, buffer, size);
    return moved > 0 ? moved : moved == -EINPROGRESS ? 0 : MHD_CONTENT_READER_END_WITH_ERROR;
}

/* `count` is a small step, which may be exceeded. But libmicrohttpd pushes the last bytes out only
 * if it has asked for them, and after less than `count` it waits for the socket to drain. So this
 * goes on until it has that much, the socket is full or the connection is suspended. */
static ssize_t send_spans(struct exchange *exchange, size_t count)
{
    uint64_t left = exchange->file.end - exchange->file.offset;
    size_t most = MAX(count, left - count), sent = 0;
    ssize_t moved = 0;
    while (sent < count && (moved = move(exchange, NULL, most - sent)) > 0)
        sent += (size_t)moved;
    bool must_wait = moved == -EAGAIN || moved == -EINPROGRESS;
    if (moved > 0 || (sent > 0 && must_wait))
        return (ssize_t)sent;
    errno = must_wait ? EAGAIN : EBADF; /* after any other, it would read the placeholder */
    return -1;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
EXPORT ssize_t sendfile64(int socket, int fd, off64_t *offset, size_t count)
{
    struct exchange *exchange;
    HASH_FIND(file.hh, senders, &socket, sizeof socket, exchange);
    return exchange ? send_spans(exchange, count)
                    : syscall(SYS_sendfile, socket, fd, offset, count);
}

void file_reply_forget(struct exchange *exchange)
{
    if (exchange->file.is_sender)
        HASH_DELETE(file.hh, senders, exchange);
}

static struct MHD_Response *make_response(struct exchange *exchange)
{
    struct file_reply *reply = &exchange->file;
    uint64_t length = exchange->reply.length;
    pthread_mutex_lock(&reply->lock);
    const struct vfs_span *span = reply->span;
    reply->is_span_fixed = span && span->data && length <= MIN(span->size, ONE_PIECE_MAX);
    pthread_mutex_unlock(&reply->lock);
    if (span && reply->is_span_fixed)
        return MHD_create_response_from_buffer(length, (void *)span->data, MHD_RESPMEM_PERSISTENT);
    if (exchange->request.is_tls)
        return MHD_create_response_from_callback(length, MIN(length, TLS_BUFFER), read_for_tls,
                                                 exchange, NULL);
    int placeholder = eventfd(0, EFD_CLOEXEC);
    struct MHD_Response *response =
        placeholder < 0 ? NULL : MHD_create_response_from_fd64(length, placeholder);
    if (!response && placeholder >= 0)
        close(placeholder);
    reply->is_sender = true;
    HASH_ADD(file.hh, senders, socket, sizeof exchange->socket, exchange);
    return response;
}

/* ---- For a protocol ---- */

static void set_range(struct exchange *exchange, struct vfs_file *file, uint64_t offset,
                      uint64_t length, gateway_step *done)
{
    struct file_reply *reply = &exchange->file;
    if (file != reply->file || offset != reply->span_offset)
        exchange_give_back_span(exchange);
    if (file != reply->file)
        gateway_drop_file(reply->file);
    reply->file = file;
    reply->start = reply->offset = offset;
    reply->end = offset + MIN(length, INT64_MAX - offset);
    reply->done = done;
}

static void after_start(struct gateway_request *request, const struct vfs_result *result)
{
    keep_span(request, result)->done(request, result);
}

void gateway_start_reading(struct gateway_request *request, struct vfs_file *file, uint64_t offset,
                           uint64_t length, gateway_step *done)
{
    set_range(exchange_of(request), file, offset, length, done);
    borrow(exchange_of(request), after_start);
}

void gateway_keep_version(struct gateway_request *request, const struct vfs_result *described)
{
    struct file_reply *reply = &exchange_of(request)->file;
    reply->must_not_change = described->is_staged && !described->is_stream;
    reply->mtime_ns = described->attr.mtime_ns;
}

static void after_first_span(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct file_reply *reply = keep_span(request, result);
    if (reply->span) {
        reply_with(exchange, reply->status, reply->end - reply->start, make_response);
        return;
    }
    exchange->reply.headers_size = 0;
    reply->done(request, result->error < 0 ? result : &(struct vfs_result){ -ESTALE, .why = "" });
}

void gateway_reply_file(struct gateway_request *request, unsigned status, struct vfs_file *file,
                        uint64_t offset, uint64_t length, gateway_step *failed)
{
    struct exchange *exchange = exchange_of(request);
    set_range(exchange, file, offset, length, failed);
    exchange->file.status = status;
    if (length == 0)
        gateway_reply(request, status, NULL, NULL);
    else if (exchange->file.span)
        reply_with(exchange, status, length, make_response);
    else
        borrow(exchange, after_first_span);
}
