/* daemon/frontends/fuse/closing.c: decides when a close publishes a file, and when its writer was
 * killed.
 *
 * The kernel sends FLUSH at each close of any duplicate, in any process, and waits for the reply.
 * It sends RELEASE after the last, and does not wait. So the FLUSH that ends a save has to be told
 * from the others. A *holder* is a process that has opened the file or written to it, and the save
 * ends once the last holder has no descriptor of it left. RELEASE publishes whatever is left. */
#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/fuse/operations.h"
#include "daemon/frontends/fuse/processes.h"

enum { INSPECTION_MS_MAX = 2000, UNSEEN_PROCESS = -1 };

struct inspection {
    struct work work;
    struct call *call; /* NULL once that has stopped waiting */
    pid_t thread;
    uint64_t inode_number;
    int has_descriptor;
};

static pid_t *find_holder(struct holders *holders, pid_t process)
{
    for (size_t i = 0; i < HOLDERS_MAX; i++)
        if (holders->processes[i] == process)
            return &holders->processes[i];
    return NULL;
}

static pid_t add_holder(struct holders *holders, pid_t thread)
{
    pid_t process = process_status_of(thread).process ?: UNSEEN_PROCESS;
    pid_t *place = find_holder(holders, process) ?: find_holder(holders, 0);
    if (place)
        *place = process;
    return process;
}

/* Returns whether it was the last. */
static bool remove_holder(struct holders *holders, pid_t process)
{
    pid_t *place = find_holder(holders, process);
    if (place)
        *place = 0;
    holders->last_thread = -1;
    for (size_t i = 0; i < HOLDERS_MAX; i++)
        if (holders->processes[i])
            return false;
    return true;
}

void closing_note_open(struct call *call, bool is_new)
{
    struct handle *handle = call->handle;
    handle->holders = (struct holders){ .last_thread = -1, .is_new = is_new };
    if (handle->saved.handle)
        handle->holders.opener = add_holder(&handle->holders, fuse_req_ctx(call->request)->pid);
}

void closing_note_write(struct call *call)
{
    struct handle *handle = call->handle;
    struct holders *holders = &handle->holders;
    pid_t thread = fuse_req_ctx(call->request)->pid;
    vfs_save(handle->file, &handle->saved);
    holders->has_changes = true;
    holders->has_lost_command = false;
    if (call->info.writepage || thread == holders->last_thread)
        return;
    pid_t process = add_holder(holders, thread);
    holders->last_thread = thread;
    holders->writer = !holders->writer || holders->writer == process ? process : -1;
    if (!holders->is_output && process_has_output(thread, call->inode->shown.number)) {
        struct call *own = call_of_daemon(call->km, call->inode);
        holders->is_output = true;
        call_hold_handle(own, handle);
        vfs_use_as_output(handle->file, call_then(own, call_end_with_result));
    }
}

static void publish(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_flush(call->handle->file, call_then(call, call_end_with_result), false);
}

static void interrupt(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_flush(call->handle->file, call_then(call, call_end_with_result), true);
}

/* A file that is still empty may be about to be written by a child. If it replaces an object, it
 * therefore waits for RELEASE. So it does if the process could not be looked into. */
static void end_hold(struct call *call, bool is_certain)
{
    struct holders *holders = &call->handle->holders;
    bool is_last = remove_holder(holders, call->close.process);
    if (!is_certain && !holders->has_changes) /* it may still be about to write */
        add_holder(holders, fuse_req_ctx(call->request)->pid);
    if (is_last && holders->has_lost_command)
        call_use_handle(call, call->handle, interrupt);
    else if (is_last && (holders->has_changes || (holders->is_new && is_certain) ||
                         call->handle->saved.history & MUTATION_REFUSED))
        call_use_handle(call, call->handle, publish);
    else
        call_end(call, 0);
}

/* A shell may open the file for a command's output, and close it after the command. Any other child
 * that is killed leaves a stream alone, and interrupts a save only if it has written to it. */
static void note_kill(struct call *call)
{
    struct holders *holders = &call->handle->holders;
    pid_t process = call->close.process;
    bool is_holder = find_holder(holders, process);
    bool is_last = remove_holder(holders, process);
    bool is_stream = holders->is_output || call->handle->flags & O_APPEND;
    if (is_holder && (process == holders->opener || is_last || !is_stream)) {
        call_use_handle(call, call->handle, interrupt);
        return;
    }
    holders->has_lost_command |= !holders->writer || holders->writer == process;
    call_end(call, 0);
}

