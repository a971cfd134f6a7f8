/* ufs/core/directory_table.h: holds what ufs/core/directories.h knows, by each directory's key.
 * Entries that are idle and say nothing of attributes go when the table has doubled. */
#pragma once

#include <uthash.h>

#include "ufs/ufs.h"

struct fact {
    uint64_t asked_ms; /* 0 if it is not known */
    struct probe *probe;
};

struct directory {
    struct fact flag, marker, writing; /* the last is only for the probe that writes the flag */
    bool has_flag, has_evidence;
    struct attr attributes;
    uint64_t sampled_ms, outdated_ms, tree_outdated_ms, used_ms;
    UT_hash_handle hh;
    size_t length;
    char key[];
};

struct directory *directory_find(const struct ufs *ufs, const char *key,
                                 size_t length);                                  /* or NULL */
struct directory *directory_get(struct ufs *ufs, const char *key, size_t length); /* adds it */
void directories_free(struct ufs *ufs);
