/* base/attr.h: the attributes of a file or a directory, as every layer passes them. Stored and
 * shared formats, such as the index, the journal and the upper tree, are encodings of these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/macros.h"

/* The size of a symbolic link is the length of its target. */
enum entry_kind { ENTRY_FILE = 1, ENTRY_DIRECTORY, ENTRY_ABSENT, ENTRY_LINK };

enum { LINK_TARGET_MAX = 4095 };

/* Bits of a mode, above the permissions, that say what the source stores for an entry. */
enum {
    ATTR_PERMISSIONS = 07777,
    ATTR_HAS_MODE = 1 << 16,
    ATTR_HAS_OWNER = 1 << 17, /* uid and gid */
    ATTR_HAS_TIMES = 1 << 18, /* mtime_ns and atime_ns, in place of the time of the upload */
    ATTR_HAS_ANY = ATTR_HAS_MODE | ATTR_HAS_OWNER | ATTR_HAS_TIMES,
};

struct attr {
    uint64_t size;
    uint64_t version; /* of a file: it changes whenever the object is replaced */
    int64_t mtime_ns;
    uint32_t kind;           /* an entry_kind, or 0 if it is not known */
    uint32_t mode, uid, gid; /* the mode has the permissions and the bits above, and no type */
    int64_t atime_ns;
    uint64_t identity; /* see ipc/overlay.h; 0 for an object that has the one it came with */
};

/* A source may claim any time, so one beyond the years 1678 to 2262 is clamped. */
static inline int64_t attr_time(int64_t seconds)
{
    return MAX(MIN(seconds, INT64_MAX / SECOND_NS), INT64_MIN / SECOND_NS) * SECOND_NS;
}

static inline int64_t attr_seconds(int64_t time_ns)
{
    return time_ns / SECOND_NS;
}

static inline uint32_t attr_kind(bool is_directory)
{
    return is_directory ? ENTRY_DIRECTORY : ENTRY_FILE;
}
