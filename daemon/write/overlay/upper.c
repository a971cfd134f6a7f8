#include "daemon/write/overlay/upper.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/write/overlay/filter.h"
#include "daemon/write/overlay/inotify.h"
#include "daemon/write/overlay/tree.h"
#include "daemon/write/staging/real_access.h"

#define SPARE "spare" /* in the private directory */

static struct path_text building_name(const struct overlay_node *directory)
{
    return format_path("%p", (const void *)directory);
}

static bool is_being_built(const struct overlay_node *node)
{
    while ((node = node->parent) && !node->is_building)
        continue;
    return node != NULL;
}

/* The root's descriptor is lent, which saves two calls in each walk. */
static void close_directory(const struct writer *writer, int fd)
{
    if (fd >= 0 && fd != writer->dir->upper)
        close(fd);
}

static int walk_to(const struct overlay_node *directory)
{
    const struct writer *writer = directory->writer;
    if (directory->is_building)
        return open_subdirectory(writer->dir->work, building_name(directory).text);
    if (!directory->parent)
        return writer->dir->upper;
    int above = walk_to(directory->parent);
    int fd = above < 0 ? above : open_subdirectory(above, directory->name);
    close_directory(writer, above);
    return fd;
}

int upper_open(const struct overlay_node *directory)
{
    return directory->parent ? walk_to(directory)
                             : open_subdirectory(directory->writer->dir->upper, ".");
}

static void purge(struct work *work)
{
    remove_below(CONTAINER_OF(work, struct overlay, purge)->trash);
}

static void on_purged(struct work *work)
{
    CONTAINER_OF(work, struct overlay, purge)->is_purging = false;
}

void upper_purge(struct writer *writer)
{
    struct overlay *overlay = writer->overlay;
    if (!overlay->has_trash || overlay->is_purging)
        return;
    overlay->has_trash = false;
    overlay->is_purging = true;
    overlay->trash = writer->dir->trash;
    overlay->purge = (struct work){ purge, on_purged, .is_long = true };
    thread_pool_submit(writer->threads, &overlay->purge);
}

bool upper_is_purging(const struct writer *writer)
{
    return writer->overlay->is_purging;
}

