/* daemon/write/lookup.h: finds what an operation's key is, and asks the source where the index is
 * not enough. Each function returns an `enum found`, a negative errno or -EINPROGRESS. All but
 * `lookup` also check that the caller may search the directories above the key. */
#pragma once

#include "daemon/write/overlay/view.h"
#include "daemon/write/write_op.h"

/* How much a lookup is willing to wait for the source. */
enum lookup_mode {
    LOOKUP_CURRENT,         /* for what it has this second, unless this daemon made the directory */
    LOOKUP_WAIT,            /* for an answer as fresh as the policy asks */
    LOOKUP_LENIENT,         /* likewise, but a missing name may be as old as any other */
    LOOKUP_BRIEF_IF_ABSENT, /* only briefly if the index has an absence, though that has expired */
    LOOKUP_BRIEF,           /* only briefly, and then it gives FOUND_UNKNOWN */
    LOOKUP_CACHED,          /* not at all, except to confirm a directory */
    LOOKUP_BLIND,           /* likewise, but for a while if the object may have a mode of its own */
};

int lookup(struct write_op *op, const char *key, enum lookup_mode mode);
int lookup_parent(struct write_op *op, const char *key, enum lookup_mode mode); /* 0: a directory */
int lookup_existing(struct write_op *op, const char *key, enum lookup_mode mode); /* or -ENOENT */

/* FOUND_NOTHING means that the source can hold an entry of that kind there. */
int lookup_new_name(struct write_op *op, const char *key, enum lookup_mode mode,
                    enum entry_kind kind);

/* Returns 0 once the index has the directory's listing, and with `deep` all those below it. */
int lookup_listings(struct write_op *op, const char *key, bool deep);
