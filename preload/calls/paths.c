/* preload/calls/paths.c: the calls that give back a path, and the working directory. */
#include "preload/calls/call.h"
#include "preload/path/cwd.h"
#include "preload/path/proc_links.h"
#include "preload/read/attributes.h"
#include "preload/read/links.h"
#include "preload/read/permissions.h"
#include "preload/runtime/procfs.h"

static ssize_t read_host_link(int dirfd, const char *path, char *buffer, size_t size)
{
    bool has_internal_files =
        process.has_descriptors || process.runs_copies || cwd_is_ours() ||
        (mounts_are_writable() && host_can_read_path(path) && strstr(path, "/fd/"));
    if (!has_internal_files || !path || !buffer || !size)
        return dirfd == AT_FDCWD ? next.readlink(path, buffer, size)
                                 : next.readlinkat(dirfd, path, buffer, size);
    SCRATCH_OR_RETURN(target, libc_result(-ENOMEM));
    long length = read_link(dirfd, path, target.data);
    if (length > 0) {
        link_translate(path, target.data);
        length = (long)MIN(strlen(target.data), size);
        memcpy(buffer, target.data, (size_t)length);
    }
    return libc_result(length);
}

static long read_mount_link(struct route *route, char *buffer, size_t size)
{
    int err = (int)size <= 0 ? -EINVAL : route_find(route);
    if (err < 0 || route->found.entry.attr.kind != ENTRY_LINK)
        return err < 0 ? err : route->is_open_file ? -ENOENT : -EINVAL;
    SCRATCH_OR_RETURN(target, -ENOMEM);
    long length = link_read(&route->name, &route->found, target.data);
    if (length < 0 || !buffer)
        return length < 0 ? length : -EFAULT;
    memcpy(buffer, target.data, MIN((size_t)length, size));
    return (long)MIN((size_t)length, size);
}

EXPORT ssize_t readlink(const char *path, char *buffer, size_t size)
{
    return BY_PATH(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, read_mount_link(route, buffer, size),
                   read_host_link(AT_FDCWD, path, buffer, size));
}

EXPORT ssize_t readlinkat(int dirfd, const char *path, char *buffer, size_t size)
{
    return BY_PATH(dirfd, path, AT_SYMLINK_NOFOLLOW | (dirfd == AT_FDCWD ? 0 : AT_EMPTY_PATH),
                   read_mount_link(route, buffer, size), read_host_link(dirfd, path, buffer, size));
}

EXPORT ssize_t __readlink_chk(const char *path, char *buffer, size_t size, size_t room)
{
    fortify_fail_if(size > room);
    return readlink(path, buffer, size);
}

EXPORT ssize_t __readlinkat_chk(int dirfd, const char *path, char *buffer, size_t size, size_t room)
{
    fortify_fail_if(size > room);
    return readlinkat(dirfd, path, buffer, size);
}

static long path_of(const struct name *name, char *buffer)
{
    size_t size = name->mount->path_length + name->length + 2;
    if (size > PATH_MAX + 1)
        return -ENAMETOOLONG;
    if (!buffer && !(buffer = malloc(size)))
        return -ENOMEM;
    struct text path = text_over(buffer, MIN(size, PATH_MAX));
    name_add_path(name, &path);
    return (long)buffer;
}

static bool leads_to_upper_tree(char *result, const char *buffer)
{
    bool leads = mounts_are_writable() && strstr(result, "/" CODE_DIR_PREFIX);
    if (leads && !buffer)
        free(result);
    return leads;
}

EXPORT char *realpath(const char *path, char *buffer)
{
    return BY_PATH_WITH(AT_FDCWD, path, 0, IF_FOUND(route, path_of(&route->name, buffer)),
                        next.realpath(path, buffer), NULL, leads_to_upper_tree(outcome, buffer));
}

EXPORT char *__realpath_chk(const char *path, char *buffer, size_t room)
{
    fortify_fail_if(room < PATH_MAX);
    return realpath(path, buffer);
}

EXPORT char *canonicalize_file_name(const char *path)
{
    return realpath(path, NULL);
}

static long copy_out(const struct text *path, char *buffer, size_t size)
{
    if (size == 0 && buffer)
        return -EINVAL;
    if (size != 0 && size <= path->length)
        return -ERANGE;
    if (!buffer && !(buffer = malloc(size ? size : path->length + 1)))
        return -ENOMEM;
    return (long)memcpy(buffer, path->data, path->length + 1);
}

EXPORT char *getcwd(char *buffer, size_t size)
{
    library_enter();
    if (!cwd_is_ours())
        return next.getcwd(buffer, size);
    SCRATCH_OR_RETURN(path, next.getcwd(buffer, size));
    long result = cwd_get(&path) ? copy_out(&path, buffer, size) : 0;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): an address is never an errno */
    return !result ? next.getcwd(buffer, size) : libc_result(result) == -1 ? NULL : (char *)result;
}

EXPORT char *__getcwd_chk(char *buffer, size_t size, size_t room)
{
    fortify_fail_if(size > room);
    return getcwd(buffer, size);
}

EXPORT char *getwd(char *buffer)
{
    return getcwd(buffer, PATH_MAX);
}

/* This returns $PWD if that leads to the working directory, so that the links in it are kept. */
EXPORT char *get_current_dir_name(void)
{
    library_enter();
    if (!cwd_is_ours())
        return next.get_current_dir_name();
    const char *logical = variable_in(environ, "PWD");
    struct stat here, there;
    bool same = logical && stat(".", &here) == 0 && stat(logical, &there) == 0 &&
                here.st_dev == there.st_dev && here.st_ino == there.st_ino;
    return same ? strdup(logical) : getcwd(NULL, 0);
}

static int after_host_chdir(int result)
{
    if (result == 0)
        cwd_refresh();
    return result;
}

static int enter(const struct name *name, const struct found *found)
{
    return found->entry.attr.kind != ENTRY_DIRECTORY ? -ENOTDIR : permissions_check(name, found, X_OK) ?: cwd_enter(name);
}

static int enter_file(const struct file *file)
{
    struct found found;
    attributes_of_open_file(file, &found);
    return enter(&file->name, &found);
}

static int enter_path(struct route *route)
{
    int err = route_find(route);
    if (err == -EACCES && route->name.hash == cwd_denied_mkdir)
        return cwd_enter(&route->name);
    return err < 0 ? err : enter(&route->name, &route->found);
}

EXPORT int chdir(const char *path)
{
    return BY_PATH(AT_FDCWD, path, 0, enter_path(route), after_host_chdir(next.chdir(path)));
}

EXPORT int fchdir(int fd)
{
    return BY_DESCRIPTOR(fd, enter_file(file), after_host_chdir(next.fchdir(fd)));
}
