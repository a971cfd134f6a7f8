/* daemon/vfs/vfs.c: the life of a VFS. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/store/posix_mount.h"
#include "daemon/vfs/changes.h"
#include "daemon/vfs/fill.h"
#include "daemon/vfs/withdrawal.h"
#include "ipc/control.h"

struct vfs *vfs_new(const struct vfs_config *config)
{
    struct vfs *vfs = NEW(struct vfs);
    vfs->open = config->open;
    vfs->closed = config->closed;
    vfs->posix.id = config->mount_id;
    vfs->process_id = random_id();
    vfs->process_lock = -1;
    return vfs;
}

void vfs_configure(struct vfs *vfs, const struct policy_mount *policy, struct writer *writer)
{
    vfs->policy = policy;
    vfs->writer = writer;
    if (writer)
        writer_observe(writer, changes_observe, vfs);
    vfs->posix = posix_mount_of(policy, vfs->posix.id);
}

void vfs_tick(struct vfs *vfs)
{
    uint64_t now = clock_ms();
    fills_tick(vfs);
    withdrawal_forget_renames(vfs, now - MIN(now, RENAME_KEPT_MS));
    activity_forget_jobs(vfs, now - MIN(now, CONTROL_JOB_KEPT_S * UINT64_C(1000)));
}

void vfs_stop(struct vfs *vfs)
{
    vfs->policy = NULL;
    fills_cancel(vfs);
}

bool vfs_is_idle(const struct vfs *vfs)
{
    return !vfs->fills && vfs->mutations == 0 && vfs->references == 0;
}

void vfs_free(struct vfs *vfs)
{
    if (vfs->process_lock >= 0)
        close(vfs->process_lock);
    activity_forget_jobs(vfs, UINT64_MAX);
    withdrawal_forget_renames(vfs, UINT64_MAX);
    free(vfs);
}
