#include "daemon/frontends/gateway/gateway.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/gateway/reply.h"
#include "daemon/frontends/gateway/server.h"
#include "daemon/frontends/tcp/listen.h"
#include "ipc/gateway.h"
#include "ufs/core/credentials.h"

enum { PEM_MAX = 1 << 20 };

struct gateway {
    struct gateway_context context;
    struct http_server *servers;   /* all that have accepted, until they are drained */
    struct http_server *of_policy; /* or NULL */
    struct http_server *for_owner; /* or NULL */
    char *host;                    /* at which the first listens */
    unsigned port;

    /* Between gateway_prepare and its outcome. */
    const struct policy_gateway *next_policy;
    struct http_server *next_server; /* NULL if there is to be none, or the same */
    struct gateway_key *next_keys;
};

struct gateway *gateway_new(struct node *node, const struct gateway_protocol *const protocols[])
{
    struct gateway *gateway = NEW(struct gateway);
    gateway->context.node = node;
    gateway->context.protocols = protocols;
    mail_open(&gateway->context.mailbox, node_context(node)->loop);
    return gateway;
}

static int open_for_owner(struct gateway *gateway, const char *number, struct error_text *why)
{
    uint64_t fd;
    int listens = 0;
    if (!text_take_number(&number, &fd) || *number || fd > INT_MAX ||
        getsockopt((int)fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof listens }) ||
        !listens || fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
        return error_set(why, -EBADF, GATEWAY_FD_VARIABLE " names no listening socket; unset it");
    struct http_server *server = NEW(struct http_server);
    server->listener = (int)fd;
    server->is_for_owner = true;
    server->finds_local_users = true;
    int err = server_open(server, &gateway->context, why);
    if (err < 0) {
        server_close(server);
        return err;
    }
    gateway->for_owner = server;
    DL_APPEND(gateway->servers, server);
    server_accept(server);
    return 0;
}

static int read_pem(const char *path, const char *key, char **out, struct error_text *why)
{
    size_t size;
    int err = path ? read_whole_file(path, PEM_MAX, out, &size) : 0;
    return err == 0 ? 0
                    : error_set(why, err, "gateway: cannot read %s: %s; check `tls.%s`", path,
                                strerror(-err), key);
}

static bool has_address(const struct gateway *gateway, const struct policy_gateway *policy)
{
    return gateway->of_policy && text_same(gateway->host, policy->host) &&
           gateway->port == policy->port;
}

static int open_listener(const struct gateway *gateway, const struct policy_gateway *policy,
                         struct error_text *why)
{
    const char *cause = "no descriptor is left";
    int fd = has_address(gateway, policy)
                 ? fcntl(gateway->of_policy->listener, F_DUPFD_CLOEXEC, 0)
                 : tcp_listen(policy->host, policy->port, SOMAXCONN, &cause);
    return fd >= 0 ? fd
                   : error_set(why, -EADDRNOTAVAIL,
                               "gateway: cannot listen on %s:%u: %s; choose another address",
                               policy->host, policy->port, cause);
}

/* A new certificate takes a new server, on the same socket. */
static int prepare_server(struct gateway *gateway, const struct policy_gateway *policy,
                          struct error_text *why)
{
    char *cert = NULL, *key = NULL;
    int fd = -1, err = read_pem(policy->cert_file, "cert_file", &cert, why);
    if (err == 0)
        err = read_pem(policy->key_file, "key_file", &key, why);
    if (err == 0 && !(has_address(gateway, policy) && text_same(cert, gateway->of_policy->cert) &&
                      text_same(key, gateway->of_policy->key)))
        err = fd = open_listener(gateway, policy, why);
    if (fd < 0) {
        free(cert);
        secret_free(key);
        return err;
    }
    struct http_server *server = gateway->next_server = NEW(struct http_server);
    server->listener = fd;
    server->cert = cert;
    server->key = key;
    return server_open(server, &gateway->context, why);
}

int gateway_prepare(struct gateway *gateway, const struct policy *policy, struct error_text *why)
{
    const char *inherited = getenv(GATEWAY_FD_VARIABLE);
    int err = inherited && !gateway->for_owner ? open_for_owner(gateway, inherited, why) : 0;
    gateway->next_policy = policy->gateway;
    if (err == 0 && policy->gateway)
        err = keys_load(policy->gateway, &gateway->next_keys, why);
    return err == 0 && policy->gateway ? prepare_server(gateway, policy->gateway, why) : err;
}

void gateway_abort(struct gateway *gateway)
{
    if (gateway->next_server)
        server_close(gateway->next_server);
    keys_free(gateway->next_keys);
    gateway->next_server = NULL;
    gateway->next_keys = NULL;
}

void gateway_commit(struct gateway *gateway)
{
    const struct policy_gateway *policy = gateway->next_policy;
    keys_free(gateway->context.keys);
    gateway->context.keys = gateway->next_keys;
    gateway->context.takes_local_users = policy && policy->local_users;
    if (gateway->of_policy && (gateway->next_server || !policy)) {
        server_drain(gateway->of_policy, false);
        gateway->of_policy = NULL;
    }
    if (policy && gateway->next_server) {
        gateway->of_policy = gateway->next_server;
        free(gateway->host);
        gateway->host = xstrdup(policy->host);
        gateway->port = policy->port;
        DL_APPEND(gateway->servers, gateway->of_policy);
        server_accept(gateway->of_policy);
    }
    if (gateway->of_policy)
        gateway->of_policy->finds_local_users = gateway->context.takes_local_users;
    gateway->next_server = NULL;
    gateway->next_keys = NULL;
}

void gateway_tick(struct gateway *gateway)
{
    mail_deliver(&gateway->context.mailbox);
    uint64_t now = clock_ms();
    for (struct exchange *each = gateway->context.exchanges; each; each = each->next) {
        exchange_tick(each, now);
        reply_tick(each, now);
    }
    for (const struct gateway_protocol *const *each = gateway->context.protocols; *each; each++)
        if ((*each)->tick)
            (*each)->tick();
    struct http_server *server, *next;
    DL_FOREACH_SAFE(gateway->servers, server, next) {
        server_tick(server);
        if (server_is_drained(server)) {
            LIST_TAKE_OUT(gateway->servers, server);
            server_close(server);
        }
    }
}

void gateway_stop(struct gateway *gateway)
{
    for (struct http_server *server = gateway->servers; server; server = server->next)
        server_drain(server, true);
    gateway->of_policy = NULL;
    gateway_tick(gateway);
}

bool gateway_is_idle(const struct gateway *gateway)
{
    return !gateway->servers && !gateway->context.exchanges && !gateway->context.mailbox.newest;
}

static void on_closed(uv_handle_t *wake)
{
    free(CONTAINER_OF(wake, struct gateway, context.mailbox.wake));
}

void gateway_close(struct gateway *gateway)
{
    keys_free(gateway->context.keys);
    free(gateway->host);
    uv_close((uv_handle_t *)&gateway->context.mailbox.wake, on_closed);
}
