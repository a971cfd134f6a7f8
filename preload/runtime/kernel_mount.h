/* preload/runtime/kernel_mount.h: mounts that the daemon has also given to the kernel, with `fuse`.
 * The library still serves their hits. It turns to the kernel for whatever it cannot follow: code,
 * the working directory, and descriptors that will be used without libc. */
#pragma once

#include "preload/runtime/mounts.h"

/* The kernel mount's st_dev, or 0 if this process's namespace lacks it. It sends no request. */
dev_t kernel_mount_device(struct mount *mount);

static inline bool mount_is_in_kernel(struct mount *mount)
{
    return UNLIKELY(mount->has_fuse) && kernel_mount_device(mount);
}

bool mounts_are_all_in_kernel(void);

/* A temporary descriptor for the name, from the kernel mount. */
int kernel_mount_open(const struct name *name, int flags);

/* Whether this process may use its descriptors where the library cannot see it. The second function
 * says that it does from now on. */
bool process_bypasses_libc(void);
void process_note_bypass(void);
