/* preload/core/attributes.h: what stat and its relatives say about a mount. */
#pragma once

#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "preload/core/mounts.h"

/* From the path alone, so it is the same in every process, on every node and after a restart. */
static inline uint64_t inode_of(const struct mount *mount, uint64_t key_hash)
{
    uint64_t inode = (key_hash ^ mount->id) >> 1;
    return inode ? inode : 1;
}

#define MOUNT_FLAGS (ST_RDONLY | ST_NOSUID | ST_NODEV | ST_NOATIME)

mode_t mode_of(const struct mount *mount, const struct entry *entry);

int attributes_stat(const struct name *name, const struct entry *entry, struct stat *st);
int attributes_statx(const struct name *name, const struct entry *entry, struct statx *st);
int attributes_statfs(const struct mount *mount, struct statfs *st);
