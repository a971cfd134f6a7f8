#include "ipc/posix.h"

#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { FILE_SYSTEM_MAGIC = 0x4143434c };

struct overlay_entry overlay_staged_entry(const struct stat *st, const struct xattr_meta *meta)
{
    struct attr attr = xattr_meta_attr(meta);
    attr.kind = ENTRY_FILE;
    attr.size = (uint64_t)st->st_size;
    attr.version = meta->file;
    attr.atime_ns = time_in_ns(st->st_atim);
    attr.mtime_ns = time_in_ns(st->st_mtim);
    return (struct overlay_entry){ OVERLAY_STAGED, attr, meta->key_hash, st->st_ino,
                                   (uint64_t)st->st_blocks };
}

int overlay_merge(struct overlay_entry *entry, int index_error, const struct attr *indexed)
{
    if (!overlay_needs_index(entry))
        return entry->kind == OVERLAY_WHITEOUT     ? -ENOENT
               : entry->kind == OVERLAY_BELOW_FILE ? -ENOTDIR
                                                   : 0;
    if (index_error < 0)
        return index_error;
    if (entry->kind == OVERLAY_METACOPY && overlay_holds_for(entry, indexed))
        entry->attr.size = indexed->size;
    else
        *entry = (struct overlay_entry){ OVERLAY_NOTHING, .attr = *indexed };
    return 0;
}

void overlay_prefer_stored(struct overlay_entry *entry, const struct attr *indexed)
{
    if (entry->kind != OVERLAY_METACOPY)
        return;
    if (indexed->mode & ATTR_HAS_MODE)
        entry->attr.mode = indexed->mode & ATTR_PERMISSIONS;
    if (indexed->mode & ATTR_HAS_OWNER) {
        entry->attr.uid = indexed->uid;
        entry->attr.gid = indexed->gid;
    }
}

void posix_stat_stored(const struct attr *attr, struct stat *st)
{
    if (attr->kind == ENTRY_LINK)
        st->st_mode = S_IFLNK | 0777;
    else if (attr->mode & ATTR_HAS_MODE)
        st->st_mode = posix_type(attr->kind) | (attr->mode & ATTR_PERMISSIONS);
    if (attr->mode & ATTR_HAS_OWNER) {
        st->st_uid = attr->uid;
        st->st_gid = attr->gid;
    }
    if (attr->mode & ATTR_HAS_TIMES) {
        st->st_atim = time_of_ns(attr->atime_ns);
        st->st_ctim = st->st_mtim = time_of_ns(attr->mtime_ns);
    }
}

void posix_stat_entry(const struct posix_mount *mount, uint64_t key_hash,
                      const struct overlay_entry *entry, struct stat *st)
{
    const struct attr *attr = &entry->attr;
    bool is_of_index = entry->kind == OVERLAY_NOTHING;
    posix_stat(mount, is_of_index || !entry->key_hash ? key_hash : entry->key_hash, attr, st);
    if (is_of_index)
        return;
    st->st_mode = posix_type(attr->kind) | (attr->kind == ENTRY_LINK ? 0777 : attr->mode & 07777);
    st->st_uid = attr->uid;
    st->st_gid = attr->gid;
    st->st_atim = time_of_ns(attr->atime_ns);
    st->st_ctim = st->st_mtim = time_of_ns(attr->mtime_ns);
    if (entry->kind == OVERLAY_STAGED) {
        st->st_ino = entry->key_hash ? st->st_ino : entry->inode;
        st->st_blocks = (blkcnt_t)entry->blocks;
    }
}

