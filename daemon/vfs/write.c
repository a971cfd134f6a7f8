/* daemon/vfs/write.c: changes an open file, as ipc/mutation.h asks of every writer process. Before
 * it touches bytes that an upload reads, it has the writer copy them, and before it uses more room
 * than it was granted, it asks for more. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/vfs/activity.h"
#include "daemon/vfs/file.h"

struct copy_source {
    int fd; /* of a staged file */
    uint64_t offset;
};

static void end_change(struct op *op)
{
    struct vfs_file *file = op->file;
    LIST_TAKE_OUT(file->changes, op);
    struct op *next = file->changes;
    op->result.size = op->done_size;
    activity_count(op->vfs, op->call.job, COUNTER_written_bytes, op->done_size);
    op_finish_with_result(op);
    if (next)
        next->resume(next);
}

static void queue_change(struct op *op, op_step *start)
{
    op->resume = start;
    DL_APPEND(op->file->changes, op);
    if (op->file->changes == op)
        start(op);
}

static void after_sync(struct op *op)
{
    bool only_appends = op->file->frozen == UINT64_MAX;
    op->file->frozen = op->result.error < 0 || only_appends ? UINT64_MAX : op->answer.frozen;
    end_change(op);
}

static void sync_file(struct op *op)
{
    uint32_t flags = op->file->history | MUTATION_ALONE;
    op_mutate_file(op, (struct mutation){ MUTATION_SYNC, .flags = flags }, after_sync);
}

/* A save that was refused some bytes must not replace a whole object, so the writer is told. */
static void after_io(struct op *op)
{
    int err = op->result.error;
    if (err == 0)
        op->file->history |= MUTATION_HAS_WRITTEN;
    if (err == -ENOSPC || err == -EDQUOT || err == -EFBIG || err == -EIO)
        op->file->history |= MUTATION_REFUSED;
    if (err == 0 && op->file->flags & O_DSYNC)
        sync_file(op);
    else
        end_change(op);
}

static int copy_bytes(struct op *op)
{
    const struct copy_source *from = op->state;
    off_t in = (off_t)from->offset, out = (off_t)op->offset;
    ssize_t size = 1;
    for (op->done_size = 0; op->done_size < op->size && size > 0; op->done_size += (uint64_t)size)
        if ((size = copy_file_range(from->fd, &in, op->file->fd, &out, op->size - op->done_size,
                                    0)) < 0)
            return -errno;
    return 0;
}

static int change_bytes(struct op *op)
{
    if (op->state)
        return copy_bytes(op);
    if (!op->buffer)
        return ftruncate(op->file->fd, (off_t)op->offset) < 0 ? -errno : 0;
    int err = pwrite_fully(op->file->fd, op->buffer, op->size, op->offset);
    op->done_size = err < 0 ? 0 : op->size;
    return err;
}

/* A truncation has no buffer, and cuts off all after its offset. */
static bool meets_spilled_bytes(const struct op *op)
{
    const struct vfs_file *file = op->file;
    bool truncates = !op->buffer && !op->state;
    return op->offset < file->freed_to && (truncates || op->offset + op->size > file->freed_from);
}

static op_step reserve;

static void after_reserving(struct op *op)
{
    struct vfs_file *file = op->file;
    if (op->result.error == 0 && op->answer.freed_to > file->freed_to) {
        file->freed_from = op->answer.freed_from;
        file->freed_to = op->answer.freed_to;
        file->budget = 0;
        reserve(op);
        return;
    }
    if (op->result.error == 0 && meets_spilled_bytes(op))
        op->result.error = error_set(&op->why, -EIO,
                                     "that range has spilled to the source, and cannot be changed; "
                                     "give the first disk tier room for the whole file");
    file->budget = op->result.error < 0 ? 0 : op->answer.budget - MIN(op->size, op->answer.budget);
    if (op->result.error < 0)
        after_io(op);
    else
        op_on_disk(op, change_bytes, after_io);
}

/* Nothing can read through a file that is open for writing alone, so it may spill. */
static void reserve(struct op *op)
{
    const struct vfs_file *file = op->file;
    struct mutation mutation = { MUTATION_RESERVE,
                                 (file->flags & O_ACCMODE) == O_WRONLY ? MUTATION_MAY_SPILL : 0,
                                 .guarded = file->freed_to, .length = op->size,
                                 op->offset + op->size };
    op->answer.budget = file->budget;
    if (op->result.error == 0 && file->budget < op->size)
        op_mutate_file(op, mutation, after_reserving);
    else
        after_reserving(op);
}

static void after_copying(struct op *op)
{
    if (op->result.error == 0)
        op->file->frozen = 0;
    reserve(op);
}

static void copy_if_frozen(struct op *op)
{
    bool empties =
        !op->buffer && !op->state && op->offset == 0 && !(op->file->history & MUTATION_HAS_WRITTEN);
    struct mutation mutation = { MUTATION_COPY_ON_WRITE, .flags = empties ? MUTATION_EMPTIES : 0 };
    if (op->offset < op->file->frozen || empties)
        op_mutate_file(op, mutation, after_copying);
    else
        reserve(op);
}

