/* preload/calls/metadata.c: changing a file's mode, owner, times or size, which a mount refuses.
 * The forms that take a descriptor matter too: on a carrier the kernel would let them succeed. */
#include "preload/core/call.h"

#define REFUSE_PATH(dirfd, path, flags, theirs) \
    BY_PATH(dirfd, path, flags, IF_FOUND(route, -EROFS), theirs)
#define REFUSE_DESCRIPTOR(fd, theirs) BY_DESCRIPTOR(fd, IF_OPENED(file, -EROFS), theirs)

EXPORT int chmod(const char *path, mode_t mode)
{
    return REFUSE_PATH(AT_FDCWD, path, 0, next.chmod(path, mode));
}

EXPORT int fchmodat(int dirfd, const char *path, mode_t mode, int flags)
{
    return REFUSE_PATH(dirfd, path, flags, next.fchmodat(dirfd, path, mode, flags));
}

EXPORT int lchmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchmod(int fd, mode_t mode)
{
    return REFUSE_DESCRIPTOR(fd, next.fchmod(fd, mode));
}

EXPORT int chown(const char *path, uid_t owner, gid_t group)
{
    return REFUSE_PATH(AT_FDCWD, path, 0, next.chown(path, owner, group));
}

EXPORT int lchown(const char *path, uid_t owner, gid_t group)
{
    return REFUSE_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, next.lchown(path, owner, group));
}

EXPORT int fchownat(int dirfd, const char *path, uid_t owner, gid_t group, int flags)
{
    return REFUSE_PATH(dirfd, path, flags, next.fchownat(dirfd, path, owner, group, flags));
}

EXPORT int fchown(int fd, uid_t owner, gid_t group)
{
    return REFUSE_DESCRIPTOR(fd, next.fchown(fd, owner, group));
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
    return REFUSE_PATH(AT_FDCWD, path, 0, next.utime(path, times));
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
    return REFUSE_PATH(AT_FDCWD, path, 0, next.utimes(path, times));
}

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
    return REFUSE_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, next.lutimes(path, times));
}

EXPORT int futimesat(int dirfd, const char *path, const struct timeval times[2])
{
    return REFUSE_PATH(dirfd, path, path ? 0 : AT_EMPTY_PATH, next.futimesat(dirfd, path, times));
}

EXPORT int utimensat(int dirfd, const char *path, const struct timespec times[2], int flags)
{
    return REFUSE_PATH(dirfd, path, flags, next.utimensat(dirfd, path, times, flags));
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
    return REFUSE_DESCRIPTOR(fd, next.futimes(fd, times));
}

EXPORT int futimens(int fd, const struct timespec times[2])
{
    return REFUSE_DESCRIPTOR(fd, next.futimens(fd, times));
}

EXPORT int truncate(const char *path, off_t size)
{
    return BY_PATH(AT_FDCWD, path, 0,
                   IF_FOUND(route, route->found.entry.kind == ENTRY_DIRECTORY ? -EISDIR : -EROFS),
                   next.truncate(path, size));
}
ALIAS(truncate64, truncate);

EXPORT int ftruncate(int fd, off_t size)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -EINVAL), next.ftruncate(fd, size));
}
ALIAS(ftruncate64, ftruncate);
