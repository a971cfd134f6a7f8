#include "preload/path/open.h"

#include "preload/fd/descriptors.h"
#include "preload/fd/inherited_fd.h"
#include "preload/fd/mount_link.h"
#include "preload/path/cwd.h"
#include "preload/read/data.h"
#include "preload/read/follow.h"
#include "preload/read/permissions.h"
#include "preload/read/upper.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/write/mutation.h"
#include "preload/write/staged.h"

/* This is the kernel's O_LARGEFILE, which F_GETFL shows and libc defines as 0. */
#ifdef __aarch64__
enum { LARGE_FILE = 0400000 };
#else
enum { LARGE_FILE = 0100000 };
#endif

/* Returns an errno, OPEN_READ or OPEN_STAGE. */
static NOINLINE int apply_flags(struct route *route, int flags)
{
    struct open_facts open = { flags, route->name.mount->is_writable,
                               .ends_in_slash = route->needs_directory && !route->final_dots,
                               .ends_in_dots = route->final_dots,
                               .attr = &route->found.entry.attr };
    int action = posix_open_begin(&open);
    if (action != OPEN_LOOK_UP)
        return action;
    open.error = route_look_up(route, posix_open_is_plain(flags) ? OP_OPEN : OP_LOOKUP);
    open.parent_error = posix_open_needs_parent(&open) ? lookup_parent(&route->name) : 0;
    open.may_write = flags & O_CREAT && open.is_writable && mount_may_write(route->name.mount);
    action = posix_open_finish(&open);
    return action == OPEN_READ && !(flags & O_PATH)
               ? permissions_check_read(&route->name, &route->found)
               : action;
}

static inline int decide(struct route *route, int flags)
{
    _Static_assert(OPEN_READ == 0, "a successful lookup is passed on as OPEN_READ");
    if (!posix_open_is_plain(flags) || UNLIKELY(flags & O_NOFOLLOW))
        return apply_flags(route, flags);
    return route_look_up(route, OP_OPEN) ?: permissions_check_read(&route->name, &route->found);
}

static void count_open(struct mount *mount, bool is_warm)
{
    counters_add(mount, COUNTER_opens, 1);
    if (is_warm)
        counters_add(mount, COUNTER_warm_opens, 1);
}

/* This has its own frame so that open_in_index can end in a tail call. Each frame that is live
 * during a system call costs a mispredicted return. */
static NOINLINE void note_open_in_index(struct file *file)
{
    if (file_check_readable(file) < 0)
        return;
    struct block_location first;
    bool is_cached = data_locate(file, 0, &first);
    count_open(file->name.mount, is_cached && !file->fetched);
    /* A manifest and a redirect each name one version, and an empty file has nothing to miss. */
    if (!file->name.mount->has_manifest && !file->shown_key && file->attr.size)
        atomic_init(&file->version_state, is_cached ? VERSION_CACHED : VERSION_UNCACHED);
}

/* Opens an object or a directory. It takes over `shown_key`, which may be NULL. `updates` is 0 on a
 * mount that is not writable. */
static inline int open_in_index(const struct name *name, const struct found *found, int flags,
                                uint64_t updates, char *shown_key)
{
    int kept = flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC);
    struct file *file =
        file_new(name, &found->entry.attr, flags & O_PATH ? kept : kept | LARGE_FILE);
    if (!file) {
        scratch_give(shown_key);
        return -ENOMEM;
    }
    file->shown_key = shown_key;
    if (updates && found->entry.kind != OVERLAY_NOTHING)
        file->inode_hash = found->entry.key_hash ?: shown_key ? file_shown_name(file).hash : 0;
    atomic_init(&file->record, found->record);
    atomic_init(&file->fetched, found->fetched);
    atomic_init(&file->updates_seen, updates);
    note_open_in_index(file);
    return descriptor_open(file, flags & O_CLOEXEC);
}

/* The next two fail with -EAGAIN if the name has changed since it was looked up. */

static int open_redirect(const struct route *route, int flags, uint64_t updates)
{
    SCRATCH_OR_RETURN(key, -ENOMEM);
    struct name source;
    int err = upper_follow_redirect(&route->name, route->found.entry.attr.version, &key, &source);
    char *shown_key = err < 0 ? NULL : scratch_take();
    if (!shown_key)
        return err < 0 ? err : -ENOMEM;
    memcpy(shown_key, route->name.key, route->name.length + 1);
    return open_in_index(&source, &route->found, flags, updates, shown_key);
}