/* Freeing the block of a long stub can wait for the disk, so upper_purge drops the last link. */
static void keep_link_in_trash(struct writer *writer, int directory, const char *name)
{
    struct stat st;
    if (fstatat(directory, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(st.st_mode) &&
        st.st_blocks)
        writer->overlay->has_trash |= linkat(directory, name, writer->dir->trash,
                                             PATH_OF("%016" PRIx64, random_id()), 0) == 0;
}

/* A directory may hold very many names, so it is left for upper_purge to empty. */
static void discard(struct writer *writer, int directory, const char *name)
{
    keep_link_in_trash(writer, directory, name);
    if (unlinkat(directory, name, 0) == 0 || errno != EISDIR ||
        unlinkat(directory, name, AT_REMOVEDIR) == 0)
        return;
    if (renameat(directory, name, writer->dir->trash, PATH_OF("%016" PRIx64, random_id())) == 0)
        writer->overlay->has_trash = true;
    else
        remove_at(directory, name);
}

static bool is_real_file(const struct overlay_node *node)
{
    return node->file && !node->file->target;
}

bool upper_agrees(const struct overlay_node *node, const struct stat *st)
{
    enum node_kind kind = node ? node->saved.kind : NODE_CLEAR;
    if (!st || kind == NODE_CLEAR)
        return !st && kind == NODE_CLEAR;
    return kind == NODE_DIRECTORY ? S_ISDIR(st->st_mode)
           : is_real_file(node)   ? S_ISREG(st->st_mode) && st->st_ino == node->file->inode
                                  : S_ISLNK(st->st_mode);
}

static bool agrees_at(int directory, const struct overlay_node *node)
{
    struct stat st;
    bool exists = fstatat(directory, node->name, &st, AT_SYMLINK_NOFOLLOW) == 0;
    return upper_agrees(node, exists ? &st : NULL);
}

bool upper_holds(const struct overlay_node *node)
{
    int directory = walk_to(node->parent);
    bool holds = directory >= 0 && agrees_at(directory, node);
    close_directory(node->writer, directory);
    return holds;
}

/* A plain rename cannot put a directory in the place of anything else, or the reverse. */
static int swap_in(struct writer *writer, int from_directory, const char *from, int directory,
                   const char *name)
{
    keep_link_in_trash(writer, directory, name);
    if (renameat(from_directory, from, directory, name) == 0)
        return 0;
    if (renameat2(from_directory, from, directory, name, RENAME_EXCHANGE) == 0) {
        discard(writer, from_directory, from);
        return 0;
    }
    discard(writer, directory, name);
    return renameat(from_directory, from, directory, name) < 0 ? -errno : 0;
}

static int write_directory_meta(struct overlay_node *node, int fd)
{
    struct xattr_meta meta = xattr_meta_of(node->writer->config.mount_id, &node->saved.attributes);
    meta.key_hash = node->saved.key_hash;
    meta.is_retired = node->saved.flags & NODE_RETIRED;
    if (!node->watch)
        directory_watch_start(node, fd);
    return fsetxattr(fd, XATTR_META_NAME, &meta, sizeof meta, 0) < 0 ? -errno : 0;
}

static int show_directory(struct overlay_node *node, int above)
{
    struct writer *writer = node->writer;
    int fd = node->is_building ? upper_open(node)
                               : open_subdirectory(above, node->parent ? node->name : ".");
    int err = 0;
    bool is_new = fd < 0;
    struct path_text name = building_name(node);
    if (is_new) {
        directory_watch_forget(node);
        discard(writer, writer->dir->work, name.text);
        fd = mkdirat(writer->dir->work, name.text, 0700) < 0
                 ? -errno
                 : open_subdirectory(writer->dir->work, name.text);
    }
    if (fd < 0)
        return fd;
    const struct attr *shown = &node->saved.attributes;
    const uint32_t ids[] = { shown->mode, shown->uid, shown->gid };
    uint64_t access = index_hash((const char *)ids, sizeof ids);
    if (!node->watch || (staging_dir_is_shared(writer->dir) && node->shown_access != access))
        err = real_access_of_directory(writer->dir, fd, shown);
    node->shown_access = err == 0 ? access : 0;
    if (err == 0)
        err = write_directory_meta(node, fd);
    close(fd);
    if (err < 0 || !is_new)
        return err;
    EACH_CHILD(node, child)
        show_again(child);
    if (!node->children || is_being_built(node))
        return swap_in(writer, writer->dir->work, name.text, above, node->name);
    if (!node->is_building)
        APPEND(writer->overlay->building, writer->overlay->building_count) = node;
    node->is_building = true;
    return 0;
}

static int finish_building(struct writer *writer)
{
    struct overlay_node *node = writer->overlay->building[--writer->overlay->building_count];
    struct path_text name = building_name(node);
    node->is_building = false;
    int above = node->saved.kind == NODE_DIRECTORY ? upper_open(node->parent) : -1;
    int err = above < 0 ? 0 : swap_in(writer, writer->dir->work, name.text, above, node->name);
    if (above >= 0)
        close(above);
    else
        discard(writer, writer->dir->work, name.text);
    return err;
}

static int show_file(const struct overlay_node *node, int above)
{
    if (!node->file->inode) /* it could not be created, and its open is about to be undone */
        return 0;
    struct writer *writer = node->writer;
    /* A program that renames without the library may have moved it on, and the name must not come
     * back before the nodes have followed that too. */
    if (node->file->was_moved_externally &&
        (agrees_at(above, node) || inotify_has_move_from(writer->inotify, node)))
        return 0;
    struct path_text name = format_path("%016" PRIx64, node->file->saved.id);
    if (linkat(writer->dir->data, name.text, above, node->name, 0) == 0 || agrees_at(above, node))
        return 0;
    discard(writer, writer->dir->work, SPARE);
    return linkat(writer->dir->data, name.text, writer->dir->work, SPARE, 0) < 0
               ? -errno
               : swap_in(writer, writer->dir->work, SPARE, above, node->name);
}

static int show_stub(const struct overlay_node *node, int above)
{
    struct stub stub = { STUB_WHITEOUT, .attributes = overlay_attributes(node),
                         .key_hash = node->saved.key_hash };
    if (node->file) {
        stub.kind = STUB_LINK;
        stub.version = node->file->saved.id;
        stub.source = node->file->target;
        stub.size = strlen(stub.source);
    } else if (node->saved.kind == NODE_REDIRECT) {
        struct ufs_attr attr = overlay_base_attr(node->target);
        stub.kind = node->saved.flags & NODE_RETIRED ? STUB_METACOPY : STUB_REDIRECT;
        stub.version = version_of(&attr);
        stub.size = attr.size;
        stub.source = node->target->key;
    }
    char wanted[PATH_MAX];
    struct text text = TEXT_ON(wanted);
    stub_format(&stub, &text);
    if (text.overflow)
        return -ENAMETOOLONG;
    if (symlinkat(wanted, above, node->name) == 0)
        return 0;
    struct writer *writer = node->writer;
    discard(writer, writer->dir->work, SPARE);
    return symlinkat(wanted, writer->dir->work, SPARE) < 0
               ? -errno
               : swap_in(writer, writer->dir->work, SPARE, above, node->name);
}

static bool is_below_directories(const struct overlay_node *node)
{
    while ((node = node->parent) && node->saved.kind == NODE_DIRECTORY)
        continue;
    return node == NULL;
}

static int show_node(struct overlay_node *node)
{
    int err = node->parent ? show_node(node->parent) : 0;
    if (err < 0 || !node->is_unshown)
        return err;
    node->is_unshown = false;
    if (node->saved.kind != NODE_DIRECTORY)
        directory_watch_stop(node);
    if (!is_below_directories(node))
        return 0;
    int above = walk_to(node->parent ? node->parent : node);
    if (above < 0)
        return above;
    if (node->saved.kind == NODE_CLEAR)
        discard(node->writer, above, node->name);
    else
        err = node->saved.kind == NODE_DIRECTORY ? show_directory(node, above)
              : is_real_file(node)               ? show_file(node, above)
                                                 : show_stub(node, above);
    close_directory(node->writer, above);
    return err;
}

/* A name in a directory that is still being filled can go at once, since nobody sees it yet. */
static int hide_if_being_built(struct overlay_node *node)
{
    int err = node->parent && is_below_directories(node) ? show_node(node->parent) : 0;
    return err == 0 && is_being_built(node) ? show_node(node) : err;
}

static struct overlay_node *pop(struct show_queue *queue)
{
    struct overlay_node *node = queue->first;
    queue->first = node->next_to_show;
    node->awaits_showing = false;
    return node;
}

/* New names appear before old ones go, so that a file that is renamed is never missing. */
static int show_next(struct writer *writer)
{
    struct overlay *overlay = writer->overlay;
    if (overlay->to_show.first) {
        struct overlay_node *node = pop(&overlay->to_show);
        if (node->saved.kind > NODE_WHITEOUT)
            return show_node(node);
        int err = hide_if_being_built(node);
        show_queue_push(&overlay->to_hide, node);
        return err;
    }
    if (overlay->building_count)
        return finish_building(writer);
    struct overlay_node *node = pop(&overlay->to_hide);
    if (!node->awaits_sweep && node->saved.kind == NODE_CLEAR) {
        APPEND(overlay->to_sweep, overlay->sweep_count) = node;
        node->awaits_sweep = true;
    }
    return show_node(node);
}

static void forget_what_was_shown(struct overlay_node *node)
{
    directory_watch_forget(node);
    show_again(node);
    EACH_CHILD(node, child)
        forget_what_was_shown(child);
}

static void move_directory(const struct overlay_node *from, struct overlay_node *to)
{
    int above_from = walk_to(from->parent);
    int above_to = show_node(to->parent) < 0 ? -1 : walk_to(to->parent);
    struct stat st;
    if (above_from >= 0 && above_to >= 0 &&
        fstatat(above_from, from->name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode))
        swap_in(to->writer, above_from, from->name, above_to, to->name);
    forget_what_was_shown(to);
    close_directory(to->writer, above_from);
    close_directory(to->writer, above_to);
}

void upper_move_later(struct overlay_node *from, struct overlay_node *to)
{
    from->writer->overlay->move_from = from;
    from->writer->overlay->move_to = to;
}

bool upper_has_move(const struct writer *writer)
{
    return writer->overlay->move_from != NULL;
}

bool upper_is_behind(const struct writer *writer)
{
    const struct overlay *overlay = writer->overlay;
    return overlay->to_show.first || overlay->to_hide.first || overlay->building_count;
}

int upper_update(struct writer *writer)
{
    enum { STEPS_PER_READ = 1024 }; /* each step makes events, and the kernel's queue is short */
    struct overlay *overlay = writer->overlay;
    if (overlay->move_from)
        move_directory(overlay->move_from, overlay->move_to);
    overlay->move_from = NULL;
    int first_error = 0;
    for (size_t steps = 1; upper_is_behind(writer); steps++) {
        int err = show_next(writer);
        first_error = first_error ? first_error : err;
        if (steps % STEPS_PER_READ == 0)
            inotify_read(writer->inotify);
    }
    filter_publish(writer);
    return first_error;
}

void upper_apply_access(struct writer *writer)
{
    EACH_NODE(writer, node)
        if (node->saved.kind == NODE_DIRECTORY) {
            directory_watch_forget(
                node); /* show_directory sets the access of one that has no watch */
            overlay_mark_changed(node);
        }
}
