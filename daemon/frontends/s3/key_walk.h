/* daemon/frontends/s3/key_walk.h: goes through the files of a tree in the order of their keys.
 *
 * A directory lists its names in their own order, and that is not the order of the keys: the
 * directory "a" comes before the file "a.txt", and its keys "a/..." after it. So a directory waits
 * on a stack until the names have passed its place. A walk that starts in the middle asks for the
 * few names that could still be waiting there, so its cost does not depend on what lies before.
 *
 * It makes no call itself. Its owner gets each listing that it asks for. */
#pragma once

#include "daemon/vfs/vfs.h"

struct key_walk;

struct walk_entry {
    char *name;
    struct attr attr;
    struct vfs_facts facts;
    mode_t mode;
    uid_t uid;
    uint64_t size;
    time_t modified;
};

enum walk_event {
    WALK_END,
    WALK_NEEDS_NAMES, /* answer with key_walk_supply */
    WALK_FILE,        /* or a link */
    WALK_DIRECTORY,   /* the walk goes into it next, unless key_walk_skip follows */
    WALK_INSIDE,      /* the directory exists, and its own key is one of those to visit */
};

/* Its pointers last until the next call. */
struct walk_step {
    enum walk_event event;
    const char *key;                /* a directory's ends in a slash, unless it is the root's */
    const struct walk_entry *entry; /* zeros for the directory of the prefix */

    /* The arguments of vfs_list, for the directory `key`. With `is_probe` one name is enough. */
    const char *after;
    bool is_probe, is_first;
    bool is_empty;   /* of WALK_INSIDE */
    bool is_resumed; /* the marker lies in this directory */
};

/* Visits the keys that start with `prefix` and sort after `marker`, which may be empty. */
struct key_walk *key_walk_new(const char *prefix, const char *marker);
void key_walk_free(struct key_walk *walk); /* may be NULL */

struct walk_step key_walk_next(struct key_walk *walk);

/* Passes over the directory of the last step, which is WALK_DIRECTORY or WALK_NEEDS_NAMES. */
void key_walk_skip(struct key_walk *walk);

/* `is_last` says that no name follows these. */
void key_walk_supply(struct key_walk *walk, const struct vfs_item *items, size_t count,
                     bool is_last);

struct walk_entry walk_entry_of(const struct stat *st, const struct attr *attr,
                                const struct vfs_facts *facts);
