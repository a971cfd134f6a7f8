/* preload/calls/statfs.c: questions about a mount as a file system. */
#include "preload/calls/call.h"

/* With no daemon to ask, the disk that holds the staged files sets the limit. */
static struct mutation_result staging_space(const struct name *name)
{
    struct mutation_call call = { .mutation.op = MUTATION_STATFS, .is_optional = true };
    int err = mount_may_write(name->mount) ? mutation_send(name, &call) : -EACCES;
    if (err == 0)
        return call.result;
    SCRATCH_OR_RETURN(path, call.result);
    overlay_upper_tree(&path, process.run_dir, name->mount->id);
    struct statfs disk = { 0 };
    sys(statfs, path.data, &disk);
    uint64_t unit = (uint64_t)disk.f_frsize;
    return (struct mutation_result){ .budget = err == -EACCES ? 0 : disk.f_bavail * unit,
                                     .capacity = disk.f_blocks * unit };
}

static int statfs_mount(const struct name *name, struct statfs *st)
{
    if (!st || name->mount->is_passthrough)
        return st ? (int)sys(statfs, name->mount->path, st) : -EFAULT;
    const struct posix_mount *mount = &name->mount->posix;
    struct mutation_result space =
        mount->is_writable ? staging_space(name) : (struct mutation_result){ 0 };
    posix_statfs(mount, space.capacity, space.budget, st);
    return 0;
}

/* A staged file must seem to be on the mount too, or `tail -f` would take it for a local file and
 * rely on inotify. In `ours`, `root` is the name of its mount's root. */
#define UNLESS_STAGED(fd, ours, theirs)                          \
    ({                                                           \
        struct name root = root_of(staged_meta_of_fd(fd, NULL)); \
        root.mount ? (int)libc_result(ours) : (theirs);          \
    })

EXPORT int statfs(const char *path, struct statfs *st)
{
    return BY_PATH(AT_FDCWD, path, 0, IF_FOUND(route, statfs_mount(&route->name, st)),
                   next.statfs(path, st));
}
ALIAS(statfs64, statfs);
ALIAS(__statfs, statfs);

EXPORT int fstatfs(int fd, struct statfs *st)
{
    return BY_DESCRIPTOR(fd, statfs_mount(&file->name, st),
                         UNLESS_STAGED(fd, statfs_mount(&root, st), next.fstatfs(fd, st)));
}
ALIAS(fstatfs64, fstatfs);

static int fill_statvfs(const struct name *name, struct statvfs *st)
{
    struct statfs plain = { 0 };
    statfs_mount(name, &plain);
    *st = (struct statvfs){
        .f_bsize = (unsigned long)plain.f_bsize,
        .f_frsize = (unsigned long)plain.f_frsize,
        .f_blocks = plain.f_blocks,
        .f_bfree = plain.f_bfree,
        .f_bavail = plain.f_bavail,
        .f_files = plain.f_files,
        .f_ffree = plain.f_ffree,
        .f_favail = plain.f_ffree,
        .f_fsid = name->mount->id,
        .f_flag = (unsigned long)plain.f_flags & ~(unsigned long)STATFS_FLAGS_VALID,
        .f_namemax = (unsigned long)plain.f_namelen,
    };
    return 0;
}

EXPORT int statvfs(const char *path, struct statvfs *st)
{
    return BY_PATH(AT_FDCWD, path, 0, IF_FOUND(route, fill_statvfs(&route->name, st)),
                   next.statvfs(path, st));
}
ALIAS(statvfs64, statvfs);

EXPORT int fstatvfs(int fd, struct statvfs *st)
{
    return BY_DESCRIPTOR(fd, fill_statvfs(&file->name, st),
                         UNLESS_STAGED(fd, fill_statvfs(&root, st), next.fstatvfs(fd, st)));
}
ALIAS(fstatvfs64, fstatvfs);

/* A mount has the limits of any local file system, so the root's answers will do. -1 may also mean
 * "no limit", which is why these do not go through the usual macros. */

EXPORT long pathconf(const char *path, int name)
{
    struct stat st;
    library_enter();
    if (!path_concerns_us(AT_FDCWD, path, 0))
        return next.pathconf(path, name);
    return stat(path, &st) < 0 ? -1 : next.pathconf("/", name);
}

EXPORT long fpathconf(int fd, int name)
{
    library_enter();
    return descriptor_is_ours(fd) ? next.pathconf("/", name) : next.fpathconf(fd, name);
}
