#include "daemon/vfs/getattr.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/known.h"
#include "daemon/vfs/stat.h"
#include "daemon/vfs/version.h"

static void keep_staged(struct op *op)
{
    if (op->result.error == 0 && op->file->fd < 0)
        op->file->fd = op->fd;
    else if (op->result.error == 0)
        close(op->fd);
    op->resume(op);
}

/* A reader sees what this node appends to its file or changes in place, but a file that was
 * replaced keeps its version. The identity tells the two apart. This leaves in `entry` what the
 * overlay has under the file's name. */
static void follow_local_changes(void *context)
{
    struct op *op = context;
    struct vfs *vfs = op->vfs;
    struct vfs_file *file = op->file;
    if (!vfs->policy) {
        op_finish(op, -ECANCELED);
        return;
    }
    if (vfs->writer && file->fd < 0 && writer_lookup(vfs->writer, op->key, &op->entry, NULL) < 0) {
        writer_await(vfs->writer, follow_local_changes, op);
        return;
    }
    const struct attr *attr = &op->entry.attr;
    bool is_same_file = op->entry.kind != OVERLAY_NOTHING && attr->identity == file->identity;
    if (is_same_file && op->entry.kind == OVERLAY_STAGED) {
        op->path = writer_staged_path(vfs->writer, attr->version);
        op_on_disk(op, op_open_staged, keep_staged);
        return;
    }
    const struct record *uploaded =
        is_same_file && op->entry.kind == OVERLAY_METACOPY
            ? fetch_record(half_for_name(vfs, op->key)->fetcher, op->key, attr->version)
            : NULL;
    if (uploaded) {
        file->entry = (struct overlay_entry){ .attr = record_attr(uploaded) };
        free(file->source_key);
        file->source_key = xstrdup(op->key);
    }
    op->resume(op);
}

static int describe_staged(struct op *op)
{
    struct stat st;
    struct xattr_meta meta;
    if (fstat(op->file->fd, &st) < 0 ||
        fgetxattr(op->file->fd, XATTR_META_NAME, &meta, sizeof meta) < 0)
        return -errno;
    op->entry = overlay_staged_entry(&st, &meta);
    return 0;
}

static void give_attributes(struct op *op)
{
    if (op->result.error < 0)
        op_finish_with_result(op);
    else
        op_finish_with_stat(op);
}

/* Attributes that were set under the file's name count while that name still shows this file. */
static void describe(struct op *op)
{
    const struct overlay_entry *opened = &op->file->entry;
    if (op->file->fd >= 0) {
        op_on_disk(op, describe_staged, give_attributes);
        return;
    }
    if (op->entry.kind == OVERLAY_STAGED || !overlay_holds_for(&op->entry, &opened->attr))
        op->entry = *opened;
    op->entry.attr.size = opened->attr.size;
    op_finish_with_stat(op);
}

void op_follow_file(struct op *op, op_step *then)
{
    op->resume = then;
    follow_local_changes(op);
}

static void describe_with_version(struct op *op)
{
    op_follow_file(op, describe);
}

void vfs_getattr(struct vfs_file *file, const struct vfs_call *call)
{
    op_take_version(op_on_file(file, call), describe_with_version);
}
