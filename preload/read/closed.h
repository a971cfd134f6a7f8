/* preload/read/closed.h: asks the daemon about what is closed to some of a mount's users
 * (ipc/posix.h). Shared memory lacks those names, and the daemon checks who is asking. */
#pragma once

#include "preload/read/metadata.h"

/* Looks the name up, for a caller who needs those rights of it. `text` may be NULL. Otherwise it
 * has PATH_MAX bytes, and gets a link's target, or the key that has a redirect's bytes. */
int closed_stat(const struct name *name, int rights, struct found *found, char *text);

/* True only for a name below a closed directory. It does not wait for a daemon that is down. */
bool closed_peek(const struct name *name, struct found *found);

/* Gives each name of the directory to `visit`, in order, until that fails. */
typedef int closed_visitor(void *context, const struct dir_entry *entry);
int closed_list(const struct name *directory, closed_visitor *visit, void *context);
