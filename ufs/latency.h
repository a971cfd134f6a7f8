/* ufs/latency.h: a histogram of how long requests took. For one thread. */
#pragma once

#include "base/macros.h"

enum { LATENCY_BOUNDS = 16 };

struct latency {
    uint64_t counts[LATENCY_BOUNDS + 1]; /* up to each bound, then past the last */
    uint64_t total_us;
};

static inline uint64_t latency_bound_us(unsigned bucket)
{
    static const uint32_t bounds[LATENCY_BOUNDS] = {
        100,    500,    1000,   2500,    5000,    10000,   25000,    50000,
        100000, 250000, 500000, 1000000, 2500000, 5000000, 10000000, 60000000,
    };
    return bounds[bucket];
}

static inline void latency_add(struct latency *latency, uint64_t us)
{
    unsigned bucket = 0;
    while (bucket < LATENCY_BOUNDS && us > latency_bound_us(bucket))
        bucket++;
    latency->counts[bucket]++;
    latency->total_us += us;
}
