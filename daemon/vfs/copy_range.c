/* daemon/vfs/copy_range.c: copies bytes from one open file to another. */
#include "base/alloc.h"
#include "daemon/vfs/file.h"

#define KERNEL_STEP (64 * MiB) /* room is reserved for one step at a time */

struct range_copy {
    struct vfs_file *from;
    uint64_t offset, asked;
    char buffer[];
};

static op_step copy_next;

static void after_writing(struct op *op)
{
    const struct range_copy *copy = op->state;
    op->done_size += op->result.error < 0 ? 0 : op->result.size;
    if (op->result.size < copy->asked)
        op->size = op->done_size;
    copy_next(op);
}

static void after_reading(struct op *op)
{
    const struct range_copy *copy = op->state;
    struct vfs_call call = op_call(op, after_writing);
    if (op->result.error < 0)
        op_finish_with_result(op);
    else
        vfs_write(op->file, &call, copy->buffer, op->result.size, op->offset + op->done_size);
}

static bool is_for_kernel(const struct vfs_file *to, const struct vfs_file *from)
{
    return from->fd >= 0 && !(to->flags & O_APPEND);
}

static void copy_next(struct op *op)
{
    struct range_copy *copy = op->state;
    uint64_t done = op->done_size;
    if (op->result.error < 0 || done == op->size) {
        op->result.size = done;
        op_finish_with_result(op);
    } else if (is_for_kernel(op->file, copy->from)) {
        struct vfs_call call = op_call(op, after_writing);
        copy->asked = MIN(op->size - done, KERNEL_STEP);
        file_write_from(op->file, &call, op->offset + done, copy->from->fd, copy->offset + done,
                        copy->asked);
    } else {
        struct vfs_call call = op_call(op, after_reading);
        copy->asked = MIN(op->size - done, BLOCK_SIZE);
        vfs_read(copy->from, &call, copy->buffer, copy->asked, copy->offset + done);
    }
}

void vfs_copy_range(struct vfs_file *file, const struct vfs_call *call, uint64_t offset,
                    struct vfs_file *from, uint64_t from_offset, uint64_t size)
{
    struct op *op = op_on_file(file, call);
    struct range_copy *copy = op->state =
        xmalloc(sizeof *copy + (is_for_kernel(file, from) ? 0 : MIN(size, BLOCK_SIZE)));
    *copy = (struct range_copy){ from, .offset = from_offset };
    op->offset = offset;
    op->size = size;
    copy_next(op);
}
