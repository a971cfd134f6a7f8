#include "daemon/frontends/gateway/server.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/gateway/body.h"
#include "daemon/frontends/gateway/head.h"
#include "daemon/frontends/gateway/reply.h"
#include "ufs/core/credentials.h"

enum {
    THREADS_MAX = 16,
    CONNECTIONS_MAX = 4096,
    DESCRIPTORS_PER_CONNECTION = 6, /* it uses up to three, and leaves as many to the rest */
    CONNECTION_MEMORY = 32 << 10,
    FIRST_HEAD_S = 20,
    IDLE_S = 60,
    SKIPPED_BODY_MAX = 16 << 20,
    ACCEPTS_AT_ONCE = 64,
    HANGUP_POLL_MS = 1000,
};

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

struct http_connection {
    int socket;
    struct exchange *exchange; /* NULL until a head is whole */
    uint64_t deadline;         /* for that, since a trickle of bytes is not idle */
    bool has_looked_for_user, has_user;
    struct gateway_user user;
    struct http_connection *prev, *next;
};

/* ---- On an HTTP thread ---- */

static struct http_connection *connection_of(struct MHD_Connection *handle)
{
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* A connection leaves the list before its socket is closed, so the loop may shut that down. */
static void on_connection(void *context, struct MHD_Connection *handle, void **state,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http_server *server = context;
    struct http_connection *connection = *state;
    pthread_mutex_lock(&server->lock);
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *state = connection = NEW(struct http_connection);
        connection->socket =
            MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        connection->deadline = clock_ms() + FIRST_HEAD_S * UINT64_C(1000);
        DL_APPEND(server->connections, connection);
    } else {
        LIST_TAKE_OUT(server->connections, connection);
        user_clear(&connection->user);
        free(connection);
        server->connection_count--;
    }
    pthread_mutex_unlock(&server->lock);
}

static void set_exchange(struct http_server *server, struct http_connection *connection,
                         struct exchange *exchange)
{
    uint64_t deadline = clock_ms() + IDLE_S * UINT64_C(1000);
    pthread_mutex_lock(&server->lock);
    connection->exchange = exchange;
    connection->deadline = deadline;
    pthread_mutex_unlock(&server->lock);
}

static void *on_target(void *server, const char *target, struct MHD_Connection *handle UNUSED)
{
    return exchange_new(((struct http_server *)server)->context, target ?: "");
}

