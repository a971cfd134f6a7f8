/* base/path.h: paths as text. Nothing here asks the file system or allocates.
 * A clean path has no empty, "." or ".." part and no trailing slash. A key is a clean path
 * relative to a mount; the mount's root is the empty key. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whether a file system could hold this name as one part of a path. */
bool path_name_is_valid(const char *name, size_t length);
bool path_is_key(const char *path, size_t length);

/* Cleans an absolute path in place; ".." removes the part before it. */
void path_clean(char *path);

/* The key of `path` below `top`, both clean, or NULL if it is not there. */
const char *path_below(const char *path, const char *top);

/* The length of a key's parent: 0 for a name in the root. */
size_t path_parent_length(const char *key, size_t length);

/* The length of the deepest directory or file that both keys are in or are. */
size_t path_common_length(const char *a, const char *b);
