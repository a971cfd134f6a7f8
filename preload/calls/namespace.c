/* preload/calls/namespace.c: making, removing and renaming. A mount is read-only, so each call
 * fails there, with the error that the kernel would find first. */
#include <string.h>

#include "base/path.h"
#include "preload/core/call.h"
#include "preload/core/pool.h"

enum { MAKES = AT_SYMLINK_NOFOLLOW | ROUTE_CREATES };

static int refuse_in_parent(struct route *route)
{
    int err = route_check_parent(route);
    return err < 0 ? err : -EROFS;
}

static int refuse_unlink(struct route *route, bool directory)
{
    if (route->final_dots)
        return !directory ? -EISDIR : route->final_dots == 1 ? -EINVAL : -ENOTEMPTY;
    if (route->name.length == 0) /* a mount point */
        return directory ? -EBUSY : -EISDIR;
    return refuse_in_parent(route);
}

static int refuse_creation(struct route *route)
{
    route->needs_directory = false;
    int err = route_find(route);
    return err == 0 ? -EEXIST : err == -ENOENT ? refuse_in_parent(route) : err;
}

/* The missing directories above a mount look as if they exist, so a program will expect to be able
 * to make its own in them. They become real for that. */
static int with_real_ancestors(const char *path, mode_t mode, int result)
{
    char *parent = result < 0 && errno == ENOENT && path && *path == '/' ? scratch_take() : NULL;
    if (!parent)
        return result;
    struct text text = text_over(parent, PATH_MAX);
    text_add(&text, path);
    path_clean(parent);
    text_cut(&text, path_parent_length(parent, strlen(parent)));
    if (text.length && mounts_lie_below(parent)) {
        long err = 0;
        for (char *end = parent; (err == 0 || err == -EEXIST) && *end;) {
            char kept = *(end = strchrnul(end + 1, '/'));
            *end = '\0';
            err = sys(mkdirat, AT_FDCWD, parent, 0777);
            *end = kept;
        }
        result = (int)libc_result(err < 0 ? err : sys(mkdirat, AT_FDCWD, path, mode));
    }
    scratch_give(parent);
    return result;
}

EXPORT int mkdir(const char *path, mode_t mode)
{
    return BY_PATH(AT_FDCWD, path, MAKES, refuse_creation(route),
                   with_real_ancestors(path, mode, next.mkdir(path, mode)));
}

EXPORT int mkdirat(int dirfd, const char *path, mode_t mode)
{
    return BY_PATH(dirfd, path, MAKES, refuse_creation(route),
                   with_real_ancestors(path, mode, next.mkdirat(dirfd, path, mode)));
}

EXPORT int mknod(const char *path, mode_t mode, dev_t device)
{
    return BY_PATH(AT_FDCWD, path, MAKES, refuse_creation(route), next.mknod(path, mode, device));
}

EXPORT int mknodat(int dirfd, const char *path, mode_t mode, dev_t device)
{
    return BY_PATH(dirfd, path, MAKES, refuse_creation(route),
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
    return BY_PATH(AT_FDCWD, path, MAKES, refuse_creation(route), next.mkfifo(path, mode));
}

EXPORT int mkfifoat(int dirfd, const char *path, mode_t mode)
{
    return BY_PATH(dirfd, path, MAKES, refuse_creation(route), next.mkfifoat(dirfd, path, mode));
}

EXPORT int symlink(const char *target, const char *path)
{
    return BY_PATH(AT_FDCWD, path, MAKES, refuse_creation(route), next.symlink(target, path));
}

EXPORT int symlinkat(const char *target, int dirfd, const char *path)
{
    return BY_PATH(dirfd, path, MAKES, refuse_creation(route), next.symlinkat(target, dirfd, path));
}

EXPORT int unlink(const char *path)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, refuse_unlink(route, false),
                   next.unlink(path));
}

EXPORT int unlinkat(int dirfd, const char *path, int flags)
{
    return BY_PATH(dirfd, path, AT_SYMLINK_NOFOLLOW, refuse_unlink(route, flags & AT_REMOVEDIR),
                   next.unlinkat(dirfd, path, flags));
}

EXPORT int rmdir(const char *path)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, refuse_unlink(route, true),
                   next.rmdir(path));
}

