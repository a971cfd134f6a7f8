/* daemon/frontends/fuse/context.h: one kernel mount, as the files of this folder share it.
 *
 * The loop thread reads the kernel's requests and makes the VFS's calls, so a hit costs no hand-off
 * between threads. Other threads copy large replies, send invalidations and look into /proc.
 *
 * The kernel checks the modes that it is shown (default_permissions), and the root directory shows
 * the mount's `access`. So names and bytes are read as root, and only changes carry their caller.
 */
#pragma once

#define FUSE_USE_VERSION 35
#include <fuse3/fuse_lowlevel.h>

#include "base/thread_pool.h"
#include "daemon/frontends/fuse/device.h"
#include "daemon/frontends/fuse/inodes.h"
#include "daemon/node/mount.h"

enum kernel_mount_stage {
    KERNEL_MOUNT_WAITING, /* for its mount to start */
    KERNEL_MOUNT_SERVING,
    KERNEL_MOUNT_HANDING_OVER, /* it is closing, and a successor will serve the kernel's mount */
    KERNEL_MOUNT_ENDING,
};

struct kernel_mount {
    enum kernel_mount_stage stage;
    struct mount *mount;
    struct vfs *vfs;
    uint64_t job; /* that of `accel run`, if the daemon is its own; else 0 */
    struct mount_traits traits;
    struct state state;
    struct inodes inodes;

    struct fuse_session *session;
    struct device device;
    bool is_disconnected;
    uv_poll_t poll;
    uv_idle_t spin; /* while it is active, the loop does not sleep */
    uint64_t served_ns;
    bool may_spin;
    char *message; /* the request that is being dispatched; a write may take it */

    size_t calls; /* under way */
    struct thread_pool *copiers, *inspectors;
    struct call *inspections, *lock_waits;
    uv_timer_t lock_timer;
    struct handle *idle_readers;

    unsigned time_offset; /* see entries.c */
    struct vfs_watcher watcher;
    struct thread_pool *notifiers;
    struct notices *notices;   /* that are queued; or NULL */
    struct notices *submitted; /* batches of them, oldest first */

    unsigned open_loop_handles;
};

static inline bool kernel_mount_is_closing(const struct kernel_mount *km)
{
    return km->stage > KERNEL_MOUNT_SERVING;
}
