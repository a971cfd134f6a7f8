/* base/clock.h: clocks that need no system call. */
#pragma once

#include <stdint.h>
#include <time.h>

/* Monotonic: for waits within one process. */
static inline uint64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_ms(void)
{
    return clock_ns() / 1000000;
}

/* Wall time: for ages that processes share, since containers may each have a monotonic clock. */
static inline uint32_t clock_wall(void)
{
    return (uint32_t)time(NULL);
}

static inline uint64_t clock_wall_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}
