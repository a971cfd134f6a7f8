#include "ufs/backends/file/write.h"

#include <inttypes.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"
#include "ufs/backends/file/append.h"
#include "ufs/backends/file/attributes.h"
#include "ufs/backends/file/bytes.h"
#include "ufs/backends/file/link.h"
#include "ufs/backends/file/stat.h"

#define TEMPORARY_START ".accel-"
#define TEMPORARY_END ".upload"
#define ID_ATTRIBUTE "user.accel.id"

/* The directory and the name that a step works on. */
struct target {
    struct ufs_attempt *attempt;
    const struct ufs_write *write;
    const char *root_path;
    int root, directory;
    const char *name;
    char temporary[40];
    struct target *next;
};

/* All tries at a change share a temporary name, so a new one must wait until a stuck one ends. */
static struct {
    pthread_mutex_t lock;
    struct target *targets;
} claims = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool claim(struct target *target)
{
    const struct target *other;
    pthread_mutex_lock(&claims.lock);
    LL_FOREACH(claims.targets, other)
        if (strcmp(other->temporary, target->temporary) == 0)
            break;
    if (!other)
        LL_PREPEND(claims.targets, target);
    pthread_mutex_unlock(&claims.lock);
    return !other;
}

static void release(struct target *target)
{
    pthread_mutex_lock(&claims.lock);
    LL_DELETE(claims.targets, target);
    pthread_mutex_unlock(&claims.lock);
}

bool local_is_temporary(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *rest = text_after(slash ? slash + 1 : path, TEMPORARY_START);
    uint64_t id;
    return rest && text_take_hex(&rest, &id) && strcmp(rest, TEMPORARY_END) == 0;
}

static bool same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_below(int root, int directory)
{
    struct stat top, here, before = { 0 };
    char up[PATH_MAX];
    struct text path = TEXT_ON(up);
    text_add(&path, ".");
    for (; !path.overflow && fstat(root, &top) == 0 && fstatat(directory, up, &here, 0) == 0 &&
           !same_inode(&here, &before);
         before = here, text_add(&path, "/.."))
        if (same_inode(&here, &top))
            return true;
    return false;
}

/* Some file systems cannot sync a directory, and one that we may only write to cannot be opened. */
static int sync_directory(int directory)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == EACCES ? 0 : local_failure();
    int err = fsync(fd) < 0 && errno != EINVAL ? local_failure() : 0;
    close(fd);
    return err;
}

static int open_child(const struct target *target, const char *name, bool make)
{
    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    int fd = openat(target->directory, name, flags | O_NOFOLLOW);
    if (fd < 0 && errno == ENOENT && make) {
        int err = local_outcome(mkdirat(target->directory, name, 0777));
        if ((err < 0 && err != -EEXIST) || (err = sync_directory(target->directory)) < 0)
            return err;
        fd = openat(target->directory, name, flags | O_NOFOLLOW);
    }
    if (fd >= 0 || (errno != ENOTDIR && errno != ELOOP))
        return fd >= 0 ? fd : local_failure();
    if ((fd = openat(target->directory, name, flags)) < 0)
        return errno == ENOENT ? -ENOTDIR : local_failure();
    if (is_below(target->root, fd))
        return fd;
    close(fd);
    return -EXDEV;
}

static int find_directory(struct target *target, bool make)
{
    for (const char *slash; (slash = strchr(target->name, '/')); target->name = slash + 1) {
        int fd =
            open_child(target, PATH_OF("%.*s", (int)(slash - target->name), target->name), make);
        if (fd < 0)
            return fd;
        if (target->directory != target->root)
            close(target->directory);
        target->directory = fd;
    }
    return 0;
}

static int open_file(int directory, const char *name, struct ufs_attr *attr)
{
    int fd = local_open(directory, name, attr);
    return fd == -ESTALE ? -EBUSY : fd;
}

/* An append of ours that failed or was cut short changes the tag, and is no conflict. */
static bool differs_by_own_append(const struct target *target)
{
    struct ufs_attr attr;
    int fd = open_file(target->directory, target->name, &attr);
    if (fd < 0)
        return false;
    bool is_ours = local_is_unfinished_append(target->attempt, fd);
    close(fd);
    return is_ours;
}

