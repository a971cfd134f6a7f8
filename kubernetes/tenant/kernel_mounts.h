/* kubernetes/tenant/kernel_mounts.h: the mounts that have `fuse`. The agent mounts them, and this
 * process keeps their descriptors, so that they outlive the daemon. A daemon takes a descriptor
 * only as it starts. `mounts` is that of a policy. */
#pragma once

#include "base/fd_store.h"
#include "base/log.h"
#include "kubernetes/common/json.h"

struct fd_store *kernel_mounts_store(void);

/* Takes `fuse` from each mount that has no descriptor yet, and returns whether there was one. */
bool kernel_mounts_leave_out_new(json_t *mounts);

/* Unmounts those that `mounts` lacks, or has with another source. */
void kernel_mounts_remove_old(const json_t *mounts);

/* No daemon may be running. An error starts with "mount PATH:", as the daemon's do. */
int kernel_mounts_add_new(json_t *mounts, struct error_text *why);
