/* preload/fd/file.h: an open file or directory of a mount, as the kernel would keep it behind a
 * descriptor. It holds a name and a version, and finds its bytes again for each call. Once this
 * node changes the file in place, they are those of its staged file (read/follow.h). */
#pragma once

#include "ipc/locks.h"
#include "preload/runtime/mounts.h"

/* Special values of `offset`. */
enum {
    OFFSET_IN_KERNEL = -1, /* its descriptors have been swapped, and the kernel has the offset */
    OFFSET_MOVING = -2,    /* they are being swapped */
};

/* See read/version.h. In the first three the version is still the one that the open found. */
enum version_state {
    VERSION_UNCACHED,
    VERSION_CACHED, /* its first block was cached at the open */
    VERSION_SHARED, /* other processes have the file too, and must agree (inherited_fd.h) */
    VERSION_CHANGING,
    VERSION_TAKEN,
};

struct file {
    struct description description;
    _Atomic int64_t offset;
    _Atomic int flags;             /* as F_GETFL gives them */
    _Atomic bool fetched;          /* its open has waited for what its first read needs */
    _Atomic bool has_record_locks; /* read/locks.h */
    _Atomic enum version_state version_state;
    struct name name;
    struct record *_Atomic record; /* where it was last found; checked before each use */
    struct attr attr;
    uint64_t inode_hash;             /* for posix_inode, if not that of its key; else 0 */
    struct internal_fd staged, lock; /* fd/aux_fds.h */
    void *_Atomic lock_mapping;      /* holds its flock in place of `lock` */
    _Atomic uint64_t updates_seen;   /* read/follow.h */
    _Atomic uint64_t token;          /* 0 until file_token is first called */
    struct {
        _Atomic int error;
        _Atomic uint32_t at;
    } deferred; /* read/version.h */
    /* These three belong to read/directory.c. The first is a scratch buffer. */
    struct bookmark *_Atomic bookmark;
    struct region *_Atomic upper_listing;
    _Atomic bool began_without_overlay;
    char
        *shown_key; /* a scratch buffer with the key that it was opened by, if that is a redirect */
    char short_key[120];
};

/* The file starts with its version taken. NULL if memory has run out. */
struct file *file_new(const struct name *name, const struct attr *attr, int flags);
void file_free(struct file *file);

static inline void file_hold(struct file *file)
{
    atomic_fetch_add_explicit(&file->description.references, 1, memory_order_relaxed);
}

static inline void file_release(struct file *file)
{
    if (atomic_fetch_sub_explicit(&file->description.references, 1, memory_order_acq_rel) == 1)
        file_free(file);
}

static inline void file_end(struct file *const *file)
{
    if (*file)
        file_release(*file);
}

/* Declares a reference, or NULL, that is released at the end of the scope. */
#define HELD_FILE AT_SCOPE_END(file_end) struct file *const

static inline struct name file_shown_name(const struct file *file)
{
    return UNLIKELY(file->shown_key)
               ? name_of(file->name.mount, file->shown_key, __builtin_strlen(file->shown_key))
               : file->name;
}

static inline uint64_t file_identity(const struct file *file)
{
    return file->attr.identity ? file->attr.identity
                               : identity_of(file->name.hash, file->attr.version);
}

void file_drop_lock_mapping(struct file *file);

static inline bool file_has_version(const struct file *file)
{
    return atomic_load_explicit(&file->version_state, memory_order_acquire) == VERSION_TAKEN;
}

static inline bool file_is_directory(const struct file *file)
{
    return file->attr.kind == ENTRY_DIRECTORY;
}

/* A random number that names this open across exec. It is small enough to be a file offset. */
uint64_t file_token(struct file *file);

/* 0, or why its bytes cannot be read. */
int file_check_readable(const struct file *file);

/* `fd` is one of the file's descriptors. */
int64_t file_seek(struct file *file, int fd, int64_t offset, int whence);

/* Moves the offset over the next *size bytes, which it cuts at the end of the file, and returns
 * where they start. No two callers get the same bytes. */
int64_t file_advance(struct file *file, int fd, size_t *size);
