/* daemon/frontends/fuse/attributes.c: shows and changes the attributes of an inode. */
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/frontends/fuse/entries.h"
#include "daemon/frontends/fuse/notices.h"
#include "daemon/frontends/fuse/operations.h"

/* A handle that an earlier daemon left may have opened another file than the inode's. */
static void after_asking_handle(struct call *call, const struct vfs_result *result)
{
    bool is_other = result->error == 0 && !handle_writes(call->handle) &&
                    result->identity != call->inode->identity;
    call->own.then(call, is_other ? &(struct vfs_result){ -ESTALE, .why = "" } : result);
}

static void ask_handle(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call->own.then(call, result);
    else
        vfs_getattr(call->handle->file, call_then(call, after_asking_handle));
}

static void after_asking_name(struct call *call, const struct vfs_result *result)
{
    struct inode *inode = call->inode;
    bool is_gone = result->error == 0 ? !inode_takes(call->km, inode, &result->st, &result->facts)
                                      : result->error == -ENOENT || result->error == -ENOTDIR;
    struct handle *handle = S_ISREG(inode->shown.mode) ? handle_with(inode, 0) : NULL;
    bool had_name = inode_has_name(&call->km->inodes, inode);
    if (is_gone)
        notice_lost_name(call->km, inode);
    if (is_gone && had_name && S_ISDIR(inode->shown.mode))
        call_end(call, -ESTALE); /* so the kernel walks the path again, and trusts no name */
    else if (handle && (is_gone || result->error < 0) && result->error != -ECANCELED)
        call_use_handle(call, handle, ask_handle);
    else
        call->own.then(call, is_gone ? &(struct vfs_result){ -ESTALE, .why = "" } : result);
}

/* Finds the call's inode, by its name or else by a handle, which is then the call's. `then` gets
 * -ESTALE if neither leads to it. */
static void find_inode(struct call *call, call_step *then)
{
    struct path_text key;
    struct handle *writer = call->handle ?: handle_with(call->inode, W_OK);
    int err = writer ? 0 : inode_key(&call->km->inodes, call->inode, NULL, &key);
    call->own.then = then;
    if (writer)
        call_use_handle(call, writer, ask_handle);
    else if (err == 0)
        vfs_lookup(call->km->vfs, call_then(call, after_asking_name), key.text);
    else
        after_asking_name(call, &(struct vfs_result){ err, .why = "" });
}

/* A file of a read-only mount may be open though no handle shows it, and fstat does not fail. */
static void show(struct call *call, const struct vfs_result *result)
{
    bool may_be_open = !call->km->traits.is_writable && S_ISREG(call->inode->shown.mode);
    if (result->error == -ESTALE || (result->error == -EIO && may_be_open))
        reply_with_last_attributes(call);
    else
        reply_with_attributes(call, result);
}

void serve_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info UNUSED)
{
    find_inode(call_new(request, id, NULL), show);
}

static void after_setting(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        find_inode(call, show);
}

static void set_fields(struct call *call, const struct vfs_result *result)
{
    struct path_text key;
    const struct attr *attr = &call->change.attr;
    if (result->error < 0 || !call->change.fields)
        reply_with_attributes(call, result);
    else if (call->handle)
        vfs_fsetattr(call->handle->file, call_then(call, after_setting), attr, call->change.fields);
    else if (call_key(call, &key))
        vfs_setattr(call->km->vfs, call_then(call, after_setting), key.text, attr,
                    call->change.fields | MUTATION_NO_FOLLOW);
}

static void after_truncating(struct call *call, const struct vfs_result *result)
{
    if (call->handle && call->handle->file)
        closing_note_write(call);
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        find_inode(call, set_fields);
}

static void truncate_handle(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_truncate(call->handle->file, call_then(call, after_truncating), call->size);
}

static void truncate_own_file(struct call *call, const struct vfs_result *result UNUSED)
{
    vfs_truncate(call->own.file, call_then(call, call_release_own_file), call->size);
}

