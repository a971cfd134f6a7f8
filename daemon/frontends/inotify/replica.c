#include "daemon/frontends/inotify/replica.h"

#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "base/log.h"
#include "base/path.h"
#include "ipc/watch.h"

#define MARKS "watched"       /* has a file for each watched directory, named after its inode */
#define ELSEWHERE "elsewhere" /* the other end of a rename that only one watch sees */

enum { NAMES_MAX = 200000 }; /* each takes about a kilobyte of the kernel's memory */

static struct path_text in_tree(const char *key, size_t length)
{
    return format_path(WATCH_TREE "%s%.*s", length ? "/" : "", (int)length, key);
}

static struct path_text path_of(const char *key)
{
    return in_tree(key, strlen(key));
}

static struct path_text parent_of(const char *key)
{
    return in_tree(key, path_parent_length(key, strlen(key)));
}

/* Returns 0 if there is no such file. */
static mode_t mode_of(const struct replica *replica, const char *path)
{
    struct stat st;
    return fstatat(replica->fd, path, &st, 0) == 0 ? st.st_mode : 0;
}

static struct path_text mark_of(const struct replica *replica, const char *path)
{
    struct stat st = { 0 };
    fstatat(replica->fd, path, &st, 0);
    return format_path(MARKS "/%lu", st.st_ino);
}

static bool is_watched(const struct replica *replica, const char *path)
{
    return mode_of(replica, mark_of(replica, path).text);
}

static bool make(struct replica *replica, const char *path, bool is_directory)
{
    if (replica->names >= NAMES_MAX) {
        log_warning("the directories that a user watches with inotify hold over %d names, so "
                    "further ones raise no events; watch fewer directories",
                    NAMES_MAX);
        return false;
    }
    int err = is_directory ? mkdirat(replica->fd, path, 0755)
                           : mknodat(replica->fd, path, S_IFREG | 0644, 0);
    replica->names += err == 0;
    return err == 0;
}

/* A directory may still hold names that another node has removed. */
static void unmake(struct replica *replica, const char *path)
{
    mode_t mode = mode_of(replica, path);
    if (S_ISDIR(mode))
        unlinkat(replica->fd, mark_of(replica, path).text, 0);
    if (mode && unlinkat(replica->fd, path, S_ISDIR(mode) ? AT_REMOVEDIR : 0) < 0)
        remove_tree(PATH_OF("/proc/self/fd/%d/%s", replica->fd, path));
    replica->names -= mode && replica->names;
}

static bool ensure(struct replica *replica, const char *path, bool is_directory)
{
    mode_t mode = mode_of(replica, path);
    if (mode && S_ISDIR(mode) == is_directory)
        return true;
    unmake(replica, path);
    return make(replica, path, is_directory);
}

/* The daemon's umask may have closed it. A chmod is an event, so it is made only then. */
static bool ensure_open(struct replica *replica, const char *path, bool is_directory)
{
    return ensure(replica, path, is_directory) &&
           (mode_of(replica, path) & S_IROTH ||
            fchmodat(replica->fd, path, is_directory ? 0755 : 0644, 0) == 0);
}

int replica_open(struct replica *replica, const char *parent, const char *name)
{
    struct path_text path = format_path("%s/%s", parent, name);
    int err = make_directories(path.text, 0755);
    *replica =
        (struct replica){ .fd = err < 0 ? -1 : open(path.text, O_PATH | O_DIRECTORY | O_CLOEXEC) };
    snprintf(replica->name, sizeof replica->name, "%s", name);
    if (replica->fd >= 0 && ensure(replica, MARKS, true) && ensure_open(replica, WATCH_LOCK, false))
        return 0;
    replica_close(replica);
    return -ENOSPC;
}

void replica_close(struct replica *replica)
{
    if (replica->fd >= 0)
        close(replica->fd);
}

bool replica_is_in_use(const struct replica *replica)
{
    struct flock lock = { .l_type = F_WRLCK };
    int fd = openat(replica->fd, WATCH_LOCK, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno != ENOENT;
    fcntl(fd, F_OFD_GETLK, &lock);
    close(fd);
    return lock.l_type != F_UNLCK;
}

int replica_prepare(struct replica *replica, const char *key, bool is_directory)
{
    for (size_t length = 0;; length += 1 + strcspn(key + length + 1, "/")) {
        if (!ensure_open(replica, in_tree(key, length).text, key[length] || is_directory))
            return -ENOSPC;
        if (!key[length])
            return 0;
    }
}

void replica_add(struct replica *replica, const char *key, bool is_directory)
{
    make(replica, path_of(key).text, is_directory);
}

void replica_mark_watched(struct replica *replica, const char *key)
{
    mknodat(replica->fd, mark_of(replica, path_of(key).text).text, S_IFREG | 0600, 0);
}

bool replica_is_watched(const struct replica *replica, const char *key)
{
    return is_watched(replica, path_of(key).text);
}

/* Whether some watch can see the key, which is then in the replica. */
static bool is_seen(struct replica *replica, const char *key, bool is_directory)
{
    struct path_text path = path_of(key);
    return (mode_of(replica, path.text) || is_watched(replica, parent_of(key).text)) &&
           ensure(replica, path.text, is_directory);
}

static void repeat_rename(struct replica *replica, const struct vfs_change *change)
{
    struct path_text from = path_of(change->key), to = path_of(change->new_key);
    struct path_text new_parent = parent_of(change->new_key);
    bool sees_old = is_seen(replica, change->key, change->is_directory);
    bool sees_new = mode_of(replica, to.text) || is_watched(replica, new_parent.text) ||
                    (sees_old && strcmp(new_parent.text, parent_of(change->key).text) == 0);
    if (!sees_old && !sees_new)
        return;
    if (!sees_old || !sees_new) {
        unmake(replica, ELSEWHERE);
        *(sees_old ? &to : &from) = format_path(ELSEWHERE);
    }
    if (!sees_old)
        make(replica, ELSEWHERE, change->is_directory);
    bool replaces = mode_of(replica, to.text);
    if (renameat(replica->fd, from.text, replica->fd, to.text) == 0) {
        replica->names -= replaces && replica->names;
    } else {
        unmake(replica, to.text);
        renameat(replica->fd, from.text, replica->fd, to.text);
    }
}

/* Setting the time of change alone is IN_MODIFY, and setting both is IN_ATTRIB. */
static void touch(const struct replica *replica, const char *path, long access_time)
{
    utimensat(replica->fd, path,
              (struct timespec[]){ { .tv_nsec = access_time }, { .tv_nsec = UTIME_NOW } }, 0);
}

void replica_repeat(struct replica *replica, const struct vfs_change *change)
{
    struct path_text path = path_of(change->key);
    enum vfs_change_kind kind = change->kind;
    if (kind == VFS_RENAMED) {
        repeat_rename(replica, change);
    } else if (kind == VFS_CREATED) {
        unmake(replica, path.text);
        is_seen(replica, change->key, change->is_directory);
    } else if (kind == VFS_OPENED || kind == VFS_REPLACED ||
               !is_seen(replica, change->key, change->is_directory)) {
        return;
    } else if (kind == VFS_REMOVED) {
        unmake(replica, path.text);
    } else if (kind == VFS_CLOSED) {
        int fd = openat(replica->fd, path.text, O_WRONLY | O_CLOEXEC);
        if (fd >= 0)
            close(fd);
    } else {
        touch(replica, path.text, kind == VFS_MODIFIED ? UTIME_OMIT : UTIME_NOW);
    }
}
