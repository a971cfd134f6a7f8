/* daemon/vfs/withdrawal.h: takes what a change has closed out of the index and the real copies that
 * the mount's users share. It raises vfs->withdrawals if bytes may be left in the arenas. */
#pragma once

#include "daemon/vfs/admission.h"

void withdrawal_observe(struct vfs *vfs, const struct write_event *event);

/* Forgets the renames that were made before that time of clock_ms. */
void withdrawal_forget_renames(struct vfs *vfs, uint64_t cutoff);

/* Longer than the index keeps the old name of an object that the source has moved. */
enum { RENAME_KEPT_MS = 300000 };
