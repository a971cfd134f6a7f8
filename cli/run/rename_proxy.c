#include "cli/run/rename_proxy.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/sys.h"
#include "cli/mounts.h"
#include "cli/run/tracee.h"
#include "ipc/overlay.h"

/* `accel` may itself be preloaded, so what must be the kernel's own answer comes from sys(). */

enum { EXIT_DECLINED = 255 }; /* any other status is an errno */

struct name {
    const struct table_mount *mount; /* NULL if it is on none */
    bool is_in_upper_tree;           /* the kernel would find it in the upper tree by itself */
    struct path_text directory;      /* a key */
    struct path_text last;           /* with any slashes after it */
};

struct change {
    struct name names[2];
    size_t count; /* 1 for an unlink */
    unsigned flags;
};

static struct path_text upper_tree_of(const struct table_mount *mount)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    overlay_upper_tree(&text, layout_run_dir(), mount->id);
    return path;
}

static bool needs_proxy(const struct table_mount *mount)
{
    struct path_text upper = upper_tree_of(mount);
    if (!mount->is_writable || mount->has_fuse ||
        sys(faccessat, AT_FDCWD, upper.text, W_OK) == -EACCES)
        return false;
    char wanted[PATH_MAX], link[PATH_MAX] = "";
    struct text target = TEXT_ON(wanted);
    overlay_link_target(&target, mount->path);
    sys(readlinkat, AT_FDCWD, mount->path, link, sizeof link - 1);
    return strcmp(link, wanted) != 0;
}

struct table *rename_proxy_mounts(void)
{
    struct error_text why;
    struct table *table;
    if (mounts_load(&table, &why) < 0)
        return NULL;
    size_t kept = 0;
    for (size_t i = 0; i < table->count; i++)
        if (needs_proxy(&table->mounts[i]))
            table->mounts[kept++] = table->mounts[i];
    table->count = kept;
    if (kept)
        return table;
    free(table);
    return NULL;
}

/* Resolves in the tracee's root and mounts, so that what is hidden or read-only there stays so. */
static int open_directory(int root, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
    return (int)sys(openat2, root, path, &how, sizeof how);
}

bool rename_proxy_is_possible(void)
{
    char self[16] = ""; /* another number, if /proc is that of another namespace */
    return open_directory(-1, "none") == -EBADF &&
           readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

/* A working directory on a writable mount may be a directory of its upper tree. */
static const char *key_in_upper_tree(const char *path, const struct table_mount *mount)
{
    struct path_text upper = upper_tree_of(mount);
    const char *top = strrchr(upper.text, '/'), *found = strstr(path, top);
    return found ? path_below(found, top) : NULL;
}

static void locate(const struct table *mounts, struct path_text path, struct name *name)
{
    size_t end = strlen(path.text);
    while (end && path.text[end - 1] == '/')
        end--;
    char *slash = memrchr(path.text, '/', end);
    if (!slash)
        return;
    name->last = format_path("%s", slash + 1);
    slash[1] = '\0';
    path = mounts_resolve(mounts, path.text);
    for (size_t i = 0; i < mounts->count && !name->mount; i++) {
        const char *key = key_in_upper_tree(path.text, &mounts->mounts[i]);
        name->is_in_upper_tree = key != NULL;
        if (key || (key = path_below(path.text, mounts->mounts[i].path))) {
            name->mount = &mounts->mounts[i];
            name->directory = format_path("%s", key);
        }
    }
}

static void decode(const struct table *mounts, int tracee, const struct seccomp_data *call,
                   struct change *change)
{
    bool is_unlink = call->nr == SYS_unlinkat, has_dirfds = true;
#ifdef SYS_rename
    is_unlink |= call->nr == SYS_unlink;
    has_dirfds = call->nr != SYS_unlink && call->nr != SYS_rename;
#endif
    const __u64 *argument = call->args;
    change->count = is_unlink ? 1 : 2;
    for (size_t i = 0; i < change->count; i++) {
        int dirfd = has_dirfds ? (int)*argument++ : AT_FDCWD;
        locate(mounts, tracee_path(tracee, dirfd, *argument++), &change->names[i]);
    }
    if (call->nr == SYS_unlinkat || call->nr == SYS_renameat2)
        change->flags = (unsigned)*argument;
}

static int open_parent(int root, const struct name *name)
{
    return open_directory(root,
                          PATH_OF("%s/%s", upper_tree_of(name->mount).text, name->directory.text));
}

/* Runs in a child, since it takes on the tracee's rights for good. A name that the upper tree lacks
 * is left to the kernel: a program without the library may mean a real file beneath the mount. */
static int make_as_tracee(int tracee, const struct change *change)
{
    const struct name *from = &change->names[0], *to = &change->names[1];
    int root = (int)sys(openat, tracee, "root", O_PATH | O_CLOEXEC);
    if (root < 0 || tracee_assume_rights(tracee) < 0)
        return RENAME_PROXY_DECLINED;
    if (!from->mount)
        return -EXDEV;
    struct stat st;
    int above = open_parent(root, from);
    long err = above < 0 ? above : sys_stat(above, from->last.text, &st, AT_SYMLINK_NOFOLLOW);
    if (err < 0)
        return err == -ENOENT ? RENAME_PROXY_DECLINED : (int)err;
    if (change->count == 1)
        return (int)sys(unlinkat, above, from->last.text, change->flags);
    int above_to = to->mount == from->mount ? open_parent(root, to) : -EXDEV;
    return above_to < 0 ? above_to
                        : (int)sys(renameat2, above, from->last.text, above_to, to->last.text,
                                   change->flags);
}

static bool is_unknown_to_kernel(const struct name *name)
{
    return name->mount && !name->is_in_upper_tree;
}

int rename_proxy_call(const struct table *mounts, int tracee, const struct seccomp_data *call)
{
    struct change change = { 0 };
    decode(mounts, tracee, call, &change);
    if (!is_unknown_to_kernel(&change.names[0]) && !is_unknown_to_kernel(&change.names[1]))
        return RENAME_PROXY_DECLINED;
    if (!change.names[0].last.text[0] || !change.names[change.count - 1].last.text[0])
        return RENAME_PROXY_DECLINED; /* the kernel knows what is wrong with that argument */
    pid_t worker = fork();
    if (worker == 0) {
        int result = make_as_tracee(tracee, &change);
        _exit(result == RENAME_PROXY_DECLINED ? EXIT_DECLINED : -result);
    }
    int status;
    if (worker < 0 || waitpid(worker, &status, 0) < 0)
        return -errno;
    if (!WIFEXITED(status))
        return -EIO;
    return WEXITSTATUS(status) == EXIT_DECLINED ? RENAME_PROXY_DECLINED : -WEXITSTATUS(status);
}
