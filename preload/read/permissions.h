/* preload/read/permissions.h: holds a reader to the mode that an entry shows.
 * These checks give a program the errors of a local disk. What keeps users apart is that nothing
 * closed is in shared memory (closed.h), and that the daemon checks every change itself. */
#pragma once

#include "preload/read/metadata.h"

/* 0 or -EACCES, for the effective ids. `rights` are R_OK, W_OK and X_OK. */
int permissions_check(const struct name *name, const struct found *found, int rights);

/* The same for reading, which all of a mount's users may do where no mode was set. */
static inline int permissions_check_read(const struct name *name, const struct found *found)
{
    bool has_mode = found->entry.attr.mode || found->entry.kind != OVERLAY_NOTHING;
    return UNLIKELY(has_mode) ? permissions_check(name, found, R_OK) : 0;
}

/* access(2), which goes by the real ids unless `is_effective`. */
int permissions_access(const struct name *name, const struct found *found, int mode,
                       bool is_effective);