static int open_staged_to_read(const struct name *name, int flags)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    int fd = upper_path(name, &path);
    /* O_PATH is left out, since with it the kernel would open a stub too. */
    if (fd == 0)
        fd = (int)sys(openat, AT_FDCWD, path.data, (flags & (O_CLOEXEC | O_APPEND)) | O_NOFOLLOW);
    descriptor_forget(fd);
    uint64_t spilled = fd < 0 || flags & O_PATH ? 0 : overlay_announce_reader(fd);
    if (spilled) {
        sys_close(fd);
        return mutate(name, (struct mutation){ MUTATION_AWAIT_UPLOAD, .file = spilled }) ?: -EAGAIN;
    }
    if (fd >= 0)
        count_open(name->mount, true);
    return fd == -ELOOP || fd == -ENOENT || fd == -ENOTDIR || fd == -EINTR ? -EAGAIN : fd;
}

static int open_to_write(const struct name *name, int flags, mode_t mode)
{
    int fd = staged_open(name, flags, mode);
    /* A program that creates a file may go on to rename it without libc. */
    if (fd >= 0 && flags & O_CREAT && flags & O_ACCMODE && !in_vfork() && !name->mount->has_fuse) {
        mount_link_open();
        cwd_enter_upper_tree();
    }
    return fd;
}

static int open_on_writable(struct route *route, int flags, mode_t mode)
{
    /* This is read before the lookup, so that a writer who comes in between is noticed. */
    uint64_t updates = updates_of(route->name.mount);
    for (;; route->is_found = false) {
        int result = decide(route, flags);
        if (result == OPEN_STAGE)
            return open_to_write(&route->name, flags, mode);
        if (result == OPEN_READ)
            result = route->found.entry.kind == OVERLAY_STAGED
                         ? open_staged_to_read(&route->name, flags)
                     : route->found.entry.kind == OVERLAY_REDIRECT
                         ? open_redirect(route, flags, updates)
                         : open_in_index(&route->name, &route->found, flags, updates, NULL);
        if (result != -EAGAIN)
            return result;
    }
}

/* A file that is changed in place, as SQLite and LMDB do it, may be mapped by programs on both ways
 * in. Only the kernel mount's page cache can be shared by them all. */
static bool is_for_kernel_mount(struct mount *mount, int flags)
{
    bool is_in_place = (flags & (O_ACCMODE | O_TRUNC | O_EXCL | O_DIRECTORY)) == O_RDWR;
    return mount_is_in_kernel(mount) && !process.scout && (is_in_place || process_bypasses_libc());
}

static int open_in_kernel(const struct route *route, int flags, mode_t mode)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    name_add_path(&route->name, &path);
    text_add(&path, route->final_dots ? "/." : route->needs_directory ? "/" : "");
    int fd = path.overflow ? -ENAMETOOLONG : (int)sys(openat, AT_FDCWD, path.data, flags, mode);
    descriptor_forget(fd);
    return fd;
}

static inline int open_on_read_only(struct route *route, int flags, mode_t mode)
{
    int result = decide(route, flags);
    if (UNLIKELY(result == OPEN_STAGE)) /* a reload has just made the mount writable */
        return open_to_write(&route->name, flags, mode);
    return result < 0 ? result : open_in_index(&route->name, &route->found, flags, 0, NULL);
}

static NOINLINE int open_on_other(struct route *route, int flags, mode_t mode)
{
    struct mount *mount = route->name.mount;
    return is_for_kernel_mount(mount, flags) ? open_in_kernel(route, flags, mode)
           : mount->is_writable              ? open_on_writable(route, flags, mode)
                                             : open_on_read_only(route, flags, mode);
}

int open_on_mount(struct route *route, int flags, mode_t mode)
{
    flags = posix_open_flags(flags);
    return LIKELY(route->name.mount->is_plain) ? open_on_read_only(route, flags, mode)
                                               : open_on_other(route, flags, mode);
}

static bool is_upper_directory(int fd)
{
    struct stat st;
    return mounts_are_writable() && sys_fstat(fd, &st) == 0 && S_ISDIR(st.st_mode) &&
           upper_may_hold(st.st_mode, st.st_dev);
}

bool opened_internal_file(int fd, int flags)
{
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return false;
    return flags & O_DIRECTORY
               ? mount_shadowing(fd) != NULL || is_upper_directory(fd)
               : UNLIKELY(process.has_inherited_fds) && inherited_fd_was_reopened(fd);
}
