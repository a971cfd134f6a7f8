/* Calls before the library's constructor and after its destructors. */
#include "pytest/preload/programs/probe.h"

static int early;

static void before_every_constructor(int count, char **words)
{
    NEED(count == 3);
    root = words[1];
    STATS(stat("/dev/null", &info));
    STATS(stat(at("dir"), &info));
    OPENS(open(at("large.bin"), O_RDONLY));
    early = open_in_tree("lines.txt");
    READS(read(early, buffer, 10));
    errno = 0;
}
__attribute__((used,
               section(".preinit_array"))) static void (*first)(int,
                                                                char **) = before_every_constructor;

/* exit flushes the streams last of all. */
static ssize_t after_every_destructor(void *cookie, const char *data, size_t size)
{
    say("%s: %c", (char *)cookie, *data);
    READS(read(early, buffer, 10));
    OPENS(open(at("small.bin"), O_RDONLY));
    LISTS(opendir(at("many")));
    return (ssize_t)size;
}

CASE(first_and_last)
{
    READS(read(early, buffer, 10));
    cookie_io_functions_t functions = { .write = after_every_destructor };
    fputc('x', fopencookie("flushed by exit", "w", functions));
}
