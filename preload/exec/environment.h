/* preload/exec/environment.h: the environment of a child that has to see the mounts. */
#pragma once

#include "preload/runtime/process.h"

enum { ENVIRONMENT_EXTRA = 5 /* what may be added, with the NULL */ };

size_t count_strings(char *const strings[]);

/* Whether a child with this environment would have the library and this run directory. */
bool environment_is_complete(char *const variables[]);

/* Whether it names the library, the run directory or the trace by a path that holds only in the
 * directory where this process started. */
bool environment_is_relative(char *const variables[]);

/* The most text that environment_rewrite needs. */
size_t environment_text_size(char *const variables[], const char *libraries);

/* Copies `variables` to `out`, with those paths made absolute. With `restore` it also puts back
 * what is missing. `libraries` go in front of LD_LIBRARY_PATH. New strings are kept in `text`. */
void environment_rewrite(char *const variables[], bool restore, const char *libraries, char *out[],
                         struct text *text);

/* Takes the directories that a launch has put in front of LD_LIBRARY_PATH out of `environ` again.
 * The loader has read them by now, and they would have children load the wrong libraries. */
void environment_drop_code_dirs(void);
