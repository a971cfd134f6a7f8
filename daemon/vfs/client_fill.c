/* daemon/vfs/client_fill.c: a fill for a client that reads the shared memory itself. Such a client
 * names the key in the source, and is held to the modes only where it asks for something closed. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/vfs/fill.h"
#include "daemon/vfs/known.h"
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

/* Whoever may replace a name has no right to the object that it showed before. */
static bool shows_the_object(const struct op *op)
{
    const struct vfs_fill *fill = op->state;
    const struct overlay_entry *entry = &op->entry;
    if (entry->attr.kind == ENTRY_DIRECTORY)
        return !fill->version;
    bool is_of_key = entry->kind == OVERLAY_REDIRECT
                         ? text_same(op->source, op->other_key)
                         : overlay_needs_index(entry) && text_same(op->key, op->other_key);
    return is_of_key && (!fill->version || fill->version == entry->attr.version);
}

/* An owner goes on reading an open file that has lost its name, or its right to read. */
static bool is_owner(const struct op *op, const struct overlay_entry *entry)
{
    struct stat st;
    posix_stat_entry(&op->vfs->posix, 0, entry, &st);
    return op->call.caller->uid == st.st_uid || op->call.caller->uid == 0;
}

static int check_reader(const struct op *op)
{
    struct vfs_fill *fill = op->state;
    int err = op->result.error;
    if (err == 0 && shows_the_object(op)) {
        bool is_directory = op->entry.attr.kind == ENTRY_DIRECTORY;
        fill->version = is_directory ? 0 : op->entry.attr.version;
        return is_owner(op, &op->entry) ? 0 : op_permits(op, is_directory ? X_OK : R_OK);
    }
    if (err < 0 && (!fill->version || (err != -ENOENT && err != -ENOTDIR)))
        return err;
    const struct record *record = known_record(op->vfs, op->other_key);
    bool may_read = record && record->kind == ENTRY_FILE && record->version == fill->version &&
                    is_owner(op, &(struct overlay_entry){ .attr = record_attr(record) });
    return may_read ? 0 : -ESTALE;
}

static void fill_if_permitted(struct op *op)
{
    int err = check_reader(op);
    op->result = (struct vfs_result){ 0 };
    if (err < 0)
        op_finish(op, err);
    else
        op_fill(op, op->other_key, *(struct vfs_fill *)op->state, op_finish_with_result);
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
