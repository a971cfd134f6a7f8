#include "daemon/write/staging/staging_dir.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/staging.h"

int open_subdirectory(int above, const char *name)
{
    int fd = openat(above, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

DIR *open_listing(int above, const char *name)
{
    int fd = open_subdirectory(above, name);
    return fd < 0 ? NULL : fdopendir(fd);
}

void remove_at(int directory, const char *name)
{
    if (unlinkat(directory, name, 0) == 0 || errno != EISDIR)
        return;
    int fd = open_subdirectory(directory, name);
    if (fd >= 0) {
        remove_below(fd);
        close(fd);
    }
    unlinkat(directory, name, AT_REMOVEDIR);
}

void remove_below(int directory)
{
    DIR *stream = open_listing(directory, ".");
    for (const struct dirent *entry; stream && (entry = readdir(stream));)
        if (path_name_is_valid(entry->d_name, strlen(entry->d_name)))
            remove_at(dirfd(stream), entry->d_name);
    if (stream)
        closedir(stream);
}

static int make_subdirectory(const struct staging_dir *dir, const char *name, mode_t mode)
{
    return mkdirat(dir->top, name, mode) < 0 && errno != EEXIST ? -errno
                                                                : open_subdirectory(dir->top, name);
}

/* A path through data/ would pass by the directories above a file's name. */
static int apply_to_contents(const struct staging_dir *dir)
{
    if (fchmod(dir->data, staging_dir_is_shared(dir) ? 0700 : 0711) < 0 ||
        fchmod(dir->grants, 0711) < 0)
        return -errno;
    return access_dir_apply(dir->process_locks, &dir->access, true, 0);
}

static int open_contents(struct staging_dir *dir, uint64_t mount_id)
{
    const struct path_text upper = format_path(CODE_DIR_PREFIX "%016" PRIx64, mount_id);
    int fd = dir->top = open_subdirectory(AT_FDCWD, dir->path);
    if (fd < 0 || (fd = dir->data = make_subdirectory(dir, "data", 0700)) < 0 ||
        (fd = dir->grants = make_subdirectory(dir, GRANTS_DIR, 0700)) < 0 ||
        (fd = dir->work = make_subdirectory(dir, "work", 0700)) < 0 ||
        (fd = dir->trash = make_subdirectory(dir, "trash", 0700)) < 0 ||
        (fd = dir->upper = make_subdirectory(dir, upper.text, 0700)) < 0)
        return fd;
    fd = dir->process_locks =
        openat(dir->top, "authors", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : apply_to_contents(dir);
}

static bool has_acls(int fd)
{
    return fgetxattr(fd, ACL_XATTR_NAME, NULL, 0) >= 0 || errno != ENOTSUP;
}

/* Returns what the file system lacks, or NULL. */
static const char *try_features(struct staging_dir *dir)
{
    int fd = openat(dir->work, "trial", O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    struct statfs fs;
    const char *lack = fd < 0 || fstatfs(fd, &fs) < 0 ? NULL
                       : fsetxattr(fd, XATTR_META_NAME, "", 0, 0) < 0 && errno == ENOTSUP
                           ? "extended attributes"
                       : fcntl(fd, F_SETLEASE, F_RDLCK) < 0          ? "leases"
                       : staging_dir_is_shared(dir) && !has_acls(fd) ? "ACLs"
                                                                     : NULL;
    dir->stamps_mappings = fd >= 0 && fstatfs(fd, &fs) == 0 &&
                           (fs.f_type == EXT4_SUPER_MAGIC || fs.f_type == XFS_SUPER_MAGIC ||
                            fs.f_type == BTRFS_SUPER_MAGIC);
    if (fd >= 0)
        close(fd);
    remove_below(dir->work);
    return lack;
}

int staging_dir_open(struct writer *writer, struct error_text *why)
{
    const char *disk = staging_disk(writer->config.store);
    uint64_t id = writer->config.mount_id;
    struct staging_dir *dir = writer->dir = NEW(struct staging_dir);
    dir->top = dir->data = dir->grants = dir->upper = dir->process_locks = dir->work = dir->trash =
        -1;
    dir->access = writer->access;
    dir->daemon_uid = geteuid();
    dir->path = xformat("%s/" WRITES_DIR "/%016" PRIx64, disk, id);
    int err = make_directories(PATH_OF("%s/" WRITES_DIR, disk), 0755);
    if (err == 0 && access_dir_make(dir->path, &writer->access, why) < 0)
        return -EIO;
    if (err < 0 || (err = open_contents(dir, id)) < 0)
        return error_set(why, err, "cannot set up %s: %s; check its permissions and free space",
                         dir->path, strerror(-err));
    const char *lack = try_features(dir);
    return !lack ? 0
                 : error_set(why, -ENOTSUP,
                             "write: the file system of %s has no %s, which staging needs; put "
                             "%s on a local disk",
                             disk, lack,
                             staging_disk_is_private(writer->config.store)
                                 ? "TMPDIR, or a tier under cache.disks,"
                                 : "the first of cache.disks");
}

int staging_dir_note_mode(const struct staging_dir *dir, bool is_local)
{
    if (!is_local)
        return unlinkat(dir->top, LOCAL_MARK, 0) < 0 && errno != ENOENT ? -errno : 0;
    return mknodat(dir->top, LOCAL_MARK, S_IFREG | 0600, 0) < 0 && errno != EEXIST ? -errno : 0;
}

int staging_dir_apply_access(const struct staging_dir *dir, struct error_text *why)
{
    apply_to_contents(dir);
    return access_dir_make(dir->path, &dir->access, why);
}

void staging_dir_close(struct staging_dir *dir, bool removes)
{
    if (removes && dir->top >= 0) {
        remove_below(dir->top);
        rmdir(dir->path);
    }
    const int all[] = { dir->top,   dir->data,  dir->grants,       dir->work,
                        dir->trash, dir->upper, dir->process_locks };
    for (size_t i = 0; i < ARRAY_LEN(all); i++)
        if (all[i] >= 0)
            close(all[i]);
    free(dir->path);
    free(dir);
}

static bool holds_files(const char *path)
{
    DIR *data = opendir(PATH_OF("%s/data", path));
    const struct dirent *entry = NULL;
    while (data && (entry = readdir(data)) && entry->d_name[0] == '.')
        continue;
    bool any = entry != NULL;
    if (data)
        closedir(data);
    return any;
}

void staging_dirs_report_strays(const struct store *store, const struct writer *writers)
{
    struct path_text top = format_path("%s/" WRITES_DIR, staging_disk(store));
    DIR *directory = opendir(top.text);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        struct path_text path = format_path("%s/%s", top.text, entry->d_name);
        const struct writer *writer = writers;
        while (writer && strcmp(writer->dir->path, path.text) != 0)
            writer = writer->next;
        if (!writer && entry->d_name[0] != '.' && holds_files(path.text))
            log_warning("%s holds files that were written to a mount which this policy does not "
                        "have, or does not write to; bring it back with the same path, source and "
                        "endpoint to upload them, or remove that directory",
                        path.text);
    }
    if (directory)
        closedir(directory);
}
