/* preload/calls/namespace.c: making, removing and renaming. The daemon does that on a writable
 * mount. On another each call fails, with the error that the kernel would find first. */
#include "base/path.h"
#include "preload/calls/call.h"
#include "preload/path/cwd.h"
#include "preload/path/open.h"

enum {
    MAKES = AT_SYMLINK_NOFOLLOW | ROUTE_NAMES | ROUTE_CREATES,
    REMOVES = AT_SYMLINK_NOFOLLOW | ROUTE_NAMES | ROUTE_CHANGES,
};

/* When `accel run` intercepts these calls with seccomp, a signal can end one before it was made. */
#define UNINTERRUPTED(call)                               \
    ({                                                    \
        int errno_at_first = errno, returned;             \
        while ((returned = (call)) < 0 && errno == EINTR) \
            errno = errno_at_first;                       \
        returned;                                         \
    })

static int remove_name(struct route *route, bool directory)
{
    if (route->final_dots)
        return !directory ? -EISDIR : route->final_dots == 1 ? -EINVAL : -ENOTEMPTY;
    if (route->name.length == 0) /* a mount point */
        return directory ? -EBUSY : -EISDIR;
    if (!route->name.mount->is_writable)
        return lookup_parent(&route->name) ?: -EROFS;
    if (route->needs_directory && !directory)
        return IF_FOUND(route, -EISDIR);
    return mutate(&route->name,
                  (struct mutation){ .op = directory ? MUTATION_RMDIR : MUTATION_UNLINK });
}

static int remove_either(struct route *route)
{
    int err = remove_name(route, false);
    return err == -EISDIR ? remove_name(route, true) : err;
}

static int make_directory(struct route *route, mode_t mode)
{
    if (!route->name.mount->is_writable || !mount_may_write(route->name.mount)) {
        int err = route_refuse_creation(route);
        return err == -EPERM ? -EACCES : err;
    }
    int err = mutate(&route->name,
                     (struct mutation){ MUTATION_MKDIR, .attributes = attr_for_new(mode & 01777) });
    cwd_denied_mkdir = err == -EACCES ? route->name.hash : 0;
    return err;
}

static int make_node(struct route *route, mode_t mode)
{
    if (!route->name.mount->is_writable || (mode & S_IFMT && !S_ISREG(mode)))
        return route_refuse_creation(route);
    int fd = open_on_mount(route, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 07777);
    return fd < 0 ? fd : descriptor_close(fd);
}

/* The missing directories above a mount look as if they exist, so a program may create its own in
 * them. This makes them real, and tries the mkdir again. */
static int with_real_ancestors(const char *path, mode_t mode, int result)
{
    if (result == 0 || errno != ENOENT || !path || *path != '/')
        return result;
    SCRATCH_OR_RETURN(parent, result);
    text_add(&parent, path);
    path_clean(parent.data);
    text_cut(&parent, path_parent_length(parent.data, strlen(parent.data)));
    if (!parent.length || !mounts_lie_below(parent.data))
        return result;
    long err = 0;
    for (char *end = parent.data; (err == 0 || err == -EEXIST) && *end;) {
        char kept = *(end = strchrnul(end + 1, '/'));
        *end = '\0';
        err = sys(mkdirat, AT_FDCWD, parent.data, 0777);
        *end = kept;
    }
    return (int)libc_result(err < 0 ? err : sys(mkdirat, AT_FDCWD, path, mode));
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return BY_PATH(AT_FDCWD, path, MAKES, make_directory(route, mode),
                   with_real_ancestors(path, mode, next.mkdir(path, mode)));
}

EXPORT int mkdirat(int dirfd, const char *path, mode_t mode)
{
    return BY_PATH(dirfd, path, MAKES, make_directory(route, mode),
                   with_real_ancestors(path, mode, next.mkdirat(dirfd, path, mode)));
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device)
{
    return BY_PATH(AT_FDCWD, path, MAKES, make_node(route, mode), next.mknod(path, mode, device));
}

