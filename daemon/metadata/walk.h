/* daemon/metadata/walk.h: brings all the names below some keys into the index, and then visits the
 * files among them. It leaves out what is closed. It holds keys and no
 * references, so the index may change at any time. */
#pragma once

#include "daemon/metadata/batch.h"

struct walk {
    struct batch batch; /* the keys that it started from, and each directory below them */
    const struct keyset *roots;
    volume_filter *enters, *takes; /* which directories and which files; NULL for all */
    void *context;
    bool follows_links;     /* as far as they stay in the mount */
    struct keyset followed; /* what they lead to, beyond the roots; the owner clears it */
    unsigned names_in_turn;
};

/* The caller sets the filters and all of the batch but its `step`, and keeps `roots` alive. The
 * walk adds what it finds to `files` and `bytes` in the totals. */
void walk_start(struct walk *walk, const struct keyset *roots);

/* Starts as zeros. */
struct walk_cursor {
    const struct keyset_member *member;
    bool started;
    char key[PATH_MAX]; /* of the file that was visited last */
};

/* Call once the batch is idle. Returns NULL after the last file. */
struct record *walk_next_file(const struct walk *walk, struct walk_cursor *cursor);
