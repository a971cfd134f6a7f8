/* preload/calls/stat.c: stat and access. */
#include "preload/calls/call.h"
#include "preload/read/attributes.h"
#include "preload/read/permissions.h"

enum { STAT_FLAGS = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | AT_STATX_SYNC_TYPE };

static inline int stat_route(struct route *route, struct stat *st)
{
    return IF_FOUND(route, attributes_stat(&route->name, &route->found, st));
}

static inline bool is_in_upper_tree(const struct stat *st)
{
    return mounts_are_writable() && upper_may_hold(st->st_mode, st->st_dev);
}

static inline int fix_staged(int result, int fd, struct stat *st)
{
    if (result == 0 && UNLIKELY(st->st_mode & STAGED_FILE_MARK))
        attributes_fix_staged(fd, st);
    return result;
}

static struct statx_timestamp stamp_of(struct timespec time)
{
    return (struct statx_timestamp){ time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec };
}

static int to_statx(const struct stat *plain, struct statx *st)
{
    if (!st)
        return -EFAULT;
    *st = (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = POSIX_IO_SIZE,
        .stx_nlink = (uint32_t)plain->st_nlink,
        .stx_uid = plain->st_uid,
        .stx_gid = plain->st_gid,
        .stx_mode = (uint16_t)plain->st_mode,
        .stx_ino = plain->st_ino,
        .stx_size = (uint64_t)plain->st_size,
        .stx_blocks = (uint64_t)plain->st_blocks,
        .stx_atime = stamp_of(plain->st_atim),
        .stx_ctime = stamp_of(plain->st_ctim),
        .stx_mtime = stamp_of(plain->st_mtim),
        .stx_dev_major = major(plain->st_dev),
        .stx_dev_minor = minor(plain->st_dev),
    };
    return 0;
}

static int statx_route(struct route *route, struct statx *st)
{
    struct stat plain;
    int err = stat_route(route, &plain);
    return err < 0 ? err : to_statx(&plain, st);
}

static int fix_staged_statx(int result, int fd, struct statx *st)
{
    struct stat plain;
    if (result == 0 && UNLIKELY(st->stx_mode & STAGED_FILE_MARK) && mounts_are_writable() &&
        sys_fstat(fd, &plain) == 0 && attributes_fix_staged(fd, &plain))
        to_statx(&plain, st);
    return result;
}

EXPORT int stat(const char *path, struct stat *st)
{
    return BY_PATH_WITH(AT_FDCWD, path, ROUTE_STATS, stat_route(route, st), next.stat(path, st), -1,
                        is_in_upper_tree(st));
}
ALIAS(stat64, stat);

EXPORT int lstat(const char *path, struct stat *st)
{
    return BY_PATH_WITH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | ROUTE_STATS, stat_route(route, st),
                        next.lstat(path, st), -1, is_in_upper_tree(st));
}
ALIAS(lstat64, lstat);

EXPORT int fstat(int fd, struct stat *st)
{
    return BY_DESCRIPTOR(fd, attributes_fstat(file, fd, st),
                         fix_staged(next.fstat(fd, st), fd, st));
}
ALIAS(fstat64, fstat);

EXPORT int fstatat(int dirfd, const char *path, struct stat *st, int flags)
{
    int fd = flags & AT_EMPTY_PATH && host_path_is_empty(path) ? dirfd : -1;
    return BY_PATH_WITH(dirfd, path, (flags & STAT_FLAGS) | ROUTE_STATS,
                        flags & ~STAT_FLAGS ? -EINVAL : stat_route(route, st),
                        fix_staged(next.fstatat(dirfd, path, st, flags), fd, st), -1,
                        fd < 0 && is_in_upper_tree(st));
}
ALIAS(fstatat64, fstatat);

EXPORT int statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *st)
{
    bool bad = flags & ~STAT_FLAGS || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE ||
               mask & STATX__RESERVED;
    int fd = flags & AT_EMPTY_PATH && host_path_is_empty(path) ? dirfd : -1;
    return BY_PATH_WITH(
        dirfd, path, (flags & STAT_FLAGS) | ROUTE_STATS, bad ? -EINVAL : statx_route(route, st),
        fix_staged_statx(next.statx(dirfd, path, flags, mask, st), fd, st), -1,
        fd < 0 && mounts_are_writable() &&
            upper_may_hold(st->stx_mode, makedev(st->stx_dev_major, st->stx_dev_minor)));
}

/* Programs that were built against a glibc before 2.33 call these. They may ignore the version,
 * since a 64-bit machine has only one struct stat. */
#define VERSIONED(name, call, ...)                   \
    EXPORT int name(UNUSED int version, __VA_ARGS__) \
    {                                                \
        return call;                                 \
    }                                                \
    ALIAS(name##64, name)
VERSIONED(__xstat, stat(path, st), const char *path, struct stat *st);
VERSIONED(__lxstat, lstat(path, st), const char *path, struct stat *st);
VERSIONED(__fxstat, fstat(fd, st), int fd, struct stat *st);
VERSIONED(__fxstatat, fstatat(fd, path, st, how), int fd, const char *path, struct stat *st,
          int how);

/* A process that may not read the mount cannot map its index, so its lookup fails. */
static int access_route(struct route *route, int mode, int flags)
{
    if (mode & ~(R_OK | W_OK | X_OK) || flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH))
        return -EINVAL;
    return IF_FOUND(route,
                    permissions_access(&route->name, &route->found, mode, flags & AT_EACCESS));
}

EXPORT int access(const char *path, int mode)
{
    return BY_PATH(AT_FDCWD, path, 0, access_route(route, mode, 0), next.access(path, mode));
}

EXPORT int euidaccess(const char *path, int mode)
{
    return BY_PATH(AT_FDCWD, path, 0, access_route(route, mode, AT_EACCESS),
                   next.euidaccess(path, mode));
}
ALIAS(eaccess, euidaccess);

EXPORT int faccessat(int dirfd, const char *path, int mode, int flags)
{
    return BY_PATH(dirfd, path, flags, access_route(route, mode, flags),
                   next.faccessat(dirfd, path, mode, flags));
}
