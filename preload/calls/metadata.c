/* preload/calls/metadata.c: changing a file's mode, owner or times. The daemon keeps those for a
 * writable mount. The forms that take a descriptor matter on any mount: on an inherited fd or a
 * staged file the kernel would let them succeed. */
#include "preload/calls/call.h"

/* Each of these makes a mutation. One that the kernel would refuse has the op 0. */

static struct mutation of_mode(mode_t mode)
{
    return (struct mutation){ MUTATION_SET, MUTATION_SET_MODE, .attributes.mode = mode };
}

static struct mutation of_owner(uid_t owner, gid_t group)
{
    uint32_t flags =
        (owner == (uid_t)-1 ? 0 : MUTATION_SET_UID) | (group == (gid_t)-1 ? 0 : MUTATION_SET_GID);
    return (struct mutation){ MUTATION_SET, flags, .attributes = { .uid = owner, .gid = group } };
}

static struct mutation of_times(const struct timespec times[2])
{
    struct mutation mutation = { .op = MUTATION_SET };
    if (!times || (times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW))
        mutation.flags = MUTATION_TIMES_NOW;
    struct timespec now = time_of_ns(clock_wall_ns());
    for (int i = 0; i < 2; i++) {
        struct timespec time = !times || times[i].tv_nsec == UTIME_NOW ? now : times[i];
        if (time.tv_nsec == UTIME_OMIT)
            continue;
        if (time.tv_nsec < 0 || time.tv_nsec >= SECOND_NS)
            return (struct mutation){ 0 };
        mutation.flags |= i ? MUTATION_SET_MTIME : MUTATION_SET_ATIME;
        *(i ? &mutation.attributes.mtime_ns : &mutation.attributes.atime_ns) = time_in_ns(time);
    }
    return mutation;
}

static struct timespec in_nanoseconds(struct timeval time)
{
    return (struct timespec){ time.tv_sec, time.tv_usec < 0 || time.tv_usec >= 1000000
                                               ? -1
                                               : time.tv_usec * 1000 };
}

static struct mutation of_microseconds(const struct timeval times[2])
{
    return of_times(
        times ? (struct timespec[]){ in_nanoseconds(times[0]), in_nanoseconds(times[1]) } : NULL);
}

static struct mutation of_seconds(const struct utimbuf *times)
{
    return of_times(times ? (struct timespec[]){ { times->actime, 0 }, { times->modtime, 0 } }
                          : NULL);
}

static int set(const struct name *name, struct mutation mutation)
{
    return name->mount->is_writable && !mutation.op ? -EINVAL : mutate(name, mutation);
}

static int set_by_route(struct route *route, struct mutation mutation)
{
    bool stops_at_link = !route_follows(route) || route->is_open_file;
    bool sets_mode = mutation.flags & MUTATION_SET_MODE;
    bool must_look =
        !route->name.mount->is_writable || route->needs_directory || (stops_at_link && sets_mode);
    int err = must_look ? route_find(route) : 0;
    if (err == 0 && must_look && sets_mode && route->found.entry.attr.kind == ENTRY_LINK)
        return -EOPNOTSUPP;
    mutation.flags |= stops_at_link ? MUTATION_NO_FOLLOW : 0;
    return err < 0 ? err : set(&route->name, mutation);
}

static int set_on_file(const struct file *file, struct mutation mutation)
{
    struct name name = file_shown_name(file);
    return IF_OPENED(file, set(&name, mutation));
}

/* Returns 1 if the descriptor is not of a staged file. */
static int set_on_staged(int fd, struct mutation mutation)
{
    struct xattr_meta meta;
    struct mount *mount = staged_meta_of_fd(fd, &meta);
    if (!mount)
        return 1;
    struct name name = root_of(mount);
    mutation.file = meta.file;
    HELD_STAGED staged = mutation.attributes.mode & (S_ISUID | S_ISGID) ? staged_get(fd) : NULL;
    if (staged) /* so that the daemon hears of the next write, which clears those bits */
        staged->budget = 0;
    return set(&name, mutation);
}

