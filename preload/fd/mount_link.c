#include "preload/fd/mount_link.h"

#include "preload/runtime/mounts.h"

static struct internal_fd descriptor;
static _Atomic bool is_open;

static void lead_to(const char *directory)
{
    SCRATCH_OR_RETURN(path);
    text_add(&path, process.run_dir);
    text_add(&path, directory);
    TEMP_FD fd = temp_open(path.data, O_PATH | O_DIRECTORY, 0);
    int copy = descriptor.fd ? (int)sys(dup3, fd, MOUNT_LINK_FD, O_CLOEXEC)
                             : (int)sys(fcntl, fd, F_DUPFD_CLOEXEC, MOUNT_LINK_FD);
    if (copy != MOUNT_LINK_FD) /* the host has that number */
        sys_close(copy);
    else if (!descriptor.fd)
        internal_fd_adopt(&descriptor, copy);
    is_open = copy == MOUNT_LINK_FD && *directory;
}

void mount_link_reserve(void)
{
    const struct mount_set *set = mounts_now();
    for (size_t i = 0; set && !descriptor.fd && i < set->count; i++)
        if (set->mounts[i]->is_writable && !set->mounts[i]->has_fuse)
            lead_to("");
}

void mount_link_open(void)
{
    if (!is_open || !descriptor.fd)
        lead_to("/" LINKS_DIR);
}
