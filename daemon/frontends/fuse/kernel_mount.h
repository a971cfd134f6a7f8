/* daemon/frontends/fuse/kernel_mount.h: serves one mount to the kernel. Its life is open, advance
 * at each turn of the loop, close, and advance until that says that it is gone. It holds its mount
 * for all that time.
 *
 * Threading: the loop thread only.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/node/mount.h"

struct kernel_mount;

/* The kernel's requests wait until the mount has started. */
int kernel_mount_open(uv_loop_t *loop, struct mount *mount, const struct policy_mount *config,
                      struct kernel_mount **out, struct error_text *why);

/* False if it has to be mounted anew for that config, or somebody has unmounted it. */
bool kernel_mount_suits(const struct kernel_mount *km, const struct policy_mount *config);
bool kernel_mount_is_disconnected(const struct kernel_mount *km);
void kernel_mount_note_policy(struct kernel_mount *km); /* its `access` may have changed */

void kernel_mount_tick(struct kernel_mount *km);    /* a few times a second */
bool kernel_mount_advance(struct kernel_mount *km); /* false once it has been freed */

/* With `hands_over`, the path stays mounted for a successor. Otherwise it is free at once. */
void kernel_mount_close(struct kernel_mount *km, bool hands_over);
