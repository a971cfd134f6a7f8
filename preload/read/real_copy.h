/* preload/read/real_copy.h: a file that the kernel can open, for users that the library cannot
 * follow. It is the kernel mount's, the staged file, the source's own on a passthrough mount, or
 * else a copy in the mount's code directory (ipc/layout.h). Making a copy fetches the whole object.
 */
#pragma once

#include "preload/fd/file.h"

/* Sets the empty `path` to the real file for what a lookup found. */
int real_copy_find(const struct name *name, const struct overlay_entry *entry, struct text *path);

/* Swaps all of the file's descriptors, of which `fd` is one, for those of its real file. */
int real_copy_install(struct file *file, int fd);

/* Does that only if a kernel mount has the file, and says whether it did. It takes directories too.
 */
bool real_copy_use_kernel_mount(struct file *file, int fd);
