/* ufs/backends/file/file.c: file://, for NFS, Lustre and any other mounted file system. Each source
 * has threads of its own, so a server that hangs stalls no other mount. No read follows a
 * symbolic link below the source's root. */
#include <dirent.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "ufs/backends/file/attributes.h"
#include "ufs/backends/file/in_place.h"
#include "ufs/backends/file/link.h"
#include "ufs/backends/file/stat.h"
#include "ufs/backends/file/write.h"

enum { PAGE_ENTRIES = 1 << 22 };

struct source {
    char *root;
    bool is_in_place, follows_links;
    struct access_scope scope;
};

static int read_open_file(int fd, struct ufs_attempt *attempt)
{
    const struct ufs_request *request = &attempt->request;
    struct ufs_result *result = &attempt->result;
    if (request->tag && strcmp(request->tag, result->attr.tag) != 0)
        return -ESTALE;

    result->size =
        MIN(request->length, result->attr.size - MIN(request->offset, result->attr.size));
    result->data = xmalloc(result->size);
    int err = pread_fully(fd, result->data, result->size, request->offset);
    if (err < 0 && err != -ENODATA)
        return err;
    attempt->counters->origin_bytes += result->size;

    struct ufs_attr after;
    if (err == 0 && local_stat(fd, "", &after) == 0 && strcmp(after.tag, result->attr.tag) == 0)
        return 0;
    return request->tag ? -ESTALE : -EAGAIN;
}

static int read_file(int directory, const char *name, struct ufs_attempt *attempt)
{
    struct stat st;
    int fd = local_open(directory, name, &attempt->result.attr);
    if (fd < 0)
        return fd;
    int err = read_open_file(fd, attempt);
    if (err == 0 && attempt->attributes && !attempt->request.tag &&
        (err = local_outcome(fstat(fd, &st))) == 0)
        local_add_attributes(fd, "", &st, attempt->attributes, &attempt->result.attr);
    close(fd);
    return err;
}

/* Describes the entry of `directory` that has this key. It also gives a link's target. */
static int describe(const struct source *source, int directory, const char *key,
                    enum ufs_attributes shown, char target[PATH_MAX], struct ufs_attr *attr)
{
    struct stat st;
    int err = local_stat_fully(directory, basename(key), &st, attr);
    if (err == 0 && attr->kind == ENTRY_LINK)
        return local_read_link(&(struct local_link){ source->root, key, directory }, &st, shown,
                               target, attr);
    if (err == 0 && *key)
        local_add_attributes(directory, basename(key), &st, shown, attr);
    return err;
}

static int describe_entry(const struct source *source, dev_t device, int directory,
                          const char *name, struct ufs_attempt *attempt, struct ufs_attr *attr)
{
    const char *above = attempt->request.key;
    char target[PATH_MAX];
    if (source->is_in_place)
        return in_place_stat(&source->scope, device, PATH_OF("%s/%s/%s", source->root, above, name),
                             attr);
    char *key = xformat("%s%s%s", above, *above ? "/" : "", name);
    int err = describe(source, directory, key, attempt->attributes, target, attr);
    free(key);
    return err;
}

/* The whole directory is one page, because some file systems cannot resume on a new descriptor. */
static int list_directory(const struct source *source, dev_t device, int above, const char *name,
                          struct ufs_attempt *attempt)
{
    int fd = openat(above, *name ? name : ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOTDIR || errno == ELOOP ? -ENOENT : -errno;
    DIR *dir = fdopendir(fd);
    if (!dir) {
        close(fd);
        return -ENOMEM;
    }
    int err = 0;
    while (err == 0 && !attempt->abandoned) {
        errno = 0;
        const struct dirent *entry = readdir(dir);
        if (!entry) {
            err = -errno;
            break;
        }
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            local_is_temporary(entry->d_name))
            continue;
        struct ufs_attr attr;
        err = describe_entry(source, device, fd, entry->d_name, attempt, &attr);
        if (err == 0)
            ufs_result_add_entry(&attempt->result, entry->d_name, strlen(entry->d_name), &attr);
        else if (err == -ENOENT)
            err = 0;
        attempt->received += entry->d_reclen;
        if (attempt->result.entry_count > PAGE_ENTRIES)
            err = -EFBIG;
    }
    struct stat own;
    attempt->result.attr.kind = ENTRY_DIRECTORY;
    attempt->result.attr.mtime_ns = fstat(dirfd(dir), &own) == 0 ? attr_time(own.st_mtime) : 0;
    closedir(dir);
    return err;
}