static int find_end(struct op *op)
{
    struct stat st;
    if (fstat(op->file->fd, &st) < 0)
        return -errno;
    op->offset = (uint64_t)st.st_size;
    return 0;
}

static void append(struct op *op)
{
    op_on_disk(op, find_end, reserve);
}

static bool is_open_for_writing(const struct vfs_file *file)
{
    return file->staged_id && file->flags & O_ACCMODE;
}

void vfs_write(struct vfs_file *file, const struct vfs_call *call, const void *buffer, size_t size,
               uint64_t offset)
{
    struct op *op = op_on_file(file, call);
    op->buffer = (char *)buffer;
    op->size = size;
    op->offset = offset;
    if (!is_open_for_writing(file) || size == 0)
        op_finish(op, is_open_for_writing(file) ? 0 : -EBADF);
    else
        queue_change(op, file->flags & O_APPEND ? append : copy_if_frozen);
}

void file_write_from(struct vfs_file *file, const struct vfs_call *call, uint64_t offset, int fd,
                     uint64_t from_offset, uint64_t size)
{
    struct op *op = op_on_file(file, call);
    struct copy_source *from = op->state = NEW(struct copy_source);
    *from = (struct copy_source){ fd, from_offset };
    op->size = size;
    op->offset = offset;
    if (is_open_for_writing(file))
        queue_change(op, copy_if_frozen);
    else
        op_finish(op, -EBADF);
}

static void after_linking(struct op *op)
{
    struct vfs_file *file = op->file;
    if (op->result.error < 0) {
        end_change(op);
        return;
    }
    free(file->key);
    file->key = xstrdup(op->key);
    sync_file(op);
}

static void link_file(struct op *op)
{
    op_mutate_file(op, op->mutation, after_linking);
}

void vfs_commit(struct vfs_file *file, const struct vfs_call *call, const char *key,
                const struct vfs_commit *commit)
{
    struct op *op = op_start(file->vfs, call, key, R_OK | W_OK);
    if (!op)
        return;
    uint32_t how = commit->must_be_new ? 0 : commit->old ? MUTATION_IF_SAME : MUTATION_REPLACES;
    op->file = file;
    op->mutation = (struct mutation){
        MUTATION_LINK,
        how | MUTATION_ALONE | (commit->makes_parents ? MUTATION_IMPLIES_PARENTS : 0),
        .attributes = commit->old ? *commit->old : (struct attr){ 0 },
    };
    if (is_open_for_writing(file))
        queue_change(op, link_file);
    else
        op_finish(op, -EBADF);
}

static void set_attributes(struct op *op)
{
    op_mutate_file(op, op->mutation, end_change);
}

/* An object that is only read is known to the writer by its name alone. */
void vfs_fsetattr(struct vfs_file *file, const struct vfs_call *call, const struct attr *attr,
                  uint32_t fields)
{
    struct op *op = op_on_file(file, call);
    op->mutation =
        (struct mutation){ MUTATION_SET, fields | MUTATION_NO_FOLLOW, .attributes = *attr };
    if (file->staged_id) {
        queue_change(op, set_attributes);
        return;
    }
    if (file->entry.kind == OVERLAY_STAGED)
        op->mutation.file = file->entry.attr.version;
    op_mutate(op, op->mutation, op_finish_with_result);
}

/* It reserves one byte, so that the writer counts this open among those that have written. */
void vfs_truncate(struct vfs_file *file, const struct vfs_call *call, uint64_t size)
{
    struct op *op = op_on_file(file, call);
    op->size = 1;
    op->offset = size;
    if (is_open_for_writing(file))
        queue_change(op, copy_if_frozen);
    else
        op_finish(op, file->flags & O_PATH ? -EBADF : -EINVAL);
}

/* With no staged file, as for a directory, it makes the changes to names last. */
void vfs_fsync(struct vfs_file *file, const struct vfs_call *call)
{
    struct op *op = op_on_file(file, call);
    const struct vfs *vfs = file->vfs;
    if (file->staged_id)
        queue_change(op, sync_file);
    else if (vfs->policy && vfs->posix.is_writable && vfs_rights(vfs, call->caller) & W_OK)
        op_mutate(op, (struct mutation){ .op = MUTATION_SYNC }, op_finish_with_result);
    else
        op_finish(op, 0);
}

static void close_but_stay(struct op *op)
{
    op->mutation.flags |= op->file->history | MUTATION_STAYS | MUTATION_ALONE;
    op_mutate_file(op, op->mutation, after_sync);
}

void file_close_but_stay(struct vfs_file *file, const struct vfs_call *call, uint32_t flags)
{
    struct op *op = op_on_file(file, call);
    op->mutation = (struct mutation){ MUTATION_CLOSE, .flags = flags };
    queue_change(op, close_but_stay);
}
