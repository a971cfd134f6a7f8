#include "preload/read/attributes.h"

#include "preload/read/closed.h"
#include "preload/read/lookup.h"
#include "preload/read/passthrough.h"
#include "preload/read/upper.h"
#include "preload/read/upper_filter.h"
#include "preload/read/version.h"
#include "preload/runtime/kernel_mount.h"

static NOINLINE void stat_beyond_index(const struct name *name, const struct found *found,
                                       struct stat *st)
{
    const struct posix_mount *mount = &name->mount->posix;
    if (found->entry.kind == OVERLAY_NOTHING)
        posix_stat(mount, name->hash, &found->entry.attr, st);
    else
        posix_stat_entry(mount, name->hash, &found->entry, st);
    if (mount_is_in_kernel(name->mount))
        st->st_dev = name->mount->kernel_device;
    if (name->mount->is_passthrough && found->entry.kind != OVERLAY_NOTHING) {
        st->st_dev = found->real.device;
        st->st_ino = found->entry.inode;
        st->st_nlink = found->real.links;
        st->st_ctim = time_of_ns(found->real.ctime_ns);
    }
    if (posix_needs_directory_time(mount, st))
        st->st_atim = st->st_mtim = st->st_ctim =
            (struct timespec){ metadata_directory_time(name), 0 };
}

int attributes_stat(const struct name *name, const struct found *found, struct stat *st)
{
    if (UNLIKELY(!st))
        return -EFAULT;
    /* The constants let the compiler leave out all that an ordinary object does not need. */
    const struct attr *attr = &found->entry.attr;
    if (LIKELY(found->entry.kind == OVERLAY_NOTHING && attr->kind == ENTRY_FILE && !attr->mode &&
               name->mount->is_plain))
        posix_stat(&name->mount->posix, name->hash,
                   &(struct attr){ attr->size, .mtime_ns = attr->mtime_ns, ENTRY_FILE }, st);
    else
        stat_beyond_index(name, found, st);
    return 0;
}

/* A staged file that a program has renamed to this name is another file, and so does not count. */
static bool may_have_own_attributes(const struct file *file)
{
    return file_is_directory(file)
               ? !lookup_is_plain_directory(&file->name)
               : file->shown_key || upper_ask_filter(&file->name) == UPPER_MAY_HAVE;
}

static NOINLINE void describe_beyond_index(const struct file *file, struct found *found)
{
    const struct mount *mount = file->name.mount;
    struct name shown = file_shown_name(file);
    if (file->staged.fd)
        upper_describe_staged(file->staged.fd, &found->entry);
    else if (mount->is_passthrough)
        passthrough_describe(&shown, found);
    else if (may_have_own_attributes(file))
        upper_describe(&shown, &file->attr, &found->entry);
}

void attributes_of_open_file(const struct file *file, struct found *found)
{
    found->entry.kind = OVERLAY_NOTHING;
    found->entry.attr = file->attr;
    if (UNLIKELY(file->name.mount->is_writable || file->name.mount->is_passthrough))
        describe_beyond_index(file, found);
}

int attributes_fstat(struct file *file, int fd, struct stat *st)
{
    int err = version_before_size(file, fd);
    if (UNLIKELY(err < 0))
        return err;
    struct found found;
    attributes_of_open_file(file, &found);
    if (LIKELY(!file->inode_hash))
        return attributes_stat(&file->name, &found, st);
    if ((err = attributes_stat(&file->name, &found, st)) == 0)
        st->st_ino = posix_inode(file->name.mount->id, file->inode_hash);
    return err;
}

void attributes_restore(struct file *file)
{
    struct found found;
    if (file->name.mount->has_attributes &&
        (metadata_peek(&file->name, &found) || closed_peek(&file->name, &found)) &&
        overlay_holds_for(&found.entry, &file->attr)) {
        found.entry.attr.identity = file->attr.identity;
        file->attr = found.entry.attr;
    }
}

bool attributes_fix_staged(int fd, struct stat *st)
{
    struct xattr_meta meta;
    struct mount *mount = S_ISREG(st->st_mode) && upper_may_hold(st->st_mode, st->st_dev)
                              ? staged_meta(fd, "", &meta)
                              : NULL;
    if (!mount)
        return false;
    struct overlay_entry entry = overlay_staged_entry(st, &meta);
    bool has_name = st->st_nlink > 1; /* one link is the daemon's own */
    posix_stat_entry(&mount->posix, 0, &entry, st);
    if (mount_is_in_kernel(mount))
        st->st_dev = mount->kernel_device;
    st->st_nlink = has_name;
    return true;
}
