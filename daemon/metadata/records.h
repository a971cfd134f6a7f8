/* daemon/metadata/records.h: small helpers for whoever reads the records of an index. */
#pragma once

#include <string.h>

#include "ipc/index.h"
#include "ipc/version.h"
#include "ufs/ufs.h"

typedef void record_visitor(void *context, struct record *record, const char *key);
typedef void key_visitor(void *context, const char *key);

/* It is asked whenever a file or a directory other than the root is recorded, also if its `attr`
 * has nothing stored. The key has no NUL. It may read the index, and must not change it. */
typedef bool closed_rule(void *context, const char *key, size_t length, const struct attr *attr);

static inline uint64_t version_of(const struct ufs_attr *attr)
{
    return index_version(attr->tag, strlen(attr->tag), attr->size);
}

/* What the source said of a file or a link. */
static inline struct ufs_attr record_ufs_attr(const struct record *record)
{
    struct ufs_attr attr = { .uploaded_ns = attr_time(record->mtime), .is_described = true };
    *(struct attr *)&attr = record_attr(record);
    memcpy(attr.tag, record->text + record->name_length, MIN(record->tag_length, UFS_TAG_MAX));
    return attr;
}

/* Whether the index may hold blocks of it. */
static inline bool record_is_cacheable(const struct record *record)
{
    return record && record->kind == ENTRY_FILE && !record_is_closed(record);
}

/* Whether the index may hold names in it. */
static inline bool record_is_listable(const struct record *record)
{
    return record && record->kind == ENTRY_DIRECTORY && !record_is_closed(record);
}

/* Where the source has both under one name, a directory wins over a file, and that over a link. */
static inline bool record_wins_over(const struct record *record, const struct ufs_attr *attr)
{
    return record && (record->kind == ENTRY_DIRECTORY
                          ? attr->kind != ENTRY_DIRECTORY
                          : record->kind == ENTRY_FILE && attr->kind == ENTRY_LINK);
}

/* Turns the key of a directory into that of its child. */
static inline void key_add_name(struct text *key, const struct record *child)
{
    text_add(key, key->length ? "/" : "");
    text_add_bytes(key, child->text, child->name_length);
}
