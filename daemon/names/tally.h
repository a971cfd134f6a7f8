/* daemon/names/tally.h: how far some work on many files has come. It starts as zeros. */
#pragma once

#include "ipc/control.h"

struct failure {
    char *path, *reason;
};

struct tally {
    uint64_t files, bytes, done_files, done_bytes;
    uint64_t failure_count;
    struct failure failures[CONTROL_FAILURES_MAX]; /* the first ones */
};

static inline uint64_t tally_failures_kept(const struct tally *tally)
{
    return MIN(tally->failure_count, CONTROL_FAILURES_MAX);
}

/* The path is `key` below `top`. With no `reason`, the errno gives one. */
void tally_fail(struct tally *tally, const char *top, const char *key, int error,
                const char *reason);
void tally_clear(struct tally *tally);
