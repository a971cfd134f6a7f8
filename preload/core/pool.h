/* preload/core/pool.h: memory without malloc or locks. An object is never unmapped and keeps its
 * type, so a racing thread may still read one that was given back. Its first word is the pool's
 * while it is free. */
#pragma once

#include <stdatomic.h>

#include "base/macros.h"

struct pool {
    _Atomic uint64_t head;
    size_t size; /* a multiple of 64, at most 64 KiB */
};

void *pool_take(struct pool *pool); /* NULL if memory has run out; zeros the first time */
void pool_give(struct pool *pool, void *object); /* takes NULL too */

/* PATH_MAX bytes, in place of stack, which a host's thread may have little of. */
void *scratch_take(void);
void scratch_give(void *scratch);
