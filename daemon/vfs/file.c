/* daemon/vfs/file.c: opens and releases files. */
#include "daemon/vfs/file.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/sys.h"
#include "daemon/vfs/lookup.h"

struct op *op_on_file(struct vfs_file *file, const struct vfs_call *call)
{
    struct op *op = op_new(file->vfs, call, file->key);
    op->lookup.is_unchecked = true;
    op->file = file;
    return op;
}

void op_mutate_file(struct op *op, struct mutation mutation, op_step *then)
{
    mutation.file = op->file->staged_id;
    mutation.handle = op->file->handle;
    op_mutate(op, mutation, then);
}

int op_open_staged(struct op *op)
{
    int flags = (op->open.flags & (O_ACCMODE | O_APPEND)) | O_NOFOLLOW | O_CLOEXEC;
    op->fd = (int)TEMP_FAILURE_RETRY(open(op->path.text, flags));
    if (op->fd < 0)
        return -errno;
    if ((flags & O_ACCMODE) != O_RDONLY || !overlay_announce_reader(op->fd))
        return 0;
    close(op->fd);
    return -ENODATA;
}

static void make_file(struct op *op, const char *source_key)
{
    const struct attr *attr = &op->entry.attr;
    uint64_t key_hash = index_hash(source_key, strlen(source_key));
    op->file = NEW(struct vfs_file);
    *op->file = (struct vfs_file){
        .vfs = op->vfs,
        .flags = op->open.flags,
        .key = xstrdup(op->key),
        .source_key = xstrdup(source_key),
        .entry = op->entry,
        .identity = attr->identity ? attr->identity : identity_of(key_hash, attr->version),
        .fd = -1,
    };
    op->vfs->references++;
}

static void give_file(struct op *op)
{
    activity_count(op->vfs, op->call.job,
                   op->file->flags & O_ACCMODE ? COUNTER_write_opens : COUNTER_opens, 1);
    op->result = (struct vfs_result){ .identity = op->file->identity, .file = op->file };
    op_finish(op, 0);
}

/* Finishes with the first error that the op met. */
static void free_file(struct op *op)
{
    op->vfs->references--;
    free(op->file->key);
    free(op->file->source_key);
    free(op->file);
    op_finish(op, op->open.error < 0 ? op->open.error : op->result.error);
}

static void after_opening_for_writer(struct op *op)
{
    op->file->fd = op->fd;
    if ((op->open.error = op->result.error) == 0)
        give_file(op);
    else
        op_mutate_file(op, (struct mutation){ MUTATION_CLOSE, .flags = MUTATION_FAILED },
                       free_file);
}

static void after_staging(struct op *op)
{
    struct vfs_file *file = op->file;
    if (op->result.error < 0) {
        free_file(op);
        return;
    }
    file->staged_id = op->answer.file;
    file->budget = op->answer.budget;
    /* Others may have published what is there, which only an appender is sure to leave alone. */
    file->frozen = file->flags & O_APPEND ? UINT64_MAX : 0;
    op->path = writer_staged_path(op->vfs->writer, file->staged_id);
    op_on_disk(op, op_open_staged, after_opening_for_writer);
}

static void ask_writer(struct op *op)
{
    if (op->result.error < 0) {
        op_finish_with_result(op);
        return;
    }
    make_file(op, op->key);
    op->file->handle = op->call.token ?: random_id();
    op_mutate_file(op, op->mutation, after_staging);
}

