/* daemon/frontends/inotify/watches.h: gives inotify events for this node's changes to a mount.
 *
 * Only the kernel can put an event into a program's inotify descriptor. So the program really
 * watches a *replica* (replica.h): a tree of empty files, on which the daemon repeats each change.
 * Each user has one, which lasts while a process of theirs holds its lock, and so outlives the
 * daemon.
 *
 * Threading: the loop thread only. */
#pragma once

#include "daemon/node/mount.h"

struct watches;

struct watches *watches_new(struct mount *mount, uv_loop_t *loop);
void watches_tick(struct watches *watches); /* a few times a second */
void watches_close(struct watches *watches);

/* Puts the key into the caller's replica, if the caller may read it. It follows the rules of a VFS
 * call, and gives the replica's name in WATCHES_DIR as `data` and `size`. */
void watches_add(struct watches *watches, const struct vfs_call *call, const char *key);
