/* preload/calls/control.c: fcntl, ioctl and locks. */
#include <stdarg.h>

#include "preload/calls/paged.h"
#include "preload/read/locks.h"
#include "preload/read/version.h"

/* <linux/fs.h> has a BLOCK_SIZE of its own. */
#define FICLONE _IOW(0x94, 9, int)
#define FICLONERANGE _IOW(0x94, 13, uint64_t[4])
#define FIDEDUPERANGE _IOWR(0x94, 54, uint64_t[3])
#define FS_IOC_FIEMAP _IOWR('f', 11, uint64_t[4])

#define ARGUMENT_AFTER(last)                \
    ({                                      \
        va_list rest;                       \
        va_start(rest, last);               \
        void *given = va_arg(rest, void *); \
        va_end(rest);                       \
        given;                              \
    })

static int set_flags(struct file *file, int mask, int flags)
{
    file->flags = (file->flags & ~mask) | (flags & mask);
    return 0;
}

static long control(struct file *file, int fd, int command, void *argument)
{
    int number = (int)(intptr_t)argument;
    switch (command) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
        return descriptor_copy(file, fd, command, number);
    case F_GETFD:
    case F_SETFD:
        return sys(fcntl, fd, command, number);
    case F_GETFL:
        return file->flags;
    case F_SETFL:
        return IF_OPENED(file,
                         set_flags(file, O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME, number));
    case F_GETLK:
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_GETLK:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
        return IF_OPENED(file, version_before_size(file, fd)
                                   ?: lock_records(file, fd, command, argument));
    case F_GETOWN:
    case F_GETSIG:
    case F_NOTIFY:
        return IF_OPENED(file, 0);
    case F_GETLEASE:
        return IF_OPENED(file, F_UNLCK);
    case F_GETPIPE_SZ:
    case F_SETPIPE_SZ:
        return -EBADF;
    default:
        return IF_OPENED(file, -EINVAL);
    }
}

static int set_staged_flags(int fd, int flags)
{
    bool stops_appending = sys(fcntl, fd, F_GETFL) & ~flags & O_APPEND;
    long err = stops_appending ? staged_stop_tracking(fd) : 0;
    if (err == 0)
        err = sys(fcntl, fd, F_SETFL, flags & ~O_DIRECT);
    staged_note_flags(fd);
    return (int)libc_result(err);
}

static int lock_real_file(int fd, int command, struct flock *range)
{
    struct flock own;
    return OR_ELSE(lock_staged_records(fd, command, &range, &own), next.fcntl(fd, command, range));
}

EXPORT int fcntl(int fd, int command, ...)
{
    void *argument = ARGUMENT_AFTER(command);
    bool locks = command == F_GETLK || command == F_SETLK || command == F_SETLKW ||
                 (command >= F_OFD_GETLK && command <= F_OFD_SETLKW);
    if (locks)
        passthrough_make_real(fd, false);
    bool copies = command == F_DUPFD || command == F_DUPFD_CLOEXEC;
    return BY_DESCRIPTOR(fd, control(file, fd, command, argument),
                         copies  ? host_copy(fd, next.fcntl(fd, command, argument))
                         : locks ? lock_real_file(fd, command, argument)
                         : command == F_SETFL && descriptor_is_staged(fd)
                             ? set_staged_flags(fd, (int)(intptr_t)argument)
                             : next.fcntl(fd, command, argument));
}
ALIAS(fcntl64, fcntl);
ALIAS(__fcntl, fcntl);

static long device_control(struct file *file, int fd, unsigned request, int *argument)
{
    switch (request) {
    case FIOCLEX:
    case FIONCLEX:
        return sys(fcntl, fd, F_SETFD, request == FIOCLEX ? FD_CLOEXEC : 0);
    case FIONBIO:
        return argument ? set_flags(file, O_NONBLOCK, *argument ? O_NONBLOCK : 0) : -EFAULT;
    case FIONREAD:
        if (file_is_directory(file) || !argument)
            return argument ? -ENOTTY : -EFAULT;
        if (version_before_size(file, fd) < 0)
            return -ESTALE;
        *argument = (int)((int64_t)file->attr.size - file_seek(file, fd, 0, SEEK_CUR));
        return 0;
    case FS_IOC_FIEMAP:
        return -EOPNOTSUPP;
    default:
        return -ENOTTY;
    }
}

