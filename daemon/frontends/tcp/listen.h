/* daemon/frontends/tcp/listen.h: the listening sockets of the front ends that speak HTTP. */
#pragma once

/* Returns a socket that does not block, or -1 and the cause. An empty host is every interface, and
 * a name is resolved, which blocks. */
int tcp_listen(const char *host, unsigned port, int backlog, const char **cause);
