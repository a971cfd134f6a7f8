#include "daemon/frontends/metrics/exporter.h"

#include <microhttpd.h>

#include "base/alloc.h"
#include "daemon/frontends/metrics/prometheus.h"
#include "daemon/frontends/tcp/listen.h"

enum { CONNECTIONS_MAX = 64, IDLE_TIMEOUT_S = 10, RUNS_AT_ONCE = 16 };

struct exporter {
    struct MHD_Daemon *server;
    uv_poll_t poll;
};

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               const char *body)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), (void *)body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    enum MHD_Result result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result on_request(void *node, struct MHD_Connection *connection, const char *url,
                                  const char *method, const char *version UNUSED,
                                  const char *upload UNUSED, size_t *upload_size UNUSED,
                                  void **state UNUSED)
{
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "text/plain", "use GET\n");
    if (strcmp(url, "/healthz") == 0)
        return respond(connection, MHD_HTTP_OK, "text/plain", "ok\n");
    if (strcmp(url, "/metrics") != 0)
        return respond(connection, MHD_HTTP_NOT_FOUND, "text/plain", "try /metrics or /healthz\n");
    char *text = prometheus_text(node);
    enum MHD_Result result =
        respond(connection, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text);
    free(text);
    return result;
}

void exporter_tick(struct exporter *exporter)
{
    MHD_UNSIGNED_LONG_LONG wait = 0;
    for (int runs = 0; exporter && wait == 0 && runs < RUNS_AT_ONCE; runs++)
        if (MHD_run(exporter->server) != MHD_YES ||
            MHD_get_timeout(exporter->server, &wait) != MHD_YES)
            break;
}

static void on_readable(uv_poll_t *poll, int status UNUSED, int events UNUSED)
{
    exporter_tick(CONTAINER_OF(poll, struct exporter, poll));
}

int exporter_open(struct node *node, const struct policy *policy, struct exporter **out,
                  struct error_text *why)
{
    if (!policy->metrics_host)
        return 0;
    const char *cause = "the HTTP server does not start";
    int fd = tcp_listen(policy->metrics_host, policy->metrics_port, CONNECTIONS_MAX, &cause);
    struct MHD_Daemon *server =
        fd < 0 ? NULL
               : MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, node,
                                  MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT,
                                  CONNECTIONS_MAX, MHD_OPTION_CONNECTION_TIMEOUT, IDLE_TIMEOUT_S,
                                  MHD_OPTION_END);
    if (!server)
        return error_set(why, -EADDRNOTAVAIL,
                         "metrics: cannot listen on %s:%u: %s; choose another address",
                         policy->metrics_host, policy->metrics_port, cause);
    struct exporter *exporter = *out = NEW(struct exporter);
    exporter->server = server;
    uv_poll_init(node_context(node)->loop, &exporter->poll,
                 MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_start(&exporter->poll, UV_READABLE, on_readable);
    return 0;
}

static void on_closed(uv_handle_t *poll)
{
    free(CONTAINER_OF(poll, struct exporter, poll));
}

void exporter_close(struct exporter *exporter)
{
    if (!exporter)
        return;
    uv_close((uv_handle_t *)&exporter->poll, on_closed);
    MHD_stop_daemon(exporter->server);
}
