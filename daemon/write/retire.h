/* daemon/write/retire.h: hands what has reached the source over to the index and the cache, after a
 * while in which renaming it or appending to it costs nothing. Only its attributes stay in the
 * overlay. See also writer_retire. */
#pragma once

#include "daemon/write/context.h"

struct retirement *retirement_new(void);

/* Works for a slice of time. Returns whether it has done anything, or waits for a batch. */
bool retire_advance(struct writer *writer);

/* The rest may also be called between turns. */

void retire_without_caching(struct writer *writer); /* as writer_retire, but fills no cache */
bool retire_is_filling(const struct writer *writer);

/* Does that if it may free some space, and returns whether it may. Files that have been found open
 * since that time do not count. */
bool retire_for_space(struct writer *writer, uint64_t since);
