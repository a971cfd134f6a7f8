#include "daemon/write/names.h"

#include "base/alloc.h"
#include "daemon/write/lookup.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/permission.h"
#include "daemon/write/publish.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/precondition.h"

void name_remove(struct upload_client client, struct overlay_node *node, uint64_t rename_began)
{
    bool is_directory = node->saved.kind == NODE_DIRECTORY;
    bool may_be_there = is_directory || node->uploads || node->saved.base.kind != BASE_ABSENT ||
                        node->saved.flags & (NODE_BASE_IS_GUESS | NODE_IN_DOUBT);
    if (may_be_there && writer_publishes(node->writer))
        uploads_add(node, client,
                    (struct upload_request){ is_directory ? UFS_REMOVE_DIRECTORY : UFS_REMOVE,
                                             rename_began ? UPLOAD_OF_RENAME : 0,
                                             .rename_began = rename_began });
    overlay_show(node, NODE_WHITEOUT);
    overlay_touch_directory(node->parent);
    node->parent->emptied_by = client.process_id;
}

void name_keep_directory(struct upload_client client, struct overlay_node *directory)
{
    struct writer *writer = directory->writer;
    if (!directory->parent || directory->saved.flags & NODE_MADE || !writer_publishes(writer) ||
        !view_is_listed(writer, directory->key) ||
        !view_seems_empty(writer, directory->key, EMPTY_CHECK_MAX))
        return;
    directory->saved.flags |= NODE_MADE;
    uploads_add(
        directory, client,
        (struct upload_request){ UFS_MAKE_DIRECTORY, .flags = UPLOAD_UNORDERED | UPLOAD_INHERITS });
}

void name_make_directory(struct upload_client client, struct overlay_node *node,
                         const struct attr *attributes, bool has_times)
{
    bool is_new = node->saved.base.kind == BASE_ABSENT;
    overlay_show(node, NODE_DIRECTORY);
    node->saved.flags = (node->saved.flags & ~NODE_BEGUN) | NODE_MADE | (is_new ? NODE_NEW : 0);
    node->has_skipped = false;
    overlay_touch_directory(node);
    node->saved.attributes = *attributes;
    overlay_touch_directory(node->parent);
    if (writer_publishes(node->writer))
        uploads_add(node, client,
                    (struct upload_request){ UFS_MAKE_DIRECTORY, .has_times = has_times });
}

int name_check_empty(struct write_op *op, const char *key)
{
    int err = lookup_listings(op, key, false);
    return err < 0 ? err : view_seems_empty(op->writer, key, SIZE_MAX) ? 0 : -ENOTEMPTY;
}

int op_mkdir(struct write_op *op)
{
    int found = lookup_new_name(op, op->key, LOOKUP_BRIEF_IF_ABSENT, ENTRY_DIRECTORY);
    struct attr attributes = { .kind = ENTRY_DIRECTORY, .mode = op->mutation.attributes.mode };
    if (found != FOUND_NOTHING || (found = permit_creation(op, op->key, &attributes)) < 0)
        return found < 0 ? found : -EEXIST;
    attributes.atime_ns = attributes.mtime_ns = clock_wall_ns();
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    inode_assign_new(node);
    name_make_directory(op_client(op), node, &attributes, false);
    op_tell(op, WRITE_CREATED, op->key, true);
    return op_conclude(op, AWAIT_SOURCE);
}

int op_unlink(struct write_op *op)
{
    int found = lookup_existing(op, op->key, LOOKUP_WAIT);
    int err = found < 0 ? found : *op->key ? permit_removal(op, op->key) : 0;
    if (err < 0 || found != FOUND_FILE)
        return err < 0 ? err : -EISDIR;
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    inode_note_removal(node);
    op_tell(op, WRITE_REMOVED, op->key, false);
    overlay_show(node, NODE_WHITEOUT);
    precondition_note_call(node, true);
    name_remove(op_client(op), node, 0);
    if (!(op->mutation.flags & MUTATION_IMPLIES_PARENTS))
        name_keep_directory(op_client(op), node->parent);
    return op_conclude(op, AWAIT_SOURCE);
}

int op_rmdir(struct write_op *op)
{
    /* In a bucket, a directory may have gone with its last file. */
    int err = op->listed.members ? FOUND_DIRECTORY : lookup_existing(op, op->key, LOOKUP_WAIT);
    int refusal = err < 0 || !*op->key || op->listed.members ? 0 : permit_removal(op, op->key);
    if (refusal < 0)
        return refusal;
    if (err != FOUND_DIRECTORY || !*op->key)
        return err < 0 ? err : *op->key ? -ENOTDIR : -EBUSY;
    if ((err = name_check_empty(op, op->key)) < 0 ||
        (err = lookup(op, op->key, LOOKUP_CACHED)) == FOUND_FILE || err < 0)
        return err < 0 ? err : -ENOTDIR;
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    overlay_show(node, NODE_DIRECTORY);
    inode_note_removal(node);
    op_tell(op, WRITE_REMOVED, op->key, true);
    name_remove(op_client(op), node, 0);
    name_keep_directory(op_client(op), node->parent);
    return op_conclude(op, AWAIT_SOURCE);
}

int op_enter(struct write_op *op)
{
    int found = lookup_existing(op, op->key, LOOKUP_WAIT);
    if (found != FOUND_DIRECTORY)
        return found < 0 ? found : -ENOTDIR;
    overlay_activate(op->writer, op->key);
    return op_conclude(op, AWAIT_NOTHING);
}

