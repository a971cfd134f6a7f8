/* preload/runtime/report.h: the library's lines on stderr and in ACCEL_TRACE. */
#pragma once

#include "base/clock.h"
#include "preload/runtime/mounts.h"

/* Writes "accel: PATH: why", with no path if `name` is NULL. The format may have only %s and %ld.
 * A line that repeats the last one within a second is left out. */
PRINTF(2) void report_failure(const struct name *name, const char *format, ...);
void report_other_version(uint32_t daemon_version);

/* For a `call` that fails with EROFS. It says once which `write` mode would let it work. */
void report_read_only(const char *call, const struct name *name);

struct trace_span {
    uint64_t started_ns;
    unsigned waits;
};

static inline struct trace_span trace_begin(void)
{
    return UNLIKELY(process.tracing) ? (struct trace_span){ clock_ns(), thread.waits }
                                     : (struct trace_span){ 0 };
}

void trace_write(struct trace_span span, const char *call, const struct name *name, long result);

static inline void trace_end(struct trace_span span, const char *call, const struct name *name,
                             long result)
{
    if (UNLIKELY(span.started_ns))
        trace_write(span, call, name, result);
}
