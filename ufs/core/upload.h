/* ufs/core/upload.h: a change of ufs/change.h to one object, under the very key that it names.
 * route.c makes the callers' changes of these. It is private to ufs/core. */
#pragma once

#include "ufs/change.h"

/* UFS_SET_ATTRIBUTES is for a directory, or for a store with the trait `sets_attributes`. */
void upload_submit(struct ufs *ufs, struct ufs_change *change);
uint64_t upload_sent(const struct ufs_change *change);
bool upload_withdraw(struct ufs_change *change);
