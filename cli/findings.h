/* cli/findings.h: what `accel doctor` has found. Each finding is printed at once, unless the
 * findings are kept for JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/macros.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_FAILED };

struct findings {
    json_t *kept; /* an array, or NULL */
    bool failed;
};

PRINTF(4)
void findings_add(struct findings *findings, enum verdict verdict, const char *check,
                  const char *format, ...);