/* Only the driver knows which memory a request points to, so none can be brought in for it. */
static int explain_bad_address(int result)
{
    if (result == -1 && errno == EFAULT && paging_overlaps(NULL, SIZE_MAX))
        report_failure(NULL,
                       "an ioctl failed with EFAULT. A device cannot use the untouched parts of "
                       "a mapping that pages in; give the mapped file a rule with `mmap: eager`");
    return result;
}

static const struct mount *mount_of_descriptor(int fd)
{
    HELD_FILE file = descriptor_get(fd);
    return file ? file->name.mount : staged_meta_of_fd(fd, NULL);
}

/* No two files of a mount share their blocks. This gives the errors of a file system that cannot
 * clone, on which tools copy instead; or 0 if the request concerns no mount. */
static int refuse_to_share(int fd, unsigned request, void *argument)
{
    int source = request == FICLONE ? (int)(intptr_t)argument : fd;
    if (request == FICLONERANGE && !host_can_read(argument, sizeof(int64_t)))
        return 0;
    if (request == FICLONERANGE)
        source = (int)*(const int64_t *)argument;
    const struct mount *to = mount_of_descriptor(fd), *from = mount_of_descriptor(source);
    if ((!to && !from) || sys(fcntl, fd, F_GETFD) < 0 || sys(fcntl, source, F_GETFD) < 0)
        return to || from ? -EBADF : 0;
    return to != from                                           ? -EXDEV
           : request != FIDEDUPERANGE && descriptor_is_ours(fd) ? -EBADF
                                                                : -EOPNOTSUPP;
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    void *argument = ARGUMENT_AFTER(request);
    library_enter();
    bool shares_blocks = (unsigned)request == FICLONE || (unsigned)request == FICLONERANGE ||
                         (unsigned)request == FIDEDUPERANGE;
    int refusal = shares_blocks ? refuse_to_share(fd, (unsigned)request, argument) : 0;
    if (refusal < 0)
        return (int)libc_result(refusal);
    return BY_DESCRIPTOR(fd, IF_OPENED(file, device_control(file, fd, (unsigned)request, argument)),
                         explain_bad_address(next.ioctl(fd, request, argument)));
}

EXPORT int isatty(int fd)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -ENOTTY), next.isatty(fd)) == 1;
}

EXPORT int tcgetattr(int fd, struct termios *settings)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -ENOTTY), next.tcgetattr(fd, settings));
}

EXPORT int flock(int fd, int operation)
{
    return BY_DESCRIPTOR(fd, version_before_size(file, fd) ?: lock_whole_file(file, operation),
                         OR_ELSE(lock_whole_staged_file(fd, operation), next.flock(fd, operation)));
}

/* glibc's lockf calls fcntl internally, where no wrapper sees it. */
static int lock_from_offset(int fd, int command, off_t length)
{
    int type = command == F_ULOCK ? F_UNLCK : command == F_TEST ? F_RDLCK : F_WRLCK;
    struct flock range = { (short)type, SEEK_CUR, 0, length, 0 };
    if (command != F_LOCK && command != F_TLOCK && command != F_ULOCK && command != F_TEST)
        return (int)libc_result(-EINVAL);
    int result = fcntl(fd,
                       command == F_TEST   ? F_GETLK
                       : command == F_LOCK ? F_SETLKW
                                           : F_SETLK,
                       &range);
    return result == 0 && command == F_TEST && range.l_type != F_UNLCK ? (int)libc_result(-EACCES)
                                                                       : result;
}

EXPORT int lockf(int fd, int command, off_t length)
{
    library_enter();
    return descriptor_is_ours(fd) || staged_meta_of_fd(fd, NULL)
               ? lock_from_offset(fd, command, length)
               : next.lockf(fd, command, length);
}
ALIAS(lockf64, lockf);