/* The bytes must belong to the very version whose permissions were checked. */
static int read_in_place(const struct source *source, const char *path, struct ufs_attempt *attempt)
{
    const struct ufs_request *request = &attempt->request;
    struct ufs_attr *attr = &attempt->result.attr;
    dev_t device = 0;
    int err = in_place_check_parents(&source->scope, source->root, request->key, &device);
    if (err < 0 || (err = in_place_stat(&source->scope, device, path, attr)) < 0 ||
        request->verb == UFS_STAT)
        return err;
    if (request->verb != UFS_READ)
        return attr->kind == ENTRY_DIRECTORY
                   ? list_directory(source, device, AT_FDCWD, path, attempt)
                   : -ENOENT;
    if (request->tag && strcmp(request->tag, attr->tag) != 0)
        return -ESTALE;
    if (attr->kind == ENTRY_DIRECTORY || !attr->mode)
        return attr->kind == ENTRY_DIRECTORY ? -ENOENT : 0;
    struct ufs_attr fit = *attr;
    if ((err = read_file(AT_FDCWD, path, attempt)) < 0 || strcmp(fit.tag, attr->tag) != 0)
        return err < 0 ? err : -EAGAIN;
    *attr = fit;
    return 0;
}

/* A read that names no version is an open, and finds no file where there is a link. */
static int read_link(const struct source *source, int directory, struct ufs_attempt *attempt)
{
    const struct ufs_request *request = &attempt->request;
    struct ufs_result *result = &attempt->result;
    char target[PATH_MAX];
    int err = describe(source, directory, request->key, attempt->attributes, target, &result->attr);
    if (err < 0 || result->attr.kind != ENTRY_LINK || strcmp(request->tag, result->attr.tag) != 0)
        return err ?: -ESTALE;
    size_t start = MIN(request->offset, result->attr.size);
    result->size = MIN(request->length, result->attr.size - start);
    result->data = xstrndup(target + start, result->size);
    return 0;
}

static int read_below_root(const struct source *source, struct ufs_attempt *attempt)
{
    const struct ufs_request *request = &attempt->request;
    struct ufs_attr *attr = &attempt->result.attr;
    const char *name = basename(request->key);
    char target[PATH_MAX];
    int directory = local_open_parent(source->root, request->key);
    if (directory < 0)
        return directory;
    int err = request->verb == UFS_STAT
                  ? describe(source, directory, request->key, attempt->attributes, target, attr)
              : request->verb == UFS_READ ? read_file(directory, name, attempt)
                                          : list_directory(source, 0, directory, name, attempt);
    if (err == -ENOENT && request->tag && attr->kind == ENTRY_LINK)
        err = read_link(source, directory, attempt);
    close(directory);
    return err;
}

static void fail_for_root(const struct source *source, struct ufs_attempt *attempt)
{
    ufs_attempt_fail(attempt, -EIO,
                     "there is no directory %s; check the mount's source, and "
                     "that its file system is mounted",
                     source->root);
}

