/* cli/client.h: asks the daemon (ipc/control.h).
 * Ownership: a request is consumed. The caller releases *reply, which is set only on success.
 * Errors:    a negative errno, with a line for the user in *why. -ECONNREFUSED: no daemon is there.
 *            -EACCES: it is another user's. -EREMOTEIO: the daemon refused the command. */
#pragma once

#include <jansson.h>

#include "base/log.h"
#include "ipc/mutation.h"

/* How long a daemon may take to greet a client. One under SIGSTOP accepts, but never greets. */
enum { CLIENT_PATIENCE_MS = 10000 };

/* Whether a daemon has the run directory's sockets open. It does not wait. */
int client_find_daemon(struct error_text *why);

/* `progress`, unless NULL, sees each "working" reply. */
typedef void client_progress(json_t *reply, void *context);
int client_ask(const char *command, json_t *request, client_progress *progress, void *context,
               json_t **reply, struct error_text *why);

/* A request on one of a mount's own sockets (ipc/message.h), which other users can reach too. */
struct mount_call {
    const struct table_mount *mount;
    struct request request; /* the call fills in `magic` and `version` */
    const void *body;
    size_t size;
    uint64_t patience_ms;
    bool (*should_stop)(struct mount_call *call); /* if set, it is polled while the daemon works */
    uint64_t deadline; /* by clock_ms, after which it stops waiting for that work; 0 for none */
    int refusal;       /* set by the call: the errno with which the daemon refused it, or 0 */
    int *socket;       /* if set, it keeps the connection between calls; it starts as -1 */
    uint64_t progress; /* set by the call, from the reply */
};

/* With `reply` NULL, the reply's body is ignored. -EINTR: `should_stop` returned true. -ETIME: the
 * deadline has passed. */
int client_ask_mount(struct mount_call *call, json_t **reply, struct error_text *why);

/* The reply to `status`. Another user gets the mounts that they may use, and no tiers.
 * With a `job` other than 0, each mount has that job alone. */
int client_status(uint64_t job, uint64_t patience_ms, json_t **reply, struct error_text *why);

/* The same with every node's figures, for the daemon's user and root. */
int client_cluster_status(uint64_t patience_ms, json_t **reply, struct error_text *why);
