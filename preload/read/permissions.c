#include "preload/read/permissions.h"

#include "preload/read/closed.h"
#include "preload/runtime/credentials.h"

static bool is_granted_to_all(const struct mount *mount, const struct stat *st, int rights)
{
    struct access_scope scope = { mount->posix.uid, mount->posix.gid, mount->posix.access_mode };
    bool is_program = S_ISDIR(st->st_mode) || st->st_mode & 0111; /* or not even root may run it */
    return !(rights & W_OK) && (is_program || !(rights & X_OK)) &&
           access_scope_has_rights(&scope, st, (mode_t)rights);
}

/* A shared mount shows the ids of the daemon's user namespace, which may not be this process's. So
 * the daemon has the last word on a refusal there. It also has the first on a closed object. */
static int check(const struct name *name, const struct found *found, int rights, bool is_real)
{
    const struct posix_mount *mount = &name->mount->posix;
    struct stat st;
    posix_stat_entry(mount, name->hash, &found->entry, &st);
    if (name->mount == &ancestors || name->mount->is_passthrough ||
        is_granted_to_all(name->mount, &st, rights))
        return 0;
    struct caller caller;
    int err = credentials_take(&caller, is_real);
    int mount_rights =
        rights & W_OK && mount->is_writable && mount_may_write(name->mount) ? R_OK | W_OK : R_OK;
    err = err ?: posix_check_access(mount, &st, &caller, mount_rights, rights);
    bool may_ask = posix_is_closed(mount, &st) && (!is_real || caller.uid == sys(geteuid));
    credentials_end(&caller);
    struct found unused;
    if (may_ask &&
        (err == -EACCES || (err == 0 && rights & R_OK && found->entry.kind != OVERLAY_STAGED)))
        return closed_stat(name, rights, &unused, NULL);
    return err;
}

int permissions_check(const struct name *name, const struct found *found, int rights)
{
    return check(name, found, rights, false);
}

int permissions_access(const struct name *name, const struct found *found, int mode,
                       bool is_effective)
{
    if (mode & W_OK && !name->mount->is_writable)
        return -EROFS;
    return mode == F_OK ? 0 : check(name, found, mode, !is_effective);
}
