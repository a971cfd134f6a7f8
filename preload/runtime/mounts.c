#include "preload/runtime/mounts.h"

#include "base/path.h"
#include "ipc/mutation.h"
#include "preload/runtime/report.h"

struct mount ancestors = { .ttl = TTL_NEVER };
const struct mount_set *_Atomic mounts_latest;

void name_add_path(const struct name *name, struct text *path)
{
    text_add(path, name->mount->path);
    if (name->length)
        text_add(path, "/");
    text_add_bytes(path, name->key, name->length);
}

/* Anybody may create the default run directory first, and could then choose what programs read. So
 * it must belong to this user or to root. If root has opened it to one group, a table of that group
 * is trusted too. */
static bool is_trusted(const struct stat *table)
{
    if (!process.run_dir_is_default)
        return true;
    struct stat directory;
    uid_t self = (uid_t)sys(geteuid);
    if (sys_stat(AT_FDCWD, process.run_dir, &directory, AT_SYMLINK_NOFOLLOW) < 0 ||
        (directory.st_uid != 0 && directory.st_uid != self))
        return false;
    bool is_of_group = directory.st_uid == 0 && !(directory.st_mode & S_IWOTH) &&
                       directory.st_mode & S_IWGRP && directory.st_gid == table->st_gid;
    return table->st_uid == 0 || table->st_uid == self || is_of_group;
}

static bool is_usable(const struct table *table, size_t size)
{
    static _Atomic bool told;
    if (table->magic != TABLE_MAGIC)
        return false;
    if (table->version != IPC_VERSION && !atomic_exchange(&told, true))
        report_other_version(table->version);
    if (table->version != IPC_VERSION || table->count > MOUNTS_MAX ||
        size < sizeof *table + table->count * sizeof *table->mounts)
        return false;
    for (size_t i = 0; i < table->count; i++) {
        const char *path = table->mounts[i].path;
        if (path[0] != '/' || !path[1] || !memchr(path, '\0', MOUNT_PATH_MAX))
            return false;
    }
    return true;
}

static struct mount *with_id(const struct mount_set *set, uint64_t id)
{
    for (size_t i = 0; set && i < set->count + set->passthrough_count; i++)
        if (set->mounts[i]->id == id)
            return set->mounts[i];
    return NULL;
}

static void describe(struct mount *mount, const struct table_mount *row)
{
    if (!mount->path_length) {
        struct text path = TEXT_ON(mount->path);
        text_add(&path, row->path);
        mount->id = row->id;
        mount->path_length = path.length;
        mount->base_name = strrchr(mount->path, '/') + 1;
    }
    mount->dataset = row->dataset;
    mount->timeout_ms = row->timeout_ms;
    mount->ttl = row->metadata_ttl;
    mount->listing_ttl = row->listing_ttl;
    mount->posix =
        (struct posix_mount){ row->id,          row->uid,       row->gid,        row->file_mode,
                              row->is_writable, row->is_shared, row->access_mode };
    mount->has_fuse = row->has_fuse;
    mount->has_attributes = row->has_attributes;
    mount->is_plain = !row->is_writable && !row->has_fuse;
    mount->kernel_device = 0;
    mount->kernel_sought_at = 0;
    mount->has_manifest = row->has_manifest;
    mount->is_writable = row->is_writable;
    mount->publishes = row->publishes;
    mount->is_passthrough = row->is_in_place;
}

/* A set's mapping also has room for the mounts that are new in it. */
static size_t set_size(const struct table *table)
{
    return sizeof(struct mount_set) + table->count * (sizeof(void *) + sizeof(struct mount));
}

/* A thread that loses the race to publish may have written an older table over the mounts. */
static void restore_latest(void)
{
    for (const struct mount_set *done = NULL, *set; (set = mounts_latest) != done; done = set)
        for (size_t i = 0; i < set->table->count; i++)
            describe(with_id(set, set->table->mounts[i].id), &set->table->mounts[i]);
}

