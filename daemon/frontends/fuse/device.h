/* daemon/frontends/fuse/device.h: gets the descriptor of /dev/fuse for a path, and its state.
 * Either the service manager has kept them from an earlier daemon, or the path is mounted now.
 *
 * Threading: the loop thread. Mounting and unmounting block for a moment.
 * Errors:    a negative errno, and in *why the cause and what to do. */
#pragma once

#include "base/files.h"
#include "base/log.h"
#include "daemon/frontends/fuse/state.h"

struct device {
    int fd;
    bool is_given;    /* a supervisor has mounted it, and will unmount it */
    bool is_new;      /* the kernel's first request has not been read */
    int process_lock; /* see ipc/mutation.h; or -1 */
};

int device_open(const char *path, const struct mount_traits *traits, struct device *device,
                struct state *state, struct error_text *why);

/* Has the service manager keep a new device, once that is ready for a successor. */
void device_store(const char *path, const struct device *device, const struct state *state);
void device_store_process_lock(const char *path, const struct device *device);

/* Frees the path at once. Files that are open on the mount fail once the device is closed. */
void device_unmount(const char *path, const struct device *device);

/* Each closes both. The second leaves the mount to a successor, in this daemon or the next. */
void device_close(struct device *device, struct state *state);
void device_hand_over(const char *path, struct device *device, struct state *state);

/* Drops the descriptors with that prefix that the service manager has passed and nobody took. */
void devices_drop(const char *prefix);

/* Unmounts what an earlier daemon of this run directory has left on the path. */
void device_clear_path(const char *path);

struct path_text device_run_dir(void); /* as the mount table shows it */
