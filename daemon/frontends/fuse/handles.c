#include "daemon/frontends/fuse/handles.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"

_Static_assert(sizeof(struct handle) <= HANDLE_RECORD_SIZE, "a handle must fit its record");

enum { READER_IDLE_MS = 2000 };

struct handle *handle_of(const struct kernel_mount *km, uint64_t number)
{
    return state_record(&km->state, TABLE_HANDLES, number);
}

uint32_t handle_number(const struct kernel_mount *km, const struct handle *handle)
{
    return state_number(&km->state, TABLE_HANDLES, handle);
}

static void add_to_inode(struct kernel_mount *km, struct handle *handle)
{
    struct inode *inode = inode_by_id(&km->inodes, handle->inode);
    inode_hold(inode);
    DL_PREPEND(inode->handles, handle);
}

void handles_open(struct kernel_mount *km)
{
    for (uint32_t number = 1; number <= state_end(&km->state, TABLE_HANDLES); number++) {
        struct handle *handle = handle_of(km, number);
        memset(&handle->file, 0, sizeof *handle - offsetof(struct handle, file));
        if (handle->inode && handle->opens)
            add_to_inode(km, handle);
        else
            state_give_back(&km->state, TABLE_HANDLES, number);
    }
}

void handles_close(struct kernel_mount *km)
{
    for (uint32_t number = 1; number <= state_end(&km->state, TABLE_HANDLES); number++) {
        struct handle *handle = handle_of(km, number);
        if (handle->file)
            vfs_suspend(handle->file);
        free(handle->given_names);
    }
}

struct handle *handle_new(struct kernel_mount *km, struct inode *inode, int flags)
{
    uint32_t number = state_take(&km->state, TABLE_HANDLES);
    if (!number)
        return NULL;
    struct handle *handle = handle_of(km, number);
    handle->flags = flags;
    handle->inode = inode_id(&km->inodes, inode);
    add_to_inode(km, handle);
    return handle;
}

void handle_free(struct kernel_mount *km, struct handle *handle)
{
    struct inode *inode = inode_by_id(&km->inodes, handle->inode);
    LIST_TAKE_OUT(inode->handles, handle);
    free(handle->given_names);
    state_give_back(&km->state, TABLE_HANDLES, handle_number(km, handle));
    inode_release(&km->inodes, inode);
}

struct handle *handle_with(const struct inode *inode, int rights)
{
    for (struct handle *handle = inode->handles; handle; handle = handle->next) {
        int has = (handle_writes(handle) ? W_OK : 0) |
                  ((handle->flags & O_ACCMODE) == O_WRONLY ? 0 : R_OK);
        if (handle->opens && !handle->is_released && !(rights & ~has))
            return handle;
    }
    return NULL;
}

struct handle *handle_for_reading(struct kernel_mount *km, struct inode *inode)
{
    struct handle *handle = inode->handles ?: handle_new(km, inode, O_RDONLY);
    if (!handle)
        return NULL;
    if (handle->is_idle_reader)
        DL_DELETE2(km->idle_readers, handle, prev_idle, next_idle);
    DL_APPEND2(km->idle_readers, handle, prev_idle, next_idle);
    handle->is_idle_reader = true;
    handle->used_at = uv_now(km->poll.loop);
    return handle;
}

void handle_close_reader(struct kernel_mount *km, struct handle *handle)
{
    if (handle->calls > 0)
        return;
    if (handle->file) {
        struct call *call = call_of_daemon(km, inode_by_id(&km->inodes, handle->inode));
        vfs_release(handle->file, call_then(call, call_end_with_result));
    }
    DL_DELETE2(km->idle_readers, handle, prev_idle, next_idle);
    handle_free(km, handle);
}

void handles_close_idle_readers(struct kernel_mount *km)
{
    uint64_t now = uv_now(km->poll.loop);
    for (struct handle *handle = km->idle_readers, *next;
         handle && now - handle->used_at > READER_IDLE_MS; handle = next) {
        next = handle->next_idle;
        handle_close_reader(km, handle);
    }
}

void call_hold_handle(struct call *call, struct handle *handle)
{
    call->handle = handle;
    handle->calls++;
}

/* The kernel has the file open, so a name that leads nowhere is a stale handle. */
static void after_opening(struct call *call, const struct vfs_result *result)
{
    struct handle *handle = call->handle;
    struct call *openers = handle->openers, *next;
    struct vfs_result outcome = { result->error, .why = result->why };
    if (outcome.error == -ENOENT || outcome.error == -ENOTDIR || outcome.error == -ELOOP)
        outcome.error = -ESTALE;
    handle->file = result->error < 0 ? NULL : result->file;
    handle->openers = NULL;
    DL_FOREACH_SAFE(openers, call, next)
        call->resume(call, &outcome);
}

void call_use_handle(struct call *call, struct handle *handle, call_step *then)
{
    if (call->handle != handle)
        call_hold_handle(call, handle);
    if (handle->file) {
        then(call, &no_error);
        return;
    }
    call->resume = then;
    DL_APPEND(handle->openers, call);
    if (handle->openers != call)
        return;
    struct kernel_mount *km = call->km;
    struct path_text key;
    int err = inode_key(&km->inodes, inode_by_id(&km->inodes, handle->inode), NULL, &key);
    if (handle->saved.staged_id)
        vfs_resume(km->vfs, call_then(call, after_opening), err < 0 ? "" : key.text, handle->flags,
                   &handle->saved);
    else if (err < 0)
        after_opening(call, &(struct vfs_result){ err, .why = "" });
    else
        vfs_open(km->vfs, call_then(call, after_opening), key.text, O_RDONLY);
}
