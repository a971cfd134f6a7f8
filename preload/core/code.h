/* preload/core/code.h: prepares code on a mount for the dynamic loader, which opens files with its
 * own system calls. Each library is copied into the code directory, in the mount's own layout, so
 * that $ORIGIN leads from one copy to the next. */
#pragma once

#include "preload/core/mounts.h"

struct code_search {
    const char *library_path; /* LD_LIBRARY_PATH, or NULL */

    /* Gets each copy that the loader will not find by itself, because the search path names the
     * mount outright. A library comes after those that it needs. */
    void (*stray)(void *context, const char *copy);
    void *context;
};

/* Copies what the real file at `path` needs from mounts, and what those need. */
int code_gather(const struct code_search *search, const char *path);

/* Looks for a library as the loader would for dlopen(name) in the real file `caller`. If it is on
 * a mount, sets the empty `copy` and returns 1. */
int code_find_library(const struct code_search *search, const char *caller, const char *name,
                      struct text *copy);
