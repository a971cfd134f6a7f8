/* Metadata: stat, access, statfs, links and extended attributes. */
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

static void for_each_kind(void (*run)(const char *path, int fd))
{
    static const char *const names[] = {
        "large.bin", "empty", "dir", "", "missing", "empty/below"
    };
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        say("%s", at(names[i]));
        run(at(names[i]), open(at(names[i]), O_RDONLY));
    }
}

static struct stat reference;

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Passes on a result of the stat family, once `info` is seen to say what plain stat said. */
static long agreed(long result)
{
    if (result < 0)
        return result;
    NEED(info.st_dev == reference.st_dev && info.st_ino == reference.st_ino);
    NEED(info.st_mode == reference.st_mode && info.st_nlink == reference.st_nlink);
    NEED(info.st_uid == reference.st_uid && info.st_gid == reference.st_gid);
    NEED(info.st_blocks == reference.st_blocks && info.st_blksize == reference.st_blksize);
    NEED(same_time(info.st_mtim, reference.st_mtim));
    return result;
}

static void stat_by_every_name(const char *path, int fd)
{
    struct stat64 *wide = (struct stat64 *)&info;
    SHOW(stat(path, &reference));
    STATS(agreed(stat64(path, wide)));
    STATS(agreed(lstat(path, &info)));
    STATS(agreed(lstat64(path, wide)));
    STATS(agreed(fstat(fd, &info)));
    STATS(agreed(fstat64(fd, wide)));
    STATS(agreed(fstatat(AT_FDCWD, path, &info, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)));
    STATS(agreed(fstatat64(fd, "", wide, AT_EMPTY_PATH)));
    STATS(agreed(xstat(STAT_VERSION, path, &info)));
    STATS(agreed(xstat64(STAT_VERSION, path, &info)));
    STATS(agreed(lxstat(STAT_VERSION, path, &info)));
    STATS(agreed(lxstat64(STAT_VERSION, path, &info)));
    STATS(agreed(fxstat(STAT_VERSION, fd, &info)));
    STATS(agreed(fxstat64(STAT_VERSION, fd, &info)));
    STATS(agreed(fxstatat(STAT_VERSION, fd, ".", &info, 0)));
    STATS(agreed(fxstatat64(STAT_VERSION, AT_FDCWD, path, &info, 0)));
    STATS(agreed(syscall(SYS_fstat, fd, &info)));
    STATS(agreed(syscall(SYS_newfstatat, AT_FDCWD, path, &info, 0)));
#ifdef SYS_stat
    STATS(agreed(syscall(SYS_stat, path, &info)));
    STATS(agreed(syscall(SYS_lstat, path, &info)));
#endif
}

CASE(every_name)
{
    for_each_kind(stat_by_every_name);
}

static struct statx extended;

static long converted(long result)
{
    NEED(result < 0 || (extended.stx_mask & STATX_BASIC_STATS) == STATX_BASIC_STATS);
    info = (struct stat){
        .st_dev = makedev(extended.stx_dev_major, extended.stx_dev_minor),
        .st_ino = extended.stx_ino,
        .st_mode = extended.stx_mode,
        .st_nlink = extended.stx_nlink,
        .st_uid = extended.stx_uid,
        .st_gid = extended.stx_gid,
        .st_size = (off_t)extended.stx_size,
        .st_blocks = (blkcnt_t)extended.stx_blocks,
        .st_blksize = (blksize_t)extended.stx_blksize,
        .st_mtim = { extended.stx_mtime.tv_sec, extended.stx_mtime.tv_nsec },
    };
    memset(&extended, 0, sizeof extended);
    return agreed(result);
}

static void statx_every_way(const char *path, int fd)
{
    SHOW(stat(path, &reference));
    STATS(converted(statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &extended)));
    STATS(converted(statx(fd, "", AT_EMPTY_PATH, STATX_ALL, &extended)));
    STATS(converted(syscall(SYS_statx, AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_ALL, &extended)));
    SHOW(statx(fd, "", 0, STATX_ALL, &extended));
}

CASE(statx)
{
    for_each_kind(statx_every_way);
}

CASE(bad_flags)
{
    SHOW(stat(at("hello.txt"), &info));
    SHOW(fstatat(AT_FDCWD, at("hello.txt"), &info, 1));
    SHOW(statx(AT_FDCWD, at("hello.txt"), 1, STATX_ALL, &extended));
    SHOW(access(at("hello.txt"), 8));
    SHOW(faccessat(AT_FDCWD, at("hello.txt"), R_OK, 1));
}

