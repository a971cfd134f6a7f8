/* ipc/posix.h: the rules that make a mount look like a POSIX file system. The library and the
 * daemon's VFS each gather the facts in their own way, and both draw the conclusions here.
 *
 * Ownership: nothing is allocated or kept. Results may point into the arguments.
 * Threading: any thread, signal handler or vfork child. No function makes a system call.
 * Errors:    a negative errno, which is the one that the program is to see. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "base/access_scope.h"
#include "ipc/index.h"
#include "ipc/overlay.h"

/* What the rules need to know of a mount. Objects show this owner and mode by default. */
struct posix_mount {
    uint64_t id;
    uint32_t uid, gid, file_mode; /* the mode is as posix_default_mode gives it */
    bool is_writable;
    bool is_shared;       /* several users share it, so what is closed is kept from them */
    uint32_t access_mode; /* `uid` and `gid` are the owner and the group of that access */
};

/* What an object with no stored mode shows in place of `mode`. It lets in all whom the mount's
 * access lets in, so that the mode which shows can be enforced. */
static inline uint32_t posix_default_mode(uint32_t mode, uint32_t access_mode, bool is_writable)
{
    return mode | S_IRUSR | (access_mode & (is_writable ? 0666 : 0444));
}

static inline uint32_t posix_directory_mode(const struct posix_mount *mount)
{
    return posix_default_mode(DIRECTORY_MODE, mount->access_mode, mount->is_writable);
}

/* ---- Looking a key up ---- */

enum overlay_kind {
    OVERLAY_NOTHING,    /* the index alone decides */
    OVERLAY_METACOPY,   /* attributes that hold if the index has a directory, or that version */
    OVERLAY_WHITEOUT,   /* the key, or a directory above it, was removed */
    OVERLAY_BELOW_FILE, /* a key above it is a file */
    OVERLAY_DIRECTORY,
    OVERLAY_STAGED,   /* a file whose bytes are on the staging disk */
    OVERLAY_REDIRECT, /* a file whose bytes are those of another key in the source */
    OVERLAY_LINK,     /* a symbolic link whose target the overlay has */
};

/* What the overlay says of one key. */
struct overlay_entry {
    enum overlay_kind kind;
    struct attr attr;       /* for a metacopy, `kind` and `version` say what it holds for */
    uint64_t key_hash;      /* of the key whose inode number a staged file or redirect has; or 0 */
    uint64_t inode, blocks; /* of a staged file on the staging disk */
};

static inline bool overlay_needs_index(const struct overlay_entry *entry)
{
    return entry->kind <= OVERLAY_METACOPY;
}

/* Whether the entry is about this directory, or this version of a file. */
static inline bool overlay_holds_for(const struct overlay_entry *entry, const struct attr *attr)
{
    return entry->kind != OVERLAY_WHITEOUT && entry->attr.kind == attr->kind &&
           (attr->kind == ENTRY_DIRECTORY || entry->attr.version == attr->version);
}

/* The entry of a staged file, from what the kernel says of it and from its xattr. */
struct overlay_entry overlay_staged_entry(const struct stat *st, const struct xattr_meta *meta);

/* Merges the index's answer into `entry`. That answer, an error or else `indexed`, is read only if
 * overlay_needs_index. On success, entry->attr is what programs see, and entry->kind is the layer
 * that it came from. With OVERLAY_NOTHING, the mount's mode and owner apply unless it has its own.
 *
 * If the index says -ENOTDIR, the overlay may have a directory in place of that file. So look the
 * parent up too, and report -ENOENT if it is a directory. */
int overlay_merge(struct overlay_entry *entry, int index_error, const struct attr *indexed);

/* Follows a merge that succeeded, on a mount that stores attributes in its source. Another node can
 * change those and leave the version as it is, so they go before a metacopy's. */
void overlay_prefer_stored(struct overlay_entry *entry, const struct attr *indexed);

enum { VERSION_TRIES_MAX = 8 }; /* how many versions one call tries */

/* Whether a file that has shown nothing yet may take what a lookup `found` in place of the version
 * that it was `opened` with. `end` is where its first read ends, or 0.
 *
 * What this node has put under the name is another file, as on a local disk. A read that ends just
 * where the old version did has its range from a stat, and would be cut or misplaced. */
static inline bool posix_may_take_version(const struct attr *opened,
                                          const struct overlay_entry *found, uint64_t end)
{
    return found->kind == OVERLAY_NOTHING && found->attr.kind == ENTRY_FILE &&
           found->attr.version != opened->version &&
           (end != opened->size || found->attr.size == opened->size);
}

/* ---- stat and statfs ---- */

enum {
    POSIX_DEVICE_MAJOR = 0xacc, /* no driver has it */
    POSIX_IO_SIZE = 4096,
    STATFS_FLAGS_VALID = 0x20, /* the kernel sets it in f_flags, and statvfs leaves it out */
};

