/* ufs/pace.h: how many requests to have under way at one source, and how long one should take.
 * The limit grows while replies come about as fast as they do at best, shrinks when they queue up
 * somewhere, and halves when the source says to slow down. It reads no clock. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

enum {
    PACE_FIRST = 32,
    PACE_MAX = 256,
    PACE_KINDS = 8, /* of request: each is compared only with its like */
    PACE_LISTING = PACE_KINDS - 1,
};

struct pace {
    double limit;
    double strain; /* how many times slower than at best the latest replies were */
    uint64_t throttled_at;
    struct pace_kind {
        double usual_ms, best_ms;
        unsigned replies;
    } kinds[PACE_KINDS];
};

#define PACE_START ((struct pace){ .limit = PACE_FIRST, .strain = 1 })

unsigned pace_kind_of_read(uint64_t bytes);

/* `running` counts the request itself. */
void pace_note_reply(struct pace *pace, unsigned kind, double ms, unsigned running, uint64_t now);
void pace_note_throttled(struct pace *pace, unsigned running, uint64_t now);

/* Readers who wait may go past the limit, unless the source has just objected. */
unsigned pace_limit(const struct pace *pace, bool for_demand, uint64_t now);

/* The age at which a request is far slower than its fellows; UINT64_MAX if too few are known. */
uint64_t pace_overdue_ms(const struct pace *pace, unsigned kind);
