#include "daemon/vfs/stat.h"

#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/file.h"
#include "daemon/vfs/known.h"
#include "daemon/vfs/lookup.h"

/* An old time, or none, is better than a stat that fails because the source is down. */
static void give_stat(struct op *op)
{
    struct vfs_result *result = &op->result;
    bool is_redirect = op->entry.kind == OVERLAY_REDIRECT && op->source;
    const char *source = op->file ? op->file->source_key : is_redirect ? op->source : op->key;
    *result = (struct vfs_result){ .attr = op->entry.attr, .entry = &op->entry };
    known_facts(op->vfs, op->key, source, &op->entry, &result->facts, op->tag);
    known_stat(op->vfs, op->key, &op->entry, &result->st);
    result->is_closed = op->vfs->policy && !op->file && known_is_closed(op->vfs, op->key);
    result->key = is_redirect ? op->source : NULL;
    result->data = op->state;
    result->size = op->state ? strlen(op->state) : 0;
    op_finish(op, 0);
}

void op_finish_with_stat(struct op *op)
{
    const struct vfs *vfs = op->vfs;
    struct stat st;
    posix_stat_entry(&vfs->posix, 0, &op->entry, &st);
    if (vfs->policy && posix_needs_directory_time(&vfs->posix, &st) && *op->key &&
        known_record(vfs, op->key) && !known_time(vfs, op->key, metadata_ttl(vfs->open->metadata)))
        op_fill(op, op->key, (struct vfs_fill){ .kind = VFS_FILL_DIRECTORY_TIME }, give_stat);
    else
        give_stat(op);
}

int stat_staged_file(const char *path, struct overlay_entry *entry)
{
    struct stat st;
    if (stat(path, &st) < 0)
        return -errno;
    entry->attr.size = (uint64_t)st.st_size;
    entry->attr.atime_ns = time_in_ns(st.st_atim);
    entry->attr.mtime_ns = time_in_ns(st.st_mtim);
    entry->inode = st.st_ino;
    entry->blocks = (uint64_t)st.st_blocks;
    return 0;
}

static int stat_staged(struct op *op)
{
    return stat_staged_file(op->path.text, &op->entry);
}

static op_step stat_entry;

static void after_stat(struct op *op)
{
    if (op_may_retry(op))
        op_look_up(op, VFS_FILL_ENTRY, stat_entry);
    else if (op->result.error < 0)
        op_finish_with_result(op);
    else
        give_stat(op);
}

static void stat_entry(struct op *op)
{
    int err = op->result.error < 0 ? op->result.error : op_permits(op, op->rights);
    if (err < 0) {
        op->result = (struct vfs_result){ 0 };
        if (err == -ENOENT)
            op->result.fresh_for = known_absent_for(op->vfs, op->key);
        op_finish(op, err);
    } else if (op->entry.kind == OVERLAY_STAGED) {
        op->path = writer_staged_path(op->vfs->writer, op->entry.attr.version);
        op_on_disk(op, stat_staged, after_stat);
    } else {
        op_finish_with_stat(op);
    }
}

static void start_access(struct op *op, enum vfs_fill_kind kind, int mode)
{
    if (!op)
        return;
    op->rights = mode;
    op_look_up(op, kind, stat_entry);
}

void vfs_access(struct vfs *vfs, const struct vfs_call *call, const char *key, int mode)
{
    start_access(op_start(vfs, call, key, R_OK), VFS_FILL_ENTRY, mode);
}

void vfs_access_object(struct vfs *vfs, const struct vfs_call *call, const char *key, int mode)
{
    start_access(op_start(vfs, call, key, R_OK), VFS_FILL_OBJECT, mode);
}

void vfs_lookup(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    vfs_access(vfs, call, key, F_OK);
}

/* Keeps the target of the op's entry as its `state`, if that is known. */
static bool take_target(struct op *op)
{
    if (op->entry.kind == OVERLAY_LINK) {
        op->state = xstrdup(op->source);
        return true;
    }
    const char *key = op->entry.kind == OVERLAY_REDIRECT ? op->source : op->key;
    const struct record *record = known_record(op->vfs, key);
    const struct index *ix = metadata_index(half_for_name(op->vfs, key)->metadata);
    const char *target = record ? record_link_target(ix, record) : NULL;
    if (target && record->version == op->entry.attr.version)
        op->state = xstrndup(target, record->link_length);
    return op->state != NULL;
}

static op_step read_link;

static void after_fetching_target(struct op *op)
{
    int err = op->result.error;
    if (err < 0 && err != -EINVAL && err != -ENOENT)
        op_finish_with_result(op);
    else
        op_look_up(op, VFS_FILL_ENTRY, read_link);
}

static void read_link(struct op *op)
{
    op->result.attr.kind = op->entry.attr.kind;
    if (op->result.error < 0 || op->entry.attr.kind != ENTRY_LINK)
        op_finish(op, op->result.error < 0 ? op->result.error : -EINVAL);
    else if (take_target(op))
        give_stat(op);
    else if (op->tries++ == VERSION_TRIES_MAX)
        op_finish(op, -ESTALE);
    else
        op_fill(op, op->entry.kind == OVERLAY_REDIRECT ? op->source : op->key,
                (struct vfs_fill){ VFS_FILL_LINK, .version = op->entry.attr.version },
                after_fetching_target);
}

void vfs_readlink(struct vfs *vfs, const struct vfs_call *call, const char *key)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (op)
        op_look_up(op, VFS_FILL_ENTRY, read_link);
}
