/* preload/core/locks.h: locks on the files of a mount. */
#pragma once

#include <fcntl.h>

#include "preload/core/file.h"

/* flock, among the processes of this node. */
int lock_whole_file(struct file *file, int operation);
void lock_release(struct file *file);

/* fcntl's record locks. A write lock needs a descriptor that is open for writing, and a mount has
 * none, so read locks never conflict and are granted without being recorded. */
int lock_records(struct file *file, int fd, int command, struct flock *range);
