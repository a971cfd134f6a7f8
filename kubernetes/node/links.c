#include "kubernetes/node/links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/mount_point.h"
#include "base/path.h"
#include "ipc/overlay.h"

static struct path_text volume_of(const char *space)
{
    return format_path("%s/" VOLUME_DIR, directory_of("datasets", space).text);
}

/* Opens the directory that holds a mount's name: `top`, or that of a Dataset with named sources. */
static int open_parent(const char *top, const char *path)
{
    const char *key = text_after(path, DATASETS_ROOT "/");
    if (!key || *key == '.' || !path_is_key(key, strlen(key)) || !*key ||
        strchr(key, '/') != strrchr(key, '/'))
        return -EINVAL;
    int fd = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || !strchr(key, '/'))
        return fd < 0 ? -errno : fd;
    struct path_text name = format_path("%.*s", (int)strcspn(key, "/"), key);
    struct open_how how = { O_PATH | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS };
    unlinkat(fd, name.text, 0); /* the link from when it had one source */
    unlinkat(fd, name.text, AT_REMOVEDIR);
    mkdirat(fd, name.text, 0755);
    int parent = (int)syscall(SYS_openat2, fd, name.text, &how, sizeof how);
    parent = parent < 0 ? -errno : parent;
    close(fd);
    return parent;
}

/* `path` is what pods call the directory. */
static void remove_others(const char *volume, const char *path, const json_t *mounts)
{
    DIR *directory = opendir(PATH_OF("%s%s", volume, text_after(path, DATASETS_ROOT)));
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        struct path_text below = format_path("%s/%s", path, entry->d_name);
        if (entry->d_name[0] == '.' || unlinkat(dirfd(directory), entry->d_name, AT_REMOVEDIR) == 0)
            continue;
        if (errno == ENOTEMPTY) {
            remove_others(volume, below.text, mounts);
            unlinkat(dirfd(directory), entry->d_name, AT_REMOVEDIR);
        } else if (errno == ENOTDIR && !json_object_get(mounts, below.text)) {
            unlinkat(dirfd(directory), entry->d_name, 0);
        }
    }
    if (directory)
        closedir(directory);
}

/* Where a kernel mount is in the way, the link is made at the update after that has gone. */
static void make_link(const char *top, const char *path)
{
    char target[64];
    struct text text = TEXT_ON(target);
    overlay_link_target(&text, path);
    int parent = open_parent(top, path);
    int err = parent < 0 ? parent : symlinkat(target, parent, basename(path)) < 0 ? -errno : 0;
    if (err < 0 && err != -EEXIST && err != -EXDEV)
        log_warning("cannot make the link for %s in %s: %s", path, top, strerror(-err));
    if (parent >= 0)
        close(parent);
}

void links_update(const char *space, json_t *configs)
{
    struct path_text volume = volume_of(space);
    json_auto_t *mounts = json_object();
    EACH_PAIR(configs, name, config)
        json_object_update(mounts, at(config, "mounts"));
    remove_others(volume.text, DATASETS_ROOT, mounts);
    EACH_PAIR(mounts, path, mount) {
        make_link(volume.text, path);
        if (!text_same(text_at(mount, "write"), "off"))
            make_link(DATASETS_ROOT, path); /* the daemon warns if it finds none there */
    }
}

static struct path_text path_in(int parent, const char *path)
{
    return format_path("/proc/self/fd/%d/%s", parent, basename(path));
}

static void clear(int parent, const char *path)
{
    while (umount2(path_in(parent, path).text, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    remove_tree(path_in(parent, path).text);
}

void links_unmount(const char *space, const char *path)
{
    int parent = open_parent(volume_of(space).text, path);
    if (parent < 0)
        return;
    clear(parent, path);
    close(parent);
}

int links_mount(const char *space, uid_t user, const char *path, bool is_writable)
{
    int parent = open_parent(volume_of(space).text, path);
    if (parent < 0)
        return parent;
    clear(parent, path);
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC), result = device;
    struct path_text options =
        format_path("fd=%d,rootmode=40000,user_id=%u,group_id=%u,default_permissions,allow_other",
                    device, user, user);
    unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOATIME | (is_writable ? 0 : MS_RDONLY);
    /* With no rights, the directory cannot be taken for an empty Dataset meanwhile. */
    if (device < 0 || mkdirat(parent, basename(path), 0) < 0 ||
        mount(space, path_in(parent, path).text, KERNEL_MOUNT_TYPE, flags, options.text) < 0)
        result = -errno;
    if (result < 0 && device >= 0)
        close(device);
    close(parent);
    return result;
}
