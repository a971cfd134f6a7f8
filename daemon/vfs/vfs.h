/* daemon/vfs/vfs.h: one mount as a file system, over its overlay and its dataset's index and cache.
 * A front end translates its protocol into these calls, and has no rule of its own.
 *
 * There are two kinds of call. The POSIX ones carry out a whole operation. vfs_fill and vfs_mutate
 * are the steps that those are made of, and serve a client that reads the shared memory and writes
 * the staged files itself, as the library does. Each call is held to the mount's `access`,
 * and to the modes of its key and of the directories above it.
 *
 * No call but vfs_resolve follows a symbolic link. A key below a link gives -ENOTDIR, and an open
 * of a link -ELOOP.
 *
 * Threading: the loop thread only, and nothing blocks.
 * Ownership: keys are copied. The caller's identity and any buffer must last until `done`.
 * Errors:    `done` runs exactly once, perhaps before the call returns. Its error is the negative
 *            errno that a program is to see, or -ECANCELED once the mount has stopped. */
#pragma once

#include "daemon/prefetch/prefetch.h"
#include "daemon/write/writer.h"
#include "ipc/posix.h"

struct vfs;
struct vfs_file;
struct vfs_watcher;

/* What is known of an entry besides its `st` and `attr`. */
struct vfs_facts {
    const char *tag;    /* the source's name for its bytes, such as an ETag; or NULL */
    uint64_t identity;  /* of a file; see ipc/overlay.h */
    uint32_t fresh_for; /* seconds until the answer expires, also for -ENOENT; or TTL_NEVER */
    bool is_staged;
    bool is_open_for_writing; /* so its bytes, size and times may change unannounced */
    bool is_stream;           /* it is open for appends, or as an output */
};

/* A name in a directory. Its fields are those that vfs_lookup gives. */
struct vfs_item {
    const char *name;
    struct attr attr;
    struct stat st;
    union {
        struct vfs_facts;
        struct vfs_facts facts;
    };
};

/* Bytes of a file that stay as they are, and that any thread may read, until vfs_give_back. */
struct vfs_span {
    uint64_t size;
    const void *data;            /* in memory; or NULL, and then reading `fd` may block on a disk */
    int fd;                      /* -1 for bytes that are on the heap alone */
    uint64_t position;           /* in `fd` */
    struct thread_pool *threads; /* for calls on `fd` that may block */
};

/* It is only lent to `done`. Each call says which of the fields after `why` it sets. */
struct vfs_result {
    int error;
    const char *why; /* a line for the user; empty if the errno says it all */
    struct attr attr;
    struct stat st;
    union {
        struct vfs_facts;
        struct vfs_facts facts;
    };
    bool is_closed; /* see ipc/posix.h; so is all that lies below a closed directory */
    const struct overlay_entry *entry;
    const char *key;
    const struct vfs_item *items;
    struct vfs_span *span;
    struct statfs statfs;
    struct vfs_file *file;
    const void *data;
    uint64_t size;
    bool has_fetched; /* it waited for data from the source */
    bool should_page; /* and `progress` has been given the most of the file that could be cached */
    const struct mutation_outcome *mutation;
};

struct vfs_call {
    const struct caller *caller;
    uint64_t job;
    void (*done)(void *context, const struct vfs_result *result);
    void *context;
    void (*progress)(void *context, uint64_t cached_bytes); /* of VFS_FILL_MAPPING; may be NULL */
    const struct vfs_watcher *origin; /* is not told of the changes that it makes; or NULL */

    /* Both may be 0. They are for a caller that outlives the daemon, and holds the lock of this
     * writer process itself (ipc/mutation.h). The token is that of the call's first mutation, and
     * the handle of a file that it opens. */
    uint64_t process_id, token;
};

/* ---- Names ---- */

/* Each gives `st`, `attr` with the object's version, the facts, `is_closed` and `entry`,
 * and for a redirect the `key` that has its bytes. The second is access(2), with that `mode`. */
void vfs_lookup(struct vfs *vfs, const struct vfs_call *call, const char *key);
void vfs_access(struct vfs *vfs, const struct vfs_call *call, const char *key, int mode);

/* As in a bucket, a file that is known counts even if a directory may have its name too. */
void vfs_access_object(struct vfs *vfs, const struct vfs_call *call, const char *key, int mode);

/* Follows the links in a key, and with `follows_last` its last part too. Gives the `key` that they
 * lead to, which need not exist. Errors: -ELOOP, and -EXDEV for a link that leaves the mount. */
void vfs_resolve(struct vfs *vfs, const struct vfs_call *call, const char *key, bool follows_last);

/* Gives `items`, and their number as `size`: the first `count` names that sort after `after`, or
 * fewer at the end. With `is_start`, a listing that has expired is checked against the source. For
 * a caller who may not search the directory, an item has only its name, type and inode number. */
void vfs_list(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *after,
              size_t count, bool is_start);

/* Visits the names after `after` in sorted order, until the visitor returns false. An empty `after`
 * starts a listing, which is then checked against the source if it has expired. */
