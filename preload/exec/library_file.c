#include "preload/exec/library_file.h"

#include "base/path.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/runtime/procfs.h"

/* Returns the length of the part that is this user's own directory. */
static size_t add_alias_path(const struct name *name, struct text *path)
{
    layout_mount_file(path, process.run_dir, name->mount->id, "clients/aliases.");
    text_add_number(path, sys(geteuid));
    size_t own = path->length;
    text_add(path, "/" CODE_DIR_PREFIX);
    text_add_hex(path, name->mount->id);
    text_add(path, "/");
    text_add(path, name->key);
    return own;
}

/* Another user could have made that directory, and would then choose where paths in it lead. */
static bool is_own(struct text *path, size_t own)
{
    struct stat st;
    path->data[own] = '\0';
    int err = sys_stat(AT_FDCWD, path->data, &st, AT_SYMLINK_NOFOLLOW);
    path->data[own] = '/';
    return err == 0 && S_ISDIR(st.st_mode) && st.st_uid == sys(geteuid);
}

static bool make_directories(struct text *path, size_t own)
{
    for (char *end = path->data + own; end; end = strchr(end + 1, '/')) {
        *end = '\0';
        sys(mkdirat, AT_FDCWD, path->data, 0700);
        *end = '/';
        if (end == path->data + own && !is_own(path, own))
            return false;
    }
    return true;
}

static bool make_alias(struct text *alias, size_t own, const char *real)
{
    SCRATCH_OR_RETURN(other, false);
    if (alias->overflow || !make_directories(alias, own))
        return false;
    if (read_link(AT_FDCWD, alias->data, other.data) > 0 && strcmp(other.data, real) == 0)
        return true;
    text_add_bytes(&other, alias->data, own + 1);
    text_add_hex(&other, process_random());
    if (sys(symlinkat, real, AT_FDCWD, other.data) < 0)
        return false;
    bool is_made = sys(renameat2, AT_FDCWD, other.data, AT_FDCWD, alias->data, 0) == 0;
    if (!is_made)
        sys(unlinkat, AT_FDCWD, other.data, 0);
    return is_made;
}

int library_file_find(struct route *route, struct text *real)
{
    if (mount_is_in_kernel(route->name.mount)) {
        name_add_path(&route->name, real);
        if (!real->overflow && sys(faccessat, AT_FDCWD, real->data, F_OK) == 0)
            return 0;
        text_cut(real, 0);
    }
    SCRATCH_OR_RETURN(alias, -ENOMEM);
    size_t own = add_alias_path(&route->name, &alias);
    unsigned links = route->links;
    int err = (int)THROUGH_LINKS(route, route_real_copy(route, real));
    if (!route->name.mount && (err = route->error) == 0) {
        text_add(real, route->path);
        err = (int)sys(faccessat, AT_FDCWD, real->data, F_OK);
    }
    if (err < 0 || route->links == links) {
        if (!alias.overflow && is_own(&alias, own)) /* the name may have been a link before */
            sys(unlinkat, AT_FDCWD, alias.data, 0);
    } else if (make_alias(&alias, own, real->data)) {
        text_cut(real, 0);
        text_add(real, alias.data);
    }
    return err;
}
