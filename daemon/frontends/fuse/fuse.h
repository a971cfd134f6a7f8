/* daemon/frontends/fuse/fuse.h: the kernel mounts, which serve the mounts that have `fuse: true` to
 * programs without the library. context.h tells how the inside works.
 *
 * Threading: the loop thread only. Mounting and unmounting block for a moment.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/node/node.h"

struct fuse_frontend;

struct fuse_frontend *fuse_frontend_new(uv_loop_t *loop);
void fuse_frontend_close(struct fuse_frontend *frontend); /* once every mount has closed */

/* The node's hooks of the same names. */
int fuse_frontend_attach(struct fuse_frontend *frontend, struct mount *mount,
                         const struct policy_mount *config, struct error_text *why);
void fuse_frontend_detach(struct fuse_frontend *frontend, struct mount *mount,
                          enum mount_state state);

void fuse_frontend_tick(struct fuse_frontend *frontend); /* a few times a second */

/* At each turn of the loop, after any new policy has been applied and before node_advance. */
void fuse_frontend_advance(struct fuse_frontend *frontend, const struct node *node);