void posix_statfs(const struct posix_mount *mount, uint64_t capacity, uint64_t available,
                  struct statfs *st)
{
    /* A bucket has no size, but df leaves out a file system that has no blocks. */
    *st = (struct statfs){ .f_type = FILE_SYSTEM_MAGIC,
                           .f_bsize = POSIX_IO_SIZE,
                           .f_frsize = POSIX_IO_SIZE,
                           .f_blocks = (UINT64_C(1) << 50) / POSIX_IO_SIZE,
                           .f_files = UINT32_MAX,
                           .f_fsid = { { (int)mount->id, (int)(mount->id >> 32) } },
                           .f_namelen = NAME_MAX,
                           .f_flags = STATFS_FLAGS_VALID | ST_NOSUID | ST_NODEV | ST_NOATIME |
                                      (mount->is_writable ? 0 : ST_RDONLY) };
    if (mount->is_writable) {
        st->f_blocks = capacity / POSIX_IO_SIZE;
        st->f_bfree = st->f_bavail = available / POSIX_IO_SIZE;
        st->f_ffree = UINT32_MAX;
    }
}

static bool writes(int flags)
{
    return flags & (O_ACCMODE | O_TRUNC);
}

/* O_TMPFILE includes the bit of O_DIRECTORY. */
static bool is_temporary(int flags)
{
    return (flags & O_TMPFILE) == O_TMPFILE;
}

static bool is_exclusive(int flags)
{
    return flags & O_CREAT && flags & O_EXCL;
}

static bool may_stage(const struct open_facts *open)
{
    return open->is_writable && !(open->flags & O_DIRECTORY) && !open->ends_in_slash &&
           !open->ends_in_dots;
}

int posix_open_begin(const struct open_facts *open)
{
    int flags = open->flags;
    if ((flags & O_CREAT && flags & O_DIRECTORY) || (is_temporary(flags) && !writes(flags)))
        return -EINVAL;
    bool stages = is_temporary(flags) ? open->is_writable && flags & O_ACCMODE
                                      : may_stage(open) && (writes(flags) || is_exclusive(flags));
    return stages ? OPEN_STAGE : OPEN_LOOK_UP;
}

bool posix_open_needs_parent(const struct open_facts *open)
{
    return open->flags & O_CREAT && !may_stage(open) &&
           (open->error == -ENOENT || (open->ends_in_slash && !open->ends_in_dots));
}

int posix_open_finish(const struct open_facts *open)
{
    int flags = open->flags;
    if (posix_open_needs_parent(open))
        return open->parent_error < 0                      ? open->parent_error
               : open->ends_in_slash || open->ends_in_dots ? -EISDIR
                                                           : -EROFS;
    if (open->error < 0)
        return open->error == -ENOENT && flags & O_CREAT ? OPEN_STAGE : open->error;
    if (is_exclusive(flags))
        return -EEXIST;
    if (open->attr->kind == ENTRY_LINK) /* one that the caller has not followed */
        return flags & O_DIRECTORY ? -ENOTDIR : flags & O_PATH ? OPEN_READ : -ELOOP;
    if (open->attr->kind == ENTRY_DIRECTORY)
        return is_temporary(flags)                ? -EROFS
               : writes(flags) || flags & O_CREAT ? -EISDIR
                                                  : OPEN_READ;
    if (flags & O_DIRECTORY || writes(flags))
        return flags & O_DIRECTORY ? -ENOTDIR : -EROFS;
    /* A lock file is often opened for reading alone, and must be the file that its writers have. */
    bool is_lock = flags & O_CREAT && open->attr->size <= LOCK_FILE_MAX;
    return is_lock && may_stage(open) && open->may_write ? OPEN_STAGE : OPEN_READ;
}

bool caller_is_in_group(const struct caller *caller, gid_t group)
{
    for (size_t i = 0; i < caller->group_count; i++)
        if (caller->groups[i] == group)
            return true;
    return caller->gid == group;
}

int posix_mount_rights(const struct caller *caller, const struct access_scope *access,
                       uid_t daemon_uid)
{
    if (caller->uid == 0 || caller->uid == daemon_uid)
        return R_OK | W_OK;
    mode_t bits = caller->uid == access->owner                ? access->mode >> 6 | R_OK
                  : caller_is_in_group(caller, access->group) ? access->mode >> 3
                                                              : access->mode;
    return bits & R_OK ? (int)(bits & (R_OK | W_OK)) : 0;
}

