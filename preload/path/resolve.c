#include "preload/path/resolve.h"

#include "base/path.h"
#include "preload/fd/descriptors.h"
#include "preload/path/cwd.h"
#include "preload/path/proc_links.h"
#include "preload/read/links.h"
#include "preload/runtime/procfs.h"

enum {
    LINKS_MAX = 40,
    FOR_KERNEL = 1, /* the rest of the path is the kernel's */
    NO_LINK,
};

struct walk {
    struct text at;   /* a clean absolute path; empty for the root */
    const char *rest; /* still to be walked */
    char *buffers[2]; /* links use them in turn, since `rest` may point into the other */
    unsigned links;
    int final_dots;
    bool follow, needs_directory;
    bool touched; /* it has passed through something that the kernel does not have */
};

static int start(struct walk *walk, int dirfd)
{
    if (*walk->rest == '/')
        return 0;
    HELD_FILE file = dirfd == AT_FDCWD ? NULL : descriptor_get(dirfd);
    if (file)
        name_add_path(&file->name, &walk->at);
    walk->touched = file || (dirfd == AT_FDCWD && cwd_get(&walk->at));
    if (walk->touched)
        return !file || file_is_directory(file) ? 0 : -ENOTDIR;
    if (!read_directory_path(dirfd, &walk->at))
        return FOR_KERNEL;
    walk->touched = translate_internal_path(walk->at.data);
    text_cut(&walk->at, strlen(walk->at.data));
    return 0;
}

static char *buffer_for_link(struct walk *walk)
{
    char **buffer = &walk->buffers[walk->links % 2];
    return *buffer ? *buffer : (*buffer = scratch_take());
}

/* The first `length` bytes of `at` are a link, and the walk goes on with its target. */
static int take_link(struct walk *walk, size_t length, char *target)
{
    if (++walk->links > LINKS_MAX)
        return -ELOOP;
    struct text joined = { target, strlen(target), PATH_MAX, false };
    text_add(&joined, walk->at.data + length);
    text_add(&joined, *walk->rest && *walk->rest != '/' ? "/" : "");
    text_add(&joined, walk->rest);
    walk->rest = target;
    text_cut(&walk->at, *target == '/' ? 0 : path_parent_length(walk->at.data, length));
    return joined.overflow ? -ENAMETOOLONG : 0;
}

/* `at` is the path of `name`, and a call on it has failed with `error`. */
static int follow_mount_link(struct walk *walk, const struct name *name, long error,
                             bool may_be_last)
{
    if (error != -ENOENT && error != -ENOTDIR && error != -ELOOP)
        return NO_LINK;
    char *target = buffer_for_link(walk);
    long length = target ? link_find(name, may_be_last && error != -ENOENT, target) : -ENOMEM;
    if (length <= 0)
        return length < 0 ? (int)length : NO_LINK;
    return take_link(walk, name->mount->path_length + 1 + (size_t)length, target);
}

/* `dots` is the part of the path that `rest` follows. */
static int step_over_dots(struct walk *walk, const char *dots, bool up)
{
    const char *key;
    struct mount *mount = mount_at(walk->at.data, &key);
    walk->needs_directory = true;
    if (mount && (up || !walk->rest[strspn(walk->rest, "/")])) {
        struct route here = { .name = name_of(mount, key, strlen(key)), .needs_directory = true };
        int err = route_find(&here);
        if (err < 0) {
            walk->rest = dots;
            int result = follow_mount_link(walk, &here.name, err, true);
            return result == NO_LINK ? err : result;
        }
    }
    if (!mount && up && !mounts_lie_below(walk->at.data)) {
        size_t length = walk->at.length;
        text_add(&walk->at, "/.");
        int err = (int)sys(faccessat, AT_FDCWD, walk->at.data, F_OK);
        text_cut(&walk->at, length);
        if (err == -ENOTDIR)
            return err;
    }
    if (up)
        text_cut(&walk->at, path_parent_length(walk->at.data, walk->at.length));
    return 0;
}

/* A mount's own path may go through a link. That link is not followed, or the mount would be
 * missed. */
static bool goes_on_into_a_mount(struct walk *walk)
{
    size_t length = walk->at.length;
    const char *key;
    text_add(&walk->at, walk->rest);
    bool found = mount_at(walk->at.data, &key);
    text_cut(&walk->at, length);
    return found;
}

