/* cli/progress.h: one line on a terminal's stderr that follows a long command. Where stderr is no
 * terminal, it prints nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress_figures {
    uint64_t files, bytes, done_bytes;
    bool listing; /* the totals may still grow */
};

struct progress {
    bool moves_data; /* else there is no bar, only what has been found */
    bool drawn;
    uint64_t last_ms, last_bytes;
    double bytes_per_second;
};

struct progress progress_start(bool moves_data);
void progress_draw(struct progress *progress, const struct progress_figures *figures);
void progress_erase(struct progress *progress);