static void inspect(struct work *work)
{
    struct inspection *inspection = CONTAINER_OF(work, struct inspection, work);
    inspection->has_descriptor =
        process_has_descriptor(inspection->thread, inspection->inode_number);
}

static void free_inspection(struct work *work)
{
    free(CONTAINER_OF(work, struct inspection, work));
}

static void stop_waiting(struct call *call)
{
    call->close.inspection->call = NULL;
    LIST_TAKE_OUT(call->km->inspections, call);
}

static void after_inspecting(struct work *work)
{
    const struct inspection *inspection = CONTAINER_OF(work, struct inspection, work);
    struct call *call = inspection->call;
    if (call) {
        stop_waiting(call);
        if (inspection->has_descriptor > 0)
            call_end(call, 0);
        else
            end_hold(call, inspection->has_descriptor == 0);
    }
    free_inspection(work);
}

static void start_inspection(struct call *call, pid_t thread)
{
    struct kernel_mount *km = call->km;
    struct inspection *inspection = call->close.inspection = NEW(struct inspection);
    *inspection = (struct inspection){ { inspect, after_inspecting, .discard = free_inspection },
                                       call,
                                       thread,
                                       .inode_number = call->inode->shown.number };
    call->close.deadline = clock_ms() + INSPECTION_MS_MAX;
    DL_APPEND(km->inspections, call);
    thread_pool_submit(km->inspectors, &inspection->work);
}

/* An inspection that does not end waits for an execve, which waits for this reply. */
void closing_tick(struct kernel_mount *km)
{
    bool is_closing = kernel_mount_is_closing(km);
    for (struct call *call;
         (call = km->inspections) && (is_closing || clock_ms() > call->close.deadline);) {
        stop_waiting(call);
        call_end(call, is_closing ? -ECANCELED : 0);
    }
}

void serve_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct handle *handle = handle_of(call->km, info->fh);
    pid_t thread = fuse_req_ctx(request)->pid;
    locks_drop_records(call->km, call->inode, info->lock_owner);
    if (!handle->saved.handle) {
        call_end(call, 0);
        return;
    }
    struct process_status status = process_status_of(thread);
    call_hold_handle(call, handle);
    call->close.process = status.process ?: UNSEEN_PROCESS;
    if (status.fate == PROCESS_IS_KILLED)
        note_kill(call);
    else if (!find_holder(&handle->holders, call->close.process))
        call_end(call, 0);
    else if (status.fate == PROCESS_EXITS || !status.process)
        end_hold(call, status.process);
    else
        start_inspection(call, thread);
}

/* The reply comes first, so that no later daemon is sent this for a handle that is free. */
static void after_releasing(struct call *call, const struct vfs_result *result)
{
    struct kernel_mount *km = call->km;
    struct handle *handle = handle_of(km, call->info.fh);
    bool is_done = result->error != -ECANCELED;
    handle->file = NULL;
    call_end_with_result(call, result);
    if (is_done)
        handle_free(km, handle);
}

static void release_file(struct call *call, const struct vfs_result *result)
{
    struct handle *handle = handle_of(call->km, call->info.fh);
    if (handle->calls > 0) {
        call->resume = release_file;
        handle->when_idle = call;
    } else if (handle->file) {
        vfs_release(handle->file, call_then(call, after_releasing));
    } else {
        after_releasing(call, result);
    }
}

static void await_other_calls(struct call *call, const struct vfs_result *result)
{
    call->handle->calls--;
    call->handle = NULL;
    release_file(call, result);
}

static void interrupt_if_lost(struct call *call, const struct vfs_result *result)
{
    if (result->error == 0 && call->handle->holders.has_lost_command)
        vfs_flush(call->handle->file, call_then(call, await_other_calls), true);
    else
        await_other_calls(call, result);
}

void serve_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct handle *handle = handle_of(call->km, info->fh);
    call->info = *info;
    if (handle->opens > 1) {
        call_end(call, 0);
        handle->opens--;
        return;
    }
    handle->is_released = true;
    locks_drop_all(call->km, handle);
    if (handle->saved.handle)
        call_use_handle(call, handle, interrupt_if_lost);
    else
        release_file(call, &no_error);
}