static int test_condition(const struct target *target)
{
    const char *expected = target->write->expected;
    struct ufs_attr attr = { 0 };
    int err = expected ? local_stat(target->directory, target->name, &attr) : 0;
    if (err < 0 && err != -ENOENT)
        return err == -ESTALE ? -EBUSY : err;
    if (attr.kind == ENTRY_DIRECTORY)
        return -EISDIR;
    return !expected || text_same(expected, attr.tag) || differs_by_own_append(target) ? 0
                                                                                       : -EEXIST;
}

static int stat_target(const struct target *target)
{
    struct ufs_result *result = &target->attempt->result;
    int fd = open_file(target->directory, target->name, &result->attr);
    if (fd < 0)
        return (fd == -EACCES && result->attr.tag[0]) || result->attr.kind == ENTRY_LINK ? 0 : fd;
    char text[17] = "";
    const char *cursor = text;
    if (fgetxattr(fd, ID_ATTRIBUTE, text, sizeof text - 1) < 0 ||
        !text_take_hex(&cursor, &result->id))
        result->id = 0;
    result->cursor = local_former_tag(fd);
    close(fd);
    return 0;
}

/* Where a file cannot carry its change's id, only its bytes can tell that an earlier try landed. */
static bool has_landed_unmarked(const struct target *target, int source)
{
    struct ufs_attempt *attempt = target->attempt;
    uint64_t size = target->write->size;
    int fd = open_file(target->directory, target->name, &attempt->result.attr);
    if (fd < 0)
        return false;
    bool same = attempt->result.attr.size == size && fgetxattr(fd, ID_ATTRIBUTE, NULL, 0) < 0 &&
                errno == ENOTSUP;
    same = same && local_same_bytes(attempt, source, fd, size);
    close(fd);
    return same;
}

/* The kernel can test that a name is free as it renames. A tag can only be tested just before. */
static int move_into_place(const struct target *target)
{
    int directory = target->directory, err = test_condition(target);
    if (err < 0 || target->attempt->abandoned)
        return err < 0 ? err : -ECANCELED;
    if (text_same(target->write->expected, "")) {
        if (renameat2(directory, target->temporary, directory, target->name, RENAME_NOREPLACE) == 0)
            return 0;
        if (errno != EEXIST &&
            linkat(directory, target->temporary, directory, target->name, 0) == 0)
            return local_outcome(unlinkat(directory, target->temporary, 0));
        if (errno == EEXIST)
            return -EEXIST;
    }
    return local_outcome(renameat(directory, target->temporary, directory, target->name));
}

static int check_source(const struct target *target, int source, const struct ufs_attr *before)
{
    struct ufs_attr now;
    const char *wanted = target->write->from_tag;
    char *former = local_former_tag(source);
    bool same = local_stat(source, "", &now) == 0 && text_same(now.tag, before->tag) &&
                now.size == target->write->size &&
                (!wanted || text_same(now.tag, wanted) || text_same(former, wanted));
    free(former);
    return same ? 0 : -ESTALE;
}

/* With no mode given, a copy has that of its original, and a new version that of the old one. */
static void give_mode(const struct target *target, int source, int fd)
{
    struct stat model = { .st_mode = target->write->mode };
    if (model.st_mode || ((target->write->from ? fstat(source, &model)
                                               : fstatat(target->directory, target->name, &model,
                                                         AT_SYMLINK_NOFOLLOW)) == 0 &&
                          S_ISREG(model.st_mode)))
        fchmod(fd, model.st_mode & 0777); /* not every file system keeps one */
}

/* Opens the file with that key, in any directory of the source. */
static int open_key(const struct target *target, const char *key, struct ufs_attr *attr)
{
    int directory = local_open_parent(target->root_path, key);
    if (directory < 0)
        return directory;
    int fd = open_file(directory, basename(key), attr);
    close(directory);
    return fd;
}

/* This comes after the bytes, since it may set the time. */
static int give_attributes(const struct target *target, int fd)
{
    const struct ufs_write *write = target->write;
    if (write->sets_attributes)
        return local_set_attributes(fd, write);
    int origin = write->origin ? open_key(target, write->origin, &(struct ufs_attr){ 0 }) : -1;
    if (origin >= 0) {
        local_inherit_attributes(fd, origin, write);
        close(origin);
    }
    return 0;
}

