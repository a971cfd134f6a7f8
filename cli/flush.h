/* cli/flush.h: waits until what was written has reached its sources. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "ipc/table.h"

struct flush {
    uint64_t job;
    uint32_t flags;            /* of a MUTATION_FLUSH */
    uint64_t patience_ms;      /* for a daemon that is being started again */
    bool (*should_stop)(void); /* may be NULL */
    uint64_t timeout_ms;       /* for all its mounts together; 0 for none */
    uint64_t started_ms;       /* set by the first call */
    uint64_t open_files;       /* a result: files that were still open for writing */
};

/* Both show their progress on stderr once they have waited for a second. They return false, after
 * saying what is left, if anything is. A mount that this user may not write to is skipped, unless
 * it `was_named`. */
bool flush_mount(struct flush *flush, const struct table_mount *mount, const char *key,
                 bool was_named);
bool flush_all(struct flush *flush);

/* What a MOUNT (ipc/control.h) has uploaded, with the part of the uploads that are under way. */
uint64_t sent_bytes(const json_t *mount);

/* Prints a PROBLEM (ipc/control.h) on one line. */
void print_write_problem(FILE *to, const json_t *problem);
