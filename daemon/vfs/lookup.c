#include "daemon/vfs/lookup.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/vfs/known.h"

enum { TRIES_MAX = 100 };

static void consult_overlay(void *context);

/* The index still has a file above the key, but the overlay may have a directory in its place. */
static int explain_not_directory(const struct vfs *vfs, const char *key)
{
    char above[PATH_MAX];
    struct text text = TEXT_ON(above);
    text_add(&text, key);
    for (bool is_below_file = true; is_below_file;) {
        struct overlay_entry entry;
        text_cut(&text, path_parent_length(above, text.length));
        if (writer_lookup(vfs->writer, above, &entry, NULL) == 0 && entry.kind == OVERLAY_DIRECTORY)
            return -ENOENT;
        is_below_file =
            metadata_answer(half_for_name(vfs, above)->metadata, above).error == -ENOTDIR;
    }
    return -ENOTDIR;
}

/* The answer, even an error, is not given to a caller who may not search the way to it. */
static void end_lookup(struct op *op, int error)
{
    bool is_no_parent = op->lookup.key == op->parent_key && op->entry.attr.kind != ENTRY_DIRECTORY;
    op->result.error = error == 0 && is_no_parent ? -ENOTDIR : error;
    if (op->vfs->policy && !op->lookup.is_unchecked &&
        known_check_search(op->vfs, op->call.caller, op->lookup.key) < 0) {
        op->result = (struct vfs_result){ .error = -EACCES };
        op->why.text[0] = '\0';
    }
    op->resume(op);
}

/* Returns false if the lookup has ended, or will start again once a change is complete. */
static bool read_overlay(struct op *op)
{
    struct vfs *vfs = op->vfs;
    const char *source = NULL;
    op->entry = (struct overlay_entry){ 0 };
    if (!vfs->policy) {
        end_lookup(op, -ECANCELED);
        return false;
    }
    if (vfs->writer && writer_lookup(vfs->writer, op->lookup.key, &op->entry, &source) < 0) {
        writer_await(vfs->writer, consult_overlay, op);
        return false;
    }
    free(op->source);
    op->source = source ? xstrdup(source) : NULL;
    return true;
}

/* The overlay is read again, since much may have been written while the source was asked. */
static void merge_index(struct op *op)
{
    if (!read_overlay(op))
        return;
    bool is_from_index = overlay_needs_index(&op->entry);
    int err = known_merge(op->vfs, &op->entry, op->result.error, &op->result.attr);
    if (err == -ENOTDIR && is_from_index && op->vfs->writer)
        err = explain_not_directory(op->vfs, op->lookup.key);
    end_lookup(op, err);
}

static void consult_overlay(void *context)
{
    struct op *op = context;
    if (!read_overlay(op))
        return;
    if (!overlay_needs_index(&op->entry)) {
        end_lookup(op, overlay_merge(&op->entry, 0, NULL));
    } else if (*op->lookup.key) {
        op_fill(op, op->lookup.key, (struct vfs_fill){ .kind = op->lookup.kind }, merge_index);
    } else {
        end_lookup(op, known_entry(op->vfs, "", &op->entry, NULL));
    }
}

static void look_up(struct op *op, const char *key, enum vfs_fill_kind kind, op_step *then)
{
    op->lookup.key = key;
    op->lookup.kind = kind;
    op->resume = then;
    consult_overlay(op);
}

void op_look_up(struct op *op, enum vfs_fill_kind kind, op_step *then)
{
    look_up(op, op->key, kind, then);
}

void op_look_up_parent(struct op *op, const char *key, op_step *then)
{
    free(op->parent_key);
    op->parent_key = xstrndup(key, path_parent_length(key, strlen(key)));
    look_up(op, op->parent_key, VFS_FILL_ENTRY, then);
}

bool op_may_retry(struct op *op)
{
    return op->result.error == -ENOENT && ++op->tries < TRIES_MAX;
}

int op_permits(const struct op *op, int rights)
{
    static const struct caller root;
    const struct vfs *vfs = op->vfs;
    int granted = vfs->policy ? vfs_rights(vfs, op->call.caller) : 0;
    struct stat st;
    posix_stat_entry(&vfs->posix, 0, &op->entry, &st);
    int err = posix_check_access(&vfs->posix, &st, op->call.caller, granted, rights);
    return err == -EACCES && vfs_exempts(vfs, op->call.caller)
               ? posix_check_access(&vfs->posix, &st, &root, granted, rights)
               : err;
}
