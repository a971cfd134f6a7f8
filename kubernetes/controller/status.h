/* kubernetes/controller/status.h: times, conditions and events, as Datasets and DataLoads show
 * them. */
#pragma once

#include <time.h>

#include "kubernetes/controller/pass.h"

struct unit_text format_time(time_t time);
time_t parse_time(const char *text); /* 0 if it is none */

/* The phase Failed makes an event a warning. The condition is true in the phases Ready and
 * Complete. */
struct outcome {
    const char *phase, *reason;
    struct error_text message;
};

PRINTF(4)
void outcome_set(struct outcome *outcome, const char *phase, const char *reason, const char *format,
                 ...);

/* Adds the phase and a condition of the type `condition` to `status`, and writes that if it is due.
 * A new condition is also an event, unless the phase is Pending. */
void status_write(const struct pass *pass, struct watch *watch, const json_t *object,
                  const char *condition, const struct outcome *outcome, json_t *status);
