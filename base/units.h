/* base/units.h: sizes and durations, as people write and read them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* "512", "10G", "10 GiB", "10Gi", "1.5TB". K, M, G, T and P are powers of 1000, and with an "i"
 * powers of 1024. Case does not matter. */
bool parse_size(const char *text, uint64_t *bytes);

/* In bytes a second: a size, alone or with "/s" or "ps"; or bits, as in "10Gbit/s" and "10Gbps".
 * "Mb/s" is refused, since people mean either by it. */
bool parse_rate(const char *text, uint64_t *bytes);

/* "90", "90s", "250ms", "1h30m", "1.5 hours", "2d". A bare number is seconds. */
bool parse_duration(const char *text, uint64_t *ms);

/* Returned by value, so that a call can stand among printf's arguments. */
struct unit_text {
    char text[32];
};
struct unit_text format_size(uint64_t bytes);
struct unit_text format_duration(uint64_t ms);
#define SIZE_TEXT(bytes) (format_size(bytes).text)
#define DURATION_TEXT(ms) (format_duration(ms).text)
