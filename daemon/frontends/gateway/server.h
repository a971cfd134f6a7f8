/* daemon/frontends/gateway/server.h: one listening socket, its connections and their HTTP threads.
 * Threading: the loop thread only. */
#pragma once

#include "daemon/frontends/gateway/exchange.h"

struct http_server {
    int listener;     /* the server takes over these three */
    char *cert, *key; /* in PEM; NULL for plain HTTP */
    bool is_for_owner;
    atomic_bool finds_local_users;
    struct http_server *prev, *next; /* the gateway's */

    /* The rest is private. */
    struct gateway_context *context;
    struct MHD_Daemon *daemon;
    uv_poll_t *poll; /* NULL once it has stopped listening */
    enum { SERVER_OPEN, SERVER_ACCEPTING, SERVER_DRAINING, SERVER_CUT } state;
    unsigned connections_max;
    uint64_t polled_at;
    atomic_uint connection_count;
    pthread_mutex_t lock; /* of the list, and of its members' `exchange` and `deadline` */
    struct http_connection *connections;
};

/* Starts the threads of a server from the heap. Whatever it returns, server_close frees that. */
int server_open(struct http_server *server, struct gateway_context *context,
                struct error_text *why);
void server_accept(struct http_server *server);

/* Stops listening. Connections are closed as their requests end, or with `cuts` at once. */
void server_drain(struct http_server *server, bool cuts);
void server_tick(struct http_server *server);
bool server_is_drained(const struct http_server *server);
void server_close(struct http_server *server); /* once it is drained, or if it never accepted */
