/* daemon/vfs/client_fill.c: a fill for a client that reads the shared memory itself. Such a client
 * names the key in the source, and is held to the modes only where it asks for something closed. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/fill.h"
#include "daemon/vfs/lookup.h"

/* The op's key is the name that shows the object, its `other_key` the one in the source, and its
 * `state` the request. */
static struct op *start_op(struct vfs *vfs, const struct vfs_call *call, const char *key,
                           const struct vfs_fill *request)
{
    struct error_text why;
    int err = vfs_admit(vfs, call->caller, key, R_OK, &why);
    if (err < 0) {
        vfs_fail(call, err, &why);
        return NULL;
    }
    struct op *op = op_new(vfs, call, vfs->writer ? writer_shown_key(vfs->writer, key) : key);
    op->state = memcpy(xmalloc(sizeof *request), request, sizeof *request);
    op->other_key = xstrdup(key);
    return op;
}

/* A file stays readable through an open descriptor after its owner has taken that right away. */
static int check_reader(const struct op *op)
{
    const struct vfs_fill *fill = op->state;
    struct stat st;
    posix_stat_entry(&op->vfs->posix, 0, &op->entry, &st);
    bool is_of_key = op->entry.kind != OVERLAY_REDIRECT || text_same(op->source, op->other_key);
    if (!is_of_key || (fill->version && op->entry.kind != OVERLAY_STAGED &&
                       fill->version != op->entry.attr.version))
        return -ESTALE;
    return st.st_uid == op->call.caller->uid ? 0
                                             : op_permits(op, S_ISDIR(st.st_mode) ? X_OK : R_OK);
}

static void fill_if_permitted(struct op *op)
{
    const struct vfs_fill *fill = op->state;
    int err = op->result.error;
    if (err == 0)
        err = check_reader(op);
    else if (fill->version && (err == -ENOENT || err == -ENOTDIR))
        err = -ESTALE;
    if (err < 0) {
        op->result = (struct vfs_result){ 0 };
        op_finish(op, err);
    } else {
        op_fill(op, op->other_key, *fill, op_finish_with_result);
    }
}

static void after_open_fill(struct op *op)
{
    struct vfs_fill *fill = op->state;
    if (op->result.error != ERROR_CLOSED) {
        op_finish_with_result(op);
        return;
    }
    fill->kind = VFS_FILL_BYTES;
    op_look_up(op, VFS_FILL_ENTRY, fill_if_permitted);
}

bool vfs_fill(struct vfs *vfs, const struct vfs_call *call, const char *key,
              const struct vfs_fill *request)
{
    bool reads = request->kind == VFS_FILL_RANGE || request->kind == VFS_FILL_BYTES;
    if (!request->is_own && !(reads && vfs->closed->metadata))
        return fill_start(vfs, call, key, request, false);
    unsigned references = vfs->references;
    struct op *op = start_op(vfs, call, key, request);
    if (op && reads) {
        struct vfs_call step = op_call(op, after_open_fill);
        fill_start(vfs, &step, key, request, false);
    } else if (op) {
        op_look_up(op, VFS_FILL_ENTRY, fill_if_permitted);
    }
    return vfs->references > references;
}