static uint32_t time_fields(int wanted)
{
    enum { BOTH_NOW = FUSE_SET_ATTR_ATIME_NOW | FUSE_SET_ATTR_MTIME_NOW };
    if (wanted & FUSE_SET_ATTR_SIZE) /* which moves the time by itself */
        return 0;
    return (wanted & FUSE_SET_ATTR_ATIME ? MUTATION_SET_ATIME : 0) |
           (wanted & FUSE_SET_ATTR_MTIME ? MUTATION_SET_MTIME : 0) |
           ((wanted & BOTH_NOW) == BOTH_NOW ? MUTATION_TIMES_NOW : 0);
}

/* The kernel asks for that in the name of any writer, who need not own the file. */
static bool only_clears_privileges(const struct inode *inode, const struct stat *st, int wanted)
{
    mode_t changed = (inode->shown.mode ^ st->st_mode) & 07777;
    return wanted & FUSE_SET_ATTR_MODE && changed && !(changed & st->st_mode) &&
           !(changed & ~(S_ISUID | S_ISGID));
}

void serve_setattr(fuse_req_t request, fuse_ino_t id, struct stat *st, int wanted,
                   struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    int64_t now = clock_wall_ns();
    call->size = (uint64_t)st->st_size;
    call->change.attr = (struct attr){
        .mode = st->st_mode & 07777,
        .uid = st->st_uid,
        .gid = st->st_gid,
        .atime_ns = wanted & FUSE_SET_ATTR_ATIME_NOW ? now : time_in_ns(st->st_atim),
        .mtime_ns = wanted & FUSE_SET_ATTR_MTIME_NOW ? now : time_in_ns(st->st_mtim),
    };
    call->change.fields = (wanted & FUSE_SET_ATTR_MODE ? MUTATION_SET_MODE : 0) |
                          (wanted & FUSE_SET_ATTR_UID ? MUTATION_SET_UID : 0) |
                          (wanted & FUSE_SET_ATTR_GID ? MUTATION_SET_GID : 0) | time_fields(wanted);
    if (!only_clears_privileges(call->inode, st, wanted))
        call_take_caller(call);
    if (!(wanted & FUSE_SET_ATTR_SIZE))
        find_inode(call, set_fields);
    else if (info)
        call_use_handle(call, handle_of(call->km, info->fh), truncate_handle);
    else if (call->size > 0)
        call_with_own_file(call, O_WRONLY, 0, truncate_own_file, after_truncating);
    else if (!call_spares_readers(call))
        call_with_own_file(call, O_WRONLY | O_TRUNC, 0, call_release_own_file, after_truncating);
}

/* There is no getxattr beside it, since the kernel would then send one before each write. */
void serve_listxattr(fuse_req_t request, fuse_ino_t id UNUSED, size_t size)
{
    if (size == 0)
        fuse_reply_xattr(request, 0);
    else
        fuse_reply_buf(request, NULL, 0);
}

static void reply_with_space(struct call *call, const struct vfs_result *result)
{
    const struct statfs *space = &result->statfs;
    if (result->error < 0) {
        call_end_with_result(call, result);
        return;
    }
    fuse_reply_statfs(call->request, &(struct statvfs){ .f_bsize = space->f_bsize,
                                                        .f_frsize = space->f_frsize,
                                                        .f_blocks = space->f_blocks,
                                                        .f_bfree = space->f_bfree,
                                                        .f_bavail = space->f_bavail,
                                                        .f_files = space->f_files,
                                                        .f_ffree = space->f_ffree,
                                                        .f_namemax = space->f_namelen });
    call_free(call);
}

/* It is asked as root, so that df does not fail for users who have no access. */
void serve_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct call *call = call_new(request, id, NULL);
    vfs_statfs(call->km->vfs, call_then(call, reply_with_space));
}
