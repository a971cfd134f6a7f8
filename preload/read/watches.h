/* preload/read/watches.h: inotify on a mount. The watch is a real one, on a file on which the
 * daemon repeats this node's changes (ipc/watch.h), so the program reads its events from the
 * kernel. */
#pragma once

#include "preload/runtime/mounts.h"

long watch_add(int inotify, const struct name *name, uint32_t events); /* of a name that exists */
