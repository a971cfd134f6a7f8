/* preload/calls/close.c: the calls that free or copy a descriptor's number. */
#include "preload/core/call.h"
#include "preload/core/sharing.h"

EXPORT int close(int fd)
{
    return BY_DESCRIPTOR(fd, descriptor_close(fd),
                         slot_get(fd) ? (int)libc_result(descriptor_close(fd)) : next.close(fd));
}
ALIAS(__close, close);

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
    process_enter();
    return (int)libc_result(descriptors_close_range(first, last, flags));
}

static bool close_if_from(int fd, void *first)
{
    if (fd >= *(int *)first)
        descriptor_close(fd);
    return false;
}

EXPORT void closefrom(int first)
{
    process_enter();
    if (descriptors_close_range((unsigned)MAX(first, 0), UINT_MAX, 0) < 0)
        each_descriptor(close_if_from, &first);
}

EXPORT int dup(int fd)
{
    return BY_DESCRIPTOR(fd, descriptor_copy(file, fd, F_DUPFD, 0), host_descriptor(next.dup(fd)));
}

/* A copy that fails leaves the target open, so its slot is cleared only if the source is open. */
static int about_to_overwrite(int fd, int target)
{
    if (slot_get(target) && fd != target && sys(fcntl, fd, F_GETFD) >= 0)
        descriptor_clear(target);
    return target;
}

EXPORT int dup2(int fd, int target)
{
    return BY_DESCRIPTOR(fd, fd == target ? fd : descriptor_copy_onto(file, fd, target, 0),
                         next.dup2(fd, about_to_overwrite(fd, target)));
}
ALIAS(__dup2, dup2);

EXPORT int dup3(int fd, int target, int flags)
{
    return BY_DESCRIPTOR(
        fd, descriptor_copy_onto(file, fd, target, flags),
        next.dup3(fd, flags & ~O_CLOEXEC ? target : about_to_overwrite(fd, target), flags));
}