int posix_permits(const struct caller *caller, const struct stat *st, int rights)
{
    mode_t mode = st->st_mode;
    mode_t granted = caller->uid == 0 ? R_OK | W_OK | (S_ISDIR(mode) || mode & 0111 ? X_OK : 0)
                     : caller->uid == st->st_uid              ? mode >> 6
                     : caller_is_in_group(caller, st->st_gid) ? mode >> 3
                                                              : mode;
    return (mode_t)rights & ~granted & 7 ? -EACCES : 0;
}

int posix_check_access(const struct posix_mount *mount, const struct stat *st,
                       const struct caller *caller, int mount_rights, int mode)
{
    if (mode & ~(R_OK | W_OK | X_OK))
        return -EINVAL;
    if (!(mount_rights & R_OK))
        return -EACCES;
    if (mode & W_OK && !mount->is_writable)
        return -EROFS;
    return mode & W_OK & ~mount_rights ? -EACCES : posix_permits(caller, st, mode);
}

int posix_open_rights(int flags)
{
    if (flags & O_PATH)
        return 0;
    return ((flags & O_ACCMODE) == O_WRONLY ? 0 : R_OK) | (writes(flags) ? W_OK : 0);
}

int posix_may_create(const struct caller *caller, const struct stat *directory)
{
    return posix_permits(caller, directory, W_OK | X_OK);
}

int posix_may_remove(const struct caller *caller, const struct stat *directory,
                     const struct stat *st)
{
    int err = posix_may_create(caller, directory);
    uid_t uid = caller->uid;
    bool is_exempt = uid == 0 || uid == directory->st_uid || uid == st->st_uid;
    return err == 0 && directory->st_mode & S_ISVTX && !is_exempt ? -EPERM : err;
}

static bool may_keep_setgid(const struct caller *caller, gid_t group)
{
    return caller->uid == 0 || caller_is_in_group(caller, group);
}

void posix_inherit(const struct caller *caller, const struct stat *directory, struct attr *attr)
{
    bool passes_group_on = directory->st_mode & S_ISGID;
    attr->uid = caller->uid;
    attr->gid = passes_group_on ? directory->st_gid : caller->gid;
    if (attr->kind == ENTRY_DIRECTORY)
        attr->mode = (attr->mode & 01777) | (passes_group_on ? S_ISGID : 0);
    else if (attr->mode & S_IXGRP && !may_keep_setgid(caller, attr->gid))
        attr->mode &= ~(uint32_t)S_ISGID;
}

static bool shows_defaults(const struct posix_mount *mount, const struct stat *st)
{
    uint32_t mode = S_ISDIR(st->st_mode) ? posix_directory_mode(mount) : mount->file_mode;
    return st->st_uid == mount->uid && st->st_gid == mount->gid && (st->st_mode & 07777) == mode;
}

static int may_set(const struct caller *caller, const struct stat *st, bool is_owner,
                   uint32_t fields, const struct attr *attr)
{
    if (caller->uid == 0)
        return 0;
    if (!is_owner && fields & (POSIX_SET_MODE | POSIX_SET_UID | POSIX_SET_GID))
        return -EPERM;
    if ((attr->uid != st->st_uid && attr->uid != caller->uid) ||
        (attr->gid != st->st_gid && !caller_is_in_group(caller, attr->gid)))
        return -EPERM;
    if (is_owner || !(fields & (POSIX_SET_ATIME | POSIX_SET_MTIME)))
        return 0;
    return fields & POSIX_SET_NOW ? posix_permits(caller, st, W_OK) : -EPERM;
}