static inline dev_t posix_device(uint64_t mount_id)
{
    return (dev_t)POSIX_DEVICE_MAJOR << 8 | (mount_id & 0xff) | (mount_id & 0xfff00) << 12;
}

/* It depends on the path alone, so it is the same in every process and on every node. */
static inline uint64_t posix_inode(uint64_t mount_id, uint64_t key_hash)
{
    uint64_t inode = (key_hash ^ mount_id) >> 1;
    return inode ? inode : 1;
}

static inline mode_t posix_type(uint32_t kind)
{
    return kind == ENTRY_DIRECTORY ? S_IFDIR : kind == ENTRY_LINK ? S_IFLNK : S_IFREG;
}

/* The part of posix_stat that is for a link, or for stored attributes. */
void posix_stat_stored(const struct attr *attr, struct stat *st);

/* For an answer of the index alone. A directory gets DIRECTORY_TIME. */
static inline void posix_stat(const struct posix_mount *mount, uint64_t key_hash,
                              const struct attr *attr, struct stat *st)
{
    bool is_directory = attr->kind == ENTRY_DIRECTORY;
    uint64_t size = is_directory ? POSIX_IO_SIZE : attr->size;
    time_t time = is_directory ? DIRECTORY_TIME : attr->mtime_ns / SECOND_NS;
    static const struct stat zeros; /* GCC would clear the struct with a slow `rep stos` */
    *st = zeros;
    st->st_dev = posix_device(mount->id);
    st->st_ino = posix_inode(mount->id, key_hash);
    st->st_nlink = 1; /* for a directory, this tells find not to count subdirectories by it */
    st->st_mode = is_directory ? S_IFDIR | posix_directory_mode(mount) : S_IFREG | mount->file_mode;
    st->st_uid = mount->uid;
    st->st_gid = mount->gid;
    st->st_size = (off_t)size;
    st->st_blksize = POSIX_IO_SIZE;
    st->st_blocks = (blkcnt_t)(ALIGN_UP(size, POSIX_IO_SIZE) / 512);
    st->st_atime = st->st_mtime = st->st_ctime = time;
    if (UNLIKELY(attr->mode || attr->kind == ENTRY_LINK))
        posix_stat_stored(attr, st);
}

/* For an entry of any layer that overlay_merge has accepted. */
void posix_stat_entry(const struct posix_mount *mount, uint64_t key_hash,
                      const struct overlay_entry *entry, struct stat *st);

/* Programs sort checkpoints by time, so on a writable mount a directory that has no time of its own
 * shows directory_time() of its record. If this is true, the caller sets all three times to it. */
static inline bool posix_needs_directory_time(const struct posix_mount *mount,
                                              const struct stat *st)
{
    return mount->is_writable && S_ISDIR(st->st_mode) && st->st_mtime == DIRECTORY_TIME;
}

/* The sizes are in bytes, and are those of the staging space. A read-only mount ignores them. */
void posix_statfs(const struct posix_mount *mount, uint64_t capacity, uint64_t available,
                  struct statfs *st);

/* ---- open ---- */

enum open_action {
    OPEN_READ,    /* open what the lookup found, as it is */
    OPEN_STAGE,   /* the write path creates or stages the file, and makes the remaining checks */
    OPEN_LOOK_UP, /* look the key up, and go on with posix_open_finish */
};

struct open_facts {
    int flags; /* as posix_open_flags returns them */
    bool is_writable;
    bool ends_in_slash, ends_in_dots; /* the path's last part is empty, or is "." or ".." */

    /* The rest is for posix_open_finish. */
    int error;               /* of the lookup: -ENOTDIR too, if the path asks for a directory */
    const struct attr *attr; /* what it found */
    int parent_error;        /* set it if posix_open_needs_parent: 0 for a directory */
    bool may_write;          /* set it with O_CREAT: the mount's access lets the caller write */
};

/* O_PATH makes open ignore most other flags. */
static inline int posix_open_flags(int flags)
{
    return flags & O_PATH ? flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : flags;
}

/* Such an open succeeds exactly if the lookup does, so the caller may skip the functions below. */
static inline bool posix_open_is_plain(int flags)
{
    return !(flags & (O_ACCMODE | O_TRUNC | O_CREAT | O_DIRECTORY | O_PATH));
}

int posix_open_begin(const struct open_facts *open); /* an errno, OPEN_STAGE or OPEN_LOOK_UP */
bool posix_open_needs_parent(const struct open_facts *open);
int posix_open_finish(const struct open_facts *open); /* an errno, OPEN_STAGE or OPEN_READ */

/* ---- Permissions ---- */

/* Who makes a request, as the kernel or a key has proved it. */
struct caller {
    uid_t uid;
    gid_t gid;
    pid_t pid; /* 0 if the caller is no process that the daemon can see */
    size_t group_count;
    const gid_t *groups; /* the supplementary ones; whoever made the struct owns them */
};

bool caller_is_in_group(const struct caller *caller, gid_t group);

