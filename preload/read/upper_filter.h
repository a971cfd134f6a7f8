/* preload/read/upper_filter.h: this process's mapping of a writable mount's filter
 * (ipc/upper_filter.h). Where there is no valid filter, the upper tree may have any name. */
#pragma once

#include "ipc/upper_filter.h"
#include "preload/runtime/mounts.h"

enum upper_answer upper_ask_filter(const struct name *name);

/* Whether the upper tree has nothing for a name, nor in place of a directory above it. This asks
 * the kernel, by a shorter path than upper_path's. False means that it could not tell. */
bool upper_surely_lacks(const struct name *name);

/* Whether the tree has a directory that the kernel lets this user search although its mode does
 * not. The filter rules nothing out meanwhile. */
bool upper_may_be_unsearchable(struct mount *mount);
