/* cli/command.h: what a command of `accel` declares, and how its arguments reach it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { EXIT_USAGE = 2 };

enum flag {
    FLAG_END,
    FLAG_CLUSTER,
    FLAG_CONFIG,
    FLAG_COUNT,
    FLAG_FROM_FILE,
    FLAG_INTERVAL,
    FLAG_JSON,
    FLAG_LOCAL,
    FLAG_MANIFEST,
    FLAG_METADATA,
    FLAG_MOUNT,
    FLAG_NAME,
    FLAG_QUIET,
    FLAG_S3,
    FLAG_SOURCE,
    FLAG_STREAM,
    FLAG_TIMEOUT,
    FLAG_WAIT,
    FLAG_WRITE,
    FLAG_KINDS,
};

enum { COMMAND_FLAGS_MAX = 4 };

#define FROM_FILE_HELP "Also take the paths in FILE, one a line; - for stdin"
#define TAKES_PATHS .operands_min = 1, .operands_max = SIZE_MAX

/* The strings are those of main's argv. */
struct arguments {
    char **argv; /* the whole command line; argv[1] is the command's name */
    char **operands, **mounts;
    size_t operand_count, mount_count;
    bool has[FLAG_KINDS];
    char *text[FLAG_KINDS];      /* a flag's value as it was typed, or NULL */
    uint64_t number[FLAG_KINDS]; /* of --count, or a time in milliseconds; 0 if it was not given */
};

struct command {
    const char *name, *usage, *summary, *details;
    struct {
        enum flag flag;
        const char *help;
    } flags[COMMAND_FLAGS_MAX + 1];
    size_t operands_min, operands_max;
    bool runs_program; /* the flags after its first operand belong to that program */
    bool needs_no_daemon;
    int (*run)(const struct arguments *arguments); /* returns the exit status */
};

/* argv[1] is the command's name. Prints the help, or what is wrong, or else runs the command.
 * Returns the exit status. */
int command_run(const struct command *command, int argc, char **argv);
