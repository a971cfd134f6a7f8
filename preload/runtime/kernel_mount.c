#include "preload/runtime/kernel_mount.h"

#include "preload/runtime/elf.h"

enum bypass { BYPASS_UNKNOWN, BYPASS_NO, BYPASS_YES };

static _Atomic enum bypass bypass;

static dev_t device_at(const char *path)
{
    struct statx st = { 0 };
    sys(statx, AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, 0, &st);
    /* Before Linux 5.8, only a device other than its parent's shows that a path is a mount's. */
    bool is_root = st.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    if (!(st.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)) {
        SCRATCH_OR_RETURN(above, 0);
        text_add_bytes(&above, path, (size_t)(strrchr(path, '/') + 1 - path));
        struct stat parent;
        is_root = sys_stat(AT_FDCWD, above.data, &parent, 0) == 0 &&
                  parent.st_dev != makedev(st.stx_dev_major, st.stx_dev_minor);
    }
    return is_root && st.stx_dev_major == 0 ? makedev(0, st.stx_dev_minor) : 0;
}

/* The daemon may mount it just after it has written the table, so a failure holds for a second. */
dev_t kernel_mount_device(struct mount *mount)
{
    if (!mount->kernel_device && mount->kernel_sought_at != clock_wall()) {
        mount->kernel_device = device_at(mount->path);
        mount->kernel_sought_at = clock_wall();
    }
    return mount->kernel_device;
}

bool mounts_are_all_in_kernel(void)
{
    const struct mount_set *set = mounts_now();
    for (size_t i = 0; set && i < set->count + set->passthrough_count; i++)
        if (!mount_is_in_kernel(set->mounts[i]))
            return false;
    return set && set->count;
}

int kernel_mount_open(const struct name *name, int flags)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    name_add_path(name, &path);
    return path.overflow ? -ENAMETOOLONG : temp_open(path.data, flags, 0);
}

bool process_bypasses_libc(void)
{
    if (bypass == BYPASS_UNKNOWN) {
        struct elf elf;
        bool is_open = elf_open("/proc/self/exe", &elf);
        atomic_compare_exchange_strong(&bypass, &(enum bypass){ BYPASS_UNKNOWN },
                                       is_open && elf_bypasses_libc(&elf) ? BYPASS_YES : BYPASS_NO);
        if (is_open)
            elf_close(&elf);
    }
    return bypass == BYPASS_YES;
}

void process_note_bypass(void)
{
    bypass = BYPASS_YES;
}
