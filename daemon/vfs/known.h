/* daemon/vfs/known.h: what the overlay and the index say of a key just now, whatever its age.
 * Nothing here waits or asks the source. */
#pragma once

#include "daemon/vfs/admission.h"

/* The half of the dataset that has a key's record, and the one that has its bytes or listing. */
const struct dataset_half *half_for_name(const struct vfs *vfs, const char *key);
const struct dataset_half *half_for_contents(const struct vfs *vfs, const char *key);

struct record *known_record(const struct vfs *vfs, const char *key); /* or NULL */

/* overlay_merge, with what this mount adds to it. */
int known_merge(const struct vfs *vfs, struct overlay_entry *entry, int index_error,
                const struct attr *indexed);

/* Gives the merged entry, and `source` as writer_lookup does. -EAGAIN if it is not known. */
int known_entry(const struct vfs *vfs, const char *key, struct overlay_entry *entry,
                const char **source);

uint32_t known_time(const struct vfs *vfs, const char *key,
                    uint32_t ttl); /* of a directory; or 0 */

/* A directory has the time that is known, if any. */
void known_stat(const struct vfs *vfs, const char *key, const struct overlay_entry *entry,
                struct stat *st);

/* `source` is the key that has the entry's bytes. facts->tag may point to `tag`. */
void known_facts(const struct vfs *vfs, const char *key, const char *source,
                 const struct overlay_entry *entry, struct vfs_facts *facts,
                 char tag[UFS_TAG_MAX + 1]);
uint32_t known_absent_for(const struct vfs *vfs, const char *key);

/* -EACCES if the caller may not search a directory above the key. A lookup of the key leaves them
 * all known. */
int known_check_search(const struct vfs *vfs, const struct caller *caller, const char *key);

/* Whether the key is closed, or lies below a directory that is. */
bool known_is_closed(const struct vfs *vfs, const char *key);