static void on_completed(void *server, struct MHD_Connection *handle, void **state,
                         enum MHD_RequestTerminationCode code)
{
    if (!*state)
        return;
    set_exchange(server, connection_of(handle), NULL);
    if (((struct exchange *)*state)->has_own_timeout)
        MHD_set_connection_option(handle, MHD_CONNECTION_OPTION_TIMEOUT, (unsigned)IDLE_S);
    file_reply_forget(*state);
    exchange_complete(*state, code == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    *state = NULL;
}

static enum MHD_Result note_header(void *context, enum MHD_ValueKind kind UNUSED, const char *name,
                                   const char *value)
{
    struct head *head = context;
    if (head->header_count < ARRAY_LEN(head->headers))
        head->headers[head->header_count] = (struct gateway_field){ name, value ?: "" };
    head->header_count++;
    return MHD_YES;
}

static void take_head(struct http_server *server, struct exchange *exchange,
                      struct MHD_Connection *handle, const char *method)
{
    struct http_connection *connection = connection_of(handle);
    struct head head;
    head.method = method;
    head.target = exchange->target;
    head.header_count = 0;
    MHD_get_connection_values(handle, MHD_HEADER_KIND, note_header, &head);
    exchange->refusal =
        head_parse(&head, &exchange->request, &exchange->fields, &exchange->refusal_why);
    exchange->request.is_tls = server->cert != NULL;
    exchange->connection = handle;
    exchange->socket = connection->socket;
    exchange->is_for_owner = server->is_for_owner;
    exchange->body.discards_left = SKIPPED_BODY_MAX;
    if (server->finds_local_users && !connection->has_looked_for_user) {
        connection->has_looked_for_user = true;
        connection->has_user = user_of_socket(connection->socket, &connection->user) == 0;
    }
    if ((exchange->has_local_user = connection->has_user))
        user_copy(&exchange->user, &connection->user);
    set_exchange(server, connection, exchange);
}

/* A reply before the body closes the connection, and a client that is still sending may then miss
 * it. So a body that is on its way is skipped, unless it is long. */
static bool replies_before_body(const struct exchange *exchange)
{
    uint64_t length = exchange->request.body_length;
    return exchange->reply.status &&
           (gateway_header(&exchange->request, "Expect") ||
            (length != GATEWAY_LENGTH_UNKNOWN && length > SKIPPED_BODY_MAX));
}

static enum MHD_Result take_data(struct exchange *exchange, const char *data, size_t size)
{
    if (!exchange->reply.status)
        body_add(exchange, data, size);
    else if (size <= exchange->body.discards_left)
        exchange->body.discards_left -= size;
    else
        return MHD_NO;
    return MHD_YES;
}

/* It is called for the head, for each piece of the body and for its end, and again for the same
 * after each suspension. The next chunk may even come during one. */
static enum MHD_Result on_request(void *server, struct MHD_Connection *handle,
                                  const char *url UNUSED, const char *method,
                                  const char *version UNUSED, const char *data, size_t *size,
                                  void **state)
{
    struct exchange *exchange = *state;
    if (MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_SUSPENDED)->suspended)
        return MHD_YES;
    if (exchange->stage == STAGE_TARGET) {
        take_head(server, exchange, handle, method);
        exchange->stage = exchange->request.body_length ? STAGE_HEAD : STAGE_BODY;
        if (exchange->stage == STAGE_BODY)
            return MHD_YES;
    }
    if (exchange->idle_s && !exchange->has_own_timeout)
        exchange->has_own_timeout =
            MHD_set_connection_option(handle, MHD_CONNECTION_OPTION_TIMEOUT, exchange->idle_s);
    if (!exchange->is_served) {
        exchange->is_served = true;
        exchange_hand_over(exchange, exchange_serve);
    } else if (exchange->stage == STAGE_HEAD) {
        exchange->stage = STAGE_BODY;
        return replies_before_body(exchange) ? reply_queue(exchange) : MHD_YES;
    } else if (*size > 0) {
        size_t taken = *size;
        *size = 0;
        return take_data(exchange, data, taken);
    } else if (exchange->reply.status) {
        return reply_queue(exchange);
    } else {
        body_end(exchange);
    }
    return MHD_YES;
}

static size_t leave_escaped(void *context UNUSED, struct MHD_Connection *handle UNUSED, char *text)
{
    return strlen(text);
}

/* ---- On the loop ---- */

/* Loopback has no congestion. Where BBR is the default, the timers that pace its packets would
 * double the cost of a large reply. Connections inherit this, and Reno is always allowed. */
static void stop_pacing_on_loopback(int listener)
{
    if (socket_is_on_loopback(listener))
        setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

int server_open(struct http_server *server, struct gateway_context *context, struct error_text *why)
{
    struct rlimit files = { RLIM_INFINITY, RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &files);
    server->context = context;
    server->connections_max = MIN(files.rlim_cur / DESCRIPTORS_PER_CONNECTION, CONNECTIONS_MAX);
    pthread_mutex_init(&server->lock, NULL);
    stop_pacing_on_loopback(server->listener);
    server->poll = NEW(uv_poll_t);
    uv_poll_init(node_context(context->node)->loop, server->poll, server->listener);
    server->poll->data = server;
    struct MHD_OptionItem tls[] = {
        { server->cert ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, server->cert },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, server->key },
        { MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES },
        { MHD_OPTION_END, 0, NULL },
    };
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
            (server->cert ? MHD_USE_TLS : 0),
        0, NULL, NULL, on_request, server,
        MHD_OPTION_THREAD_POOL_SIZE, MAX(MIN(uv_available_parallelism(), THREADS_MAX), 2U),
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(2 * CONNECTIONS_MAX * THREADS_MAX),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_S,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_escaped, NULL,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
    if (server->daemon)
        return 0;
    return error_set(why, -EINVAL, "gateway: %s",
                     server->cert ? "TLS does not start; `cert_file` and `key_file` must be a "
                                    "certificate and its key, in PEM and with no passphrase"
                                  : "its threads do not start; raise the daemon's limits");
}

