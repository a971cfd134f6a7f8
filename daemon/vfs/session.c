#include "daemon/vfs/session.h"

#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/file.h"

void vfs_save(const struct vfs_file *file, struct vfs_saved_file *saved)
{
    uint64_t read_id = file->entry.kind == OVERLAY_STAGED ? file->entry.attr.version : 0;
    *saved = (struct vfs_saved_file){ file->staged_id ?: read_id, file->handle, file->identity,
                                      file->history };
}

void vfs_suspend(struct vfs_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->vfs->references--;
    free(file->key);
    free(file->source_key);
    free(file);
}

static void give_file(struct op *op)
{
    int err = op->result.error;
    op->result = (struct vfs_result){ .file = op->file };
    if (err == 0)
        op->file->fd = op->fd;
    else
        vfs_suspend(op->file);
    op_finish(op, err == -ENODATA ? -ESTALE : err);
}

/* It has no budget, and an upload may be reading any of its bytes. */
void vfs_resume(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags,
                const struct vfs_saved_file *saved)
{
    struct op *op = op_start(vfs, call, key, 0);
    if (!op)
        return;
    op->file = NEW(struct vfs_file);
    *op->file = (struct vfs_file){
        .vfs = vfs,
        .flags = flags,
        .key = xstrdup(key),
        .source_key = xstrdup(key),
        .entry = { OVERLAY_STAGED, .attr = { .version = saved->staged_id, .kind = ENTRY_FILE } },
        .identity = saved->identity,
        .has_version = true,
        .fd = -1,
        .staged_id = saved->handle ? saved->staged_id : 0,
        .handle = saved->handle,
        .frozen = UINT64_MAX,
        .history = saved->history,
    };
    vfs->references++;
    op->open.flags = flags;
    op->path = writer_staged_path(vfs->writer, saved->staged_id);
    op_on_disk(op, op_open_staged, give_file);
}

void vfs_flush(struct vfs_file *file, const struct vfs_call *call, bool is_killed)
{
    file_close_but_stay(file, call, is_killed ? MUTATION_KILLED : 0);
}

void vfs_use_as_output(struct vfs_file *file, const struct vfs_call *call)
{
    op_mutate_file(op_on_file(file, call), (struct mutation){ .op = MUTATION_AS_OUTPUT },
                   op_finish_with_result);
}

static void drop_append_flag(struct op *op)
{
    struct vfs_file *file = op->file;
    if (op->result.error == 0) {
        fcntl(file->fd, F_SETFL, 0);
        file->flags &= ~O_APPEND;
        file->frozen = 0;
    }
    op_finish_with_result(op);
}

/* As for a mapping, the writer stops counting on the bytes that are there. */
void vfs_stop_appending(struct vfs_file *file, const struct vfs_call *call)
{
    op_mutate_file(op_on_file(file, call),
                   (struct mutation){ MUTATION_COPY_ON_WRITE, .flags = MUTATION_MAPS },
                   drop_append_flag);
}