EXPORT int mknodat(int dirfd, const char *path, mode_t mode, dev_t device)
{
    return BY_PATH(dirfd, path, MAKES, make_node(route, mode),
                   next.mknodat(dirfd, path, mode, device));
}

EXPORT int __xmknod(UNUSED int version, const char *path, mode_t mode, const dev_t *device)
{
    return mknod(path, mode, *device);
}

EXPORT int __xmknodat(UNUSED int version, int dirfd, const char *path, mode_t mode,
                      const dev_t *device)
{
    return mknodat(dirfd, path, mode, *device);
}

EXPORT int mkfifo(const char *path, mode_t mode)
{
    return BY_PATH(AT_FDCWD, path, MAKES, route_refuse_creation(route), next.mkfifo(path, mode));
}

EXPORT int mkfifoat(int dirfd, const char *path, mode_t mode)
{
    return BY_PATH(dirfd, path, MAKES, route_refuse_creation(route),
                   next.mkfifoat(dirfd, path, mode));
}

/* The kernel's error for the other path of a call that has two, if that path cannot be read. */
static int check_other_path(const char *path)
{
    return host_can_read_path(path) ? 0 : host_can_read(path, PATH_MAX) ? -ENAMETOOLONG : -EFAULT;
}

static int make_link(struct route *route, const char *target)
{
    int err = check_other_path(target);
    if (err < 0 || !*target || strnlen(target, PATH_MAX) == PATH_MAX)
        return err < 0 ? err : *target ? -ENAMETOOLONG : -ENOENT;
    if (!route->name.mount->is_writable || !mount_may_write(route->name.mount) ||
        route->needs_directory) {
        bool ends_in_slash = route->needs_directory;
        err = route_refuse_creation(route);
        return err != -EPERM ? err : ends_in_slash ? -ENOENT : -EACCES;
    }
    struct mutation_call call = { .mutation = { MUTATION_SYMLINK, .attributes = attr_for_new(0) },
                                  .other_key = target };
    return mutation_send(&route->name, &call);
}

EXPORT int symlink(const char *target, const char *path)
{
    return BY_PATH(AT_FDCWD, path, MAKES, make_link(route, target), next.symlink(target, path));
}

EXPORT int symlinkat(const char *target, int dirfd, const char *path)
{
    return BY_PATH(dirfd, path, MAKES, make_link(route, target),
                   next.symlinkat(target, dirfd, path));
}

EXPORT int unlink(const char *path)
{
    return BY_PATH(AT_FDCWD, path, REMOVES, remove_name(route, false),
                   UNINTERRUPTED(next.unlink(path)));
}

EXPORT int unlinkat(int dirfd, const char *path, int flags)
{
    return BY_PATH(dirfd, path, REMOVES, remove_name(route, flags & AT_REMOVEDIR),
                   UNINTERRUPTED(next.unlinkat(dirfd, path, flags)));
}

EXPORT int rmdir(const char *path)
{
    return BY_PATH(AT_FDCWD, path, REMOVES, remove_name(route, true),
                   UNINTERRUPTED(next.rmdir(path)));
}

EXPORT int remove(const char *path)
{
    return BY_PATH(AT_FDCWD, path, REMOVES, remove_either(route), UNINTERRUPTED(next.remove(path)));
}

static int move(struct route *source, struct route *target, unsigned flags)
{
    int err = 0;
    bool needs_directory = source->needs_directory || target->needs_directory;
    /* One name may only seem to lie below the other, if a link is in between. */
    bool are_nested = path_below(source->name.key, target->name.key) ||
                      path_below(target->name.key, source->name.key);
    if (!source->name.mount->is_writable || target->name.mount != source->name.mount ||
        are_nested || needs_directory)
        if ((err = lookup_parent(&source->name)) < 0 || (err = lookup_parent(&target->name)) < 0)
            return err;
    if (target->name.mount != source->name.mount)
        return -EXDEV;
    if (source->final_dots || target->final_dots)
        return -EBUSY;
    if (!source->name.mount->is_writable || flags & ~RENAME_NOREPLACE)
        return source->name.mount->is_writable ? -EINVAL : -EROFS;
    if (needs_directory && (err = route_find(source)) < 0)
        return err;
    if (needs_directory && source->found.entry.attr.kind != ENTRY_DIRECTORY)
        return -ENOTDIR;
    struct mutation_call call = { .mutation = { MUTATION_RENAME,
                                                .flags = flags ? MUTATION_NO_REPLACE : 0 },
                                  .other_key = target->name.key };
    return mutation_send(&source->name, &call);
}

