/* preload/read/links.h: symbolic links on a mount. Once the daemon has read a link's target,
 * neither finding the link nor reading it sends a message. Following it is for path/resolve.c. */
#pragma once

#include "preload/read/metadata.h"

/* Fills the PATH_MAX bytes of `target` for the link that a lookup has found, and returns the
 * length.
 */
long link_read(const struct name *name, const struct found *found, char *target);

/* Whether shared memory alone shows that no link has caused this error of a call on the name. */
bool link_is_ruled_out(const struct name *name, long error);

/* Looks for a link in place of a directory above the name, or with `may_be_last` at the name
 * itself. If there is one, this fills `target` and returns the length of the link's key; otherwise
 * 0. */
long link_find(const struct name *name, bool may_be_last, char *target);
