#include "kubernetes/csi/grpc.h"

#include <arpa/inet.h>
#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/text.h"
#include "ipc/zmtp.h"

/* A message follows a byte that says whether it is compressed, and its length. */
enum { PREFIX_SIZE = 5, REQUEST_MAX = 1 << 20, STREAMS_MAX = 16 };

struct stream {
    const struct grpc_method *method;
    uint8_t *data;
    size_t size, sent;
    struct grpc_call call;
    struct stream *prev, *next;
};

struct connection {
    int fd;
    const struct grpc_method *methods;
    struct stream *streams;
};

#define HEADER(name, value) \
    ((nghttp2_nv){ (uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value), 0 })

int grpc_reply(struct grpc_call *call, const ProtobufCMessage *reply)
{
    if (protobuf_c_message_get_packed_size(reply) > sizeof call->reply - PREFIX_SIZE)
        return error_set(&call->why, -EMSGSIZE, "the reply is too long");
    call->reply_size = protobuf_c_message_pack(reply, call->reply + PREFIX_SIZE);
    uint32_t length = htonl((uint32_t)call->reply_size);
    memcpy(call->reply + 1, &length, sizeof length);
    return 0;
}

static const char *status_of(int err)
{
    switch (-err) {
    case EINVAL:
        return "3";
    case ENOENT:
        return "5";
    case EEXIST:
        return "6";
    case ENOSYS:
        return "12";
    case EAGAIN:
        return "14";
    default:
        return "13";
    }
}

static int call_method(struct stream *stream)
{
    struct grpc_call *call = &stream->call;
    if (!stream->method)
        return error_set(&call->why, -ENOSYS, "this plugin has no such method");
    ProtobufCMessage *request = NULL;
    if (stream->size >= PREFIX_SIZE && stream->data[0] == 0)
        request = protobuf_c_message_unpack(stream->method->request, NULL,
                                            stream->size - PREFIX_SIZE, stream->data + PREFIX_SIZE);
    if (!request)
        return error_set(&call->why, -EINVAL, "the request is damaged or compressed");
    call->request = request;
    int err = stream->method->serve ? stream->method->serve(call) : 0;
    protobuf_c_message_free_unpacked(request, NULL);
    return err;
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t size,
                          uint32_t *flags, nghttp2_data_source *source, void *context UNUSED)
{
    struct stream *stream = source->ptr;
    size_t left = PREFIX_SIZE + stream->call.reply_size - stream->sent;
    size = MIN(size, left);
    memcpy(buffer, stream->call.reply + stream->sent, size);
    stream->sent += size;
    if (size == left) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, id, &HEADER("grpc-status", "0"), 1);
    }
    return (ssize_t)size;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context UNUSED)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!stream || frame->hd.type > NGHTTP2_HEADERS || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM))
        return 0;
    int err = call_method(stream);
    char message[3 * sizeof stream->call.why.text] = "", *end = message;
    for (const unsigned char *c = (unsigned char *)stream->call.why.text; *c; c++)
        end += sprintf(end, *c < ' ' || *c > '~' || *c == '%' ? "%%%02X" : "%c", *c);
    nghttp2_nv headers[] = { HEADER(":status", "200"), HEADER("content-type", "application/grpc"),
                             HEADER("grpc-status", status_of(err)),
                             HEADER("grpc-message", message) };
    nghttp2_data_provider body = { { .ptr = stream }, read_reply };
    return nghttp2_submit_response(session, frame->hd.stream_id, headers, err < 0 ? 4 : 2,
                                   err < 0 ? NULL : &body);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size UNUSED, const uint8_t *value, size_t value_size UNUSED,
                     uint8_t flags UNUSED, void *context)
{
    struct connection *connection = context;
    if (!text_same((const char *)name, ":path"))
        return 0;
    struct stream *stream = NEW(struct stream);
    DL_APPEND(connection->streams, stream);
    for (const struct grpc_method *method = connection->methods; method->path; method++)
        if (text_same(method->path, (const char *)value))
            stream->method = method;
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, stream);
}

static int on_data(nghttp2_session *session, uint8_t flags UNUSED, int32_t id, const uint8_t *data,
                   size_t size, void *context UNUSED)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (!stream || stream->size + size > REQUEST_MAX)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    stream->data = xrealloc(stream->data, stream->size + size + 1);
    memcpy(stream->data + stream->size, data, size);
    stream->size += size;
    return 0;
}

static void free_stream(struct connection *connection, struct stream *stream)
{
    LIST_TAKE_OUT(connection->streams, stream);
    free(stream->data);
    free(stream);
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code UNUSED, void *connection)
{
    struct stream *stream = nghttp2_session_get_stream_user_data(session, id);
    if (stream)
        free_stream(connection, stream);
    return 0;
}

static ssize_t on_send(nghttp2_session *session UNUSED, const uint8_t *data, size_t size,
                       int flags UNUSED, void *context)
{
    const struct connection *connection = context;
    ssize_t sent = send(connection->fd, data, size, MSG_NOSIGNAL);
    return sent < 0 ? NGHTTP2_ERR_CALLBACK_FAILURE : sent;
}

static void *serve_connection(void *context)
{
    struct connection *connection = context;
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_session *session = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        abort();
    nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_server_new(&session, callbacks, connection) != 0)
        abort();
    nghttp2_settings_entry limit = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, &limit, 1);

    uint8_t buffer[16384];
    ssize_t size;
    while (nghttp2_session_send(session) == 0 &&
           (size = read(connection->fd, buffer, sizeof buffer)) > 0 &&
           nghttp2_session_mem_recv(session, buffer, (size_t)size) >= 0)
        continue;

    nghttp2_session_del(session);
    nghttp2_session_callbacks_del(callbacks);
    while (connection->streams)
        free_stream(connection, connection->streams);
    close(connection->fd);
    free(connection);
    return NULL;
}

static int start_thread(void *(*run)(void *), int fd, const struct grpc_method *methods)
{
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){ fd, .methods = methods };
    pthread_t thread;
    int err = pthread_create(&thread, NULL, run, connection);
    if (err == 0)
        return -pthread_detach(thread);
    close(fd);
    free(connection);
    return -err;
}

static void *accept_all(void *context)
{
    const struct connection *listener = context;
    for (;;) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0 || start_thread(serve_connection, fd, listener->methods) < 0)
            usleep(100000); /* it is out of descriptors or threads, and the caller tries again */
    }
    return NULL;
}

int grpc_start(const char *path, const struct grpc_method *methods, struct error_text *why)
{
    struct sockaddr_un address;
    int directory = -1, err = zmtp_address(path, &address, &directory);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(path);
    /* A socket gets the mode that its descriptor had, so nobody else can ever connect. */
    if (err == 0 &&
        (fd < 0 || fchmod(fd, 0600) < 0 ||
         bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0))
        err = -errno;
    if (directory >= 0)
        close(directory);
    if (err == 0)
        err = start_thread(accept_all, fd, methods);
    else if (fd >= 0)
        close(fd);
    return err == 0 ? 0
                    : error_set(why, err, "cannot listen at %s: %s; check datasets.kubeletDir",
                                path, strerror(-err));
}
