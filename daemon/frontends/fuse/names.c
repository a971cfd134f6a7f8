/* daemon/frontends/fuse/names.c: looks names up, and makes, moves and removes them. */
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/frontends/fuse/entries.h"
#include "daemon/frontends/fuse/operations.h"

static void look_up(struct call *call);

/* The kernel checks a name that it has cached with no lock, so a rename may have overtaken this. */
static void after_lookup(struct call *call, const struct vfs_result *result)
{
    struct inodes *inodes = &call->km->inodes;
    struct inode *child = inode_child(inodes, call->inode, call->name);
    if (call->child && child != call->child) {
        look_up(call);
        return;
    }
    if (child && result->error == -ENOENT)
        inode_displace(inodes, child);
    reply_with_entry(call, result);
}

static void look_up(struct call *call)
{
    struct path_text key;
    call->child = inode_child(&call->km->inodes, call->inode, call->name);
    if (call_key(call, &key))
        vfs_lookup(call->km->vfs, call_then(call, after_lookup), key.text);
}

void serve_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    look_up(call_new(request, parent, name));
}

void serve_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
    struct inodes *inodes = &kernel_mount_of(request)->inodes;
    inode_forget(inodes, inode_by_id(inodes, id), lookups);
    fuse_reply_none(request);
}

static void reply_with_target(struct call *call, const struct vfs_result *result)
{
    if (result->error == 0) {
        fuse_reply_readlink(call->request, result->data);
        call_free(call);
    } else if (result->error == -ENOENT || result->error == -EINVAL) {
        call_end(call, -ESTALE);
    } else {
        call_end_with_result(call, result);
    }
}

/* A link that was replaced since the kernel found it gives the target of its successor. */
void serve_readlink(fuse_req_t request, fuse_ino_t id)
{
    const struct inodes *inodes = &kernel_mount_of(request)->inodes;
    const struct inode *link = inode_by_id(inodes, id);
    struct call *call = link->parent ? call_new(request, link->parent, inode_name(inodes, link))
                                     : call_new(request, id, NULL);
    struct path_text key;
    if (call_key(call, &key))
        vfs_readlink(call->km->vfs, call_then(call, reply_with_target), key.text);
}

/* NULL if it has failed the request. */
static struct call *start_change(fuse_req_t request, fuse_ino_t parent, const char *name,
                                 struct path_text *key)
{
    struct call *call = call_new(request, parent, name);
    call_take_caller(call);
    return call_key(call, key) ? call : NULL;
}

static void after_making(struct call *call, const struct vfs_result *result)
{
    struct path_text key;
    if (result->error < 0) {
        call_end_with_result(call, result);
    } else if (call_key(call, &key)) {
        struct inode *former = inode_child(&call->km->inodes, call->inode, call->name);
        if (former)
            inode_displace(&call->km->inodes, former);
        vfs_lookup(call->km->vfs, call_then(call, reply_with_entry), key.text);
    }
}

void serve_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                 dev_t device UNUSED)
{
    struct call *call = call_new(request, parent, name);
    call_take_caller(call);
    if (S_ISREG(mode))
        call_with_own_file(call, O_WRONLY | O_CREAT | O_EXCL, mode, call_release_own_file,
                           after_making);
    else
        call_end(call, -EPERM);
}

void serve_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
    struct path_text key;
    struct call *call = start_change(request, parent, name, &key);
    if (call)
        vfs_mkdir(call->km->vfs, call_once_then(call, after_making), key.text, mode);
}

void serve_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
    struct path_text key;
    struct call *call = start_change(request, parent, name, &key);
    if (call)
        vfs_symlink(call->km->vfs, call_once_then(call, after_making), key.text, target);
}

static void after_removing(struct call *call, const struct vfs_result *result)
{
    struct inode *child = inode_child(&call->km->inodes, call->inode, call->name);
    if (child && result->error == 0)
        inode_move(&call->km->inodes, child, NULL, NULL);
    call_end_with_result(call, result);
}

void serve_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct path_text key;
    struct call *call = start_change(request, parent, name, &key);
    if (call)
        vfs_unlink(call->km->vfs, call_once_then(call, after_removing), key.text);
}

void serve_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    struct path_text key;
    struct call *call = start_change(request, parent, name, &key);
    if (call)
        vfs_rmdir(call->km->vfs, call_once_then(call, after_removing), key.text);
}

/* The kernel holds the new parent until the reply. */
static void after_renaming(struct call *call, const struct vfs_result *result)
{
    struct inodes *inodes = &call->km->inodes;
    if (call->child && result->error == 0)
        inode_move(inodes, call->child, call->new_parent, call->buffer);
    if (call->child)
        inode_release(inodes, call->child);
    call_end_with_result(call, result);
}

void serve_rename(fuse_req_t request, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                  const char *new_name, unsigned flags)
{
    struct path_text key, new_key;
    struct call *call = start_change(request, parent, name, &key);
    if (!call)
        return;
    struct inodes *inodes = &call->km->inodes;
    call->new_parent = inode_by_id(inodes, new_parent);
    int err = flags & ~RENAME_NOREPLACE ? -EINVAL
                                        : inode_key(inodes, call->new_parent, new_name, &new_key);
    if (err < 0) {
        call_end(call, err);
        return;
    }
    call->buffer = xstrdup(new_name);
    if ((call->child = inode_child(inodes, call->inode, name)))
        inode_hold(call->child);
    vfs_rename(call->km->vfs, call_once_then(call, after_renaming), key.text, new_key.text,
               !(flags & RENAME_NOREPLACE));
}

static void after_linking(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0) {
        call_end_with_result(call, result);
        return;
    }
    struct inodes *inodes = &call->km->inodes;
    inode_move(inodes, inode_by_id(inodes, call->handle->inode), call->inode, call->name);
    call->handle->flags &= ~O_TMPFILE;
    vfs_getattr(call->handle->file, call_then(call, reply_with_entry));
}

static void link_file(struct call *call, const struct vfs_result *result)
{
    struct path_text key;
    if (result->error < 0)
        call_end_with_result(call, result);
    else if (call_key(call, &key))
        vfs_commit(call->handle->file, call_once_then(call, after_linking), key.text,
                   &(struct vfs_commit){ .must_be_new = true });
}

/* A store has no hard links, so only a file that was opened with O_TMPFILE can get a name. */
void serve_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t new_parent, const char *new_name)
{
    struct call *call = call_new(request, new_parent, new_name);
    struct handle *handle = handle_with(inode_by_id(&call->km->inodes, id), W_OK);
    call_take_caller(call);
    if (handle && (handle->flags & O_TMPFILE) == O_TMPFILE)
        call_use_handle(call, handle, link_file);
    else
        call_end(call, -EPERM);
}