static int follow_host_link(struct walk *walk)
{
    char *target = buffer_for_link(walk);
    if (!target)
        return -ENOMEM;
    long length = read_link(AT_FDCWD, walk->at.data, target);
    if (length == -EINVAL || (length > 0 && goes_on_into_a_mount(walk)))
        return 0;
    if (length <= 0) {
        bool above = mounts_lie_below(walk->at.data);
        walk->touched |= above;
        return above ? 0 : FOR_KERNEL;
    }
    if (text_after(walk->at.data, "/proc/")) {
        if (link_translate(walk->at.data, target))
            walk->touched = true;
        else if (strchr(target, ':') || strstr(target, " (deleted)"))
            return FOR_KERNEL; /* only the kernel can follow it */
    }
    return take_link(walk, walk->at.length, target);
}

static int step(struct walk *walk)
{
    const char *part = walk->rest, *key;
    size_t length = strcspn(part, "/");
    walk->rest += length;
    walk->needs_directory = *walk->rest == '/';
    walk->final_dots = length <= 2 && strspn(part, ".") == length ? (int)length : 0;
    if (walk->final_dots)
        return step_over_dots(walk, part, length == 2);

    const struct mount *original = mount_of_code_dir(part);
    if (original) {
        text_cut(&walk->at, 0);
        text_add(&walk->at, original->path);
    } else {
        text_add(&walk->at, "/");
        text_add_bytes(&walk->at, part, length);
    }
    if (length > NAME_MAX || walk->at.overflow)
        return -ENAMETOOLONG;
    if (mount_at(walk->at.data, &key)) {
        walk->touched = true;
        return 0;
    }
    return walk->follow || *walk->rest ? follow_host_link(walk) : 0;
}

static bool is_missing_ancestor(const char *path)
{
    struct stat st;
    return *path && mounts_lie_below(path) &&
           sys_stat(AT_FDCWD, path, &st, AT_SYMLINK_NOFOLLOW) == -ENOENT;
}

static bool conclude(struct walk *walk, int result, struct route *route)
{
    const char *key = walk->at.data + 1;
    struct mount *mount = result == 0 ? mount_at(walk->at.data, &key) : NULL;
    if (result == 0 && !mount && is_missing_ancestor(walk->at.data))
        mount = &ancestors;
    if (mount) {
        route->name = name_of(mount, key, strlen(key));
        route->needs_directory = walk->needs_directory;
        route->final_dots = (uint8_t)walk->final_dots;
        return true;
    }
    text_add(&walk->at, result == FOR_KERNEL ? walk->rest : walk->needs_directory ? "/" : "");
    route->path = walk->at.length ? walk->at.data : "/";
    route->error = result < 0 ? result : walk->at.overflow ? -ENAMETOOLONG : 0;
    return walk->touched;
}

static void give_buffers(const struct walk *walk)
{
    scratch_give(walk->buffers[0]);
    scratch_give(walk->buffers[1]);
}

/* `result` is that of the walk's first step. The route takes over the buffer of `at`. */
static bool walk_on(struct walk *walk, int result, struct route *route, int flags)
{
    while (result == 0 && *(walk->rest += strspn(walk->rest, "/")))
        result = step(walk);
    *route =
        (struct route){ .links = (uint8_t)walk->links, .flags = flags, .buffer = walk->at.data };
    bool ours = conclude(walk, result, route);
    give_buffers(walk);
    return ours;
}

bool route_resolve(struct route *route, int dirfd, const char *path, int flags)
{
    char *buffer = strnlen(path, PATH_MAX) == PATH_MAX ? NULL : scratch_take();
    if (!buffer)
        return false;
    struct walk walk = { .at = text_over(buffer, PATH_MAX),
                         .rest = path,
                         .follow = !(flags & AT_SYMLINK_NOFOLLOW) };
    bool ours = walk_on(&walk, start(&walk, dirfd), route, flags);
    if (!ours)
        route_end(route);
    return ours;
}

/* A name that ended in dots has been looked up already, and so has no link in it. */
bool route_follow_link(struct route *route, long error)
{
    const struct name *name = &route->name;
    if (route->is_open_file || route->final_dots || link_is_ruled_out(name, error))
        return false;
    char *buffer = scratch_take();
    if (!buffer)
        return false;
    struct walk walk = { .at = text_over(buffer, PATH_MAX),
                         .rest = route->needs_directory ? "/" : "",
                         .links = route->links,
                         .follow = route_follows(route),
                         .touched = true };
    name_add_path(name, &walk.at);
    bool may_be_last = walk.follow || (route->needs_directory && !(route->flags & ROUTE_NAMES));
    int result = follow_mount_link(&walk, name, error, may_be_last);
    if (result == NO_LINK) {
        give_buffers(&walk);
        scratch_give(buffer);
        return false;
    }
    route_end(route);
    return walk_on(&walk, result, route, route->flags);
}