/* Archivers take a file with fewer blocks than bytes for a sparse one. */
CASE(blocks_cover_the_size)
{
    NEED(stat(at("large.bin"), &info) == 0);
    SHOW(info.st_blocks * 512 >= info.st_size);
    SHOW(info.st_blksize >= 512);
}

static void access_by_every_name(const char *path, int fd)
{
    SHOW(access(path, F_OK));
    SHOW(access(path, R_OK | X_OK));
    SHOW(eaccess(path, R_OK));
    SHOW(euidaccess(path, X_OK));
    SHOW(faccessat(AT_FDCWD, path, R_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW));
    SHOW(faccessat(fd, "inner.txt", R_OK, 0));
    SHOW(faccessat(fd, "", R_OK, AT_EMPTY_PATH));
    SHOW(syscall(SYS_faccessat, AT_FDCWD, path, R_OK));
    SHOW(syscall(SYS_faccessat2, AT_FDCWD, path, R_OK, AT_EACCESS));
#ifdef SYS_access
    SHOW(syscall(SYS_access, path, R_OK));
#endif
}

CASE(access)
{
    for_each_kind(access_by_every_name);
}

static void describe_file_system(const char *path, int fd)
{
    struct statfs plain;
    struct statfs64 plain64;
    struct statvfs portable;
    struct statvfs64 portable64;
    SHOW(statfs(path, &plain) ?: plain.f_namelen);
    SHOW(statfs64(path, &plain64) ?: plain64.f_bsize > 0);
    SHOW(fstatfs(fd, &plain) ?: plain.f_namelen);
    SHOW(fstatfs64(fd, &plain64) ?: plain64.f_bsize > 0);
    SHOW(statvfs(path, &portable) ?: (long)portable.f_namemax);
    SHOW(statvfs64(path, &portable64) ?: portable64.f_frsize > 0);
    SHOW(fstatvfs(fd, &portable) ?: (long)portable.f_namemax);
    SHOW(fstatvfs64(fd, &portable64) ?: portable64.f_frsize > 0);
    SHOW(syscall(SYS_statfs, path, &plain));
    SHOW(syscall(SYS_fstatfs, fd, &plain));
    SHOW(pathconf(path, _PC_NAME_MAX));
    SHOW(fpathconf(fd, _PC_NAME_MAX));
}

CASE(file_system)
{
    for_each_kind(describe_file_system);
}

static void resolve_by_every_name(const char *path, int fd)
{
    LINKS(readlink(path, buffer, PATH_MAX));
    LINKS(readlink_chk(path, buffer, PATH_MAX, sizeof buffer));
    LINKS(readlinkat(fd, "inner.txt", buffer, PATH_MAX));
    LINKS(readlinkat_chk(AT_FDCWD, path, buffer, PATH_MAX, sizeof buffer));
    LINKS(syscall(SYS_readlinkat, AT_FDCWD, path, buffer, PATH_MAX));
    TEXT(realpath(path, buffer));
    TEXT(realpath(path, NULL));
    TEXT(realpath_chk(path, buffer, sizeof buffer));
    TEXT(canonicalize_file_name(path));
}

CASE(links)
{
    for_each_kind(resolve_by_every_name);
}

/* Local file systems differ in whether they have attributes, and callers take both answers. */
static long no_attribute(long result)
{
    return result < 0 && (errno == ENODATA || errno == ENOTSUP) ? (errno = UNTOUCHED, 0) : result;
}

static void read_attributes(const char *path, int fd)
{
    SHOW(no_attribute(getxattr(path, "user.absent", buffer, 100)));
    SHOW(no_attribute(lgetxattr(path, "system.posix_acl_access", buffer, 100)));
    SHOW(no_attribute(fgetxattr(fd, "user.absent", NULL, 0)));
    SHOW(no_attribute(syscall(SYS_getxattr, path, "user.absent", buffer, 100L)));
    TRY(listxattr(path, buffer, 1000));
    TRY(llistxattr(path, NULL, 0));
    TRY(flistxattr(fd, buffer, 1000));
    TRY(syscall(SYS_flistxattr, fd, buffer, 1000L));
}

CASE(attributes)
{
    for_each_kind(read_attributes);
}
