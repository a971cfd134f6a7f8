/* preload/read/upper_listing.h: a copy of what an upper tree has in one directory.
 * It is taken before the index is read. A file that moves from the overlay to the index meanwhile
 * is then in one of the two or in both, and is never missed. */
#pragma once

#include "preload/fd/file.h"

struct upper_listing {
    struct region region; /* this struct, then the names, then `entries` */
    bool stands_alone;    /* the directory exists even if the index does not have it */
    bool is_whole;        /* the daemon has merged the index's names in */
    uint64_t key_hash;    /* for the directory's own inode number; or 0 */
    size_t count;
    struct dir_entry *entries; /* sorted */
};

/* *out is the start of a region for the caller to free, even after a failure; or NULL. The first
 * may fail with ERROR_CLOSED. The second is for that case, and gets the whole listing from the
 * daemon. */
int upper_listing_read(const struct name *directory, struct region **out);
int upper_listing_ask(const struct name *directory, struct region **out);
