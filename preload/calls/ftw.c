/* preload/calls/ftw.c: ftw and nftw, for a walk that starts on a mount. */
#include <search.h>

#include "preload/calls/call.h"
#include "preload/path/cwd.h"

typedef int ftw_visitor(const char *path, const struct stat *st, int kind);
typedef int nftw_visitor(const char *path, const struct stat *st, int kind, struct FTW *where);

struct tree_walk {
    ftw_visitor *plain; /* one of these two */
    nftw_visitor *visitor;
    int flags;
    struct text path;
    dev_t device; /* of the top */
    void *seen;   /* a tsearch tree of the directories so far, if links are followed */
};

struct directory_id {
    dev_t device;
    ino_t inode;
};

static int compare_ids(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct directory_id));
}

/* Returns 1 if the directory is new to the walk, 0 if a link has led to it again, or -1. */
static int note_directory(struct tree_walk *walk, const struct stat *st)
{
    if (walk->flags & FTW_PHYS)
        return 1;
    struct directory_id *id = malloc(sizeof *id);
    if (!id)
        return -1;
    *id = (struct directory_id){ st->st_dev, st->st_ino };
    struct directory_id *const *kept = tsearch(id, &walk->seen, compare_ids);
    if (kept && *kept == id)
        return 1;
    free(id);
    return kept ? 0 : -1;
}

static int visit(struct tree_walk *walk, struct FTW where);

static int report(struct tree_walk *walk, const struct stat *st, int kind, struct FTW where)
{
    return walk->plain ? walk->plain(walk->path.data, st, kind)
                       : walk->visitor(walk->path.data, st, kind, &where);
}

static bool asks_to(const struct tree_walk *walk, int result, int action)
{
    return walk->flags & FTW_ACTIONRETVAL && result == action;
}

static int visit_children(struct tree_walk *walk, DIR *directory, int level)
{
    size_t length = walk->path.length;
    int result = walk->flags & FTW_CHDIR ? fchdir(dirfd(directory)) : 0;
    while (result == 0) {
        int saved_errno = errno;
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (errno)
            return -1;
        errno = saved_errno;
        if (!entry)
            return 0;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        text_add(&walk->path, "/");
        text_add(&walk->path, entry->d_name);
        result = walk->path.overflow ? (int)libc_result(-ENAMETOOLONG)
                                     : visit(walk, (struct FTW){ (int)length + 1, level + 1 });
        text_cut(&walk->path, length);
        if (result == 0 && walk->flags & FTW_CHDIR && entry->d_type != DT_REG)
            result = fchdir(dirfd(directory));
    }
    return asks_to(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

static int visit_directory(struct tree_walk *walk, const char *name, const struct stat *st,
                           struct FTW where)
{
    DIR *directory = opendir(name);
    if (!directory)
        return errno == EACCES ? report(walk, st, FTW_DNR, where) : -1;
    int result = walk->flags & FTW_DEPTH ? 0 : report(walk, st, FTW_D, where);
    if (result == 0)
        result = visit_children(walk, directory, where.level);
    closedir(directory);
    return result == 0 && walk->flags & FTW_DEPTH ? report(walk, st, FTW_DP, where) : result;
}

/* stat has just failed. ftw has no kind for a link that leads nowhere. */
static int visit_missing(struct tree_walk *walk, const char *name, struct FTW where)
{
    struct stat st = { 0 };
    int error = errno;
    if (error != ENOENT && (error != EACCES || where.level == 0))
        return -1;
    if (!(walk->flags & FTW_PHYS) && lstat(name, &st) == 0 && S_ISLNK(st.st_mode))
        return report(walk, &st, walk->plain ? FTW_NS : FTW_SLN, where);
    errno = error;
    return where.level > 0 ? report(walk, &st, FTW_NS, where) : -1;
}

static int visit(struct tree_walk *walk, struct FTW where)
{
    const char *name = walk->path.data + (walk->flags & FTW_CHDIR ? where.base : 0);
    struct stat st = { 0 };
    int result;
    bool exists = (walk->flags & FTW_PHYS ? lstat(name, &st) : stat(name, &st)) == 0;
    walk->device = where.level ? walk->device : st.st_dev;
    if (!exists)
        result = visit_missing(walk, name, where);
    else if (walk->flags & FTW_MOUNT && st.st_dev != walk->device)
        result = 0;
    else if (!S_ISDIR(st.st_mode))
        result = report(walk, &st, S_ISLNK(st.st_mode) ? FTW_SL : FTW_F, where);
    else if ((result = note_directory(walk, &st)) > 0)
        result = visit_directory(walk, name, &st, where);
    return asks_to(walk, result, FTW_SKIP_SUBTREE) ? 0 : result;
}

static int enter_parent(char *path, int base)
{
    char kept = path[base];
    path[base] = '\0';
    int result = base ? chdir(path) : 0;
    path[base] = kept;
    return result;
}

static int walk_tree(struct tree_walk *walk, const char *top)
{
    char path[PATH_MAX];
    walk->path = TEXT_ON(path);
    text_add(&walk->path, top);
    while (walk->path.length > 1 && path[walk->path.length - 1] == '/')
        text_cut(&walk->path, walk->path.length - 1);
    const char *slash = strrchr(path, '/');
    struct FTW where = { .base = slash ? (int)(slash + 1 - path) : 0 };

    int result = 0, home = -1;
    if (walk->flags & FTW_CHDIR)
        result = (home = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0
                     ? -1
                     : enter_parent(path, where.base);
    if (result == 0)
        result = visit(walk, where);
    tdestroy(walk->seen, free);
    if (home >= 0) {
        result = fchdir(home) < 0 ? -1 : result;
        close(home);
    }
    return asks_to(walk, result, FTW_SKIP_SIBLINGS) ? 0 : result;
}

EXPORT int ftw(const char *path, ftw_visitor *visitor, int descriptors)
{
    library_enter();
    return path_concerns_us(AT_FDCWD, path, 0)
               ? walk_tree(&(struct tree_walk){ .plain = visitor }, path)
               : next.ftw(path, visitor, descriptors);
}
ALIAS(ftw64, ftw);

EXPORT int nftw(const char *path, nftw_visitor *visitor, int descriptors, int flags)
{
    library_enter();
    return path_concerns_us(AT_FDCWD, path, flags & FTW_PHYS ? AT_SYMLINK_NOFOLLOW : 0) ||
                   (flags & FTW_CHDIR && cwd_is_ours())
               ? walk_tree(&(struct tree_walk){ .visitor = visitor, .flags = flags }, path)
               : next.nftw(path, visitor, descriptors, flags);
}
ALIAS(nftw64, nftw);
