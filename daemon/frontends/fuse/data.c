/* daemon/frontends/fuse/data.c: reads and writes the bytes of files. */
#include "base/alloc.h"
#include "daemon/frontends/fuse/notices.h"
#include "daemon/frontends/fuse/operations.h"

/* Up to this size, a copy takes less time than a hand-off to another thread. */
enum { COPIED_ON_LOOP_MAX = 128 * KiB };

static void give_spans_back(struct call *call)
{
    for (size_t i = 0; i < call->read.span_count; i++)
        vfs_give_back(call->read.spans[i]);
}

static const struct vfs_span *span_on_disk(const struct call *call)
{
    for (size_t i = 0; i < call->read.span_count; i++)
        if (!call->read.spans[i]->data)
            return call->read.spans[i];
    return NULL;
}

/* Either way the kernel makes one copy, from the cache's pages into its own. */
static void send_spans(struct work *work)
{
    const struct call *call = CONTAINER_OF(work, struct call, work);
    struct iovec parts[SPANS_MAX];
    union {
        struct fuse_bufvec vector;
        char room[sizeof(struct fuse_bufvec) + SPANS_MAX * sizeof(struct fuse_buf)];
    } all = { .vector.count = call->read.span_count };
    struct fuse_buf *buffers = (struct fuse_buf *)(all.room + offsetof(struct fuse_bufvec, buf));
    for (size_t i = 0; i < call->read.span_count; i++) {
        const struct vfs_span *span = call->read.spans[i];
        parts[i] = (struct iovec){ (void *)span->data, span->size };
        buffers[i] = (struct fuse_buf){
            span->size, span->data ? 0 : FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY,
            (void *)span->data, span->fd, (off_t)span->position
        };
    }
    if (span_on_disk(call))
        fuse_reply_data(call->request, &all.vector, 0);
    else
        fuse_reply_iov(call->request, parts, (int)call->read.span_count);
}

static void after_sending(struct work *work)
{
    struct call *call = CONTAINER_OF(work, struct call, work);
    struct kernel_mount *km = call->km;
    struct handle *handle = call->handle;
    bool is_finished =
        handle->is_idle_reader && call->offset + call->size >= call->inode->shown.size;
    give_spans_back(call);
    call_free(call);
    if (is_finished)
        handle_close_reader(km, handle);
}

static void send_bytes(struct call *call)
{
    const struct vfs_span *on_disk = span_on_disk(call);
    call->work = (struct work){ send_spans, .done = after_sending };
    if (on_disk || call->read.done > COPIED_ON_LOOP_MAX) {
        thread_pool_submit(on_disk ? on_disk->threads : call->km->copiers, &call->work);
    } else {
        send_spans(&call->work);
        after_sending(&call->work);
    }
}

/* The next open is to find what the name shows now. */
static void fail_read(struct call *call, const struct vfs_result *result)
{
    give_spans_back(call);
    if (result->error == -ESTALE || result->error == -ENOENT)
        notice_lost_name(call->km, call->inode);
    call_end_with_result(call, result);
}

static call_step take_span;

/* The kernel takes a short reply for the end of the file. */
static void borrow_next(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        fail_read(call, result);
    else if (call->read.done == call->size)
        send_bytes(call);
    else if (call->read.span_count == SPANS_MAX)
        fail_read(call, &(struct vfs_result){ -EIO, .why = "a read came in too many pieces" });
    else
        vfs_borrow(call->handle->file, call_then(call, take_span), call->offset + call->read.done,
                   call->size - call->read.done, false);
}

/* The pages of an inode must all be of one identity. */
static void take_span(struct call *call, const struct vfs_result *result)
{
    struct vfs_span *span = result->error == 0 ? result->span : NULL;
    if (span) {
        call->read.spans[call->read.span_count++] = span;
        call->read.done += span->size;
    }
    if (result->error == 0 && !handle_writes(call->handle) &&
        result->identity != call->inode->identity)
        fail_read(call, &(struct vfs_result){ -ESTALE, .why = "" });
    else if (result->error == 0 && !span)
        send_bytes(call);
    else
        borrow_next(call, result);
}