static int refuse_hard_link(const struct route *source, struct route *target)
{
    int err = route_refuse_creation(target);
    return err == -EPERM && target->name.mount != source->name.mount ? -EXDEV : err;
}

/* The source is on a mount. With `links`, the flags are not looked at. */
static int link_or_move(struct route *source, int dirfd, const char *path, bool links,
                        unsigned flags)
{
    int err = links ? route_find(source) : 0;
    struct route target;
    if (err < 0 || !route_fully(&target, dirfd, path, MAKES))
        return err ?: lookup_parent(&source->name) ?: check_other_path(path) ?: -EXDEV;
    err = (int)THROUGH_LINKS(&target, links ? refuse_hard_link(source, &target)
                                            : move(source, &target, flags));
    if (!target.name.mount)
        err = lookup_parent(&source->name) ?: target.error ?: -EXDEV;
    route_end(&target);
    return err;
}

/* The source is the kernel's, or a file that was opened with O_TMPFILE. */
static int link_in(struct route *target, int dirfd, const char *path, int flags)
{
    struct xattr_meta meta;
    int err = check_other_path(path);
    if (err < 0)
        return err;
    bool may_be_open = *path ? flags & AT_SYMLINK_FOLLOW && *path == '/' : flags & AT_EMPTY_PATH;
    if (may_be_open && staged_meta(dirfd, path, &meta) == target->name.mount)
        return staged_link(&target->name, meta.file);
    err = route_refuse_creation(target);
    return err == -EPERM ? -EXDEV : err;
}

static int link_to(int from_dirfd, const char *from, int dirfd, const char *path, int flags)
{
    return BY_PATH(dirfd, path, MAKES, link_in(route, from_dirfd, from, flags),
                   next.linkat(from_dirfd, from, dirfd, path, flags));
}

EXPORT int linkat(int dirfd, const char *path, int to_dirfd, const char *to, int flags)
{
    int routing = (flags & AT_EMPTY_PATH) | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW);
    return BY_PATH(dirfd, path, routing | ROUTE_CHANGES, link_or_move(route, to_dirfd, to, true, 0),
                   link_to(dirfd, path, to_dirfd, to, flags));
}

EXPORT int link(const char *path, const char *to)
{
    return linkat(AT_FDCWD, path, AT_FDCWD, to, 0);
}

static int rename_to(int from_dirfd, const char *from, int dirfd, const char *path, unsigned flags)
{
    return BY_PATH(dirfd, path, MAKES, check_other_path(from) ?: lookup_parent(&route->name) ?: -EXDEV,
                   UNINTERRUPTED(flags ? next.renameat2(from_dirfd, from, dirfd, path, flags)
                                 : from_dirfd == AT_FDCWD && dirfd == AT_FDCWD
                                     ? next.rename(from, path)
                                     : next.renameat(from_dirfd, from, dirfd, path)));
}

EXPORT int renameat2(int dirfd, const char *path, int to_dirfd, const char *to, unsigned flags)
{
    return BY_PATH(dirfd, path, REMOVES, link_or_move(route, to_dirfd, to, false, flags),
                   rename_to(dirfd, path, to_dirfd, to, flags));
}

EXPORT int renameat(int dirfd, const char *path, int to_dirfd, const char *to)
{
    return renameat2(dirfd, path, to_dirfd, to, 0);
}

EXPORT int rename(const char *path, const char *to)
{
    return renameat2(AT_FDCWD, path, AT_FDCWD, to, 0);
}
