/* daemon/vfs/session.h: for a front end whose open files belong to other processes, and outlive the
 * daemon. It holds the lock of its writer process itself, and names that in each call
 * (vfs_call.process_id). The contract is that of vfs.h. */
#pragma once

#include "daemon/vfs/vfs.h"

/* What the next daemon needs to go on with an open file. */
struct vfs_saved_file {
    uint64_t staged_id; /* 0 if it reads an object, which is then to be opened by its key */
    uint64_t handle;    /* 0 unless the writer has opened it */
    uint64_t identity;
    uint32_t history;
};

void vfs_save(const struct vfs_file *file, struct vfs_saved_file *saved); /* after each change */

/* Frees a file on which no call is under way, and leaves it open as far as the writer knows. */
void vfs_suspend(struct vfs_file *file);

/* Gives the `file` for one that was saved with a `staged_id`. `key` is empty if it has none. */
void vfs_resume(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags,
                const struct vfs_saved_file *saved);

/* These two are for a file that the writer has opened. The first does what a close does, or what
 * the death of the writing process does, but the file can still be used. */
void vfs_flush(struct vfs_file *file, const struct vfs_call *call, bool is_killed);
void vfs_use_as_output(struct vfs_file *file, const struct vfs_call *call);

/* Drops the file's O_APPEND, so that any of its bytes can be written. */
void vfs_stop_appending(struct vfs_file *file, const struct vfs_call *call);