/* A file that has been uploaded has two versions: its id, and then its object's. */
static bool is_as_expected(const struct overlay_node *node, const struct attr *expected)
{
    const struct overlay_node *object = node->file ? node : node->target;
    if (!object)
        return false;
    struct ufs_attr base = overlay_base_attr(object);
    if (node->file && expected->version == node->file->saved.id)
        return !staged_is_open(node->file) && expected->size == node->file->stamp.size;
    return (!node->file || overlay_is_idle(node)) && expected->version == version_of(&base);
}

int name_permit_put(struct write_op *op, const char *key, int found, struct attr *attributes)
{
    struct stat st;
    if (found != FOUND_FILE)
        return found == FOUND_DIRECTORY ? -EISDIR : permit_creation(op, key, NULL);
    if (view_stat(op->writer, key, &st) < 0 || S_ISLNK(st.st_mode))
        return permit_removal(op, key);
    attr_take_access(attributes, &(struct attr){ .mode = posix_mode_after_write(
                                                     st.st_mode & ATTR_PERMISSIONS, op->caller.uid),
                                                 .uid = st.st_uid,
                                                 .gid = st.st_gid });
    return permit_access(op, &st, W_OK);
}

static int check_link(struct write_op *op, struct attr *attributes)
{
    uint32_t flags = op->mutation.flags;
    bool is_blind = flags & MUTATION_REPLACES && !(flags & MUTATION_IF_SAME);
    int found = lookup_new_name(op, op->key, is_blind ? LOOKUP_BLIND : LOOKUP_CURRENT, ENTRY_FILE);
    if (found < 0 || (found != FOUND_NOTHING && !(flags & (MUTATION_REPLACES | MUTATION_IF_SAME))))
        return found < 0 ? found : -EEXIST;
    if (!(op->file->saved.flags & FILE_LINKABLE))
        return op->file->node ? -EPERM : -ENOENT;
    if (found == FOUND_NOTHING && flags & MUTATION_IF_SAME)
        return -ESTALE;
    int err = name_permit_put(op, op->key, found, attributes);
    if (err == 0 && flags & MUTATION_IF_SAME &&
        !is_as_expected(overlay_activate(op->writer, op->key), &op->mutation.attributes))
        return -ESTALE;
    return err < 0 ? err : found;
}

int op_link(struct write_op *op)
{
    int err = op_take_file(op);
    if (err < 0)
        return err;
    struct staged_file *file = op->file;
    struct attr attributes = file->saved.attributes;
    int found = check_link(op, &attributes);
    if (found < 0)
        return found;
    uint32_t flags = op->mutation.flags;
    bool is_put = flags & (MUTATION_REPLACES | MUTATION_IF_SAME | MUTATION_IMPLIES_PARENTS);
    bool is_blind = flags & MUTATION_REPLACES && !(flags & MUTATION_IF_SAME);
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    file->saved.flags = (file->saved.flags & ~(uint64_t)FILE_LINKABLE) | FILE_WAS_RENAMED |
                        (is_put && !is_blind ? FILE_IS_CONDITIONAL : 0);
    file->saved.attributes = attributes;
    staged_write_meta(file);
    if (!is_put) /* a program may have seen the number that it had without a name */
        inode_assign(node, file->saved.key_hash);
    else if (found == FOUND_NOTHING)
        inode_assign_new(node);
    overlay_show_file(node, file);
    overlay_touch_directory(node->parent);
    precondition_note_call(node, is_blind);
    node->saved.flags |= is_blind && op->writer->posix.is_shared ? NODE_OPENED_BLINDLY : 0;
    op_tell(op, WRITE_CREATED, op->key, false);
    return file->saved.flags & FILE_WAS_SYNCED && file->saved.state != STAGED_FAILED
               ? op_go_on(op, publish)
               : op_conclude(op, AWAIT_NOTHING);
}

static int link_again(struct write_op *op)
{
    int err = op_commit_error(op);
    return err < 0 ? err : op_go_on(op, op_symlink);
}

/* A link is a staged file that holds its target, so it is renamed, uploaded and retired like any
 * other. That file is created first, since nothing could undo the upload if the disk failed. */
int op_symlink(struct write_op *op)
{
    size_t length = strlen(op->other_key);
    if (!op->copy && (length == 0 || length > LINK_TARGET_MAX))
        return length ? -ENAMETOOLONG : -ENOENT;
    int found = lookup_new_name(op, op->key, LOOKUP_CURRENT, ENTRY_LINK);
    int64_t now = clock_wall_ns();
    struct attr attributes = { .mtime_ns = now, .kind = ENTRY_LINK, .mode = 0777, .atime_ns = now };
    if (found != FOUND_NOTHING || (found = permit_creation(op, op->key, &attributes)) < 0)
        return found < 0 ? found : -EEXIST;
    if (!op->copy) {
        op->copy = staged_create_link(op->writer, &attributes, op->other_key);
        op->other_key[0] = '\0'; /* it is no key, and the operation must not wait for it as one */
        return op_after_commit(op, link_again);
    }
    struct staged_file *link = op->copy;
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    link->saved.job = op->job;
    link->saved.content = random_id();
    inode_assign_new(node);
    overlay_show_file(node, link);
    overlay_touch_directory(node->parent);
    precondition_note_call(node, false);
    if (writer_publishes(op->writer))
        uploads_add(node, op_client(op),
                    (struct upload_request){ UFS_STORE, UPLOAD_COMMITS, link,
                                             .size = strlen(link->target),
                                             .content = link->saved.content });
    op_tell(op, WRITE_CREATED, op->key, false);
    return op_conclude(op, AWAIT_SOURCE);
}
