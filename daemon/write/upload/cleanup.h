/* daemon/write/upload/cleanup.h: when to try again to remove parts that are no longer needed. A
 * refusal would be repeated, so only an outage is waited out. It starts as zeros. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

struct cleanup {
    uint64_t timed_out_at; /* or 0 */
    bool is_hurried;
};

static inline void cleanup_note_timeout(struct cleanup *cleanup)
{
    *cleanup = (struct cleanup){ .timed_out_at = clock_ms() };
}

static inline bool cleanup_is_due(const struct cleanup *cleanup)
{
    enum { RETRY_MS = 10000 };
    return !cleanup->timed_out_at || cleanup->is_hurried ||
           clock_ms() >= cleanup->timed_out_at + RETRY_MS;
}

/* Makes it due, and returns true, unless it has had a try since that time. */
static inline bool cleanup_hurry(struct cleanup *cleanup, uint64_t since)
{
    bool is_awaited = cleanup->timed_out_at < since;
    cleanup->is_hurried |= is_awaited;
    return is_awaited;
}
