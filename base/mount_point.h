/* base/mount_point.h: the directories on which kernel mounts lie, and their removal. Nothing here
 * sends a request to such a mount, so it may be dead, or be served by the calling thread.
 *
 * A kernel mount's type is KERNEL_MOUNT_TYPE, and its source is its daemon's run directory. Errors
 * are negative errnos. */
#pragma once

#include <stdbool.h>

#include "base/files.h"

#define KERNEL_MOUNT_SUBTYPE "accel"
#define KERNEL_MOUNT_TYPE "fuse." KERNEL_MOUNT_SUBTYPE

/* Resolves the links above a path, as the mount table shows it. */
struct path_text mount_point_resolve(const char *path);

/* Whether a kernel mount lies on a resolved path, and of which run directory. */
bool mount_point_find(const char *path, struct path_text *run_dir, dev_t *device);

/* Makes the directory and those above it, so that mount_point_clear can tell that it did. */
int mount_point_make(const char *path);

/* Detaches the kernel mount on a resolved path, if there is one, and removes the directories that
 * were made for it. An empty one would look like an empty dataset. */
int mount_point_clear(const char *path);

/* Clears each kernel mount of a run directory, unless `is_used`, which may be NULL, says so. */
void mount_points_clear(const char *run_dir, bool (*is_used)(void *context, const char *path),
                        void *context);
