/* ipc/locks.h: where the locks on a mount's files are, for the library and the daemon alike.
 *
 * A staged file is locked itself. An object has no inode to lock, so its identity picks a byte of
 * the mount's `locks` for flock, and a span of its `record-locks` for fcntl. */
#pragma once

#include "ipc/overlay.h"

#define RECORD_LOCK_SPAN (INT64_C(1) << 32)

static inline int64_t record_lock_start(uint64_t identity)
{
    return (int64_t)(identity >> IDENTITY_LOCK_SHIFT) * RECORD_LOCK_SPAN;
}
