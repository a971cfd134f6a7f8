/* ufs/backends/file/attributes.h: stored attributes in a file:// source. The calls block.
 *
 * They are set for real as far as the daemon may, and as long as it can still read the entry. An
 * extended attribute has the rest, and tells them from the modes that the files came with. */
#pragma once

#include "ufs/core/backend.h"

/* Adds them to the attr of an entry that lstat has described. `name` is "" for `directory` itself,
 * which must then be open for reading. */
void local_add_attributes(int directory, const char *name, const struct stat *st,
                          enum ufs_attributes shown, struct ufs_attr *attr);

/* Gives an open file or directory those of the write. Returns 0 or a negative errno. */
int local_set_attributes(int fd, const struct ufs_write *write);

/* For a write that sets none: gives a new file those of the file that it was made from. */
void local_inherit_attributes(int fd, int origin, const struct ufs_write *write);

/* Only a daemon that is root can, and not on every file system. */
int local_give_owner(int directory, const char *name, const struct attr *attr);
