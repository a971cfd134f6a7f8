#include "ufs/pace.h"

#define STRAIN_LOW 1.6 /* chance alone takes the replies of a real store up to about here */
#define STRAIN_HIGH 2.2

enum {
    REPLIES_MIN = 4,
    SMOOTHING = 16, /* replies */
    NOISE_MS = 2,
    STRAIN_MAX = 8,
    STRAINED_MIN = 4,
    THROTTLED_MIN = 2,
    HALVE_EVERY_MS = 100, /* the refusals of one burst count once */
    STRICT_MS = 2000,
    WARY_MS = 30000,
    DEMAND_EXTRA = 64,
    OVERDUE_FACTOR = 5,
    OVERDUE_MIN_MS = 250,
};

unsigned pace_kind_of_read(uint64_t bytes)
{
    unsigned kind = 0;
    while (kind + 1 < PACE_LISTING && bytes > (32 * KiB << kind))
        kind++;
    return kind;
}

static bool throttled_within(const struct pace *pace, uint64_t ms, uint64_t now)
{
    return pace->throttled_at && now - pace->throttled_at < ms;
}

void pace_note_reply(struct pace *pace, unsigned kind, double ms, unsigned running, uint64_t now)
{
    struct pace_kind *like = &pace->kinds[kind];
    like->replies += like->replies < SMOOTHING;
    like->usual_ms += (ms - like->usual_ms) / like->replies;
    if (like->replies <= REPLIES_MIN || like->usual_ms < like->best_ms)
        like->best_ms = like->usual_ms;
    pace->strain += (MIN(ms / (like->best_ms + NOISE_MS), STRAIN_MAX) - pace->strain) / SMOOTHING;

    if (pace->strain > STRAIN_HIGH && pace->limit > STRAINED_MIN) {
        pace->limit -= 0.25;
    } else if (pace->strain > STRAIN_HIGH) {
        like->best_ms += (like->usual_ms - like->best_ms) / SMOOTHING; /* the source has changed */
    } else if (pace->strain < STRAIN_LOW && running >= pace->limit * 0.75) {
        double step = throttled_within(pace, WARY_MS, now) ? 1 / pace->limit : 0.5;
        pace->limit = MIN(pace->limit + step, PACE_MAX);
    }
}

void pace_note_throttled(struct pace *pace, unsigned running, uint64_t now)
{
    if (throttled_within(pace, HALVE_EVERY_MS, now))
        return;
    /* A stray refusal at a quiet time says little about the limit. */
    double base = MIN(pace->limit, MAX(running, pace->limit / 2));
    pace->limit = MAX(base / 2, THROTTLED_MIN);
    pace->throttled_at = now;
}

unsigned pace_limit(const struct pace *pace, bool for_demand, uint64_t now)
{
    bool may_exceed = for_demand && !throttled_within(pace, STRICT_MS, now);
    return (unsigned)pace->limit + (may_exceed ? DEMAND_EXTRA : 0);
}

uint64_t pace_overdue_ms(const struct pace *pace, unsigned kind)
{
    /* A read of unknown size asks for a whole block, and is likely to be as small as the others. */
    while (kind > 0 && kind != PACE_LISTING && pace->kinds[kind].replies < REPLIES_MIN)
        kind--;
    const struct pace_kind *like = &pace->kinds[kind];
    return like->replies < REPLIES_MIN
               ? UINT64_MAX
               : MAX((uint64_t)(OVERDUE_FACTOR * like->usual_ms), OVERDUE_MIN_MS);
}