typedef bool vfs_visitor(void *context, const struct dir_entry *entry);
void vfs_readdir(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *after,
                 vfs_visitor *visit);

/* A mode has had the umask applied. What is created belongs to the caller. */
void vfs_mkdir(struct vfs *vfs, const struct vfs_call *call, const char *key, mode_t mode);
void vfs_unlink(struct vfs *vfs, const struct vfs_call *call, const char *key);
void vfs_rmdir(struct vfs *vfs, const struct vfs_call *call, const char *key);
void vfs_rename(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *new_key,
                bool may_replace);

/* As in a bucket, a directory that only this file implied goes with it. */
void vfs_unlink_object(struct vfs *vfs, const struct vfs_call *call, const char *key);

/* `fields` are the MUTATION_SET_ flags of those in `attr` that are to change. */
void vfs_setattr(struct vfs *vfs, const struct vfs_call *call, const char *key,
                 const struct attr *attr, uint32_t fields);

void vfs_symlink(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *target);

/* Gives the target as `data`, with a NUL after its `size` bytes, and all that vfs_lookup gives.
 * With -EINVAL it gives attr.kind. */
void vfs_readlink(struct vfs *vfs, const struct vfs_call *call, const char *key);

void vfs_statfs(struct vfs *vfs, const struct vfs_call *call); /* gives `statfs` */

/* ---- Open files ---- */

/* Each gives `file`. The flags are those of open(2), to which vfs_create adds O_CREAT. A file that
 * reads an object takes its version at its first vfs_getattr or vfs_read. */
void vfs_open(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags);
void vfs_create(struct vfs *vfs, const struct vfs_call *call, const char *key, int flags,
                mode_t mode);

/* A file with no name, which shows under `key` whole or not at all. If it is released without a
 * commit, or the daemon dies, nothing is left of it. The directories above `key` need not exist. */
void vfs_create_unnamed(struct vfs *vfs, const struct vfs_call *call, const char *key, mode_t mode);

struct vfs_commit {
    bool must_be_new;       /* else -EEXIST */
    const struct attr *old; /* or NULL; else -ESTALE unless the key still shows that file */
    bool makes_parents;
};

/* Names such a file, and ends as the mount's `write` mode says. vfs_release still follows. */
void vfs_commit(struct vfs_file *file, const struct vfs_call *call, const char *key,
                const struct vfs_commit *commit);

void vfs_getattr(struct vfs_file *file, const struct vfs_call *call); /* gives as vfs_lookup does */

int vfs_staged_fd(const struct vfs_file *file); /* -1 while it reads an object */

/* vfs_setattr for an open file, which may have been renamed or removed since. */
void vfs_fsetattr(struct vfs_file *file, const struct vfs_call *call, const struct attr *attr,
                  uint32_t fields);

/* Each gives `size`, and a read the `identity` of its bytes. A read is short only at the end of the
 * file, and with O_APPEND a write ignores the offset. The calls that change one file run in the
 * order in which they were made. */
void vfs_read(struct vfs_file *file, const struct vfs_call *call, void *buffer, size_t size,
              uint64_t offset);
void vfs_write(struct vfs_file *file, const struct vfs_call *call, const void *buffer, size_t size,
               uint64_t offset);
void vfs_truncate(struct vfs_file *file, const struct vfs_call *call, uint64_t size);
void vfs_fsync(struct vfs_file *file, const struct vfs_call *call);

/* Writes `size` bytes of another file of the same mount, or those up to its end. Gives `size`. */
void vfs_copy_range(struct vfs_file *file, const struct vfs_call *call, uint64_t offset,
                    struct vfs_file *from, uint64_t from_offset, uint64_t size);

enum { VFS_HEAP_SPAN_MAX = 256 << 10 }; /* of a span that no tier could lend */

/* A read with no copy. Gives a `span` that starts at `offset`, or NULL at the end of the file. It
 * ends with its block at the latest, and `size` says how much the caller will go on to want. A hit
 * is done before this returns. The span of a staged file shows what is written to it meanwhile.
 *
 * A socket or a pipe keeps the pages that splice or sendfile gave it after the call. With
 * `for_splice`, those pages are freed and not written again when the cache reuses their place. */
void vfs_borrow(struct vfs_file *file, const struct vfs_call *call, uint64_t offset, uint64_t size,
                bool for_splice);

/* It may come after vfs_release. A mount closes only once all of its spans are back. */
void vfs_give_back(struct vfs_span *span);

/* Publishes what was written, and frees the file even if that fails. Every other call on the file
 * must be done. A mount closes only once all of its files have been released. */
void vfs_release(struct vfs_file *file, const struct vfs_call *call);

/* ---- Changes ---- */

enum vfs_change_kind {
    VFS_CREATED,
    VFS_REMOVED,
    VFS_RENAMED,
    VFS_ATTRIBUTES_SET,
    VFS_OPENED,   /* for writing, and perhaps truncated; it is staged from now on */
    VFS_MODIFIED, /* only some of a program's writes are announced */
    VFS_CLOSED,   /* after writing */
    VFS_REPLACED, /* by no call on this mount; it may be new, gone or changed, as may all below it
                   */
};

