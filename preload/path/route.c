#include "preload/path/route.h"

#include <linux/openat2.h>

#include "base/path.h"
#include "preload/fd/descriptors.h"
#include "preload/path/cwd.h"
#include "preload/path/passthrough_route.h"
#include "preload/path/proc_links.h"
#include "preload/path/resolve.h"
#include "preload/read/attributes.h"
#include "preload/read/follow.h"
#include "preload/read/permissions.h"
#include "preload/read/real_copy.h"
#include "preload/read/version.h"

static bool route_in_mount(struct route *route, struct mount *mount, const char *path,
                           const char *key, size_t length, int flags)
{
    route->error = 0;
    route->needs_directory = route->is_open_file = route->meets_no_link = false;
    route->links = 0;
    route->flags = flags;
    route->final_dots = 0;
    route->buffer = NULL;
    route->name = name_of(mount, key, length);
    /* The index holds only clean keys, so the key of a hit need not be checked. */
    route->is_found = !mount->is_writable && metadata_peek(&route->name, &route->found);
    return LIKELY(route->is_found) || path_is_key(key, length) ||
           route_resolve(route, AT_FDCWD, path, flags);
}

static bool route_to_descriptor(struct route *route, int fd)
{
    HELD_FILE file = descriptor_get(fd);
    if (!file)
        return false;
    follow_updates(file);
    int err = version_before_size(file, fd);
    *route = (struct route){ .buffer = scratch_take(), .is_found = true, .is_open_file = true };
    if (route->buffer && err == 0) {
        route->name = file_shown_name(file);
        route->name.key = memcpy(route->buffer, route->name.key, route->name.length + 1);
        attributes_of_open_file(file, &route->found);
    } else {
        route->error = err < 0 ? err : -ENOMEM;
    }
    return true;
}

static bool may_meet_a_link(int dirfd, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
    long fd = sys(openat2, dirfd, path, &how, sizeof how);
    if (fd >= 0)
        sys_close((int)fd);
    return fd < 0 && fd != -ENOENT;
}

/* The kernel can reach an upper tree only through a link. */
static bool may_change_unseen(const struct mount_set *set, int dirfd, const char *path, int flags)
{
    return UNLIKELY(set->any_is_writable) &&
           flags & (ROUTE_CREATES | ROUTE_CHANGES | ROUTE_AVOIDS_UPPER) &&
           may_meet_a_link(dirfd, path);
}

/* Whether the kernel could succeed on a relative path that enters a mount by its own name. */
static bool may_enter_unseen(const struct mount_set *set, const char *path, int flags)
{
    for (size_t i = 0; i < set->count; i++) {
        struct mount *mount = set->mounts[i];
        if ((flags & ROUTE_CREATES || mount->shadow != SHADOW_NONE || mount->is_writable) &&
            strstr(path, mount->base_name) &&
            (flags & ROUTE_CREATES || mount_shadows_a_directory(mount)))
            return true;
    }
    return false;
}

static NOINLINE bool route_relative(struct route *route, const struct mount_set *set, int dirfd,
                                    const char *path, int flags)
{
    if (!path || !*path) {
        if (!(flags & AT_EMPTY_PATH))
            return false;
        if (dirfd != AT_FDCWD && set->passthrough_count && !(flags & ROUTE_STATS))
            passthrough_make_real(dirfd, flags & ROUTE_CHANGES);
        if (dirfd != AT_FDCWD)
            return route_to_descriptor(route, dirfd);
        path = ".";
    }
    bool ours = dirfd == AT_FDCWD ? cwd_is_ours() : descriptor_may_be_ours(dirfd);
    return (ours || may_enter_unseen(set, path, flags) ||
            may_change_unseen(set, dirfd, path, flags)) &&
           route_resolve(route, dirfd, path, flags);
}

static inline bool route_in_set(struct route *route, const struct mount_set *set, int dirfd,
                                const char *path, const char *end, int flags)
{
    if (!path || *path != '/')
        return route_relative(route, set, dirfd, path, flags);
    const char *key;
    struct mount *mount = mount_in_set(set, path, &key);
    if (mount)
        return route_in_mount(route, mount, path, key, (size_t)(end - key), flags);
    bool suspect = (UNLIKELY(path[1] == 'p' || path[1] == 'd') && link_may_be_ours(path)) ||
                   (UNLIKELY(process.runs_copies) && strstr(path, "/" CODE_DIR_PREFIX)) ||
                   may_change_unseen(set, dirfd, path, flags);
    return suspect && route_resolve(route, dirfd, path, flags);
}

bool route_first(struct route *route, int dirfd, const char *path, int flags)
{
    const struct mount_set *set = mounts_now();
    const char *end = NULL;
    return set && (!path || (end = host_path_end(path))) &&
           (route_in_set(route, set, dirfd, path, end, flags) ||
            (UNLIKELY(set->passthrough_count) &&
             passthrough_route(route, set, dirfd, path, flags)));
}

/* Whether a path with no links in it could name a mount, or something in or above one. */
static bool may_spell_a_mount(const struct mount_set *set, const char *path)
{
    const char *slash = strrchr(path, '/'), *last = slash ? slash + 1 : path;
    if (!*last || strcmp(last, ".") == 0 || strstr(path, "..") || strstr(path, CODE_DIR_PREFIX))
        return true;
    for (size_t i = 0; i < set->count; i++)
        if (strstr(path, set->mounts[i]->base_name) || strstr(set->mounts[i]->path, last))
            return true;
    return false;
}

bool route_after_enoent(struct route *route, int dirfd, const char *path, int flags)
{
    const struct mount_set *set = mounts_latest ? mounts_now() : mounts_reload();
    return set && set->count && host_can_read_path(path) && *path &&
           (may_spell_a_mount(set, path) || may_meet_a_link(dirfd, path)) &&
           route_resolve(route, dirfd, path, flags);
}

bool route_fully(struct route *route, int dirfd, const char *path, int flags)
{
    return route_first(route, dirfd, path, flags) || route_after_enoent(route, dirfd, path, flags);
}

bool path_concerns_us(int dirfd, const char *path, int flags)
{
    struct route route;
    bool routed = route_fully(&route, dirfd, path, flags);
    if (routed)
        route_end(&route);
    return routed;
}

bool route_was_replaced(struct route *route, int *err)
{
    if (*err != -ESTALE || route->is_open_file || !route->is_found)
        return false;
    uint64_t gone = route->found.entry.attr.version;
    route->is_found = false;
    int absence = route_find(route);
    *err = absence < 0 ? absence : *err;
    return absence == 0 && route->found.entry.attr.version != gone;
}

int route_real_copy(struct route *route, struct text *path)
{
    int err = route_find(route), tries = 0;
    if (err < 0 || (err = permissions_check_read(&route->name, &route->found)) < 0)
        return err;
    do {
        text_cut(path, 0);
        err = route_found_file(route) ? real_copy_find(&route->name, &route->found.entry, path)
                                      : -EISDIR;
    } while (++tries < VERSION_TRIES_MAX && route_was_replaced(route, &err));
    return err;
}

int route_refuse_creation(struct route *route)
{
    route->needs_directory = false;
    int err = route_find(route);
    if (err != -ENOENT || (err = lookup_parent(&route->name)) < 0)
        return err < 0 ? err : -EEXIST;
    return route->name.mount->is_writable ? -EPERM : -EROFS;
}
