#include "cli/progress.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/output.h"

#define ERASE_REST "\033[K"

enum { BAR_MIN = 8, BAR_MAX = 40, RATE_MEMORY_MS = 3000, LINE_SIZE = 256 };

struct progress progress_start(bool moves_data)
{
    return (struct progress){ .moves_data = moves_data, .last_ms = clock_ms() };
}

/* A moving average, so that a start through cached files is soon forgotten. */
static void measure(struct progress *progress, uint64_t done_bytes)
{
    uint64_t now = clock_ms(), ms = now - progress->last_ms;
    if (ms == 0)
        return;
    double rate = (double)(done_bytes - MIN(done_bytes, progress->last_bytes)) * 1000 / (double)ms;
    double weight = progress->last_bytes ? (double)ms / (double)(ms + RATE_MEMORY_MS) : 1;
    progress->bytes_per_second += weight * (rate - progress->bytes_per_second);
    progress->last_ms = now;
    progress->last_bytes = done_bytes;
}

static void add_bar(struct text *line, const struct progress_figures *figures, size_t width)
{
    double done = figures->bytes ? (double)figures->done_bytes / (double)figures->bytes : 0;
    text_add(line, "[");
    for (size_t i = 1; i <= width; i++)
        text_add(line, (double)i <= done * (double)width ? "#" : "-");
    text_add(line, "] ");
}

static void add_transfer(struct text *line, const struct progress *progress,
                         const struct progress_figures *figures)
{
    uint64_t rate = (uint64_t)progress->bytes_per_second;
    uint64_t left = figures->bytes - MIN(figures->bytes, figures->done_bytes);
    bool foreseeable = rate > 0 && !figures->listing;
    char *words = xformat(
        "%6s  %s of %s%s  %s/s  %s left", format_percent(figures->done_bytes, figures->bytes).text,
        SIZE_TEXT(figures->done_bytes), SIZE_TEXT(figures->bytes), figures->listing ? "+" : "",
        SIZE_TEXT(rate), foreseeable ? DURATION_TEXT(DIV_UP(left, rate) * 1000) : "?");
    size_t room = line->capacity - MIN(line->capacity, 60); /* the most that the words take */
    if (room >= BAR_MIN)
        add_bar(line, figures, MIN(room, BAR_MAX));
    text_add(line, words);
    free(words);
}

void progress_draw(struct progress *progress, const struct progress_figures *figures)
{
    struct screen screen;
    if (!screen_of(STDERR_FILENO, &screen))
        return;
    char buffer[LINE_SIZE];
    struct text line = text_over(buffer, MIN(sizeof buffer, screen.columns));
    if (progress->moves_data) {
        measure(progress, figures->done_bytes);
        add_transfer(&line, progress, figures);
    } else {
        snprintf(buffer, line.capacity, "found %s files, %s", COUNT_TEXT(figures->files),
                 SIZE_TEXT(figures->bytes));
    }
    fprintf(stderr, "\r%s" ERASE_REST, buffer);
    progress->drawn = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->drawn)
        fputs("\r" ERASE_REST, stderr);
    progress->drawn = false;
}