#define UNLESS_STAGED(fd, mutation, theirs) \
    OR_ELSE(mounts_are_writable() ? set_on_staged(fd, mutation) : 1, theirs)

#define SET_BY_PATH(dirfd, path, flags, mutation, theirs)                        \
    BY_PATH(dirfd, path, (flags) | ROUTE_CHANGES, set_by_route(route, mutation), \
            (flags)&AT_EMPTY_PATH && host_path_is_empty(path)                    \
                ? UNLESS_STAGED(dirfd, mutation, theirs)                         \
                : (theirs))
#define SET_BY_DESCRIPTOR(fd, mutation, theirs)                    \
    BY_DESCRIPTOR_OR_KERNEL(fd, true, set_on_file(file, mutation), \
                            UNLESS_STAGED(fd, mutation, theirs))

EXPORT int chmod(const char *path, mode_t mode)
{
    return SET_BY_PATH(AT_FDCWD, path, 0, of_mode(mode), next.chmod(path, mode));
}

EXPORT int fchmodat(int dirfd, const char *path, mode_t mode, int flags)
{
    return SET_BY_PATH(dirfd, path, flags, of_mode(mode), next.fchmodat(dirfd, path, mode, flags));
}

EXPORT int lchmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, AT_SYMLINK_NOFOLLOW);
}

EXPORT int fchmod(int fd, mode_t mode)
{
    return SET_BY_DESCRIPTOR(fd, of_mode(mode), next.fchmod(fd, mode));
}

EXPORT int chown(const char *path, uid_t owner, gid_t group)
{
    return SET_BY_PATH(AT_FDCWD, path, 0, of_owner(owner, group), next.chown(path, owner, group));
}

EXPORT int lchown(const char *path, uid_t owner, gid_t group)
{
    return SET_BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, of_owner(owner, group),
                       next.lchown(path, owner, group));
}

EXPORT int fchownat(int dirfd, const char *path, uid_t owner, gid_t group, int flags)
{
    return SET_BY_PATH(dirfd, path, flags, of_owner(owner, group),
                       next.fchownat(dirfd, path, owner, group, flags));
}

EXPORT int fchown(int fd, uid_t owner, gid_t group)
{
    return SET_BY_DESCRIPTOR(fd, of_owner(owner, group), next.fchown(fd, owner, group));
}

EXPORT int utime(const char *path, const struct utimbuf *times)
{
    return SET_BY_PATH(AT_FDCWD, path, 0, of_seconds(times), next.utime(path, times));
}

EXPORT int utimes(const char *path, const struct timeval times[2])
{
    return SET_BY_PATH(AT_FDCWD, path, 0, of_microseconds(times), next.utimes(path, times));
}

EXPORT int lutimes(const char *path, const struct timeval times[2])
{
    return SET_BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, of_microseconds(times),
                       next.lutimes(path, times));
}

EXPORT int futimesat(int dirfd, const char *path, const struct timeval times[2])
{
    return SET_BY_PATH(dirfd, path, path ? 0 : AT_EMPTY_PATH, of_microseconds(times),
                       next.futimesat(dirfd, path, times));
}

EXPORT int utimensat(int dirfd, const char *path, const struct timespec times[2], int flags)
{
    return SET_BY_PATH(dirfd, path, flags, of_times(times),
                       next.utimensat(dirfd, path, times, flags));
}

EXPORT int futimes(int fd, const struct timeval times[2])
{
    return SET_BY_DESCRIPTOR(fd, of_microseconds(times), next.futimes(fd, times));
}

EXPORT int futimens(int fd, const struct timespec times[2])
{
    return SET_BY_DESCRIPTOR(fd, of_times(times), next.futimens(fd, times));
}