struct vfs_change {
    enum vfs_change_kind kind;
    const char *key, *new_key; /* the second is for VFS_RENAMED */
    bool is_directory;
};

/* Hears of this node's writes, and of the changes that the daemon finds in the source. Neither
 * function may call the VFS before it returns. */
struct vfs_watcher {
    void (*changed)(struct vfs_watcher *watcher, const struct vfs_change *change);
    /* May be NULL. It calls `done` on the loop thread, once what it has heard so far has taken
     * effect. The call that made the change is answered only then. */
    void (*settle)(struct vfs_watcher *watcher, void (*done)(void *context), void *context);
    struct vfs_watcher *prev, *next; /* private */
};

void vfs_watch(struct vfs *vfs, struct vfs_watcher *watcher);
void vfs_unwatch(struct vfs *vfs, struct vfs_watcher *watcher);

/* Calls `done` once all that the watchers have heard has taken effect, perhaps before it returns.
 */
void vfs_settle(struct vfs *vfs, void (*done)(void *context), void *context);

/* ---- Steps ---- */

/* What a fill brings up to date in the index, or into the cache. It does not see the overlay. */
enum vfs_fill_kind {
    VFS_FILL_ENTRY,
    VFS_FILL_OPEN,   /* the same, and for an unknown key its first block in the same request */
    VFS_FILL_OBJECT, /* the same, but it does not ask whether a directory hides a known file */
    VFS_FILL_LISTING,
    VFS_FILL_LINK, /* the entry, and the target of a link */
    VFS_FILL_DIRECTORY_TIME,
    VFS_FILL_RANGE,   /* gives `data` and `size` if the first block found no room in the cache */
    VFS_FILL_BYTES,   /* gives them in any case, up to the end of that block */
    VFS_FILL_MAPPING, /* caches all of the range and holds it for a moment, or fails */
    VFS_FILL_HINT,    /* the range will be needed soon; it does not wait */
    VFS_FILL_CHANGED, /* a program has changed the file of a mount over its own source */
    VFS_FILL_COPY,    /* puts a real copy of the file or directory in the code directory */
};

struct vfs_fill {
    enum vfs_fill_kind kind;
    uint64_t version, offset, length;
    uint64_t mapping_start, mapping_end; /* the range is a part of this */
    size_t (*data_max)(void);            /* limits `size`; may be NULL */
    bool is_exact;  /* VFS_FILL_RANGE: just the whole first block, with no prefetch */
    bool may_page;  /* VFS_FILL_MAPPING: in place of a long wait or ENOMEM, give `should_page` */
    uint64_t quota; /* of the file; 0 for none */
    uint64_t waited_us; /* in the earlier fills of the same call of a program */
    bool is_own;        /* VFS_FILL_COPY: into the caller's own code directory */
};

/* Gives `attr` and `has_fetched`. Returns whether `done` has yet to run. For what is closed, see
 * OP_STAT in ipc/message.h. */
bool vfs_fill(struct vfs *vfs, const struct vfs_call *call, const char *key,
              const struct vfs_fill *fill);

/* Gives `mutation`; see ipc/mutation.h. */
void vfs_mutate(struct vfs *vfs, const struct vfs_call *call, const char *key,
                const char *other_key, const struct mutation *mutation);

int vfs_plan(struct vfs *vfs, const struct caller *caller, const struct plan_part *part,
             struct error_text *why);

/* Whether a caller may be told that this key exists, as far as is known without the source. */
bool vfs_may_see(const struct vfs *vfs, const struct caller *caller, const char *key);

/* ---- For the mount that owns it ---- */

/* An index with its cache. A dataset has an open half, which its mounts' users map. If several
 * users share it, it also has a closed half, which only the daemon can reach. */
struct dataset_half {
    struct metadata *metadata; /* NULL if there is no such half */
    struct fetcher *fetcher;
    struct prefetcher *prefetcher;
};

struct vfs_config {
    uint64_t mount_id;
    const struct dataset_half *open, *closed; /* they must outlive the VFS */
};

/* No call may come before the index is open. `writer` is NULL for a mount that has never been
 * writable, and `policy` must last until the next vfs_configure. */
struct vfs *vfs_new(const struct vfs_config *config);
void vfs_configure(struct vfs *vfs, const struct policy_mount *policy, struct writer *writer);

/* Whether what was written to the mount closes that key of the source, which needs no NUL. */
bool vfs_closes(struct vfs *vfs, const char *key, size_t length, bool is_directory);

/* The dataset has found that the source has changed this key. */
void vfs_note_change(struct vfs *vfs, const char *key);

void vfs_tick(struct vfs *vfs); /* a few times a second */
void vfs_stop(struct vfs *vfs);
bool vfs_is_idle(const struct vfs *vfs);
void vfs_free(struct vfs *vfs);