/* All opens of an inode fill the same pages. Only a writer is sure to see every change. */
void serve_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct kernel_mount *km = call->km;
    struct handle *handle = info->fh
                                ? handle_with(call->inode, R_OK | W_OK) ?: handle_of(km, info->fh)
                                : handle_for_reading(km, call->inode);
    call->offset = (uint64_t)offset;
    call->size = size;
    if (handle)
        call_use_handle(call, handle, borrow_next);
    else
        call_end(call, -ENFILE);
}

static void after_writing(struct call *call, const struct vfs_result *result)
{
    if (call->handle->file)
        closing_note_write(call);
    if (result->error < 0) {
        call_end_with_result(call, result);
        return;
    }
    fuse_reply_write(call->request, call->size);
    call_free(call);
}

static void write_bytes(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_write(call->handle->file, call_then(call, after_writing), call->data, call->size,
                  call->offset);
}

static void write_in_place(struct call *call, const struct vfs_result *result)
{
    if (result->error == 0)
        call->handle->flags &= ~O_APPEND;
    write_bytes(call, result);
}

/* The kernel's offset is where it takes the file to end. */
static void append_unless_done(struct call *call, const struct vfs_result *result)
{
    if (result->error == 0 && (uint64_t)result->st.st_size == call->offset + call->size)
        after_writing(call, result);
    else
        write_bytes(call, result);
}

/* A file that was opened to append is written in place through a mapping, or after F_SETFL. From
 * then on its appends too go where the kernel says. */
static void start_writing(struct call *call, const struct vfs_result *result)
{
    bool appends = result->error == 0 && call->handle->flags & O_APPEND;
    if (appends && (call->info.writepage || !(call->info.flags & O_APPEND)))
        vfs_stop_appending(call->handle->file, call_then(call, write_in_place));
    else if (appends && call->is_resent)
        vfs_getattr(call->handle->file, call_then(call, append_unless_done));
    else
        write_bytes(call, result);
}

/* The writer's user decides whether a setuid bit is cleared. */
void serve_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                 struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct kernel_mount *km = call->km;
    if (size > COPIED_ON_LOOP_MAX) {
        call->buffer = km->message;
        call->data = data;
        km->message = NULL;
    } else {
        call->data = call->buffer = memcpy(xmalloc(size + 1), data, size);
    }
    call->info = *info;
    call->size = size;
    call->offset = (uint64_t)offset;
    if (!info->writepage && call->inode->shown.mode & (S_ISUID | S_ISGID))
        call_take_caller(call);
    call_use_handle(call, handle_of(km, info->fh), start_writing);
}

static void after_extending(struct call *call, const struct vfs_result *result)
{
    closing_note_write(call);
    call_end_with_result(call, result);
}

static void extend(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0 || (uint64_t)result->st.st_size >= call->size)
        call_end_with_result(call, result);
    else
        vfs_truncate(call->handle->file, call_then(call, after_extending), call->size);
}

static void find_size(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_getattr(call->handle->file, call_then(call, extend));
}

/* Room is granted as it is written, so this only lengthens the file. */
void serve_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                     struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    call->size = mode == FALLOC_FL_KEEP_SIZE ? 0 : (uint64_t)offset + (uint64_t)length;
    if (mode & ~FALLOC_FL_KEEP_SIZE)
        call_end(call, -EOPNOTSUPP);
    else
        call_use_handle(call, handle_of(call->km, info->fh), find_size);
}

static void sync_file(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_fsync(call->handle->file, call_then(call, call_end_with_result));
}

/* As on a disk, a sync through any open of the file covers what the others have written. */
void serve_fsync(fuse_req_t request, fuse_ino_t id, int only_data UNUSED,
                 struct fuse_file_info *info)
{
    struct call *call = call_new(request, id, NULL);
    struct handle *own = handle_of(call->km, info->fh);
    call_use_handle(call, handle_writes(own) ? own : handle_with(call->inode, W_OK) ?: own,
                    sync_file);
}
