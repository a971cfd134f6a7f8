#include "cli/run/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/files.h"
#include "ipc/gateway.h"

enum { PORT_TRIES = 16 };

static unsigned port_of(int listener)
{
    struct sockaddr_in address = { 0 };
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    return ntohs(address.sin_port);
}

/* A client that is given a name below localhost tries ::1 first, where another user could listen.
 * A socket that is bound there, and does not listen, refuses it at once. */
static bool reserve_on_ipv6(unsigned port)
{
    struct sockaddr_in6 address = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return true;
    bool is_taken = errno == EADDRINUSE;
    close(fd);
    return !is_taken;
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    int err = -EADDRINUSE, fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0)
        return -errno;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        err = -errno;
    else if (reserve_on_ipv6(port_of(fd)))
        return fd;
    close(fd);
    return err;
}

int gateway_listen(struct error_text *why)
{
    int listener = -EADDRINUSE;
    for (int i = 0; i < PORT_TRIES && listener == -EADDRINUSE; i++)
        listener = listen_on_loopback();
    if (listener < 0)
        return error_set(why, listener,
                         "--s3 cannot listen on 127.0.0.1: %s; see whether the interface lo is up",
                         strerror(-listener));
    setenv(GATEWAY_FD_VARIABLE, PATH_OF("%d", listener), 1);
    return listener;
}

/* A proxy could not reach our loopback, and would be sent the job's data. Clients differ in which
 * of the two variables they read, and read the other only if that one is not set. */
static void bypass_proxies(void)
{
    static const char *const names[] = { "no_proxy", "NO_PROXY" };
    char *lists[ARRAY_LEN(names)];
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *old = environment_get(names[i]) ?: environment_get(names[1 - i]);
        lists[i] = old && strcmp(old, "*") == 0
                       ? xstrdup(old)
                       : xformat("%s%s127.0.0.1,localhost", old ?: "", old ? "," : "");
    }
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        setenv(names[i], lists[i], 1);
        free(lists[i]);
    }
}

/* AWS_ENDPOINT_URL is not among these, since it would also send STS, and with it the job's way to
 * its credentials, to the gateway. */
void gateway_announce(int listener)
{
    static const char *const take_url[] = {
        "AWS_ENDPOINT_URL_S3",        /* Amazon's SDKs, s3fs, pyarrow, Polars */
        "S3_ENDPOINT_URL",            /* s5cmd, Mosaic's streaming */
        "RCLONE_S3_ENDPOINT",         /* rclone */
        "RUNAI_STREAMER_S3_ENDPOINT", /* the model streamer */
    };
    unsetenv(GATEWAY_FD_VARIABLE);
    fcntl(listener, F_SETFD, FD_CLOEXEC);
    unsigned port = port_of(listener);
    for (size_t i = 0; i < ARRAY_LEN(take_url); i++)
        setenv(take_url[i], PATH_OF("http://127.0.0.1:%u", port), 1);
    setenv("AWS_ALLOW_HTTP", "true", 1);
    setenv("RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING", "0", 1);
    /* Without TLS, rclone cannot hash a stream as it does for Amazon. It still sends its MD5. */
    setenv("RCLONE_S3_USE_DATA_INTEGRITY_PROTECTIONS", "false", 1);
    setenv("RCLONE_S3_USE_UNSIGNED_PAYLOAD", "true", 1);
    /* DuckDB puts the bucket before the host, and has no variable against that. */
    setenv("DUCKDB_S3_ENDPOINT", PATH_OF("localhost:%u", port), 1);
    setenv("DUCKDB_S3_USE_SSL", "false", 1);
    bypass_proxies();
}
