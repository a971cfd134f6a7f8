#include "daemon/frontends/tcp/listen.h"

#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int tcp_listen(const char *host, unsigned port, int backlog, const char **cause)
{
    char service[16];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo *address, hints = { .ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM };
    int err = getaddrinfo(*host ? host : NULL, service, &hints, &address);
    if (err) {
        *cause = gai_strerror(err);
        return -1;
    }
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens = fd >= 0 &&
                   setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
                   bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, backlog) == 0;
    if (!listens)
        *cause = strerror(errno);
    freeaddrinfo(address);
    if (!listens && fd >= 0)
        close(fd);
    return listens ? fd : -1;
}