int posix_set_attributes(const struct posix_mount *mount, const struct caller *caller,
                         const struct stat *st, uint32_t fields, struct attr *attr)
{
    uint32_t mode = st->st_mode & 07777;
    bool may_adopt =
        caller->uid != 0 && shows_defaults(mount, st) && posix_permits(caller, st, W_OK) == 0;
    attr->mode = fields & POSIX_SET_MODE ? attr->mode & 07777 : mode;
    attr->uid = fields & POSIX_SET_UID ? attr->uid : st->st_uid;
    attr->gid = fields & POSIX_SET_GID ? attr->gid : st->st_gid;
    int err = may_set(caller, st, may_adopt || caller->uid == st->st_uid, fields, attr);
    if (may_adopt && (attr->mode != mode || attr->gid != st->st_gid))
        attr->uid = caller->uid;
    if (fields & POSIX_SET_MODE && !may_keep_setgid(caller, attr->gid))
        attr->mode &= ~(uint32_t)S_ISGID;
    if (fields & (POSIX_SET_UID | POSIX_SET_GID) && !(fields & POSIX_SET_MODE) &&
        !S_ISDIR(st->st_mode))
        attr->mode &= ~(uint32_t)(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
    return err;
}

bool posix_attr_is_closed(const struct posix_mount *mount, const struct attr *attr)
{
    struct stat st = { .st_mode = posix_type(attr->kind) | (attr->mode & 07777),
                       .st_uid = attr->uid,
                       .st_gid = attr->gid };
    return attr->kind != ENTRY_LINK && posix_is_closed(mount, &st);
}

static int compare_entries(const struct dir_entry *a, const struct dir_entry *b)
{
    return compare_names(a->name, a->length, b->name, b->length);
}

static void sift_down(struct dir_entry *heap, size_t at, size_t count)
{
    struct dir_entry entry = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && compare_entries(&heap[child], &heap[child + 1]) < 0;
        if (compare_entries(&entry, &heap[child]) >= 0)
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* This is a heap sort, since qsort calls malloc. */
void dir_entries_sort(struct dir_entry *entries, size_t count)
{
    for (size_t i = count / 2; i-- > 0;)
        sift_down(entries, i, count);
    for (size_t end = count; end-- > 1;) {
        struct dir_entry largest = entries[0];
        entries[0] = entries[end];
        entries[end] = largest;
        sift_down(entries, 0, end);
    }
}

void dir_cursor_seek(struct dir_cursor *cursor, const char *name, size_t length)
{
    size_t low = 0;
    for (size_t high = cursor->overlay_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const struct dir_entry *entry = &cursor->overlay[middle];
        if (compare_names(entry->name, entry->length, name, length) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    cursor->overlay_at = low;
    cursor->listing_at =
        cursor->listing ? listing_after(cursor->ix, cursor->listing, name, length) : 0;
}

void dir_cursor_skip(struct dir_cursor *cursor, uint64_t positions)
{
    struct dir_entry entry;
    for (; positions > 0 && cursor->overlay_at < cursor->overlay_count; positions--)
        dir_cursor_next(cursor, &entry);
    cursor->listing_at += positions;
}

bool dir_cursor_next(struct dir_cursor *cursor, struct dir_entry *entry)
{
    const struct listing *listing = cursor->listing;
    bool has_listed = listing && cursor->listing_at < listing->count;
    if (cursor->overlay_at < cursor->overlay_count) {
        const struct dir_entry *over = &cursor->overlay[cursor->overlay_at];
        const struct record *listed =
            has_listed ? index_record(cursor->ix, listing->children[cursor->listing_at]) : NULL;
        int order = listed
                        ? compare_names(listed->text, listed->name_length, over->name, over->length)
                    : has_listed ? -1
                                 : 1;
        if (order >= 0) {
            *entry = *over;
            cursor->overlay_at++;
            cursor->listing_at += order == 0;
            return true;
        }
    }
    if (!has_listed)
        return false;
    const struct record *child = listing_child(cursor->ix, listing, cursor->listing_at++);
    *entry = child && child->kind != ENTRY_ABSENT
                 ? (struct dir_entry){ child->text, 0, child->name_length,
                                       (uint8_t)IFTODT(posix_type(child->kind)) }
                 : (struct dir_entry){ .type = DT_UNKNOWN };
    return true;
}
