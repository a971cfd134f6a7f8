/* preload/runtime/client.h: calls to the daemon (ipc/message.h). A call outlasts a restart of the
 * daemon. After the mount's timeout of silence it fails with -EIO, and a line on stderr. */
#pragma once

#include "ipc/message.h"
#include "preload/runtime/mounts.h"

#define NO_DAEMON (-EHOSTDOWN)

struct client_call {
    struct request request; /* the caller sets the op and the range */
    bool is_optional;       /* fail quietly with NO_DAEMON if no daemon accepts it in a second */
    bool is_quiet;          /* the caller can do without it, so a failure is not reported */
    bool is_on_open_file; /* it may use the rights that the process had earlier; reads always do */
    const struct text *body; /* sent in place of the key; or NULL */
    void *bytes;             /* room for request.length bytes, if the reply may have any */
    size_t room;             /* the size of that, if request.length means something else */
    uint64_t *explain_at;    /* for OP_MAP: when to tell the user, once, what is being waited for */
    struct reply reply;
    uint64_t counted_ns; /* private: its wait is counted up to this time; 0 if it is not counted */
};

/* Returns how many bytes came with the reply. */
int64_t client_call(const struct name *name, struct client_call *call);

/* For a call that no read waits for. It is quiet, leaves the counters alone, and is optional unless
 * this is a scout, which can afford to wait. */
int64_t client_call_uncounted(struct mount *mount, struct client_call *call);

int client_wait_for_daemon(struct mount *mount);

/* Sends a request that has no reply, if that can be done at once. */
void client_notify(const struct name *name, struct request *request);

void client_in_child(void); /* closes the parent's connections after a fork */