/* If the daemon dies, this lock goes, and the next one sees that the writer was killed. */
static int take_process_lock(struct op *op)
{
    int none = -1, fd = open(op->path.text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err =
        sys_lock_range(fd, F_OFD_SETLK, F_RDLCK, overlay_process_byte(op->vfs->process_id), 1);
    if (err < 0 || !atomic_compare_exchange_strong(&op->vfs->process_lock, &none, fd))
        close(fd);
    return err;
}

static void stage(struct op *op)
{
    op->result.error = op->open.error = 0;
    if (op->vfs->process_lock >= 0 || op->call.process_id) {
        ask_writer(op);
        return;
    }
    op->path = writer_lock_path(op->vfs->writer);
    op_on_disk(op, take_process_lock, ask_writer);
}

static op_step decide;

static void after_upload(struct op *op)
{
    if (op->result.error < 0)
        op_finish_with_result(op);
    else
        op_look_up(op, VFS_FILL_ENTRY, decide);
}

static void after_opening_for_reader(struct op *op)
{
    if (op->result.error == -ENODATA) {
        op_mutate(op, (struct mutation){ MUTATION_AWAIT_UPLOAD, .file = op->entry.attr.version },
                  after_upload);
    } else if (op_may_retry(op)) {
        op_look_up(op, VFS_FILL_ENTRY, decide);
    } else if (op->result.error < 0) {
        op_finish_with_result(op);
    } else {
        make_file(op, op->key);
        op->file->fd = op->fd;
        give_file(op);
    }
}

static void act(struct op *op, int action)
{
    if (action == OPEN_LOOK_UP) {
        op_look_up(op, posix_open_is_plain(op->open.flags) ? VFS_FILL_OPEN : VFS_FILL_ENTRY,
                   decide);
    } else if (action == OPEN_STAGE) {
        stage(op);
    } else if (action < 0 || (action = op_permits(op, posix_open_rights(op->open.flags))) < 0) {
        op_finish(op, action);
    } else if (op->entry.kind == OVERLAY_STAGED) {
        op->path = writer_staged_path(op->vfs->writer, op->entry.attr.version);
        op_on_disk(op, op_open_staged, after_opening_for_reader);
    } else {
        make_file(op, op->entry.kind == OVERLAY_REDIRECT ? op->source : op->key);
        give_file(op);
    }
}

static void decide_with_parent(struct op *op)
{
    op->open.parent_error = op->result.error;
    act(op, posix_open_finish(&op->open));
}

static void decide(struct op *op)
{
    op->open.error = op->result.error;
    op->open.attr = &op->entry.attr;
    if (posix_open_needs_parent(&op->open))
        op_look_up_parent(op, op->key, decide_with_parent);
    else
        act(op, posix_open_finish(&op->open));
}

static void open_file(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags,
                      mode_t mode)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (!op)
        return;
    op->open = (struct open_facts){ posix_open_flags(flags), vfs->posix.is_writable,
                                    .may_write = vfs_rights(vfs, call->caller) & W_OK };
    op->mutation = (struct mutation){
        MUTATION_OPEN, .open_flags = op->open.flags,
        .attributes = { .mode = mode & 07777, call->caller->uid, call->caller->gid }
    };
    act(op, posix_open_begin(&op->open));
}

void vfs_open(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags)
{
    open_file(vfs, call, key, flags & ~O_CREAT, S_IRUSR | S_IWUSR);
}

void vfs_create(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags,
                mode_t mode)
{
    open_file(vfs, call, key, flags | O_CREAT, mode);
}

/* The writer takes the key of such a file for its directory, and the other for its future name. */
void vfs_create_unnamed(struct vfs *vfs, const struct vfs_call *call, const char *key, mode_t mode)
{
    char *directory = xstrndup(key, path_parent_length(key, strlen(key)));
    struct op *op = op_start(vfs, call, directory, R_OK | W_OK);
    free(directory);
    if (!op)
        return;
    op->other_key = xstrdup(key);
    op->open.flags = O_TMPFILE | O_RDWR;
    op->mutation = (struct mutation){
        MUTATION_OPEN, MUTATION_IMPLIES_PARENTS, .open_flags = op->open.flags,
        .attributes = { .mode = mode & 07777, call->caller->uid, call->caller->gid }
    };
    stage(op);
}

int vfs_staged_fd(const struct vfs_file *file)
{
    return file->fd;
}

static int close_staged(struct op *op)
{
    return close(op->file->fd) < 0 ? -errno : 0;
}

static void sign_off(struct op *op)
{
    op->open.error = op->result.error;
    if (op->file->staged_id)
        op_mutate_file(op, (struct mutation){ MUTATION_CLOSE, .flags = op->file->history },
                       free_file);
    else
        free_file(op);
}

/* The descriptor is closed first, so that the writer finds the file closed and need not copy it. */
void vfs_release(struct vfs_file *file, const struct vfs_call *call)
{
    struct op *op = op_on_file(file, call);
    if (file->fd >= 0)
        op_on_disk(op, close_staged, sign_off);
    else
        free_file(op);
}
