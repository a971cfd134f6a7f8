/* preload/runtime/mounts.h: this process's copy of the daemon's mount table. Mounts and sets of
 * mounts are never freed, so a pointer to one stays valid. */
#pragma once

#include "ipc/posix.h"
#include "preload/runtime/internal_fds.h"
#include "preload/runtime/slab.h"

enum shadow { SHADOW_UNKNOWN, SHADOW_NONE, SHADOW_REAL };

struct mount {
    uint64_t id;
    size_t path_length;

    /* These are copied from the table, and a reload may change them. */
    _Atomic uint64_t dataset;
    _Atomic uint32_t timeout_ms, ttl, listing_ttl;
    _Atomic bool has_manifest, is_writable, publishes, is_passthrough, removed;
    _Atomic bool has_fuse, has_attributes;
    _Atomic bool is_plain; /* it is neither writable nor has `fuse` */
    struct posix_mount posix;

    _Atomic uint32_t silent_at; /* when an optional call last found no daemon */
    struct view *_Atomic view;
    struct arena_view *_Atomic arenas[TIERS_MAX];
    struct counter_file *_Atomic counters;

    _Atomic enum shadow shadow; /* whether the kernel has a directory at this path too */
    dev_t shadow_device;
    ino_t shadow_inode;

    /* Each of these belongs to the file that is named beside it. */
    _Atomic dev_t kernel_device;         /* runtime/kernel_mount.c; a new table clears both */
    _Atomic uint32_t kernel_sought_at;   /* runtime/kernel_mount.c */
    _Atomic uint64_t process_id;         /* write/mutation.c */
    _Atomic long writer_pid;             /* write/mutation.c */
    _Atomic dev_t upper_device;          /* read/upper.c */
    struct filter_view *_Atomic filter;  /* read/upper_filter.c */
    _Atomic uint64_t filter_failure;     /* read/upper_filter.c */
    struct internal_fd record_locks;     /* read/locks.c */
    _Atomic uint64_t replica;            /* read/watches.c */
    struct real_root *_Atomic real_root; /* read/passthrough.c */
    struct internal_fd marks;            /* path/passthrough_route.c */
    _Atomic uint32_t unanswered_at;      /* path/passthrough_route.c */

    const char *base_name;
    char path[MOUNT_PATH_MAX];
};

struct mount_set {
    const struct table *table;
    ino_t table_inode;
    size_t count, passthrough_count; /* the passthrough mounts follow the `count` others */
    bool any_is_writable, any_has_fuse;
    struct mount *mounts[];
};

/* This pseudo-mount has the directories above the mounts that the kernel lacks. Its path is
 * empty. */
extern INTERNAL struct mount ancestors;

/* A key in a mount. */
struct name {
    struct mount *mount;
    const char *key;
    size_t length;
    uint64_t hash;
};

/* How the object of an FD_STAGED entry starts. */
struct staged_head {
    struct description description;
    struct name name; /* as it was when the file was opened */
};

static inline struct name name_of(struct mount *mount, const char *key, size_t length)
{
    return (struct name){ mount, key, length, index_hash(key, length) };
}

static inline struct name root_of(struct mount *mount)
{
    return name_of(mount, "", 0);
}

void name_add_path(const struct name *name, struct text *path);

/* Looks for a new table. Returns NULL if there has never been one. */
const struct mount_set *mounts_reload(void);

extern INTERNAL const struct mount_set *_Atomic mounts_latest;

static inline const struct mount_set *mounts_now(void)
{
    const struct mount_set *set = atomic_load_explicit(&mounts_latest, memory_order_acquire);
    return set && UNLIKELY(set->table->retired) ? mounts_reload() : set;
}

static inline bool mounts_are_writable(void)
{
    const struct mount_set *set = mounts_now();
    return set && UNLIKELY(set->any_is_writable);
}

/* Finds the mount whose path `path` starts with. *key is the rest, which may not be clean. */
static inline struct mount *mount_in_set(const struct mount_set *set, const char *path,
                                         const char **key)
{
    for (size_t i = 0; set && i < set->count; i++) {
        struct mount *mount = set->mounts[i];
        if (path[1] != mount->path[1] ||
            __builtin_strncmp(path, mount->path, mount->path_length) != 0)
            continue;
        const char *rest = path + mount->path_length;
        if (*rest == '/' || *rest == '\0') {
            *key = rest + (*rest == '/');
            return mount;
        }
    }
    return NULL;
}

struct mount *mount_at(const char *path, const char **key);
struct mount *mount_with_id(uint64_t id);

/* Whether a clean path is a directory above some mount. */
bool mounts_lie_below(const char *path);

/* Whether the text holds the path of a mount anywhere. */
bool mounts_are_named_in(const char *text);

bool mount_shadows_a_directory(struct mount *mount);

/* The mount that hides the real directory behind this descriptor, or NULL. */
struct mount *mount_shadowing(int fd);

/* A temporary descriptor of a file in the run directory's mounts/ID/. */
int mount_open_file(const struct mount *mount, const char *name, int flags, mode_t mode);

/* Whether the mount's access lets this process write. The kernel decides that. */
bool mount_may_write(const struct mount *mount);
