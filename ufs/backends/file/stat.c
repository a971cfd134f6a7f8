#include "ufs/backends/file/stat.h"

#include <string.h>
#include <unistd.h>

#include "base/file_tag.h"
#include "base/files.h"

bool local_describe(const struct stat *st, struct ufs_attr *attr)
{
    *attr = (struct ufs_attr){ .kind = S_ISLNK(st->st_mode) ? ENTRY_LINK
                                                            : attr_kind(S_ISDIR(st->st_mode)),
                               .mtime_ns = attr_time(st->st_mtime) };
    if (!S_ISREG(st->st_mode) && !S_ISLNK(st->st_mode))
        return attr->kind == ENTRY_DIRECTORY;
    attr->size = (uint64_t)st->st_size;
    struct text tag = TEXT_ON(attr->tag);
    file_tag_make(st, &tag);
    return true;
}

int local_stat_fully(int directory, const char *name, struct stat *st, struct ufs_attr *attr)
{
    if (fstatat(directory, name, st, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return errno == ENOTDIR || errno == ELOOP ? -ENOENT : -errno;
    return local_describe(st, attr) ? 0 : -ENOENT;
}

int local_stat(int directory, const char *name, struct ufs_attr *attr)
{
    return local_stat_fully(directory, name, &(struct stat){ 0 }, attr);
}

int local_open(int directory, const char *name, struct ufs_attr *attr)
{
    /* Opening a device or a FIFO can have side effects, so its kind is checked first. */
    int err = local_stat(directory, name, attr);
    if (err < 0 || attr->kind != ENTRY_FILE)
        return err < 0 ? err : -ENOENT;
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | O_NOFOLLOW);
    if (fd < 0)
        return errno == ELOOP ? -ENOENT : -errno;
    if ((err = local_stat(fd, "", attr)) == 0 && attr->kind == ENTRY_FILE)
        return fd;
    close(fd);
    return err < 0 ? err : -ENOENT;
}

int local_open_parent(const char *root, const char *key)
{
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    int fd = open(*root ? root : "/", flags), err = errno;
    for (const char *slash; fd >= 0 && (slash = strchr(key, '/')); key = slash + 1) {
        int above = fd;
        fd = openat(above, PATH_OF("%.*s", (int)(slash - key), key), flags | O_NOFOLLOW);
        err = errno;
        close(above);
    }
    return fd >= 0 ? fd : err == ENOTDIR || err == ELOOP ? -ENOENT : -err;
}
