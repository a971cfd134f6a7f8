/* daemon/write/context.h: what the layers of one writer share: the mount's settings, and a handle
 * for each layer's private state. From the bottom, the layers are journal/, staging/, overlay/,
 * upload/ and the operations in this folder. Each calls only those below it.
 *
 * Threading: a writer alternates between two phases. In a *turn* (writer.c), the loop thread makes
 * decisions and changes memory, with no disk I/O. Then a *batch* (commit.c) does all the disk work
 * that the turn asked for, on a thread of the staging tier. While it runs, the batch reads the
 * layers' state with no lock, so the loop thread may read that state but must not change it. A
 * callback that comes between turns therefore only notes its result, and calls writer_wake.
 * Functions belong to a turn unless their header says otherwise. */
#pragma once

#include <errno.h>

#include "base/thread_pool.h"
#include "daemon/write/writer.h"
#include "ipc/posix.h"

struct writer {
    struct writer_config config;
    struct metadata *metadata;
    struct thread_pool *threads;
    char *mount_path;

    /* A reload changes these at any time, so a batch does not read them. */
    struct access_scope access;
    enum write_mode mode;
    struct posix_mount posix;
    enum attributes_mode attributes;
    uint64_t timeout_ms;
    bool has_fuse;

    bool is_local; /* the source never changes; this outlasts a reload that turns writes off */
    bool is_stopping, needs_turn;
    uint64_t batches; /* how many have been started */
    struct write_figures figures;
    uv_timer_t timer;

    struct journal *journal;
    struct staging_dir *dir;
    struct staging *staging;
    struct overlay *overlay;
    struct inotify *inotify;
    struct upload_queue *queue;
    struct writer_state *state;
    struct commit *commit;
    struct retirement *retirement;
    struct events *events;

    struct write_op *ops;     /* oldest first */
    struct write_op *renamer; /* a rename that spans turns; nothing else changes names meanwhile */
    unsigned invalidations;   /* operations that have yet to apply one */
    uint64_t invalidated_in;  /* the commit that shows the last of those */
    struct review {           /* of the open files; see owners.h */
        uint64_t started, ended, after;
        bool is_wanted;
    } review;
    uint64_t ticks;
    uint64_t timed_us;       /* the figures count the time up to then */
    uint64_t given_up_since; /* when the flush began that failed just before a stop; or 0 */
    bool has_ticked, has_new_policy;
    struct writer *prev, *next; /* among the daemon's writers, which share one disk */
};

static inline bool writer_publishes(const struct writer *writer)
{
    return !writer->is_local;
}

static inline bool writer_stores_attributes(const struct writer *writer)
{
    return writer_publishes(writer) && writer->attributes >= ATTRIBUTES_KEEP;
}

static inline void writer_on_timer(uv_timer_t *timer UNUSED)
{
    /* The timer only keeps the loop from sleeping before it has called writer_advance. */
}

/* Asks for another turn. The loop thread may call it at any time. */
static inline void writer_wake(struct writer *writer)
{
    if (!writer->needs_turn && writer->timer.loop && !uv_is_closing((uv_handle_t *)&writer->timer))
        uv_timer_start(&writer->timer, writer_on_timer, 0, 0);
    writer->needs_turn = true;
}
