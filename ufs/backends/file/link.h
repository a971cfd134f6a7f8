/* ufs/backends/file/link.h: the symbolic links of a file:// source. The calls block.
 *
 * A link that is relative and leaves the source would lead to another place from the mount's path.
 * So if it leads to something, and was not made through a mount, its target shows as absolute. */
#pragma once

#include "ufs/core/backend.h"

struct local_link {
    const char *root, *key; /* of the source, and within it */
    int directory;          /* which holds the link */
};

/* Gives the target as it shows, and completes the attr that local_describe has begun. Returns 0 or
 * a negative errno. */
int local_read_link(const struct local_link *link, const struct stat *st, enum ufs_attributes shown,
                    char target[PATH_MAX], struct ufs_attr *attr);

/* Marks a link as made through a mount, and gives it the write's owner and time if it can. */
void local_mark_link(int directory, const char *name, const struct ufs_write *write);
