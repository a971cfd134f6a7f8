/* Mappings, of a small file and of a large one, since the cache holds the two differently. */
#include "pytest/preload/programs/probe.h"

static const char *name;
static size_t size;
static char *mapping;

static void for_both_sizes(void (*run)(void))
{
    name = "small.bin", size = SMALL;
    run();
    name = "large.bin", size = LARGE;
    run();
}

/* The descriptor is closed before the mapping is used. */
static char *map(size_t length, int protection, int flags, off_t offset)
{
    int fd = open_in_tree(name);
    char *start = mmap(NULL, length, protection, flags, fd, offset);
    NEED(start != MAP_FAILED && lseek(fd, 0, SEEK_CUR) == 0 && close(fd) == 0);
    return start;
}

static void map_by_every_name(void)
{
    int fd = open_in_tree(name);
    DIGEST(mmap64(NULL, size - PAGES, PROT_READ, MAP_SHARED, fd, PAGES), size - PAGES);
    DIGEST(mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0), size);
    DIGEST(mmap(NULL, size, PROT_READ, MAP_SHARED_VALIDATE, fd, 0), size);
    DIGEST((void *)syscall(SYS_mmap, NULL, size, PROT_READ, MAP_SHARED, fd, 0L), size);
    DIGEST(mmap(NULL, PAGES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, fd, 0), PAGES);
    /* The length is rounded up to a page, which shows more of the file, or zeros at its end. */
    DIGEST(map(1, PROT_READ, MAP_PRIVATE, 0), getpagesize());
    DIGEST(map(size, PROT_READ, MAP_SHARED, 0) + size, -size % getpagesize());
}

CASE(every_name)
{
    for_both_sizes(map_by_every_name);
}

static void scribble(void)
{
    memset(mapping, 'c', size);
}

static void write_privately(void)
{
    mapping = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE, 0);
    memset(mapping + 5, 'p', 9000);
    WAITS(in_child(scribble));
    DIGEST(mapping, size);
    DIGEST(map(size, PROT_READ, MAP_SHARED, 0), size);
    mapping = map(size, PROT_READ, MAP_PRIVATE, 0);
    WAITS(in_child(scribble));
    SHOW(mprotect(mapping, size, PROT_READ | PROT_WRITE));
    scribble();
    OPENS(open_in_tree(name));
}

CASE(private_writes)
{
    for_both_sizes(write_privately);
}

static void place_exactly(void)
{
    int fd = open_in_tree(name);
    char *area = mmap(NULL, 3L * PAGES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(area, 'a', 3L * PAGES);
    SHOW(mmap(area + PAGES, PAGES, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == area + PAGES);
    TRY(mmap(area, PAGES, PROT_READ, MAP_SHARED | MAP_FIXED_NOREPLACE, fd, 0));
    TRY(mmap(area + 1, PAGES, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0));
    DIGEST(area, 3L * PAGES);
    SHOW(munmap(area, PAGES));
    SHOW(mmap(area, PAGES, PROT_READ, MAP_PRIVATE | MAP_FIXED_NOREPLACE, fd, 0) == area);
}

CASE(fixed_addresses)
{
    for_both_sizes(place_exactly);
}

static void touch(void)
{
    say("%d", *mapping);
}

static void map_past_the_end(void)
{
    char *start = map((size_t)1 << 38, PROT_READ, MAP_SHARED, 0);
    DIGEST(start, size);
    mapping = start + size + PAGES;
    WAITS(in_child(touch));
    mapping = start + ((size_t)1 << 37);
    WAITS(in_child(touch));
    SHOW(munmap(start, (size_t)1 << 38));
    mapping = map(PAGES, PROT_READ, MAP_PRIVATE, 4L * BLOCK);
    WAITS(in_child(touch));
}

CASE(past_the_end)
{
    for_both_sizes(map_past_the_end);
}

static void show_mapping(void)
{
    DIGEST(mapping, size);
}

static void hand_to_the_kernel(void)
{
    int copy = open_scratch();
    mapping = map(size, PROT_READ, MAP_SHARED, 0);
    SHOW(write(copy, mapping, size));
    READS(pread(copy, buffer, size, 0));
    WAITS(in_child(show_mapping));
    SHOW(msync(mapping, size, MS_SYNC));
    SHOW(madvise(mapping, size, MADV_RANDOM));
}

CASE(after_close_and_fork)
{
    for_both_sizes(hand_to_the_kernel);
}

/* Dropped pages of a file come back from the file; those of anonymous memory come back as zeros. */
static void drop_pages(void)
{
    mapping = map(size, PROT_READ, MAP_SHARED, 0);
    SHOW(madvise(mapping, size, MADV_DONTNEED));
    show_mapping();
    mapping = map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE, 0);
    scribble();
    SHOW(madvise(mapping, size, MADV_DONTNEED));
    show_mapping();
}

CASE(dropped_pages_come_back)
{
    for_both_sizes(drop_pages);
}

static void refuse(void)
{
    int fd = open_in_tree(name);
    TRY(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    TRY(mmap(NULL, 0, PROT_READ, MAP_SHARED, fd, 0));
    TRY(mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 100));
    TRY(mmap(NULL, size, PROT_READ, 0, fd, 0));
    TRY(mmap(NULL, (size_t)1 << 62, PROT_READ, MAP_SHARED, fd, 0));
    TRY(mmap(NULL, 1, PROT_READ, MAP_SHARED, open_in_tree("dir"), 0));
    TRY(mmap(NULL, 1, PROT_READ, MAP_SHARED, open_in_tree("empty"), 0));
    mapping = map(size, PROT_NONE, MAP_SHARED, 0);
    WAITS(in_child(touch));
    SHOW(mprotect(mapping, size, PROT_READ));
    show_mapping();
}

CASE(refusals)
{
    for_both_sizes(refuse);
}
