/* preload/path/cwd.h: a working directory on a mount.
 * To the kernel it is a deleted directory whose path spells out the true one. That survives exec
 * and leaves nothing behind, and a program without the library can neither create nor find a file
 * in it.
 * On a writable mount it becomes the directory in the upper tree, once this process has changed to
 * it or has created a file. It then follows a rename, and a rename that bypasses libc can use
 * relative paths. A new program never starts there, since without the library it would see only a
 * part of the mount.
 * Where there is a kernel mount, it is simply the directory in that. */
#pragma once

#include "preload/runtime/mounts.h"

extern INTERNAL _Atomic bool cwd_on_mount;

bool cwd_ask_kernel(struct text *path);

static inline bool cwd_is_ours(void)
{
    return in_vfork() ? cwd_ask_kernel(NULL) : cwd_on_mount;
}

/* Sets the empty `path`, of PATH_MAX bytes, if the working directory is on a mount. */
bool cwd_get(struct text *path);

int cwd_enter(const struct name *name);

/* Each keeps the working directory, and changes only what the kernel has for it. The second returns
 * 1 if it was in an upper tree. */
void cwd_enter_upper_tree(void);
int cwd_leave_upper_tree(void);

/* Call this after the kernel's working directory has changed, since a mount may hide the new
 * one. */
void cwd_refresh(void);

/* If the text of /proc/PID/cwd names such a directory, turns it into the true path, in place. */
bool cwd_decode(char *link);

/* The hash of the name whose mkdir the source denied last. `mkdir -p` enters such a directory on
 * its way to one that the credentials may use, so chdir lets it. */
extern INTERNAL _Atomic uint64_t cwd_denied_mkdir;
