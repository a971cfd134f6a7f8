/* daemon/frontends/ipc/requests.h: turns the messages on a mount's sockets into calls of its VFS,
 * and their results into replies. */
#pragma once

#include "daemon/frontends/ipc/counter_files.h"
#include "daemon/frontends/zmq/router.h"

struct requests;

struct requests *requests_new(struct mount *mount, struct counter_files *counter_files,
                              uv_loop_t *loop);

/* These two are the `receive` of the socket for misses and of that for changes. */
void requests_take(void *requests, struct connection *from, const void *message, size_t size);
void requests_take_mutation(void *requests, struct connection *from, const void *message,
                            size_t size);

/* Tells each client that waits that the daemon is alive. */
void requests_tick(struct requests *requests);

/* With a `reason`, each miss that waits fails with it. Otherwise none gets a reply. */
void requests_close(struct requests *requests, const char *reason);
