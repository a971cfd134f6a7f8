/* daemon/vfs/namespace.c: the calls that change names and attributes. The writer makes the changes.
 * On a read-only mount each fails with the error that the kernel would find first. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/lookup.h"

static void refuse(struct op *op)
{
    op_finish(op, op->result.error < 0 ? op->result.error : -EROFS);
}

static void refuse_creation(struct op *op)
{
    if (op->result.error == -ENOENT)
        op_look_up_parent(op, op->key, refuse);
    else
        op_finish(op, op->result.error < 0 ? op->result.error : -EEXIST);
}

static void refuse_rename(struct op *op)
{
    if (op->result.error < 0)
        op_finish_with_result(op);
    else
        op_look_up_parent(op, op->other_key, refuse);
}

static void change(struct op *op, struct mutation mutation)
{
    if (!op)
        return;
    if (op->vfs->posix.is_writable)
        op_mutate(op, mutation, op_finish_with_result);
    else if (mutation.op == MUTATION_MKDIR || mutation.op == MUTATION_SYMLINK ||
             mutation.op == MUTATION_SET)
        op_look_up(op, VFS_FILL_ENTRY, mutation.op == MUTATION_SET ? refuse : refuse_creation);
    else
        op_look_up_parent(op, op->key, mutation.op == MUTATION_RENAME ? refuse_rename : refuse);
}

void vfs_mkdir(struct vfs *vfs, const struct vfs_call *call, const char *key, mode_t mode)
{
    struct attr attr = { .mode = mode & 01777, call->caller->uid, call->caller->gid };
    change(op_start(vfs, call, key, R_OK), (struct mutation){ MUTATION_MKDIR, .attributes = attr });
}

static void remove_name(struct op *op, struct mutation mutation, int error_for_root)
{
    if (op && !*op->key)
        op_finish(op, error_for_root);
    else
        change(op, mutation);
}

void vfs_unlink(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    remove_name(op_start(vfs, call, key, R_OK), (struct mutation){ .op = MUTATION_UNLINK },
                -EISDIR);
}

void vfs_unlink_object(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    remove_name(op_start(vfs, call, key, R_OK),
                (struct mutation){ MUTATION_UNLINK, .flags = MUTATION_IMPLIES_PARENTS }, -EISDIR);
}

void vfs_rmdir(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    remove_name(op_start(vfs, call, key, R_OK), (struct mutation){ .op = MUTATION_RMDIR }, -EBUSY);
}

void vfs_rename(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *new_key,
                bool may_replace)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (op)
        op->other_key = xstrdup(new_key);
    change(op,
           (struct mutation){ MUTATION_RENAME, .flags = may_replace ? 0 : MUTATION_NO_REPLACE });
}

void vfs_setattr(struct vfs *vfs, const struct vfs_call *call, const char *key,
                 const struct attr *attr, uint32_t fields)
{
    change(op_start(vfs, call, key, R_OK),
           (struct mutation){ MUTATION_SET, fields | MUTATION_NO_FOLLOW, .attributes = *attr });
}

void vfs_symlink(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *target)
{
    struct attr attr = { .mode = 0777, call->caller->uid, call->caller->gid };
    struct op *op = op_start(vfs, call, key, R_OK);
    if (op)
        op->other_key = xstrdup(target);
    change(op, (struct mutation){ MUTATION_SYMLINK, .attributes = attr });
}

/* A caller who may not write is shown no room. */
static void give_statfs(struct op *op)
{
    posix_statfs(&op->vfs->posix, op->answer.capacity, op->answer.budget, &op->result.statfs);
    op_finish(op, op->result.error == -EACCES ? 0 : op->result.error);
}

void vfs_statfs(struct vfs *vfs, const struct vfs_call *call)
{
    struct op *op = op_start(vfs, call, "", R_OK);
    if (op && vfs->posix.is_writable)
        op_mutate(op, (struct mutation){ .op = MUTATION_STATFS }, give_statfs);
    else if (op)
        give_statfs(op);
}
