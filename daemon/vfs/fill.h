/* daemon/vfs/fill.h: a fill that is under way.
 * A fill looks at the index, and either finishes, or starts some work and waits. When it is woken
 * it looks again. It keeps its key and no pointer into the index, so eviction and a rebuild of the
 * index need no care. */
#pragma once

#include "daemon/metadata/revalidate.h"
#include "daemon/vfs/admission.h"

struct fill {
    struct vfs *vfs;
    const struct dataset_half *half;
    bool is_checked; /* its caller has been held to the modes, so it may use the closed half */
    struct vfs_call call;
    struct vfs_fill request;
    uint64_t started_ns;
    unsigned steps;
    uint64_t block; /* or piece, that holds the start of the range */
    struct waiter waiter;
    struct revalidation revalidation;
    bool has_told_prefetch;
    bool is_copying;     /* the outcome that wakes it is its result */
    bool waits_for_room; /* it is on no list of waiters, and each tick wakes it */
    uint64_t no_room_since;
    uint64_t cached_bytes; /* of a mapping */

    struct vfs_result result;
    struct error_text why;
    struct fill *prev, *next;
    char key[];
};

/* vfs_fill for a step of a POSIX call, which checks the modes itself. Unless `is_checked`, it fails
 * with ERROR_CLOSED for anything closed. */
bool fill_start(struct vfs *vfs, const struct vfs_call *call, const char *key,
                const struct vfs_fill *request, bool is_checked);

void fills_tick(struct vfs *vfs);
void fills_cancel(struct vfs *vfs);
