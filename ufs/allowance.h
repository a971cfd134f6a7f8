/* ufs/allowance.h: a token bucket. A request waits until its whole cost has built up, so a large
 * one never leaves a debt for the small ones after it. */
#pragma once

#include "base/macros.h"

enum { ALLOWANCE_BURST_MS = 50 }; /* what builds up beyond `wanted` */

struct allowance {
    uint64_t per_second; /* 0 for no limit */
    uint64_t wanted;     /* the cost that is being waited for */
    double balance;
    uint64_t at_ns;
};

/* Adds what has built up since the last call. */
static inline void allowance_update(struct allowance *allowance, uint64_t now_ns)
{
    double rate = (double)allowance->per_second;
    double grown = allowance->balance + rate * (double)(now_ns - allowance->at_ns) / 1e9;
    allowance->balance = MIN(grown, (double)allowance->wanted + rate * ALLOWANCE_BURST_MS / 1000);
    allowance->at_ns = now_ns;
}

/* 0 if the cost can be taken now. */
static inline uint64_t allowance_wait_ms(const struct allowance *allowance, uint64_t cost)
{
    double lacking = (double)cost - allowance->balance;
    return allowance->per_second && lacking > 0
               ? 1 + (uint64_t)(lacking * 1000 / (double)allowance->per_second)
               : 0;
}

static inline void allowance_take(struct allowance *allowance, uint64_t cost)
{
    allowance->balance -= allowance->per_second ? (double)cost : 0;
}
