/* ufs/backends/file/stat.h: describes and opens the files of a file:// source. The calls block. */
#pragma once

#include "ufs/core/backend.h"

/* Returns false for anything but a regular file, a link or a directory. */
bool local_describe(const struct stat *st, struct ufs_attr *attr);

/* These follow no link, and anything else counts as missing: -ENOENT. An empty name stands for
 * `directory` itself, which may then be any file. */
int local_stat(int directory, const char *name, struct ufs_attr *attr);
int local_stat_fully(int directory, const char *name, struct stat *st, struct ufs_attr *attr);

/* These two return a descriptor or a negative errno. The first opens a regular file for reading.
 * The second finds the directory that holds a key, through no link below the root. */
int local_open(int directory, const char *name, struct ufs_attr *attr);
int local_open_parent(const char *root, const char *key);

/* For writes, where -ESTALE is an answer that a stale NFS handle must not be mistaken for. */
static inline int local_failure(void)
{
    return errno == ESTALE ? -EBUSY : -errno;
}

static inline int local_outcome(long result)
{
    return result < 0 ? local_failure() : 0;
}
