/* Hosts that tidy up behind the library's back, or leave it little room. */
#include <sys/resource.h>

#include "pytest/preload/programs/probe.h"

/* Uses the index, an arena and the socket, and each time for something that is not cached yet. */
static void read_something_new(void)
{
    static int round;
    round++;
    OPENS(open(numbered(round), O_RDONLY));
    int fd = open_in_tree("large.bin");
    READS(pread(fd, buffer, 100, (off_t)round * BLOCK / 2));
    DIGEST(mmap(NULL, LARGE, PROT_READ, MAP_SHARED, fd, 0), LARGE);
    close(fd);
}

/* Calls `run` with every descriptor that the program did not open. */
static void for_each_stranger(void (*run)(int fd))
{
    int fds[64], count = 0;
    DIR *directory = opendir("/proc/self/fd");
    NEED(directory);
    for (struct dirent *entry; count < 64 && (entry = readdir(directory));)
        if ((fds[count] = (int)strtol(entry->d_name, NULL, 10)) > dirfd(directory))
            count++;
    closedir(directory);
    while (count > 0)
        run(fds[--count]);
}

static void close_one(int fd)
{
    close(fd);
}

CASE(closing_everything)
{
    int kept = open_in_tree("small.bin");
    read_something_new();
    for_each_stranger(close_one);
    read_something_new();
    closefrom(kept + 1);
    read_something_new();
    NEED(syscall(SYS_close_range, kept + 1, ~0U, 0) == 0);
    read_something_new();
    OPENS(kept);
}

static int decoy, overwritten[64], overwritten_count;

static void overwrite(int fd)
{
    NEED(dup2(decoy, fd) == fd);
    overwritten[overwritten_count++] = fd;
}

CASE(overwriting_everything)
{
    decoy = open_scratch();
    NEED(ftruncate(decoy, 1L << 30) == 0);
    read_something_new();
    for_each_stranger(overwrite);
    read_something_new();
    OPENS(open(numbered(1), O_RDONLY));
    SHOW(lseek(decoy, 7, SEEK_CUR));
    for (int i = 0; i < overwritten_count; i++)
        NEED(lseek(overwritten[i], 0, SEEK_CUR) == 7 && close(overwritten[i]) == 0);
}

static void need_close_on_exec(int fd)
{
    NEED(fcntl(fd, F_GETFD) != 0);
}

CASE(nothing_leaks_through_exec)
{
    read_something_new();
    for_each_stranger(need_close_on_exec);
}

CASE(clearing_the_environment)
{
    clearenv();
    read_something_new();
}

/* As setproctitle does it; /proc/self/environ is then gone too. */
CASE(overwriting_the_environment)
{
    for (char **each = environ; *each; each++)
        memset(*each, 0, strlen(*each));
    read_something_new();
}

static void fill_the_table(void)
{
    int fd = open_in_tree("large.bin"), count = 0;
    while (open(numbered(count), O_RDONLY) >= 0)
        count++;
    SHOW(open(at("hello.txt"), O_RDONLY));
    SHOW(dup(fd));
    SHOW(count >= 12);
    STATS(stat(at("dir/inner.txt"), &info));
    OPENS(fd);
    closefrom(fd);
    read_something_new();
}

HELPER(limited)
{
    fill_the_table();
}

static void limit_descriptors(rlim_t count)
{
    NEED(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ count, count }) == 0);
}

CASE(few_descriptors_from_the_start)
{
    limit_descriptors(24);
    execv(program, arguments("limited"));
}

CASE(few_descriptors_later)
{
    read_something_new();
    limit_descriptors(24);
    fill_the_table();
}

CASE(many_descriptors)
{
    struct rlimit limit;
    NEED(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit_descriptors(limit.rlim_max);
    int last = limit.rlim_max > 70000 ? 70000 : (int)limit.rlim_max - 1;
    OPENS(dup2(open_in_tree("hello.txt"), last));
    uint32_t sum = 0;
    for (int i = 0; i < 900; i++) {
        NEED(read(open(numbered(i % 7), O_RDONLY), buffer, 10) == 10);
        sum += digest(buffer, 10);
    }
    SHOW(sum);
}

/* The kernel kills a process that grows any file past this limit, a memfd included. */
CASE(no_room_for_files)
{
    NEED(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 0, 0 }) == 0);
    int fd = open_in_tree("small.bin");
    READS(read(fd, buffer, 10));
    SHOW(system("true"));
    OPENS(fd);
}
