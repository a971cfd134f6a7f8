/* daemon/frontends/fuse/processes.h: what /proc tells of the thread behind a request, which waits
 * for its reply meanwhile. The kernel gives its id as 0 if it is in another PID namespace. Any
 * thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process_status {
    pid_t process; /* 0 if it cannot be seen */
    enum { PROCESS_RUNS, PROCESS_EXITS, PROCESS_IS_KILLED } fate;
};

struct process_status process_status_of(pid_t thread);

/* Its supplementary groups, which the caller frees. */
size_t process_groups_of(pid_t thread, gid_t **groups);

/* Whether its standard output or error writes to the file with that inode number. */
bool process_has_output(pid_t thread, uint64_t inode_number);

/* Whether any of its descriptors does: 1, 0, or a negative errno if the daemon may not look. It can
 * block until the process has left execve, which may be waiting for the daemon. */
int process_has_descriptor(pid_t thread, uint64_t inode_number);
