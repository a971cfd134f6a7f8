#include "base/mount_point.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/path.h"
#include "base/sys.h"

/* The sticky bit, which does nothing where only the owner may write, marks what was made here. */
enum { MADE_POINT_MODE = S_ISVTX | 0700, MADE_PARENT_MODE = S_ISVTX | 0755 };

struct kernel_mounts {
    struct mounted {
        char *path, *run_dir;
    } * items;
    size_t count;
};

static struct kernel_mounts list_mounts(void)
{
    struct kernel_mounts mounts = { 0 };
    char line[8 * PATH_MAX];
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (struct mntent entry; table && getmntent_r(table, &entry, line, sizeof line);)
        if (strcmp(entry.mnt_type, KERNEL_MOUNT_TYPE) == 0)
            APPEND(mounts.items, mounts.count) =
                (struct mounted){ xstrdup(entry.mnt_dir), xstrdup(entry.mnt_fsname) };
    if (table)
        endmntent(table);
    return mounts;
}

static void free_mounts(struct kernel_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        free(mounts->items[i].path);
        free(mounts->items[i].run_dir);
    }
    free(mounts->items);
}

static struct path_text parent_of(const char *path)
{
    return format_path("%.*s", (int)MAX(path_parent_length(path, strlen(path)), 1), path);
}

struct path_text mount_point_resolve(const char *path)
{
    struct path_text above = format_path("%s", path), real;
    do
        above = parent_of(above.text);
    while (above.text[1] && !realpath(above.text, real.text));
    return above.text[1]
               ? format_path("%s%s", real.text[1] ? real.text : "", path + strlen(above.text))
               : format_path("%s", path);
}

bool mount_point_find(const char *path, struct path_text *run_dir, dev_t *device)
{
    struct kernel_mounts mounts = list_mounts();
    bool is_found = false;
    for (size_t i = 0; i < mounts.count; i++)
        if (strcmp(mounts.items[i].path, path) == 0) {
            *run_dir = format_path("%s", mounts.items[i].run_dir);
            is_found = true;
        }
    free_mounts(&mounts);
    struct statx st = { 0 };
    if (is_found)
        sys(statx, AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, 0, &st);
    *device = makedev(st.stx_dev_major, st.stx_dev_minor);
    return is_found;
}

int mount_point_make(const char *path)
{
    int err = make_directories(parent_of(path).text, MADE_PARENT_MODE);
    return err < 0 ? err : make_directories(path, MADE_POINT_MODE);
}

static int unmount(const char *path)
{
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        return 0;
    if (errno != EPERM)
        return -errno;
    char *argv[] = { "fusermount3", "-u", "-z", "--", (char *)path, NULL };
    pid_t child;
    int status = 0, err = posix_spawnp(&child, argv[0], NULL, NULL, argv, environ);
    if (err == 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return err == 0 && status == 0 ? 0 : -EPERM;
}

static bool remove_if_made(const char *path, mode_t mode)
{
    struct stat st;
    return sys_stat(AT_FDCWD, path, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
           (st.st_mode & ~S_ISGID) == (S_IFDIR | mode) && st.st_uid == geteuid() &&
           sys(unlinkat, AT_FDCWD, path, AT_REMOVEDIR) == 0;
}

int mount_point_clear(const char *path)
{
    struct path_text run_dir, above = format_path("%s", path);
    dev_t device;
    int err = mount_point_find(path, &run_dir, &device) ? unmount(path) : 0;
    if (err < 0 || mount_point_find(path, &run_dir, &device))
        return err < 0 ? err : -EBUSY;
    for (mode_t mode = MADE_POINT_MODE; remove_if_made(above.text, mode); mode = MADE_PARENT_MODE)
        above = parent_of(above.text);
    return 0;
}

void mount_points_clear(const char *run_dir, bool (*is_used)(void *context, const char *path),
                        void *context)
{
    struct kernel_mounts mounts = list_mounts();
    for (size_t i = 0; i < mounts.count; i++) {
        const char *path = mounts.items[i].path;
        if (strcmp(mounts.items[i].run_dir, run_dir) != 0 || (is_used && is_used(context, path)))
            continue;
        int err = mount_point_clear(path);
        if (err < 0)
            log_warning("cannot unmount %s: %s; run `umount -l` on it as root", path,
                        strerror(-err));
    }
    free_mounts(&mounts);
}
