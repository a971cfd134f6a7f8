/* daemon/frontends/fuse/directories.c: lists directories.
 *
 * The offset after an entry is a hash of its name, and the listing goes on after that name. So it
 * skips and repeats nothing while the directory changes. The handle remembers the names that it has
 * given; after a restart the directory itself is searched for the hash. */
#include <dirent.h>

#include "base/alloc.h"
#include "daemon/frontends/fuse/entries.h"
#include "daemon/frontends/fuse/operations.h"

enum { AFTER_DOT = 1, AFTER_DOTS = 2, PLUS_ENTRY_SIZE_MIN = 160 };

struct given_names {
    size_t size, capacity;
    char text[]; /* each name has a NUL before it, and the last has one after it too */
};

static uint64_t offset_after(const char *name, size_t length)
{
    return (index_hash(name, length) >> 2) + AFTER_DOTS + 1;
}

/* Returns the copy. */
static const char *remember(struct handle *handle, const char *name, size_t length)
{
    struct given_names *names = handle->given_names;
    size_t size = names ? names->size : 0, needed = size + length + 2;
    if (!names || needed > names->capacity) {
        names = handle->given_names = xrealloc(names, sizeof *names + 2 * needed);
        names->capacity = 2 * needed;
    }
    names->text[size] = '\0';
    *(char *)mempcpy(names->text + size + 1, name, length) = '\0';
    names->size = size + 1 + length;
    return names->text + size + 1;
}

/* The name with that offset, or NULL. Those after it are forgotten. */
static const char *go_back_to(struct handle *handle, uint64_t offset)
{
    struct given_names *names = handle->given_names;
    while (names && names->size > 0) {
        const char *name = (char *)memrchr(names->text, '\0', names->size) + 1;
        size_t start = (size_t)(name - names->text);
        if (offset_after(name, names->size - start) == offset)
            return name;
        names->size = start - 1;
    }
    return NULL;
}

/* False if it does not fit. */
static bool add_entry(struct call *call, const char *name, const struct fuse_entry_param *entry,
                      uint64_t offset)
{
    char *end = call->buffer + call->list.used;
    size_t room = call->size - call->list.used;
    size_t size =
        call->list.is_plus
            ? fuse_add_direntry_plus(call->request, end, room, name, entry, (off_t)offset)
            : fuse_add_direntry(call->request, end, room, name, &entry->attr, (off_t)offset);
    call->list.used += size <= room ? size : 0;
    return size <= room;
}

static void reply_with_entries(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0) {
        call_end_with_result(call, result);
        return;
    }
    fuse_reply_buf(call->request, call->buffer, call->list.used);
    call_free(call);
}

static bool add_name(void *context, const struct dir_entry *found)
{
    struct call *call = context;
    struct fuse_entry_param entry = { .attr = { .st_ino = found->inode,
                                                .st_mode = DTTOIF(found->type) } };
    return add_entry(call, remember(call->handle, found->name, found->length), &entry,
                     offset_after(found->name, found->length));
}

static void add_items(struct call *call, const struct vfs_result *result)
{
    for (size_t i = 0; result->error == 0 && i < result->size; i++) {
        const struct vfs_item *item = &result->items[i];
        size_t length = strlen(item->name);
        struct fuse_entry_param entry = { .attr = item->st };
        if (fuse_add_direntry_plus(call->request, NULL, 0, item->name, &entry, 0) >
            call->size - call->list.used)
            break;
        entry_make(call->km, call->inode, item->name, &item->st, &item->facts, &entry);
        add_entry(call, remember(call->handle, item->name, length), &entry,
                  offset_after(item->name, length));
    }
    reply_with_entries(call, result);
}

static void list_after(struct call *call, const char *name)
{
    struct path_text key;
    if (!call_key(call, &key))
        return;
    if (call->list.is_plus)
        vfs_list(call->km->vfs, call_then(call, add_items), key.text, name,
                 call->size / PLUS_ENTRY_SIZE_MIN, !*name);
    else
        vfs_readdir(call->km->vfs, call_then(call, reply_with_entries), key.text, name, add_name);
}

static bool search(void *context, const struct dir_entry *found)
{
    struct call *call = context;
    call->list.has_found = offset_after(found->name, found->length) == call->offset;
    if (call->list.has_found)
        remember(call->handle, found->name, found->length);
    return !call->list.has_found;
}

/* To guess where a name was could leave some out. */
static void after_searching(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else if (call->list.has_found)
        list_after(call, go_back_to(call->handle, call->offset));
    else
        call_end(call, -ESTALE);
}

static void add_dots(struct call *call)
{
    const struct inode *inode = call->inode;
    const struct inode *parent =
        inode->parent ? inode_by_id(&call->km->inodes, inode->parent) : inode;
    if (call->offset < AFTER_DOT)
        add_entry(call, ".", &(struct fuse_entry_param){ .attr = inode_last_shown(inode) },
                  AFTER_DOT);
    if (call->offset < AFTER_DOTS)
        add_entry(call, "..", &(struct fuse_entry_param){ .attr = inode_last_shown(parent) },
                  AFTER_DOTS);
}

static void list(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                 const struct fuse_file_info *info, bool is_plus)
{
    struct call *call = call_new(request, id, NULL);
    call_hold_handle(call, handle_of(call->km, info->fh));
    call->buffer = xmalloc(size);
    call->size = size;
    call->offset = (uint64_t)offset;
    call->list.is_plus = is_plus;
    add_dots(call);
    struct path_text key;
    const char *last = go_back_to(call->handle, call->offset);
    if (last || call->offset <= AFTER_DOTS)
        list_after(call, last ?: "");
    else if (call_key(call, &key))
        vfs_readdir(call->km->vfs, call_then(call, after_searching), key.text, "", search);
}

void serve_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                   struct fuse_file_info *info)
{
    list(request, id, size, offset, info, false);
}

void serve_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *info)
{
    list(request, id, size, offset, info, true);
}

void serve_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct kernel_mount *km = kernel_mount_of(request);
    struct handle *handle = handle_new(km, inode_by_id(&km->inodes, id), O_RDONLY | O_DIRECTORY);
    if (!handle) {
        fuse_reply_err(request, ENFILE);
        return;
    }
    handle->opens = 1;
    info->fh = handle_number(km, handle);
    if (fuse_reply_open(request, info) < 0)
        handle_free(km, handle);
}

/* The reply comes first, so that no later daemon is sent this for a handle that is free. */
void serve_releasedir(fuse_req_t request, fuse_ino_t id UNUSED, struct fuse_file_info *info)
{
    struct kernel_mount *km = kernel_mount_of(request);
    fuse_reply_err(request, 0);
    handle_free(km, handle_of(km, info->fh));
}

static void sync_names(struct call *call, const struct vfs_result *result UNUSED)
{
    vfs_fsync(call->own.file, call_then(call, call_release_own_file));
}

/* It is the same for every directory, and this one may have been removed. */
void serve_fsyncdir(fuse_req_t request, fuse_ino_t id UNUSED, int only_data UNUSED,
                    struct fuse_file_info *info UNUSED)
{
    call_with_own_file(call_new(request, FUSE_ROOT_ID, NULL), O_RDONLY | O_DIRECTORY, 0, sync_names,
                       call_end_with_result);
}