/* A link carries no id, so one with this very target counts as that of an earlier try. */
static int store_link(const struct target *target, const char *text)
{
    int directory = target->directory, err = test_condition(target);
    char there[PATH_MAX] = "";
    if (err == -EEXIST && readlinkat(directory, target->name, there, LINK_TARGET_MAX) > 0 &&
        strcmp(there, text) == 0)
        return local_stat(directory, target->name, &target->attempt->result.attr) < 0 ? -EBUSY : 0;
    unlinkat(directory, target->temporary, 0);
    if (err < 0 || (err = local_outcome(symlinkat(text, directory, target->temporary))) < 0)
        return err == -ENOENT ? -EBUSY : err;
    local_mark_link(directory, target->temporary, target->write);
    if ((err = move_into_place(target)) < 0)
        unlinkat(directory, target->temporary, 0);
    else if ((err = local_stat(directory, target->name, &target->attempt->result.attr)) == 0)
        err = sync_directory(directory);
    return err == -ENOENT ? -EBUSY : err;
}

static int put_link(const struct target *target)
{
    char text[PATH_MAX] = "";
    uint64_t size = target->write->size;
    int err =
        size > LINK_TARGET_MAX ? -ENAMETOOLONG : pread_fully(target->write->fd, text, size, 0);
    return err < 0 ? err : store_link(target, text);
}

static int copy_link(const struct target *target)
{
    const struct ufs_write *write = target->write;
    struct local_link link = { target->root_path, write->from,
                               local_open_parent(target->root_path, write->from) };
    struct stat st;
    struct ufs_attr attr;
    char text[PATH_MAX];
    if (link.directory < 0)
        return link.directory == -ENOENT ? -ESTALE : link.directory;
    int err = local_stat_fully(link.directory, basename(write->from), &st, &attr)
                  ?: local_read_link(&link, &st, UFS_ATTRIBUTES_OFF, text, &attr);
    close(link.directory);
    if (err == -ENOENT || (err == 0 && write->from_tag && !text_same(attr.tag, write->from_tag)))
        return -ESTALE;
    return err < 0 ? err : store_link(target, text);
}

static int store(const struct target *target, int source, const struct ufs_attr *original)
{
    int err = test_condition(target);
    if (err < 0)
        return err == -EEXIST && has_landed_unmarked(target, source) ? 0 : err;
    unlinkat(target->directory, target->temporary, 0);
    int fd = openat(target->directory, target->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    target->write->mode ? 0600 : 0666);
    if (fd < 0)
        return errno == EEXIST ? -EBUSY : local_failure();
    fsetxattr(fd, ID_ATTRIBUTE, PATH_OF("%016" PRIx64, target->write->id), 16, 0);
    give_mode(target, source, fd);
    err = local_copy_bytes(target->attempt, source, fd, 0, target->write->size);
    if (original && check_source(target, source, original) < 0)
        err = -ESTALE;
    err = err ?: give_attributes(target, fd);
    if (err < 0 || (err = local_outcome(fsync(fd))) < 0 || (err = move_into_place(target)) < 0)
        unlinkat(target->directory, target->temporary, 0);
    else if (local_stat(fd, "", &target->attempt->result.attr) < 0)
        err = -EBUSY;
    else
        err = sync_directory(target->directory);
    close(fd);
    return err == -ENOENT ? -EBUSY : err; /* its directory was removed meanwhile */
}

static int copy(const struct target *target)
{
    struct ufs_attr original = { 0 };
    int source = open_key(target, target->write->from, &original);
    if (original.kind == ENTRY_LINK)
        return copy_link(target);
    if (source < 0)
        return source == -ENOENT ? -ESTALE : source;
    int err = check_source(target, source, &original);
    if (err == 0)
        err = store(target, source, &original);
    close(source);
    return err;
}

static int remove_name(const struct target *target, const char *name, int flags)
{
    if (unlinkat(target->directory, name, flags) == 0)
        return sync_directory(target->directory);
    bool stays = flags && (errno == ENOTEMPTY || errno == EEXIST || errno == ENOTDIR);
    return stays || errno == ENOENT ? 0 : local_failure();
}