static bool publish(const struct mount_set *old, const struct table *table, ino_t inode)
{
    struct mount_set *set = sys_map_zeros(set_size(table));
    if (!set)
        return false;
    *set = (struct mount_set){ table, .table_inode = inode };
    struct mount *room = (struct mount *)&set->mounts[table->count];
    for (const struct table_mount *row = table->mounts; row < table->mounts + table->count; row++) {
        struct mount *known = with_id(old, row->id), *mount = known ? known : room++;
        set->mounts[row->is_in_place ? table->count - ++set->passthrough_count : set->count++] =
            mount;
        describe(mount, row);
        set->any_is_writable |= row->is_writable;
        set->any_has_fuse |= row->has_fuse;
    }
    if (!atomic_compare_exchange_strong(&mounts_latest, &old, set)) {
        sys(munmap, set, set_size(table));
        restore_latest();
        return false;
    }
    for (size_t i = 0; old && i < old->count + old->passthrough_count; i++)
        old->mounts[i]->removed = !with_id(set, old->mounts[i]->id);
    return true;
}

static int open_table(void)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    text_add(&path, process.run_dir);
    text_add(&path, "/table");
    return temp_open(path.data, O_RDONLY | O_NONBLOCK, 0);
}

const struct mount_set *mounts_reload(void)
{
    const struct mount_set *old = mounts_latest;
    TEMP_FD fd = process.off ? -ENOENT : open_table();
    struct stat st;
    if (fd >= 0 && sys_fstat(fd, &st) == 0 && (!old || old->table_inode != st.st_ino) &&
        (size_t)st.st_size >= sizeof(struct table) && is_trusted(&st)) {
        size_t size = (size_t)st.st_size;
        const struct table *table = sys_map(size, PROT_READ, MAP_SHARED, fd);
        if (table && !(is_usable(table, size) && publish(old, table, st.st_ino)))
            sys(munmap, table, size);
        if (!process.started)
            internal_fds_grow_table(fd);
    }
    return mounts_latest;
}

struct mount *mount_at(const char *path, const char **key)
{
    return *path == '/' ? mount_in_set(mounts_now(), path, key) : NULL;
}

struct mount *mount_with_id(uint64_t id)
{
    return id == ancestors.id ? &ancestors : with_id(mounts_now(), id);
}

bool mounts_lie_below(const char *path)
{
    const struct mount_set *set = mounts_now();
    for (size_t i = 0; set && i < set->count; i++) {
        const char *rest = path_below(set->mounts[i]->path, path);
        if (rest && *rest)
            return true;
    }
    return false;
}

bool mounts_are_named_in(const char *text)
{
    const struct mount_set *set = mounts_now();
    for (size_t i = 0; text && set && i < set->count; i++)
        if (strstr(text, set->mounts[i]->path))
            return true;
    return false;
}

static bool mount_has_real_path(struct mount *mount)
{
    if (mount->shadow == SHADOW_UNKNOWN) {
        /* The directory may be on a network file system that hangs, so this must not sync. */
        struct statx st = { 0 };
        bool real = sys(statx, AT_FDCWD, mount->path, AT_STATX_DONT_SYNC, STATX_INO, &st) == 0;
        mount->shadow_device = makedev(st.stx_dev_major, st.stx_dev_minor);
        mount->shadow_inode = st.stx_ino;
        mount->shadow = real ? SHADOW_REAL : SHADOW_NONE;
    }
    return mount->shadow == SHADOW_REAL;
}

/* The link at a writable mount's path comes and goes with the daemon, so it is assumed. */
bool mount_shadows_a_directory(struct mount *mount)
{
    return mount->is_writable || mount_has_real_path(mount);
}

struct mount *mount_shadowing(int fd)
{
    const struct mount_set *set = mounts_latest ? mounts_now() : mounts_reload();
    for (size_t i = 0; set && i < set->count; i++) {
        struct mount *mount = set->mounts[i];
        struct stat st;
        if (mount_has_real_path(mount) && sys_fstat(fd, &st) == 0 &&
            st.st_dev == mount->shadow_device && st.st_ino == mount->shadow_inode)
            return mount;
    }
    return NULL;
}

int mount_open_file(const struct mount *mount, const char *name, int flags, mode_t mode)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    layout_mount_file(&path, process.run_dir, mount->id, name);
    return path.overflow ? -ENAMETOOLONG : temp_open(path.data, flags, mode);
}

bool mount_may_write(const struct mount *mount)
{
    TEMP_FD fd = mount_open_file(mount, MUTATION_SOCKET, O_PATH, 0);
    return fd != -EACCES;
}
