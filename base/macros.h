/* base/macros.h: the few macros that every folder uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN and MAX */

#define ACCEL_VERSION "0.1.0"

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)

#define ARRAY_LEN(array) (sizeof(array) / sizeof *(array))
#define DIV_UP(n, unit) (((n) + (unit)-1) / (unit))
#define ALIGN_UP(n, unit) (DIV_UP(n, unit) * (unit))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define UNUSED __attribute__((unused))
#define NOINLINE __attribute__((noinline))
#define PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define EXPORT __attribute__((visibility("default")))
