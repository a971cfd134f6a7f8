/* daemon/vfs/admission.h: the VFS of one mount, and the checks that every call passes first. */
#pragma once

#include "daemon/vfs/activity.h"
#include "daemon/vfs/vfs.h"

struct vfs {
    const struct dataset_half *open, *closed;
    struct writer *writer;             /* or NULL */
    const struct policy_mount *policy; /* NULL once it has stopped */
    struct posix_mount posix;

    struct fill *fills;  /* those that wait, oldest first */
    unsigned mutations;  /* that wait */
    unsigned references; /* POSIX calls under way, and open files */

    /* To the writer, the VFS is one more process that writes; see ipc/overlay.h. */
    uint64_t process_id;
    _Atomic int process_lock; /* a descriptor, or -1 until the first file is written */

    struct vfs_watcher *watchers;
    uint64_t changes;              /* that they have been told of */
    uint64_t withdrawals;          /* of what was shared, after a change has closed it */
    struct recent_rename *renames; /* oldest first; these three belong to withdrawal.c */
    size_t rename_count;
    const char *vacated_key;

    struct activity_totals totals;
    struct job_entry *jobs;
};

static inline struct store *vfs_store(const struct vfs *vfs)
{
    return volume_store(metadata_volume(vfs->open->metadata));
}

int vfs_rights(const struct vfs *vfs, const struct caller *caller); /* R_OK and W_OK */

static inline bool vfs_exempts(const struct vfs *vfs, const struct caller *caller)
{
    return vfs->writer && writer_exempts(vfs->writer, caller);
}

/* Checks that the mount is serving, that the key is clean, and that the caller has the rights. */
int vfs_admit(const struct vfs *vfs, const struct caller *caller, const char *key, int rights,
              struct error_text *why);

void vfs_fail(const struct vfs_call *call, int error, const struct error_text *why);
