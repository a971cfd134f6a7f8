/* ufs/core/draft.h: the state of a draft, which upload.c takes over. */
#pragma once

#include "ufs/core/directories.h"
#include "ufs/core/step.h"
#include "ufs/draft.h"

struct early_part {
    struct ufs_part part;
    struct checksum sent; /* of no kind unless the store has taken the part */
    bool was_under_way;   /* when a store took the draft over */
};

struct ufs_draft {
    struct ufs *ufs;
    char *key, *session;
    uint64_t id, uploaded;
    int fd;
    struct attr attributes;
    struct directory_wait flags; /* which are written before the begin */
    struct ufs_write_traits traits;
    struct step *steps;       /* under way: the begin, or several parts */
    struct early_part *parts; /* by number; all but the first have been begun */
    size_t part_count;
    uint64_t allowed; /* a number of parts */
    bool may_have_orphans, is_stopped;
    void (*changed)(void *context);
    void *context;
};

void early_part_note(struct early_part *parts, const struct step *step); /* which has ended */
