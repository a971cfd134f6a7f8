#include "daemon/write/external.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/path.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/names.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/rename.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/precondition.h"
#include "daemon/write/upload/problems.h"

static void show_again(struct writer *writer, const char *key)
{
    overlay_mark_changed(overlay_get_node(writer, key, strlen(key)));
}

static void show_both_again(struct write_op *op, int error UNUSED)
{
    show_again(op->writer, op->key);
    show_again(op->writer, op->other_key);
}

/* The kernel has held the caller to the real directories, but those lack most objects. */
static bool is_in_sticky_directory(const struct writer *writer, const char *key)
{
    const struct overlay_node *above =
        overlay_find_node(writer, key, path_parent_length(key, strlen(key)));
    return writer->posix.is_shared && above && above->saved.attributes.mode & S_ISVTX;
}

/* Whatever comes of it, the upper tree is then made to agree. */
static void follow_rename(struct writer *writer, const char *from, const char *to,
                          struct staged_file *file)
{
    if (file)
        file->was_moved_externally = true;
    struct write_op *op = write_op_new(writer, op_rename, from, to);
    op->mutation.process_id = file && file->owner_count ? file->owners[0].process_id : 0;
    bool may_replace =
        file && !(file->saved.flags & FILE_IS_EXTERNAL) && !is_in_sticky_directory(writer, to);
    op->mutation.flags = may_replace ? 0 : MUTATION_NO_REPLACE;
    op->job = file ? file->saved.job : 0;
    op->at_end = show_both_again;
    write_op_run(op);
}

static void take_directory(struct writer *writer, const char *key, struct attr attributes)
{
    attributes.atime_ns = attributes.mtime_ns = clock_wall_ns();
    struct overlay_node *node = overlay_activate(writer, key);
    if (node->saved.kind <= NODE_WHITEOUT) {
        inode_assign_new(node);
        name_make_directory((struct upload_client){ 0 }, node, &attributes, false);
        events_add_own(node, WRITE_CREATED);
    }
    overlay_mark_changed(node);
    inotify_request_scan(writer->inotify, key);
}

/* The upper tree has only a part of the mount, so the kernel did not know that the name was taken.
 */
static struct overlay_node *take_name_beside(struct overlay_node *node,
                                             const struct staged_file *file)
{
    struct writer *writer = node->writer;
    struct path_text key = overlay_key_beside(node, "", CONFLICT_SUFFIX, file->saved.id);
    problems_report_conflict(
        writer, 0, node->key,
        PATH_OF("a file of that name was made without the library; the old one "
                "stays, and the new one is stored as %.1000s/%.2800s",
                writer->mount_path, key.text));
    overlay_mark_changed(node);
    return overlay_activate(
        writer, *key.text ? key.text : PATH_OF("%016" PRIx64 CONFLICT_SUFFIX, file->saved.id));
}

static void take_file(struct writer *writer, const struct finding *finding)
{
    const char *key = finding->key;
    int err = finding->error;
    if (err == 0 && writer_publishes(writer) &&
        (err = ufs_check_name(metadata_ufs(writer->metadata), key, ENTRY_FILE)) < 0)
        journal_defer_unlink(writer->journal, finding->file.id);
    if (err < 0) {
        log_warning("%s/%s was made without the library, and is not published: %s; write it with "
                    "libaccel.so preloaded",
                    writer->mount_path, key, strerror(-err));
        return;
    }
    struct staged_file *file = staged_add(writer, &finding->file);
    file->inode = finding->inode;
    staged_apply_access(file);
    struct overlay_node *node = overlay_activate(writer, key);
    if (node->saved.kind > NODE_WHITEOUT)
        node = take_name_beside(node, file);
    file->saved.flags = FILE_REWRITABLE | FILE_HAS_OTHER_WRITERS | FILE_IS_EXTERNAL;
    lifecycle_open(file, O_WRONLY | O_EXCL, true);
    inode_assign_new(node);
    overlay_show_file(node, file);
    precondition_note_call(node, false);
    events_add_own(node, WRITE_CREATED);
}

void external_follow(struct writer *writer, const struct finding *finding)
{
    const char *key = finding->key;
    struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    struct staged_file *file = node ? node->file : NULL,
                       *moved = staged_find(writer, finding->file.id);
    switch (finding->kind) {
    case FINDING_RENAMED:
        follow_rename(writer, key, finding->other_key, file);
        break;
    case FINDING_FILE_MOVED:
        if (moved && moved->key)
            follow_rename(writer, moved->key, key, moved);
        else
            show_again(writer, key);
        break;
    case FINDING_NEW_DIRECTORY:
        take_directory(writer, key, finding->file.attributes);
        break;
    case FINDING_NEW_FILE:
        take_file(writer, finding);
        break;
    case FINDING_REWRITTEN:
        if (file && !staged_is_open(file)) {
            file->saved.flags |= FILE_HAS_OTHER_WRITERS | FILE_REWRITABLE;
            file->probe.asked = 0;
            lifecycle_open(file, O_RDWR, false);
            events_add_own(node, WRITE_OPENED);
        }
        break;
    case FINDING_DELETED:
        if (file && staged_is_unpublished(file) && !node->uploads &&
            node->saved.base.kind != BASE_FILE) {
            overlay_show_base(node);
            events_add_own(node, WRITE_REMOVED);
        } else {
            show_again(writer, key);
        }
        break;
    }
}
