#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

static enum log_level lowest = LOG_INFO;

void log_set_lowest(enum log_level level)
{
    lowest = level;
}

void log_line(enum log_level level, const char *format, ...)
{
    if (level < lowest)
        return;
    char raw[2048], line[4096];
    va_list ap;
    va_start(ap, format);
    vsnprintf(raw, sizeof raw, format, ap);
    va_end(ap);

    struct text text = TEXT_ON(line);
    text_add_printable(&text, raw);
    fprintf(stderr, "%s: %s%s\n", program_invocation_short_name,
            level == LOG_WARNING ? "warning: " : "", line);
}

int problem_set(struct problem *problem, int error, const char *format, ...)
{
    struct problem next; /* the arguments may point into the old text */
    va_list ap;
    va_start(ap, format);
    vsnprintf(next.text, sizeof next.text, format, ap);
    va_end(ap);
    *problem = next;
    return error;
}
