/* pytest/preload/programs/probe.h: what the test programs share. A program is a list of cases, and
 * `PROGRAM ROOT CASE` runs one. A case prints each call beside its outcome and seldom judges it:
 * the test compares the lines with those from a local copy of the tree (see trees.py).
 * Nothing here allocates or buffers, so it works before main, after fork and in signal handlers.
 * Threading: `buffer`, `info` and the macros that use them belong to one thread at a time. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SMALL = 70001, LARGE = (5 << 20) + 123, BLOCK = 2 << 20, MANY = 200 }; /* see trees.py */
enum { PAGES = 65536 };    /* a multiple of every page size */
enum { UNTOUCHED = EDOM }; /* no file call sets it */
enum { SHORT_PATH = 512 };

extern const char *root, *program;
extern char buffer[LARGE + PAGES];
extern struct stat info;

/* The tests find every CASE in the source. A HELPER is for the program's own children. */
struct probe_case {
    const char *name;
    void (*run)(void);
};
#define HELPER(name)                                                                             \
    static void case_##name(void);                                                               \
    __attribute__((                                                                              \
        used, section("cases"))) static struct probe_case entry_##name = { #name, case_##name }; \
    static void case_##name(void)
#define CASE(name) HELPER(name)

/* Each of these makes the call, then prints it with the error or with... */
#define REPORT(how, text, call) (errno = UNTOUCHED, how(text, call))
#define SHOW(call) REPORT(show_number, #call, (long)(call))               /* its result */
#define TRY(call) REPORT(show_number, #call, (long)(call) == -1 ? -1 : 0) /* nothing more */
#define TEXT(call) REPORT(show_text, #call, call)           /* the string that it returns */
#define READS(call) REPORT(show_bytes, #call, (long)(call)) /* what it put in `buffer` */
#define LINKS(call) REPORT(show_link, #call, (long)(call))  /* the same, as text */
#define STATS(call) REPORT(show_info, #call, (long)(call))  /* the type and size in `info` */
#define OPENS(call) REPORT(show_rest, #call, (int)(call))   /* the file's bytes; closes it */
#define STREAMS(call) REPORT(show_stream, #call, call)      /* the same for a FILE */
#define LISTS(call) REPORT(show_names, #call, call)         /* the same for a DIR */
#define WAITS(call) REPORT(show_child, #call, call)         /* how that process ended */
#define DIGEST(data, size) say("%s: %08x", #data, digest(data, size))

/* These judge. EXPECT lets the case go on, and fails the program at its end. */
#define NEED(condition) ((condition) ? (void)0 : give_up(#condition))
#define EXPECT(error, call) (errno = UNTOUCHED, expect(#call, error, (long)(call)))

/* A path in the tree, valid until the end of the enclosing block. */
#define at(name) join((char[SHORT_PATH]){ 0 }, name)
#define numbered(number) join_numbered((char[SHORT_PATH]){ 0 }, number)
/* The arguments that run a helper of this program. */
#define arguments(helper) ((char *[]){ (char *)program, (char *)root, helper, NULL })

__attribute__((format(printf, 1, 2))) void say(const char *format, ...);
_Noreturn void give_up(const char *condition);
void expect(const char *call, int error, long result);
void show_number(const char *call, long result);
void show_text(const char *call, const char *text);
void show_bytes(const char *call, long count);
void show_link(const char *call, long length);
void show_info(const char *call, long result);
void show_rest(const char *call, int fd);
void show_stream(const char *call, FILE *stream);
void show_names(const char *call, DIR *directory);
void show_child(const char *call, pid_t child);

char *join(char *path, const char *name);
char *join_numbered(char *path, int number); /* one of the MANY files */
uint32_t digest(const void *data, size_t size);
uint32_t digest_file(const char *path); /* needs little stack; ends the program on any error */
int open_in_tree(const char *name);
int open_scratch(void);            /* a new local file without a name */
pid_t in_child(void (*run)(void)); /* after fork; the child exits with 0 when `run` returns */
