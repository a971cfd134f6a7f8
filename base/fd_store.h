/* base/fd_store.h: keeps descriptors for a daemon from one of its lives to the next, as systemd's
 * file descriptor store does. That is how a kernel mount outlives a crash. The daemon's side is
 * base/service.h.
 *
 * Programs on a kernel mount wait while its descriptor is here and no daemon runs, so close the
 * store once no daemon is to come. One thread only. */
#pragma once

#include <sys/types.h>

#include "base/service.h"

/* The names of all descriptors must fit in one variable of the environment. */
enum { FD_STORE_MAX = 1536 };

struct fd_store;

struct fd_name {
    char text[SERVICE_NAME_MAX];
};

/* The name of one `part` of the kernel mount at `path`. An empty part gives the prefix of all. */
struct fd_name fd_store_mount_name(const char *path, const char *part);

/* A supervisor that mounts /dev/fuse itself adds the descriptor under this name. */
static inline struct fd_name fd_store_device_name(const char *path)
{
    return fd_store_mount_name(path, "given");
}

struct fd_store *fd_store_open(void); /* NULL, with errno, if it cannot make a socket */
void fd_store_close(struct fd_store *store);

/* Call the second when the first is readable, and once more after `daemon` has ended. */
int fd_store_socket(const struct fd_store *store);
void fd_store_receive(struct fd_store *store, pid_t daemon);

void fd_store_add(struct fd_store *store, const char *name, int fd); /* takes over `fd` */
void fd_store_remove(struct fd_store *store, const char *prefix);
bool fd_store_is_empty(const struct fd_store *store);

/* In the child, just before exec. The descriptors take the numbers from 3 on, so one other that the
 * daemon is to inherit may have to move: give it as `other`, or -1, and use the result. */
int fd_store_pass(struct fd_store *store, int other);
