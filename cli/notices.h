/* cli/notices.h: tells a running job's user when the node's daemon cannot upload what the job
 * wrote. A daemon of the job's own needs none of this, since it logs to the job's stderr. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Starts a process that asks each mount twice a second. It ends with its parent at the latest. */
pid_t notices_start(uint64_t job);
void notices_stop(pid_t watcher);
