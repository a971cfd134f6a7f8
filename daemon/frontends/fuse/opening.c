/* daemon/frontends/fuse/opening.c: opens and creates the files of a writable mount. */
#include <unistd.h>

#include "daemon/frontends/fuse/entries.h"
#include "daemon/frontends/fuse/notices.h"
#include "daemon/frontends/fuse/operations.h"

enum { FLAGS_FOR_VFS = O_ACCMODE | O_APPEND | O_TRUNC | O_CREAT | O_EXCL | O_SYNC | O_TMPFILE };

bool call_spares_readers(struct call *call)
{
    struct inode *inode = call->inode;
    if (!handle_with(inode, 0) || handle_with(inode, W_OK) || inode->shown.size == 0)
        return false;
    inode_displace(&call->km->inodes, inode);
    call_end(call, -ESTALE);
    return true;
}

/* A file that is only written cannot be mapped, so its bytes need not pass through the kernel's
 * pages. */
static void describe_handle(struct call *call, struct inode *inode)
{
    call->info.fh = handle_number(call->km, call->handle);
    call->info.direct_io = (call->info.flags & O_ACCMODE) == O_WRONLY;
    call->info.keep_cache = !inode->has_stale_pages;
    inode->has_stale_pages = false;
}

static void reply_with_handle(void *context)
{
    struct call *call = context;
    describe_handle(call, call->inode);
    fuse_reply_open(call->request, &call->info);
    call_free(call);
}

static void after_giving_up(struct call *call, const struct vfs_result *result UNUSED)
{
    call_end(call, call->own.error);
}

static void give_up(struct call *call, int error)
{
    call->own.error = error;
    if (error == -ECANCELED) {
        vfs_suspend(call->own.file);
        call_end(call, error);
    } else {
        vfs_release(call->own.file, call_then(call, after_giving_up));
    }
}

/* A request that comes again may have got its handle from the daemon that died. */
static bool make_handle(struct call *call, struct inode *inode, bool is_new)
{
    struct handle *handle = call->is_resent ? inode->handles : NULL;
    while (handle && (handle->token != call->token || handle->file))
        handle = handle->next;
    if (!handle && !(handle = handle_new(call->km, inode, call->info.flags & FLAGS_FOR_VFS)))
        return false;
    call_hold_handle(call, handle);
    handle->file = call->own.file;
    handle->token = call->token;
    vfs_save(handle->file, &handle->saved);
    closing_note_open(call, is_new);
    handle->opens = 1;
    return true;
}

/* If the name has come to show another file since the kernel looked, the kernel has the old size.
 * After O_TRUNC it sets that itself. */
static void after_describing(struct call *call, const struct vfs_result *result)
{
    struct inode *inode = call->inode;
    bool is_other = inode->identity != result->identity;
    if (result->error < 0) {
        give_up(call, result->error);
    } else if (!inode_takes(call->km, inode, &result->st, &result->facts)) {
        inode_displace(&call->km->inodes, inode);
        give_up(call, -ESTALE);
    } else if (!make_handle(call, inode, false)) {
        give_up(call, -ENFILE);
    } else if (is_other && !(call->info.flags & O_TRUNC)) {
        inode_note_shown(inode, &result->st);
        notice_attributes_then(call->km, inode, reply_with_handle, call);
    } else {
        inode_note_shown(inode, &result->st);
        reply_with_handle(call);
    }
}

/* That gives a reader its version, so the kernel's size is that of the bytes which it will get. */
static void after_opening(struct call *call, const struct vfs_result *result)
{
    call->own.file = result->file;
    if (result->error == 0)
        vfs_getattr(result->file, call_then(call, after_describing));
    else if (result->error == -ENOENT || result->error == -ELOOP || result->error == -EISDIR)
        call_end(call, -ESTALE);
    else
        call_end_with_result(call, result);
}

static void after_sharing(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0) {
        call_end_with_result(call, result);
        return;
    }
    call->handle->opens++;
    reply_with_handle(call);
}

static void share_handle(struct call *call, const struct vfs_result *result)
{
    if (result->error == 0 && call->info.flags & O_TRUNC)
        vfs_truncate(call->handle->file, call_then(call, after_sharing), 0);
    else
        after_sharing(call, result);
}

/* The kernel opens an inode that has lost its name through /proc/PID/fd, or when a rename comes
 * between its lookup and its open. One that is not open may then as well be its successor. */
void serve_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct kernel_mount *km = call->km;
    struct inode *inode = call->inode;
    int flags = info->flags & FLAGS_FOR_VFS, rights = posix_open_rights(flags);
    struct handle *handle = handle_with(inode, rights);
    struct path_text key;
    call->info = *info;
    if (rights & W_OK)
        call_take_caller(call);
    if (!inode_has_name(&km->inodes, inode) && handle)
        call_use_handle(call, handle, share_handle);
    else if (!inode->parent || (inode->is_displaced && handle_with(inode, 0)) ||
             inode_key(&km->inodes, inode_by_id(&km->inodes, inode->parent),
                       inode_name(&km->inodes, inode), &key) < 0)
        call_end(call, -ESTALE);
    else if (!(flags & O_TRUNC) || !call_spares_readers(call))
        vfs_open(km->vfs, call_once_then(call, after_opening), key.text, flags);
}

static bool is_unnamed(const struct call *call)
{
    return (call->info.flags & O_TMPFILE) == O_TMPFILE;
}

static void reply_with_new_file(struct call *call, const struct vfs_result *result)
{
    struct kernel_mount *km = call->km;
    struct fuse_entry_param entry;
    struct inode *inode = NULL;
    if (result->error == 0)
        inode = entry_make(km, is_unnamed(call) ? NULL : call->inode, call->name, &result->st,
                           &result->facts, &entry);
    if (inode && make_handle(call, inode, true)) {
        inode->has_other_writer &= inode->lookups > 1; /* the writer that was seen is this one */
        entry.attr = result->st;
        describe_handle(call, inode);
        fuse_reply_create(call->request, &entry, &call->info);
        call_free(call);
        return;
    }
    if (inode)
        inode_forget(&km->inodes, inode, 1);
    give_up(call, result->error < 0 ? result->error : -ENFILE);
}

static void after_creating(struct call *call, const struct vfs_result *result)
{
    call->own.file = result->file;
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_getattr(result->file, call_then(call, reply_with_new_file));
}

/* It also serves FUSE_TMPFILE, whose name is "/". */
void serve_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
                  struct fuse_file_info *info)
{
    struct call *call = call_new(request, parent, *name == '/' ? "unnamed" : name);
    struct path_text key;
    call->info = *info;
    call_take_caller(call);
    if (!call_key(call, &key))
        return;
    if (is_unnamed(call))
        vfs_create_unnamed(call->km->vfs, call_once_then(call, after_creating), key.text, mode);
    else
        vfs_create(call->km->vfs, call_once_then(call, after_creating), key.text,
                   info->flags & FLAGS_FOR_VFS, mode);
}
