/* Opening: every name that open has, and its flags. */
#include <linux/openat2.h>
#include <sys/ioctl.h>

#include "pytest/preload/programs/hidden.h"
#include "pytest/preload/programs/probe.h"

CASE(every_name)
{
    int directory = open_in_tree("dir");
    OPENS(open(numbered(0), O_RDONLY));
    OPENS(open64(numbered(1), O_RDONLY));
    OPENS(open_2(numbered(2), O_RDONLY));
    OPENS(open64_2(numbered(3), O_RDONLY));
    OPENS(openat(AT_FDCWD, numbered(4), O_RDONLY));
    OPENS(openat(directory, "inner.txt", O_RDONLY));
    OPENS(openat64(directory, "deep/leaf.txt", O_RDONLY));
    OPENS(openat_2(directory, "../hello.txt", O_RDONLY));
    OPENS(openat64_2(directory, "../empty", O_RDONLY));
    OPENS(syscall(SYS_openat, directory, "../large.bin", O_RDONLY));
#ifdef SYS_open
    OPENS(syscall(SYS_open, numbered(5), O_RDONLY));
#endif
}

/* ENOSYS is a fair answer too: old kernels give it, so every caller falls back to openat. */
CASE(openat2)
{
    struct open_how how = { .flags = O_RDONLY };
    long fd = syscall(SYS_openat2, AT_FDCWD, at("hello.txt"), &how, sizeof how);
    if (fd < 0 && errno == ENOSYS)
        fd = open_in_tree("hello.txt");
    OPENS(fd);
}

CASE(flags)
{
    static const int flags[] = { 0,
                                 O_CLOEXEC,
                                 O_NONBLOCK,
                                 O_NOFOLLOW,
                                 O_NOCTTY,
                                 O_APPEND,
                                 O_SYNC,
                                 O_EXCL,
                                 O_NOATIME,
                                 O_DIRECTORY,
                                 O_PATH,
                                 O_PATH | O_DIRECTORY,
                                 O_PATH | O_RDWR | O_CLOEXEC };
    static const char *const names[] = { "hello.txt", "dir", "missing" };
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        for (size_t j = 0; j < sizeof names / sizeof *names; j++) {
            int fd;
            say("%s with flags %o", names[j], flags[i]);
            SHOW(fd = open(at(names[j]), flags[i]));
            if (fd < 0)
                continue;
            SHOW(fcntl(fd, F_GETFL));
            SHOW(fcntl(fd, F_GETFD));
            OPENS(fd);
        }
    }
}

CASE(direct)
{
    int fd = open(at("large.bin"), O_RDONLY | O_DIRECT);
    if (fd < 0 && errno == EINVAL && getenv("LD_PRELOAD") == NULL)
        fd = open_in_tree("large.bin"); /* the local copy may lie on a tmpfs that lacks it */
    READS(read(fd, buffer, PAGES));
    READS(pread(fd, buffer, BLOCK, (off_t)2 * BLOCK));
}

CASE(path_descriptors)
{
    int file = open(at("hello.txt"), O_PATH), directory = open(at("dir"), O_PATH), count;
    STATS(fstat(file, &info));
    STATS(fstatat(directory, "", &info, AT_EMPTY_PATH));
    READS(pread(file, buffer, 1, 0));
    SHOW(lseek(file, 0, SEEK_SET));
    SHOW(ioctl(file, FIONREAD, &count));
    TRY(mmap(NULL, 1, PROT_READ, MAP_PRIVATE, file, 0));
    READS(getdents64(directory, buffer, PAGES));
    OPENS(openat(directory, "inner.txt", O_RDONLY));
    LISTS(fdopendir(openat(directory, ".", O_RDONLY)));
    SHOW(fchdir(directory));
    TEXT(getcwd(buffer, PATH_MAX));
}

CASE(wrong_directories)
{
    int file = open_in_tree("hello.txt"), directory = open_in_tree("dir");
    OPENS(openat(file, "below", O_RDONLY));
    OPENS(openat(file, ".", O_RDONLY));
    OPENS(openat(file, "..", O_RDONLY));
    OPENS(openat(file, at("empty"), O_RDONLY));
    OPENS(openat(-5, at("empty"), O_RDONLY));
    OPENS(openat(directory, "", O_RDONLY));
    OPENS(openat(directory, "/dev/null", O_RDONLY));
    close(directory);
    OPENS(openat(directory, "inner.txt", O_RDONLY));
}

CASE(lowest_free_number)
{
    for (int i = 0; i < 4; i++)
        SHOW(open(numbered(i), O_RDONLY));
    close(4);
    SHOW(open("/dev/null", O_RDONLY));
    close(3);
    close(5);
    SHOW(dirfd(opendir(root)));
    SHOW(fileno(fopen(at("hello.txt"), "r")));
    SHOW(dup(6));
}
