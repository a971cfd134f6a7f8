/* cli/advice.h: finds what a job waited for most, and the change that would shorten that wait. The
 * arguments are the objects of ipc/control.h, from a `status` for that job alone. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

bool data_exceeds_cache(const json_t *mount, const json_t *job);

/* Prints one line, or nothing if no wait was long enough to matter. */
void advice_print(const json_t *status, uint64_t elapsed_ms);
