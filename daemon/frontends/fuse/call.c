#include "daemon/frontends/fuse/call.h"

#include <linux/fuse.h>

#include "base/alloc.h"
#include "daemon/frontends/fuse/handles.h"
#include "daemon/frontends/fuse/notices.h"
#include "daemon/frontends/fuse/processes.h"

#define UNIQUE_IS_RESENT (UINT64_C(1) << 63)

const struct vfs_result no_error = { .why = "" };

struct kernel_mount *kernel_mount_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

struct call *call_of_daemon(struct kernel_mount *km, struct inode *inode)
{
    struct call *call = NEW(struct call);
    call->km = km;
    call->inode = inode;
    inode_hold(inode);
    km->calls++;
    return call;
}

struct call *call_new(fuse_req_t request, fuse_ino_t id, const char *name)
{
    struct kernel_mount *km = kernel_mount_of(request);
    struct call *call = call_of_daemon(km, inode_by_id(&km->inodes, id));
    uint64_t unique = ((const struct fuse_in_header *)km->message)->unique;
    call->request = request;
    call->name = xstrdup_or_null(name);
    call->token = (km->state.header->process_id + (unique & ~UNIQUE_IS_RESENT)) | UNIQUE_IS_RESENT;
    call->is_resent = unique & UNIQUE_IS_RESENT;
    return call;
}

void call_take_caller(struct call *call)
{
    const struct fuse_ctx *context = fuse_req_ctx(call->request);
    gid_t *groups = NULL;
    size_t count = context->uid == 0 ? 0 : process_groups_of(context->pid, &groups);
    call->caller = (struct caller){ context->uid, context->gid, context->pid, count, groups };
}

/* After ESTALE the kernel walks the path anew, and tries once more. */
bool call_key(struct call *call, struct path_text *key)
{
    int err = inode_key(&call->km->inodes, call->inode, call->name, key);
    if (err < 0)
        call_end(call, err == -ENOENT && S_ISREG(call->inode->shown.mode) ? -ESTALE : err);
    return err == 0;
}

static void on_done(void *context, const struct vfs_result *result)
{
    struct call *call = context;
    call->then(call, result);
}

const struct vfs_call *call_then(struct call *call, call_step *then)
{
    struct kernel_mount *km = call->km;
    if (!kernel_mount_is_closing(km))
        mount_note_use(km->mount);
    call->then = then;
    call->vfs =
        (struct vfs_call){ &call->caller,          km->job,
                           .done = on_done,        .context = call,
                           .origin = &km->watcher, .process_id = km->state.header->process_id };
    return &call->vfs;
}

const struct vfs_call *call_once_then(struct call *call, call_step *then)
{
    call_then(call, then);
    call->vfs.token = call->token;
    return &call->vfs;
}

/* If the daemon dies meanwhile, the file's writer counts as killed and the request comes again. */
static const struct vfs_call *as_daemon(struct call *call, call_step *then)
{
    call_then(call, then);
    call->vfs.process_id = 0;
    return &call->vfs;
}

static void after_releasing_own_file(struct call *call, const struct vfs_result *result)
{
    call->own.then(call, call->own.error < 0 ? &(struct vfs_result){ call->own.error, .why = "" }
                                             : result);
}

void call_release_own_file(struct call *call, const struct vfs_result *result)
{
    call->own.error = result->error;
    vfs_release(call->own.file, as_daemon(call, after_releasing_own_file));
}

static void after_opening_own_file(struct call *call, const struct vfs_result *result)
{
    call->own.file = result->file;
    (result->error < 0 ? call->own.then : call->own.use)(call, result);
}

void call_with_own_file(struct call *call, int flags, mode_t mode, call_step *use, call_step *then)
{
    struct path_text key;
    if (!call_key(call, &key))
        return;
    call->own.use = use;
    call->own.then = then;
    if (flags & O_CREAT)
        vfs_create(call->km->vfs, as_daemon(call, after_opening_own_file), key.text, flags, mode);
    else
        vfs_open(call->km->vfs, as_daemon(call, after_opening_own_file), key.text, flags);
}

void call_free(struct call *call)
{
    struct kernel_mount *km = call->km;
    if (call->handle)
        call->handle->calls--;
    if (call->handle && call->handle->calls == 0 && call->handle->when_idle) {
        struct call *waiting = call->handle->when_idle;
        call->handle->when_idle = NULL;
        waiting->resume(waiting, &no_error);
    }
    inode_release(&km->inodes, call->inode);
    km->calls--;
    free((gid_t *)call->caller.groups);
    free(call->name);
    free(call->buffer);
    free(call);
}

/* An invalidation may wait for a lock that the request holds, so then it cannot be left waiting. */
void call_end(struct call *call, int error)
{
    const struct kernel_mount *km = call->km;
    bool is_for_successor = error == -ECANCELED && km->stage == KERNEL_MOUNT_HANDING_OVER &&
                            !notices_may_await_requests(km);
    if (call->request && is_for_successor)
        fuse_reply_none(call->request);
    else if (call->request)
        fuse_reply_err(call->request, error == -ECANCELED ? ENOTCONN : -error);
    call_free(call);
}

/* The kernel passes on only an errno. */
void call_end_with_result(struct call *call, const struct vfs_result *result)
{
    struct path_text key;
    if (result->error < 0 && result->error != -ECANCELED && result->why && *result->why) {
        int err = inode_key(&call->km->inodes, call->inode, call->name, &key);
        log_warning("%s: %s", mount_path_of(call->km->mount, err < 0 ? "" : key.text).text,
                    result->why);
    }
    call_end(call, result->error);
}
