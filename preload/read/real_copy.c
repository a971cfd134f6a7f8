#include "preload/read/real_copy.h"

#include "preload/fd/descriptors.h"
#include "preload/read/follow.h"
#include "preload/read/lookup.h"
#include "preload/read/passthrough.h"
#include "preload/read/upper.h"
#include "preload/read/version.h"
#include "preload/runtime/client.h"
#include "preload/runtime/kernel_mount.h"
#include "preload/runtime/procfs.h"
#include "preload/runtime/report.h"

static bool is_copy_of(const char *path, const struct attr *attr)
{
    struct stat st;
    return sys_stat(AT_FDCWD, path, &st, 0) == 0 && S_ISREG(st.st_mode) &&
           (uint64_t)st.st_size == attr->size &&
           st.st_mtim.tv_nsec == layout_copy_stamp(attr->version);
}

static int add_key(const struct name *name, struct text *path)
{
    text_add(path, "/");
    text_add(path, name->key);
    return path->overflow ? -ENAMETOOLONG : 0;
}

/* A closed file goes into a code directory that only this user can enter. */
static int copy_closed_object(const struct name *name, const struct attr *attr, struct text *path)
{
    struct client_call call = {
        .request = { .op = OP_COPY, .flags = REQUEST_OWN_COPY, .object_version = attr->version }
    };
    int err = (int)client_call(name, &call);
    text_cut(path, 0);
    layout_user_code_dir(path, process.run_dir, name->mount->id, (uint32_t)call.reply.progress);
    return err < 0 ? err : add_key(name, path);
}

static int copy_object(const struct name *name, const struct attr *attr, struct text *path)
{
    layout_code_dir(path, process.run_dir, name->mount->id);
    int err = add_key(name, path);
    if (err < 0 || is_copy_of(path->data, attr))
        return err;
    struct client_call call = { .request = { .op = OP_COPY, .object_version = attr->version } };
    if ((err = (int)client_call(name, &call)) == ERROR_CLOSED)
        err = copy_closed_object(name, attr, path);
    if (err < 0 || sys(faccessat, AT_FDCWD, path->data, F_OK) == 0)
        return err;
    report_failure(name, "this needs a real copy, and the daemon's first disk tier is out of "
                         "reach; make ACCEL_DIR/tiers/1 lead to it");
    return -EIO;
}

static int find_staged(const struct name *name, struct text *path)
{
    struct xattr_meta meta;
    int err = upper_path(name, path);
    if (err < 0 || !staged_meta(-1, path->data, &meta) || !meta.is_spilled)
        return err;
    report_failure(name, "it has outgrown the disk tier, so the node lacks parts of it until it is "
                         "in the source; run `accel flush` first");
    return -EIO;
}

int real_copy_find(const struct name *name, const struct overlay_entry *entry, struct text *path)
{
    if (mount_is_in_kernel(name->mount)) {
        name_add_path(name, path);
        return path->overflow ? -ENAMETOOLONG : 0;
    }
    if (entry->kind != OVERLAY_REDIRECT)
        return entry->kind == OVERLAY_STAGED ? find_staged(name, path)
                                             : copy_object(name, &entry->attr, path);
    SCRATCH_OR_RETURN(key, -ENOMEM);
    struct name source;
    int err = upper_follow_redirect(name, entry->attr.version, &key, &source);
    return err < 0 ? -ESTALE : copy_object(&source, &entry->attr, path);
}

static int open_real(const struct file *file)
{
    if (file->staged.fd) {
        int fd = temp_reopen(file->staged.fd, O_RDONLY);
        overlay_announce_reader(fd); /* the first open has kept the file from spilling */
        return fd;
    }
    if (file->name.mount->is_passthrough)
        return passthrough_open(&file->name, file->attr.version);
    SCRATCH_OR_RETURN(path, -ENOMEM);
    int err = copy_object(&file->name, &file->attr, &path);
    return err < 0 ? err : temp_open(path.data, O_RDONLY, 0);
}

/* The name is looked up after the open, so that the kernel cannot have got a later version. */
bool real_copy_use_kernel_mount(struct file *file, int fd)
{
    if (!mount_is_in_kernel(file->name.mount) || file->staged.fd)
        return false;
    struct name shown = file_shown_name(file);
    TEMP_FD real = kernel_mount_open(&shown, file->flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW));
    struct found found;
    bool is_same = real >= 0 && lookup(&shown, OP_LOOKUP, &found) == 0 &&
                   overlay_holds_for(&found.entry, &file->attr);
    if (is_same)
        descriptors_swap_to_real(file, fd, real);
    return is_same;
}

int real_copy_install(struct file *file, int fd)
{
    follow_updates(file);
    if (real_copy_use_kernel_mount(file, fd))
        return 0;
    int err = file_check_readable(file);
    if (err == 0)
        err = version_before_read(file, fd, 0, SSIZE_MAX);
    TEMP_FD real = err < 0 ? err : open_real(file);
    if (real >= 0)
        descriptors_swap_to_real(file, fd, real);
    return MIN(real, 0);
}