static void perform_read(const struct source *source, struct ufs_attempt *attempt)
{
    const struct ufs_request *request = &attempt->request;
    struct path_text path = format_path("%s/%s", source->root, request->key);
    char real[PATH_MAX];
    int err = local_is_temporary(path.text) ? -ENOENT
              : source->is_in_place         ? read_in_place(source, path.text, attempt)
              : source->follows_links && realpath(path.text, real)
                  ? read_file(AT_FDCWD, real, attempt)
                  : read_below_root(source, attempt);
    struct stat root;
    if (err == -ENOENT && (stat(source->root, &root) < 0 || !S_ISDIR(root.st_mode))) {
        fail_for_root(source, attempt);
    } else if (err == -ENOENT || (err == -ESTALE && request->tag)) {
        attempt->result.error = err;
    } else if (err == -EACCES || err == -EPERM) {
        ufs_attempt_fail(attempt, -EACCES, "permission denied; let the daemon's user read it");
    } else if (err < 0) {
        ufs_attempt_fail(attempt, -EIO, "%s; check the file system",
                         err == -EAGAIN ? "it keeps changing" : strerror(-err));
        attempt->transient =
            err == -EAGAIN || err == -ESTALE || err == -EMFILE || err == -ETIMEDOUT;
    }
}

static void perform_write(const struct source *source, struct ufs_attempt *attempt)
{
    int err = local_write(source->root, attempt);
    bool is_answer = err == -EEXIST || err == -ESTALE || err == -ENOENT ||
                     (err == -EAGAIN && attempt->request.write->kept);
    if (err == 0 || is_answer) {
        attempt->result.error = err;
    } else if (err == -ENODEV) {
        fail_for_root(source, attempt);
    } else if (err == -ENODATA) {
        ufs_attempt_fail_locally(attempt, err);
    } else if (err == -EXDEV) {
        ufs_attempt_fail(attempt, -EACCES,
                         "a symbolic link on the way leads out of the source; mount its target");
    } else if (err == -EACCES || err == -EPERM) {
        ufs_attempt_fail(attempt, -EACCES, "permission denied; let the daemon's user write there");
    } else if (err == -EISDIR || err == -ENOTDIR) {
        ufs_attempt_fail(attempt, err, "a %s is in the way at the source; move it",
                         err == -EISDIR ? "directory" : "file");
    } else {
        bool is_kept = err == -ENOSPC || err == -EDQUOT || err == -EROFS || err == -EFBIG;
        ufs_attempt_fail(attempt, is_kept ? err : -EIO, "%s; check the source's file system",
                         strerror(-err));
        attempt->transient = err == -EBUSY || err == -EMFILE || err == -ETIMEDOUT;
    }
}

static void perform(void *source, struct ufs_attempt *attempt)
{
    attempt->counters->origin_requests++;
    (attempt->request.verb == UFS_WRITE ? perform_write : perform_read)(source, attempt);
}

static int file_open(const struct ufs_config *config, void **state, struct error_text *why UNUSED)
{
    struct source *source = *state = NEW(struct source);
    source->root = xstrdup(config->url + strlen("file://"));
    source->follows_links = config->follows_links;
    source->is_in_place = config->scope != NULL;
    if (config->scope)
        source->scope = *config->scope;
    return 0;
}

static void file_close(void *state)
{
    struct source *source = state;
    free(source->root);
    free(source);
}

static struct ufs_write_traits file_write_traits(void *state UNUSED)
{
    return (struct ufs_write_traits){ .append = APPEND_IN_PLACE,
                                      .tests_conditions = true,
                                      .uses_temporary = true,
                                      .sets_attributes = true };
}

static int file_check_key(const void *state, const char *key)
{
    const struct source *source = state;
    if (strlen(source->root) + 1 + strlen(key) >= PATH_MAX)
        return -ENAMETOOLONG;
    for (const char *name = key; *name; name += strspn(name, "/")) {
        size_t length = strcspn(name, "/");
        if (length > NAME_MAX)
            return -ENAMETOOLONG;
        name += length;
    }
    return path_is_key(key, strlen(key)) && !local_is_temporary(key) ? 0 : -EINVAL;
}

static const char *file_identity(const void *state UNUSED)
{
    return "the daemon's own user";
}

const struct ufs_backend ufs_file = {
    .is_file_system = true,
    .open = file_open,
    .perform = perform,
    .close = file_close,
    .identity = file_identity,
    .write_traits = file_write_traits,
    .check_key = file_check_key,
};
