/* cli/paths.h: the paths that a command was given, as the daemon wants them (ipc/control.h). */
#pragma once

#include <jansson.h>

#include "cli/command.h"
#include "cli/mounts.h"

/* An array of the operands and the lines of --from-file. A directory above some mounts stands for
 * those mounts. No path at all means the working directory if that is on a mount, else every mount.
 * NULL once it has said what is wrong. */
json_t *paths_gather(const struct arguments *arguments);

/* Like mounts_resolve, but `given` may also be a URL at or below a mount's source. It fails only
 * for a URL. */
int paths_resolve(const struct table *table, const char *given, struct path_text *path,
                  struct error_text *why);

/* The paths from *next on, at most `limit` and until they take `size_max` bytes. Moves *next. */
json_t *paths_next_batch(json_t *paths, size_t *next, size_t limit, size_t size_max);