/* What the client has sent is read first, since a close would otherwise reset the connection. */
static void turn_away(const struct http_server *server, int socket)
{
    static const char reply[] =
        "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nRetry-After: 1\r\n"
        "Content-Type: application/xml\r\nContent-Length: 91\r\n\r\n"
        "<Error><Code>SlowDown</Code><Message>The gateway has too many "
        "connections</Message></Error>";
    if (!server->cert)
        send(socket, reply, sizeof reply - 1, MSG_NOSIGNAL);
    shutdown(socket, SHUT_WR);
    recv(socket, NULL, CONNECTION_MEMORY, MSG_TRUNC);
    close(socket);
    log_warning(
        "gateway: a client was turned away, since %u are connected; use fewer connections%s",
        server->connections_max,
        server->connections_max < CONNECTIONS_MAX ? ", or raise the daemon's limit on open files"
                                                  : "");
}

/* When descriptors run out, the listener rests until the next tick. */
static void on_acceptable(uv_poll_t *handle, int status UNUSED, int events UNUSED)
{
    struct http_server *server = handle->data;
    for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
        struct sockaddr_storage address;
        socklen_t length = sizeof address;
        int socket = accept4(server->listener, (struct sockaddr *)&address, &length,
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0) {
            if (errno != EAGAIN && errno != ECONNABORTED)
                uv_poll_stop(handle);
            return;
        }
        if (server->connection_count >= server->connections_max) {
            turn_away(server, socket);
            continue;
        }
        server->connection_count++;
        if (MHD_add_connection(server->daemon, socket, (struct sockaddr *)&address, length) !=
            MHD_YES)
            server->connection_count--;
    }
}

void server_accept(struct http_server *server)
{
    server->state = SERVER_ACCEPTING;
    uv_poll_start(server->poll, UV_READABLE, on_acceptable);
}

/* libmicrohttpd misses the end of a stream that comes together with its last bytes, and would keep
 * a broken upload until it is idle. This shutdown drops no bytes, and makes it read again. */
static void notice_hangups(const struct http_server *server)
{
    struct pollfd *sockets = NULL;
    size_t count = 0;
    for (const struct http_connection *each = server->connections; each; each = each->next)
        APPEND(sockets, count) = (struct pollfd){ each->socket, .events = POLLRDHUP };
    if (sockets && poll(sockets, count, 0) > 0)
        for (size_t i = 0; i < count; i++)
            if (sockets[i].revents)
                shutdown(sockets[i].fd, SHUT_RD);
    free(sockets);
}

void server_tick(struct http_server *server)
{
    if (server->state == SERVER_ACCEPTING && !uv_is_active((uv_handle_t *)server->poll))
        server_accept(server);
    uint64_t now = clock_ms();
    pthread_mutex_lock(&server->lock);
    for (const struct http_connection *each = server->connections; each; each = each->next)
        if (server->state == SERVER_CUT ||
            (each->exchange ? each->exchange->is_cut
                            : server->state == SERVER_DRAINING || now > each->deadline))
            shutdown(each->socket, SHUT_RDWR);
    if (now - server->polled_at >= HANGUP_POLL_MS) {
        server->polled_at = now;
        notice_hangups(server);
    }
    pthread_mutex_unlock(&server->lock);
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void stop_listening(struct http_server *server)
{
    if (!server->poll)
        return;
    uv_close((uv_handle_t *)server->poll, free_handle);
    close(server->listener);
    server->poll = NULL;
}

void server_drain(struct http_server *server, bool cuts)
{
    stop_listening(server);
    server->state = cuts ? SERVER_CUT : SERVER_DRAINING;
    server_tick(server);
}

bool server_is_drained(const struct http_server *server)
{
    return server->state >= SERVER_DRAINING && server->connection_count == 0;
}

void server_close(struct http_server *server)
{
    stop_listening(server);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    pthread_mutex_destroy(&server->lock);
    free(server->cert);
    secret_free(server->key);
    free(server);
}
