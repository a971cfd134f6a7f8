/* Duplicating and closing. A close that the library missed would show the old file's bytes to the
 * number's next owner. */
#include "pytest/preload/programs/probe.h"

CASE(duplicates_share_an_offset)
{
    int fd = open_in_tree("lines.txt");
    int copies[] = {
        dup(fd),
        dup2(fd, 20),
        dup3(fd, 21, O_CLOEXEC),
        fcntl(fd, F_DUPFD, 30),
        fcntl64(fd, F_DUPFD_CLOEXEC, 30),
        (int)syscall(SYS_dup, fd),
        (int)syscall(SYS_dup3, fd, 40, 0),
        (int)syscall(SYS_fcntl, fd, F_DUPFD, 50),
    };
    SHOW(dup2(fd, fd));
    SHOW(dup3(fd, fd, 0));
    SHOW(dup2(fd, -1));
    SHOW(dup2(99, fd));
    READS(read(fd, buffer, 10));
    close(fd);
    for (size_t i = 0; i < sizeof copies / sizeof *copies; i++) {
        SHOW(copies[i]);
        SHOW(fcntl(copies[i], F_GETFD));
        READS(read(copies[i], buffer, 10));
        SHOW(close(copies[i]));
        SHOW(close(copies[i]));
    }
}

CASE(standard_descriptors_share_it_too)
{
    int fd = open_in_tree("lines.txt");
    READS(read(fd, buffer, 10));
    SHOW(dup2(fd, STDIN_FILENO));
    READS(read(STDIN_FILENO, buffer, 10));
    READS(read(fd, buffer, 10));
    SHOW(lseek(STDIN_FILENO, 0, SEEK_CUR));
    SHOW(fcntl(STDIN_FILENO, F_GETFL));
    struct stat named;
    NEED(fstat(STDIN_FILENO, &info) == 0 && stat(at("lines.txt"), &named) == 0);
    SHOW(info.st_ino == named.st_ino && info.st_dev == named.st_dev);
    SHOW(write(STDIN_FILENO, "x", 1));
}

/* pipe is a call that the library has no reason to wrap. */
static void reuse(int fd)
{
    int ends[2];
    NEED(pipe(ends) == 0 && ends[0] == fd && write(ends[1], "pipe", 4) == 4);
    STATS(fstat(fd, &info));
    LINKS(read(fd, buffer, 100));
    close(ends[0]);
    close(ends[1]);
}

CASE(every_close)
{
    int fd = open_in_tree("hello.txt");
    SHOW(close(fd));
    reuse(fd);
    SHOW(syscall(SYS_close, open_in_tree("hello.txt")));
    reuse(fd);
    SHOW(close_range(open_in_tree("hello.txt"), ~0U, 0));
    reuse(fd);
    SHOW(syscall(SYS_close_range, open_in_tree("hello.txt"), fd, 0));
    reuse(fd);
    closefrom(open_in_tree("hello.txt"));
    reuse(fd);
    SHOW(fclose(fopen(at("hello.txt"), "r")));
    reuse(fd);
    SHOW(fclose(fdopen(open_in_tree("hello.txt"), "r")));
    reuse(fd);
    SHOW(closedir(opendir(root)));
    reuse(fd);
    SHOW(closedir(fdopendir(open_in_tree("dir"))));
    reuse(fd);
    FILE *local = fopen("/dev/null", "r");
    NEED(local && dup2(open_in_tree("hello.txt"), fd) == fd);
    SHOW(fclose(local));
    reuse(fd);
}

CASE(every_overwrite)
{
    int zeros = open("/dev/zero", O_RDONLY), fd = open_in_tree("hello.txt");
    READS(read(dup2(zeros, fd), buffer, 5));
    READS(read(dup2(open_in_tree("lines.txt"), fd), buffer, 5));
    READS(read(dup3(open_in_tree("small.bin"), fd, 0), buffer, 5));
    READS(read((int)syscall(SYS_dup3, zeros, fd, 0), buffer, 5));
#ifdef SYS_dup2
    READS(read((int)syscall(SYS_dup2, open_in_tree("hello.txt"), fd), buffer, 5));
#endif
}

CASE(close_range_spares_the_rest)
{
    int low = open_in_tree("hello.txt"), middle = dup(low), high = open_in_tree("large.bin");
    SHOW(close_range(high, low, 0));
    SHOW(close_range(low, high, 1 << 20));
    SHOW(close_range(middle, middle, 0));
    SHOW(close_range(low, ~0U, CLOSE_RANGE_CLOEXEC));
    SHOW(fcntl(high, F_GETFD));
    OPENS(low);
    OPENS(high);
}

CASE(by_name)
{
    int fd = open_in_tree("lines.txt"), directory = open_in_tree("dir");
    char by_pid[64];
    NEED(fd == 3 && directory == 4 && lseek(fd, 100, SEEK_SET) == 100);
    snprintf(by_pid, sizeof by_pid, "/proc/%d/fd/3", getpid());
    OPENS(open("/proc/self/fd/3", O_RDONLY));
    OPENS(open("/proc/thread-self/fd/3", O_RDONLY));
    OPENS(open("/dev/fd/3", O_RDONLY));
    OPENS(open(by_pid, O_RDONLY));
    STREAMS(fopen("/dev/fd/3", "r"));
    SHOW(lseek(fd, 0, SEEK_CUR));
    STATS(stat("/proc/self/fd/3", &info));
    STATS(lstat("/proc/self/fd/3", &info));
    LINKS(readlink("/proc/self/fd/3", buffer, PATH_MAX));
    LINKS(readlink("/dev/fd/4", buffer, PATH_MAX));
    LINKS(readlink("/dev/fd/4", buffer, 1));
    TEXT(realpath("/proc/self/fd/3", buffer));
    OPENS(open("/proc/self/fd/4/inner.txt", O_RDONLY));
    LISTS(opendir("/proc/self/fd/4"));
    NEED(dup2(fd, STDIN_FILENO) == STDIN_FILENO);
    OPENS(open("/dev/stdin", O_RDONLY));
    STATS(stat("/dev/stdin", &info));
    LINKS(readlink("/proc/self/fd/0", buffer, PATH_MAX));
}
