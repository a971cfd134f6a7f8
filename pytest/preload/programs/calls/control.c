/* fcntl, locks, ioctl and waiting for input. */
#include <linux/fs.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <termios.h>

#include "pytest/preload/programs/probe.h"

CASE(flags)
{
    int fd = open_in_tree("hello.txt"), copy = dup(fd);
    SHOW(fcntl(fd, F_SETFL, O_NONBLOCK | O_RDWR));
    SHOW(fcntl64(copy, F_GETFL));
    SHOW(syscall(SYS_fcntl, copy, F_GETFL));
    SHOW(fcntl(fd, F_SETFD, FD_CLOEXEC));
    SHOW(fcntl(fd, F_GETFD));
    SHOW(fcntl(copy, F_GETFD));
    SHOW(fcntl(fd, F_GETPIPE_SZ));
    SHOW(fcntl(fd, 12345));
    OPENS(fd);
}

CASE(ioctl)
{
    int fd = open_in_tree("small.bin"), count = 0, on = 1;
    struct winsize window;
    struct termios terminal;
    NEED(lseek(fd, 100, SEEK_SET) == 100);
    SHOW(ioctl(fd, FIONREAD, &count) ?: count);
    SHOW(syscall(SYS_ioctl, fd, FIONREAD, &count) ?: count);
    SHOW(ioctl(fd, FIOCLEX) ?: fcntl(fd, F_GETFD));
    SHOW(ioctl(fd, FIONCLEX) ?: fcntl(fd, F_GETFD));
    SHOW(ioctl(fd, FIONBIO, &on) ?: fcntl(fd, F_GETFL));
    SHOW(ioctl(fd, TIOCGWINSZ, &window));
    SHOW(isatty(fd));
    SHOW(tcgetattr(fd, &terminal));
}

/* Each of these sends cp and its kind on to a plain copy; any other error stops them. */
CASE(cloning)
{
    int result = ioctl(open_scratch(), FICLONE, open_in_tree("small.bin"));
    SHOW(result == 0 || errno == EXDEV || errno == EOPNOTSUPP || errno == EINVAL);
}

CASE(always_ready)
{
    int fd = open_in_tree("hello.txt"), ends[2];
    NEED(pipe(ends) == 0);
    struct pollfd watched[] = { { ends[0], POLLIN, 0 }, { fd, POLLIN | POLLPRI, 0 } };
    SHOW(poll(watched, 2, -1));
    SHOW(watched[0].revents);
    SHOW(watched[1].revents);
    SHOW(watched[1].fd);
    watched[1].events = POLLOUT;
    SHOW(ppoll(watched, 2, NULL, NULL));
    SHOW(watched[1].revents);
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(fd, &readable);
    FD_SET(ends[0], &readable);
    SHOW(select(ends[0] + 1, &readable, NULL, NULL, &(struct timeval){ .tv_sec = 20 }));
    SHOW(FD_ISSET(fd, &readable) && !FD_ISSET(ends[0], &readable));
    SHOW(pselect(fd + 1, &readable, NULL, NULL, &(struct timespec){ .tv_sec = 20 }, NULL));
    SHOW(
        epoll_ctl(epoll_create1(0), EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
}

static void try_both_locks(void)
{
    int fd = open_in_tree("hello.txt");
    SHOW(flock(fd, LOCK_SH | LOCK_NB));
    SHOW(flock(fd, LOCK_EX | LOCK_NB));
    close(fd);
}

CASE(flock)
{
    int fd = open_in_tree("hello.txt"), copy = dup(fd);
    SHOW(flock(fd, LOCK_SH));
    WAITS(in_child(try_both_locks));
    SHOW(syscall(SYS_flock, fd, LOCK_EX));
    try_both_locks();
    SHOW(flock(open_in_tree("empty"), LOCK_EX | LOCK_NB));
    SHOW(flock(open_in_tree("dir"), LOCK_EX | LOCK_NB));
    SHOW(flock(copy, LOCK_UN));
    try_both_locks();
    SHOW(flock(fd, LOCK_EX));
    close(fd);
    try_both_locks();
    SHOW(flock(copy, 0));
    close(copy);
    try_both_locks();
}

static int lock(int fd, int command, short type)
{
    struct flock range = { .l_type = type, .l_whence = SEEK_SET, .l_start = 1 << 30, .l_len = 510 };
    return fcntl(fd, command, &range) ?: range.l_type;
}

CASE(record_locks)
{
    int fd = open_in_tree("hello.txt");
    SHOW(lock(fd, F_SETLK, F_RDLCK));
    SHOW(lock(fd, F_SETLKW, F_RDLCK));
    SHOW(lock(fd, F_GETLK, F_WRLCK));
    SHOW(lock(fd, F_SETLK, F_WRLCK));
    SHOW(lock(fd, F_SETLK, F_UNLCK));
    SHOW(lock(fd, F_SETLK, 77));
    SHOW(lock(fd, F_OFD_SETLKW, F_RDLCK));
    SHOW(lock(fd, F_OFD_GETLK, F_RDLCK));
    SHOW(lock(fd, F_OFD_SETLK, F_WRLCK));
    SHOW(lockf(fd, F_TEST, 0));
    SHOW(lockf(fd, F_TLOCK, 0));
    SHOW(lockf64(fd, F_ULOCK, 0));
}
