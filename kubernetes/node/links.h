/* kubernetes/node/links.h: what a pod finds in DATASETS_ROOT for each mount. That is the link which
 * the daemon would make at the mount's path (ipc/overlay.h), or a kernel mount. Nothing here enters
 * a kernel mount, since its daemon may be waiting for the agent. */
#pragma once

#include "kubernetes/node/directories.h"

/* Makes the links for the mounts of `configs`, and removes the others. Kernel mounts stay. */
void links_update(const char *space, json_t *configs);

/* Mounts /dev/fuse in the place of whatever is at `path`, and returns it; or a negative errno. */
int links_mount(const char *space, uid_t user, const char *path, bool is_writable);

/* Programs that still use the mount get an error, and do not wait. */
void links_unmount(const char *space, const char *path);
