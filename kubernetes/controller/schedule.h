/* kubernetes/controller/schedule.h: the five fields of a crontab line, in UTC. */
#pragma once

#include <time.h>

/* The first time after `after` that the schedule names; 0 if the text is no schedule, or names no
 * day that exists. It takes numbers, `*`, ranges, steps and lists, and @hourly, @daily, @weekly and
 * @monthly. */
time_t schedule_next(const char *text, time_t after);