/* Its ctime changes, and so its tag. The id then tells a later try that this one has landed. */
static int set_attributes(const struct target *target)
{
    struct ufs_attr *attr = &target->attempt->result.attr;
    int err = test_condition(target);
    if (err < 0)
        return err;
    int fd = open_file(target->directory, target->name, attr);
    if (attr->kind == ENTRY_LINK) {
        local_mark_link(target->directory, target->name, target->write);
        return local_stat(target->directory, target->name, attr);
    }
    if (fd < 0)
        return fd;
    fsetxattr(fd, ID_ATTRIBUTE, PATH_OF("%016" PRIx64, target->write->id), 16, 0);
    err = local_set_attributes(fd, target->write) ?: local_outcome(fsync(fd)) ?: local_stat(fd, "", attr);
    close(fd);
    return err;
}

static int set_directory_attributes(const struct target *target)
{
    if (!target->write->sets_attributes)
        return 0;
    int fd =
        openat(target->directory, target->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? -EBUSY : local_failure();
    int err = local_set_attributes(fd, target->write) ?: sync_directory(fd);
    close(fd);
    return err;
}

static int make_directory(const struct target *target)
{
    mode_t mode = target->write->mode & 01777;
    struct ufs_attr attr;
    if (mkdirat(target->directory, target->name, mode ? 0700 : 0777) < 0) {
        if (errno != EEXIST)
            return errno == ENOENT ? -EBUSY : local_failure();
        return local_stat(target->directory, target->name, &attr) == 0 &&
                       attr.kind == ENTRY_DIRECTORY
                   ? set_directory_attributes(target)
                   : -ENOTDIR;
    }
    int fd =
        openat(target->directory, target->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat made;
    if (fd >= 0 && mode && fstat(fd, &made) == 0) /* we must be able to fill it */
        fchmod(fd, mode | S_IRWXU | (made.st_mode & S_ISGID));
    if (fd >= 0)
        close(fd);
    return set_directory_attributes(target) ?: sync_directory(target->directory);
}

static int use_temporary(struct target *target)
{
    const struct ufs_write *write = target->write;
    snprintf(target->temporary, sizeof target->temporary, TEMPORARY_START "%.17s" TEMPORARY_END,
             write->session);
    if (strchr(target->temporary, '/') || !local_is_temporary(target->temporary))
        return write->step == WRITE_ABORT ? 0 : -EINVAL;
    if (!claim(target))
        return -EBUSY;
    int err = write->step == WRITE_PUT && write->kept
                  ? local_append(target->attempt, target->directory, target->name)
              : write->step == WRITE_PUT && write->attributes.kind == ENTRY_LINK ? put_link(target)
              : write->step == WRITE_PUT  ? store(target, write->fd, NULL)
              : write->step == WRITE_COPY ? copy(target)
                                          : remove_name(target, target->temporary, 0);
    release(target);
    return err;
}

static int perform(struct target *target)
{
    enum ufs_write_step step = target->write->step;
    bool makes = step == WRITE_PUT || step == WRITE_COPY || step == WRITE_MAKE_DIRECTORY;
    if (!*target->name) /* the source itself */
        return step == WRITE_MAKE_DIRECTORY || step == WRITE_REMOVE_DIRECTORY ? 0 : -EISDIR;
    int err = find_directory(target, makes);
    if (!makes && (err == -ENOENT || err == -ENOTDIR))
        return step == WRITE_STAT || step == WRITE_SET_ATTRIBUTES ? -ENOENT : 0;
    if (err < 0)
        return err == -ENOENT ? -EBUSY : err;
    switch (step) {
    case WRITE_STAT:
        return stat_target(target);
    case WRITE_REMOVE:
        return (err = test_condition(target)) < 0 ? err : remove_name(target, target->name, 0);
    case WRITE_MAKE_DIRECTORY:
        return make_directory(target);
    case WRITE_REMOVE_DIRECTORY:
        return remove_name(target, target->name, AT_REMOVEDIR);
    case WRITE_SET_ATTRIBUTES:
        return set_attributes(target);
    default:
        return use_temporary(target);
    }
}

int local_write(const char *root, struct ufs_attempt *attempt)
{
    struct target target = { .attempt = attempt,
                             .write = attempt->request.write,
                             .root_path = root,
                             .name = attempt->request.key };
    target.root = target.directory = open(*root ? root : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (target.root < 0)
        return errno == ENOENT || errno == ENOTDIR ? -ENODEV : local_failure();
    int err = perform(&target);
    if (target.directory != target.root)
        close(target.directory);
    close(target.root);
    return err;
}
