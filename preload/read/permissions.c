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

static int check_as(struct caller *caller, struct mount *mount, const struct stat *st, int rights)
{
    /* Whoever is let into a mount of one user is that user, by whatever id it knows itself. */
    if (!mount->posix.is_shared && caller->uid != 0 && st->st_uid == mount->posix.uid)
        caller->uid = mount->posix.uid;
    bool may_write = rights & W_OK && mount->is_writable && mount_may_write(mount);
    return posix_check_access(&mount->posix, st, caller, may_write ? R_OK | W_OK : R_OK, rights);
}

/* A shared mount shows the ids of the daemon's user namespace, so the daemon has the last word on a
 * refusal in another. It is also asked before a closed object is read, which leaves a connection
 * for those reads if the process then gives up its rights. */
static int check(const struct name *name, const struct found *found, int rights, bool is_real)
{
    struct mount *mount = name->mount;
    struct stat st;
    posix_stat_entry(&mount->posix, name->hash, &found->entry, &st);
    if (mount == &ancestors || mount->is_passthrough || is_granted_to_all(mount, &st, rights))
        return 0;
    struct caller caller;
    int err = credentials_take(&caller, is_real) ?: check_as(&caller, mount, &st, rights);
    bool asks = err == -EACCES ? mount->posix.is_shared && credentials_are_mapped()
                               : err == 0 && rights & R_OK && found->entry.kind != OVERLAY_STAGED &&
                                     posix_is_closed(&mount->posix, &st);
    asks = asks && (!is_real || caller.uid == sys(geteuid));
    credentials_end(&caller);
    struct found unused;
    return asks ? closed_stat(name, rights, &unused, NULL) : err;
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
