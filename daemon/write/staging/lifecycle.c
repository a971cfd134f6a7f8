#include "daemon/write/staging/lifecycle.h"

#include <fcntl.h>

#define BULK_FROM (64 * MiB) /* bytes that an output grows by in one period */

enum {
    ONLY_WHILE_OPEN = FILE_REWRITABLE | FILE_NEEDS_COPIES | FILE_MAPPED | FILE_HAS_OTHER_WRITERS |
                      FILE_WAS_RENAMED | FILE_HAD_CHILD | FILE_HAD_CHILDREN | FILE_LOST_COMMAND |
                      FILE_LOST_WRITER | FILE_WAS_SHARED | FILE_HAS_PLAIN_WRITER |
                      FILE_IS_CONDITIONAL,
};

static void move_to(struct staged_file *file, enum staged_state state)
{
    static const unsigned moves[N_STAGED_STATES] = {
        [STAGED_CLOSED] = 1 << STAGED_NEW | 1 << STAGED_OPEN | 1 << STAGED_FAILED,
        [STAGED_NEW] = 1 << STAGED_OPEN | 1 << STAGED_FAILED | 1 << STAGED_CLOSED,
        [STAGED_OPEN] = 1 << STAGED_NEW | 1 << STAGED_FAILED | 1 << STAGED_CLOSED,
        [STAGED_FAILED] = 1 << STAGED_PARTIAL | 1 << STAGED_CLOSED,
        [STAGED_PARTIAL] = 1 << STAGED_FAILED | 1 << STAGED_CLOSED,
    };
    assert(state == file->saved.state || moves[file->saved.state] & 1U << state);
    file->saved.state = state;
    staged_mark_unsaved(file);
}

static enum staged_use use_of(int open_flags, bool is_new)
{
    bool is_save = open_flags & (O_TRUNC | O_EXCL) || (open_flags & O_TMPFILE) == O_TMPFILE ||
                   (is_new && (open_flags & O_ACCMODE) == O_WRONLY);
    return open_flags & O_APPEND ? USE_APPEND : is_save ? USE_SAVE : USE_IN_PLACE;
}

void lifecycle_open(struct staged_file *file, int open_flags, bool is_new)
{
    enum staged_use use = use_of(open_flags, is_new);
    file->saved.flags |= file->saved.state != STAGED_CLOSED ? FILE_WAS_SHARED : 0;
    if (file->saved.state == STAGED_CLOSED) {
        move_to(file, is_new ? STAGED_NEW : STAGED_OPEN);
        file->saved.use = use;
        file->opened_at = file->published_at = file->period_at = clock_ms();
        file->period_size = file->saved.published.size;
        file->told = file->unwritten = file->saved.published;
    } else if (open_flags & O_ACCMODE && use != USE_SAVE && file->saved.use != USE_IN_PLACE) {
        file->saved.use = use; /* what this opener writes must outlive the others */
    }
    file->saved.flags |= is_new ? FILE_CHANGED : 0;
    staged_mark_unsaved(file);
}

void lifecycle_empty(struct staged_file *file)
{
    if (file->saved.state == STAGED_CLOSED || file->saved.state == STAGED_OPEN)
        move_to(file, STAGED_NEW);
    file->saved.flags |= FILE_CHANGED;
    file->saved.content = file->saved.digest = file->saved.published.size = file->period_size = 0;
}

bool lifecycle_is_stream(struct staged_file *file)
{
    if (file->saved.use == USE_OUTPUT && file->stamp.size > file->period_size + BULK_FROM) {
        file->saved.use = USE_BULK;
        staged_mark_unsaved(file);
    }
    return file->saved.use == USE_APPEND || file->saved.use == USE_OUTPUT;
}

bool lifecycle_is_save(struct staged_file *file)
{
    return file->saved.use != USE_IN_PLACE && !lifecycle_is_stream(file) &&
           !staged_rules(file).sync_every_ms;
}

void lifecycle_fail(struct staged_file *file, int refusal)
{
    move_to(file, STAGED_FAILED);
    file->saved.refusal = refusal;
    file->saved.flags |=
        FILE_HAS_OTHER_WRITERS; /* so it counts as open until it has been set aside */
}

void lifecycle_set_aside(struct staged_file *file)
{
    move_to(file, STAGED_PARTIAL);
    file->saved.flags |= FILE_CHANGED;
}

void lifecycle_note_published(struct staged_file *file)
{
    if (file->saved.state == STAGED_NEW)
        move_to(file, STAGED_OPEN);
    file->saved.flags &= ~(uint64_t)FILE_CHANGED;
}

void lifecycle_close(struct staged_file *file)
{
    move_to(file, STAGED_CLOSED);
    file->saved.flags &= ~(uint64_t)ONLY_WHILE_OPEN;
    file->saved.refusal = 0;
}
