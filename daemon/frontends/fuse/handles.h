/* daemon/frontends/fuse/handles.h: the kernel's open files and directories. A handle's number in
 * its table is the kernel's file handle.
 *
 * A read-only mount is sent no opens, so that a file which the kernel has cached costs no request.
 * Its reads share a handle of the daemon's own, which is closed once it is idle. Such a handle, and
 * one that an earlier daemon left, opens its file at its first use. Loop thread only. */
#pragma once

#include "daemon/frontends/fuse/call.h"
#include "daemon/vfs/session.h"

enum { HOLDERS_MAX = 16 };

/* What closing.c knows of the processes that share an open for writing. */
struct holders {
    pid_t opener;
    pid_t processes[HOLDERS_MAX]; /* that have opened or written, and not closed; or 0 */
    pid_t writer;                 /* the only one that has written; 0 for none, -1 for several */
    pid_t last_thread;            /* that has written */
    bool has_changes;             /* it has been written or truncated */
    bool is_new, is_output, has_lost_command;
};

struct handle {
    uint32_t inode; /* a record with none is free */
    uint32_t opens; /* by the kernel */
    int flags;
    uint64_t token; /* of the request that opened it */
    struct vfs_saved_file saved;
    struct holders holders;

    /* Each daemon works the rest out anew. */
    struct vfs_file *file; /* or NULL */
    bool is_released, is_idle_reader;
    unsigned calls;
    uint64_t used_at;
    struct call *openers;   /* wait for `file`, which the first of them opens */
    struct call *when_idle; /* resumes once no call uses the handle */
    struct lock_owner *lock_owners;
    struct given_names *given_names; /* of a directory */
    struct handle *prev, *next;      /* of the inode */
    struct handle *prev_idle, *next_idle;
};

void handles_open(struct kernel_mount *km);

/* Once no call is left. Nothing is published: the next daemon carries on, or finds the writers
 * killed. */
void handles_close(struct kernel_mount *km);

struct handle *handle_new(struct kernel_mount *km, struct inode *inode, int flags); /* or NULL */
void handle_free(struct kernel_mount *km, struct handle *handle); /* it has no file */

struct handle *handle_of(const struct kernel_mount *km, uint64_t number);
uint32_t handle_number(const struct kernel_mount *km, const struct handle *handle);

static inline bool handle_writes(const struct handle *handle)
{
    return handle->flags & O_ACCMODE;
}

/* An open of the inode by the kernel that allows R_OK, W_OK or both; with 0, any. Or NULL. */
struct handle *handle_with(const struct inode *inode, int rights);

/* The daemon's own handle of the inode; NULL if the table is full. */
struct handle *handle_for_reading(struct kernel_mount *km, struct inode *inode);
void handle_close_reader(struct kernel_mount *km, struct handle *handle);
void handles_close_idle_readers(struct kernel_mount *km);

/* Makes it the call's handle. The second also opens its file, and gives `then` any error. */
void call_hold_handle(struct call *call, struct handle *handle);
void call_use_handle(struct call *call, struct handle *handle, call_step *then);
