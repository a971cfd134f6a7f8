/* cli/run/supervisor.h: a daemon that lasts as long as one `accel run`.
 *
 * The daemon is the child of a supervisor process in a session of its own, which the terminal's
 * signals do not reach. The supervisor watches a socket. When our end of it closes, however we die,
 * it stops the daemon and removes what was private to it. Until then it replaces a daemon that
 * ends, unless the first one fails to start, or many in a row end soon after their start. It keeps
 * the descriptors of kernel mounts meanwhile (base/fd_store.h). */
#pragma once

#include <sys/types.h>

#include "base/log.h"
#include "cli/command.h"

struct supervisor {
    pid_t pid, first_daemon;
    int socket;
};

/* Call it with signals blocked. Unless ACCEL_DIR is set, it sets that to a new directory. */
int supervisor_start(struct supervisor *supervisor, const struct arguments *arguments,
                     struct error_text *why);

bool supervisor_daemon_ended(const struct supervisor *supervisor); /* the first one */
bool supervisor_gave_up(const struct supervisor *supervisor); /* no daemon runs, and none will */

/* Returns when the daemon and its private files are gone. */
void supervisor_stop(struct supervisor *supervisor);
