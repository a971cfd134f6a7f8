/* preload/read/lookup.h: finds a name on any kind of mount. This is also the contract of read/.
 *
 * read/ answers every call that changes nothing: lookups and stat (attributes.h), listings
 * (directory.h), reads (data.h), mappings (mapping.h) and locks (locks.h). It gathers facts from
 * the index, the upper tree and the daemon, and leaves the POSIX rules to ipc/posix.h.
 *
 * A hit sends no message and takes no lock. A miss blocks the calling thread, for at most the
 * mount's timeout of silence. Bytes are all of one version of the file, or the call fails. */
#pragma once

#include "preload/read/metadata.h"

/* `op` is OP_LOOKUP or OP_OPEN. No link is followed, and what lies below one is missing (links.h).
 */
int lookup(const struct name *name, enum request_op op, struct found *found);

/* Whether shared memory alone shows that the overlay has nothing at or below this directory. */
bool lookup_is_plain_directory(const struct name *name);

/* 0 if the directory above the name exists. */
int lookup_parent(const struct name *name);