EXPORT int remove(const char *path)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, refuse_unlink(route, true),
                   next.remove(path));
}

/* The source is on a mount. */
static int refuse_pair(struct route *source, int dirfd, const char *path, bool links)
{
    int err = links ? route_find(source) : route_check_parent(source);
    struct route target;
    if (err < 0 || !route_fully(&target, dirfd, path, MAKES))
        return err < 0 ? err : -EXDEV;
    if (!target.name.mount)
        err = target.error ? target.error : -EXDEV;
    else if ((err = links ? refuse_creation(&target) : refuse_in_parent(&target)) == -EROFS)
        err = links                                     ? -EROFS
              : target.name.mount != source->name.mount ? -EXDEV
              : source->final_dots || target.final_dots ? -EBUSY
                                                        : -EROFS;
    route_end(&target);
    return err;
}

/* The source is the kernel's. */
static int refuse_arrival(struct route *target)
{
    int err = route_check_parent(target);
    return err < 0 ? err : -EXDEV;
}

static int link_to(int from_dirfd, const char *from, int dirfd, const char *path, int flags)
{
    return BY_PATH(dirfd, path, MAKES, refuse_creation(route),
                   next.linkat(from_dirfd, from, dirfd, path, flags));
}

EXPORT int linkat(int dirfd, const char *path, int to_dirfd, const char *to, int flags)
{
    int routing = (flags & AT_EMPTY_PATH) | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW);
    return BY_PATH(dirfd, path, routing, refuse_pair(route, to_dirfd, to, true),
                   link_to(dirfd, path, to_dirfd, to, flags));
}

EXPORT int link(const char *path, const char *to)
{
    return linkat(AT_FDCWD, path, AT_FDCWD, to, 0);
}

static int rename_to(int from_dirfd, const char *from, int dirfd, const char *path, unsigned flags)
{
    return BY_PATH(dirfd, path, MAKES, refuse_arrival(route),
                   flags ? next.renameat2(from_dirfd, from, dirfd, path, flags)
                   : from_dirfd == AT_FDCWD && dirfd == AT_FDCWD
                       ? next.rename(from, path)
                       : next.renameat(from_dirfd, from, dirfd, path));
}

EXPORT int renameat2(int dirfd, const char *path, int to_dirfd, const char *to, unsigned flags)
{
    return BY_PATH(dirfd, path, AT_SYMLINK_NOFOLLOW, refuse_pair(route, to_dirfd, to, false),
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

/* glibc fills in a template in place. If the route gave it another path, the caller's template
 * gets the name that was chosen. */
static void keep_choice(char *template, const char *used, int suffix_length)
{
    size_t tail = strlen("XXXXXX") + (size_t)suffix_length;
    if (used != template)
        memcpy(template + strlen(template) - tail, used + strlen(used) - tail, tail);
}

static int make_file(char *template, char *path, int suffix_length, int flags)
{
    int fd = host_descriptor(next.mkostemps(path, suffix_length, flags));
    if (fd >= 0)
        keep_choice(template, path, suffix_length);
    return fd;
}

EXPORT int mkostemps(char *template, int suffix_length, int flags)
{
    const char *path = template;
    return BY_PATH(AT_FDCWD, path, MAKES, refuse_in_parent(route),
                   make_file(template, (char *)path, suffix_length, flags));
}
ALIAS(mkostemps64, mkostemps);

EXPORT int mkstemps(char *template, int suffix_length)
{
    return mkostemps(template, suffix_length, 0);
}
ALIAS(mkstemps64, mkstemps);

EXPORT int mkostemp(char *template, int flags)
{
    return mkostemps(template, 0, flags);
}
ALIAS(mkostemp64, mkostemp);

EXPORT int mkstemp(char *template)
{
    return mkostemps(template, 0, 0);
}
ALIAS(mkstemp64, mkstemp);

static char *make_directory(char *template, char *path)
{
    if (!next.mkdtemp(path))
        return NULL;
    keep_choice(template, path, 0);
    return template;
}

EXPORT char *mkdtemp(char *template)
{
    const char *path = template;
    return BY_PATH_WITH(AT_FDCWD, path, MAKES, refuse_in_parent(route),
                        make_directory(template, (char *)path), NULL, false);
}
