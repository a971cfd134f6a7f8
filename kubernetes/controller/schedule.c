#include "kubernetes/controller/schedule.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"

enum { MINUTE, HOUR, DAY, MONTH, WEEKDAY, FIELDS };
enum { DAY_SECONDS = 86400, SEARCH_DAYS = 8 * 366 }; /* leap days can be eight years apart */

struct schedule {
    uint64_t values[FIELDS]; /* a bit for each */
    bool has_star[FIELDS];
};

static bool skip(const char **text, char c)
{
    bool is_there = **text == c;
    *text += is_there;
    return is_there;
}

static bool take_range(const char **text, uint64_t least, uint64_t most, uint64_t *values)
{
    uint64_t first = least, last = most, step = 1;
    bool is_star = skip(text, '*');
    if (!is_star && !text_take_number(text, &first))
        return false;
    if (!is_star && **text != '/' && **text != '-')
        last = first;
    if ((!is_star && skip(text, '-') && !text_take_number(text, &last)) ||
        (skip(text, '/') && !text_take_number(text, &step)) || first < least || last > most ||
        first > last || step == 0)
        return false;
    for (uint64_t value = first; value <= last; value += step)
        *values |= UINT64_C(1) << value;
    return true;
}

static bool parse(const char *text, struct schedule *schedule)
{
    static const unsigned limits[FIELDS][2] = {
        { 0, 59 }, { 0, 23 }, { 1, 31 }, { 1, 12 }, { 0, 7 }
    };
    static const char *const names[][2] = { { "@hourly", "0 * * * *" },
                                            { "@daily", "0 0 * * *" },
                                            { "@weekly", "0 0 * * 0" },
                                            { "@monthly", "0 0 1 * *" } };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        text = text_same(text, names[i][0]) ? names[i][1] : text;
    for (size_t i = 0; i < FIELDS; i++) {
        text += strspn(text, " \t");
        schedule->has_star[i] = *text == '*';
        do {
            if (!take_range(&text, limits[i][0], limits[i][1], &schedule->values[i]))
                return false;
        } while (skip(&text, ','));
        if (!strchr(" \t\r\n", *text))
            return false;
    }
    schedule->values[WEEKDAY] |= schedule->values[WEEKDAY] >> 7; /* 7 is Sunday too */
    return !text[strspn(text, " \t\r\n")];
}

static bool has(const struct schedule *schedule, int field, int value)
{
    return schedule->values[field] >> value & 1;
}

/* As in cron, a day must fit both of its fields only if one of them is a star. */
static bool has_day(const struct schedule *schedule, const struct tm *time)
{
    bool by_date = has(schedule, DAY, time->tm_mday),
         by_week = has(schedule, WEEKDAY, time->tm_wday);
    bool needs_both = schedule->has_star[DAY] || schedule->has_star[WEEKDAY];
    return has(schedule, MONTH, time->tm_mon + 1) &&
           (needs_both ? by_date && by_week : by_date || by_week);
}

time_t schedule_next(const char *text, time_t after)
{
    struct schedule schedule = { 0 };
    if (!parse(text, &schedule))
        return 0;
    for (time_t next = after - after % 60 + 60; next < after + (time_t)SEARCH_DAYS * DAY_SECONDS;) {
        struct tm time;
        gmtime_r(&next, &time);
        if (!has_day(&schedule, &time))
            next += DAY_SECONDS - next % DAY_SECONDS;
        else if (has(&schedule, HOUR, time.tm_hour) && has(&schedule, MINUTE, time.tm_min))
            return next;
        else
            next += 60;
    }
    return 0;
}
