/* preload/calls/xattr.c: extended attributes. A mount's files have none, and take none. */
#include "preload/core/call.h"

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
    return BY_PATH(AT_FDCWD, path, 0, IF_FOUND(route, -ENODATA),
                   next.getxattr(path, name, value, size));
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, IF_FOUND(route, -ENODATA),
                   next.lgetxattr(path, name, value, size));
}

EXPORT ssize_t fgetxattr(int fd, const char *name, void *value, size_t size)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -ENODATA), next.fgetxattr(fd, name, value, size));
}

EXPORT ssize_t listxattr(const char *path, char *names, size_t size)
{
    return BY_PATH(AT_FDCWD, path, 0, route_find(route), next.listxattr(path, names, size));
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, route_find(route),
                   next.llistxattr(path, names, size));
}

EXPORT ssize_t flistxattr(int fd, char *names, size_t size)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, 0), next.flistxattr(fd, names, size));
}

EXPORT int setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    return BY_PATH(AT_FDCWD, path, 0, IF_FOUND(route, -EROFS),
                   next.setxattr(path, name, value, size, flags));
}

EXPORT int lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, IF_FOUND(route, -EROFS),
                   next.lsetxattr(path, name, value, size, flags));
}

EXPORT int fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -EROFS), next.fsetxattr(fd, name, value, size, flags));
}

EXPORT int removexattr(const char *path, const char *name)
{
    return BY_PATH(AT_FDCWD, path, 0, IF_FOUND(route, -EROFS), next.removexattr(path, name));
}

EXPORT int lremovexattr(const char *path, const char *name)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, IF_FOUND(route, -EROFS),
                   next.lremovexattr(path, name));
}

EXPORT int fremovexattr(int fd, const char *name)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -EROFS), next.fremovexattr(fd, name));
}