/* R_OK and W_OK, as far as a mount's `access` grants them. This is what the kernel decides for the
 * library, by the mount's access directories. Root and the daemon's user have both rights. */
int posix_mount_rights(const struct caller *caller, const struct access_scope *access,
                       uid_t daemon_uid);

/* access(2) of an entry as it shows, for a caller with those mount rights. */
int posix_check_access(const struct posix_mount *mount, const struct stat *st,
                       const struct caller *caller, int mount_rights, int mode);

/* The functions below take an entry as posix_stat shows it, since the mode that shows is the one
 * that is enforced. They come on top of posix_mount_rights. Only root is exempt from them. */

/* 0 or -EACCES. `rights` are R_OK, W_OK and X_OK, which for a directory is the right to search. */
int posix_permits(const struct caller *caller, const struct stat *st, int rights);

/* The rights that an open with these flags needs of a file that exists. */
int posix_open_rights(int flags);

/* Whether the caller may put a name into a directory; and whether it may remove or replace one,
 * which a sticky directory refuses with -EPERM. A rename needs both, and to move a directory to
 * another parent also W_OK on that directory. */
int posix_may_create(const struct caller *caller, const struct stat *directory);
int posix_may_remove(const struct caller *caller, const struct stat *directory,
                     const struct stat *st);

/* Gives what the caller creates in a directory its owner, group and mode. `attr` comes with the
 * kind and the mode that were asked for. */
void posix_inherit(const struct caller *caller, const struct stat *directory, struct attr *attr);

enum {
    POSIX_SET_MODE = 1 << 9,
    POSIX_SET_UID = 1 << 10,
    POSIX_SET_GID = 1 << 11,
    POSIX_SET_ATIME = 1 << 12,
    POSIX_SET_MTIME = 1 << 13,
    POSIX_SET_NOW = 1 << 30, /* both times are the present, which any writer may set */
};

/* chmod, chown and utimes. `fields` are the flags above, and others are ignored. On success, `attr`
 * has the mode, the owner and the group that the entry is to have, with the setuid and setgid bits
 * that the kernel would leave. Errors: -EPERM, -EACCES.
 *
 * Nobody knows who made an object that shows the mount's defaults. Whoever may write to it counts
 * as its owner, and becomes that by giving it another mode. */
int posix_set_attributes(const struct posix_mount *mount, const struct caller *caller,
                         const struct stat *st, uint32_t fields, struct attr *attr);

/* The mode that a file has once that user has written to it or truncated it. */
static inline uint32_t posix_mode_after_write(uint32_t mode, uid_t uid)
{
    return uid == 0 ? mode : mode & ~(uint32_t)(S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

/* Whether some user of the mount may not read this file, or may not list or search this directory.
 * If not, a reader needs no check, and so need not find out who it is. */
static inline bool posix_is_restricted(const struct posix_mount *mount, const struct stat *st)
{
    struct access_scope scope = { mount->uid, mount->gid, mount->access_mode };
    return !access_scope_has_rights(&scope, st, S_ISDIR(st->st_mode) ? S_IROTH | S_IXOTH : S_IROTH);
}

/* The bytes of a *closed* file, and all that is below a closed directory, stay out of every file
 * that the mount's users can read. The daemon serves them once it has checked the caller. The name
 * and the attributes of the closed entry itself are no secret. */
static inline bool posix_is_closed(const struct posix_mount *mount, const struct stat *st)
{
    return mount->is_shared && posix_is_restricted(mount, st);
}

/* The same for an attr that has a kind, and a mode and an owner of its own. */
bool posix_attr_is_closed(const struct posix_mount *mount, const struct attr *attr);

/* The error of a step that has met something closed. No program sees it. */
enum { ERROR_CLOSED = INDEX_CLOSED };

/* ---- Listing a directory ---- */

struct dir_entry {
    const char *name; /* it has no NUL at its end */
    uint64_t inode;   /* 0 for posix_inode of its key */
    uint8_t length;
    uint8_t type; /* DT_REG, DT_DIR or DT_LNK; DT_UNKNOWN for a name that was removed */
};

void dir_entries_sort(struct dir_entry *entries, size_t count);

/* Merges two sorted lists of names. A name that both have takes one position, and shows as the
 * overlay has it. Fill in the first four fields, and zero the rest. */
struct dir_cursor {
    const struct index *ix;
    const struct listing *listing;   /* NULL if the index does not have the directory */
    const struct dir_entry *overlay; /* whiteouts included, and metacopies left out */
    size_t overlay_count;
    uint64_t listing_at, overlay_at;
};

/* Moves to the first name after this one. Unlike a count of positions, a name stays valid when
 * either list changes. */
void dir_cursor_seek(struct dir_cursor *cursor, const char *name, size_t length);
void dir_cursor_skip(struct dir_cursor *cursor, uint64_t positions);

/* Takes one position, or returns false at the end. Do not show an entry of type DT_UNKNOWN. */
bool dir_cursor_next(struct dir_cursor *cursor, struct dir_entry *entry);
