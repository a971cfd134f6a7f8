#include "daemon/metadata/attributes.h"

#include "daemon/metadata/invalidate.h"

enum { AGE_SHARE_OF_TTL = 4 };

/* The root has no attributes, so its `mode` says how the names were learnt. It is 0 in a new index
 * and in one of version 1. */
enum { ROOT_SHOWN = 3, ROOT_HAS_HIDDEN = 4, ROOT_IS_MARKED = 8 };

static bool recall_from(const struct metadata *metadata, const char *key, struct ufs_attr *attr)
{
    const struct record *record =
        metadata && metadata->index.ix.header ? metadata_find(metadata, key, strlen(key)) : NULL;
    if (!record || !(record->flags & RECORD_IS_SETTLED) || record->checked == CHECKED_INVALID ||
        record->kind == ENTRY_DIRECTORY || record->version != version_of(attr) ||
        record->mtime != attr_seconds(attr->mtime_ns))
        return false;
    *attr = record_ufs_attr(record);
    attr->is_settled = true;
    return true;
}

static bool recall(void *context, const char *key, struct ufs_attr *attr)
{
    const struct metadata *metadata = context;
    return recall_from(metadata, key, attr) || recall_from(metadata->closed, key, attr);
}

void attributes_configure(struct metadata *metadata)
{
    metadata->index.rules.keeps_attributes = metadata->attributes != UFS_ATTRIBUTES_OFF;
    if (metadata->open || metadata->is_closing)
        return;
    struct ufs_attribute_settings settings = {
        .shown = metadata->attributes,
        .max_age_ms = metadata->ttl * UINT64_C(1000) / AGE_SHARE_OF_TTL,
        .new_directory_ms = MIN(metadata->listing_ttl, 1) * UINT64_C(1000),
        .recall = recall,
        .context = metadata,
    };
    ufs_set_attributes(metadata->ufs, &settings);
}

static void announce(void *ufs, struct record *record, const char *key)
{
    if (record->flags & RECORD_HAS_ANY)
        ufs_expect_attributes(ufs, key);
}

void attributes_announce(struct metadata *metadata)
{
    if (metadata_find(metadata, "", 0)->mode & ROOT_SHOWN)
        metadata_each(metadata, announce, metadata->ufs);
}

static void remove_if_in_root(void *index, struct record *record, const char *key)
{
    if (!strchr(key, '/'))
        index_writer_remove(index, record);
}

/* Where attributes were hidden, any cached name may be a private one. So all of them go. */
void attributes_review(struct metadata *metadata)
{
    struct index_writer *index = &metadata->index;
    struct record *root = metadata_find(metadata, "", 0);
    enum ufs_attributes before = root->mode & ROOT_SHOWN;
    bool has_hidden = root->mode & ROOT_HAS_HIDDEN ||
                      (!before && !metadata->is_closing && ufs_has_seen_attributes(metadata->ufs));
    bool may_differ = root->mode & ROOT_IS_MARKED || metadata->attributes == UFS_ATTRIBUTES_ALL;
    root->mode =
        (uint16_t)(ROOT_IS_MARKED | (metadata->attributes ?: has_hidden * ROOT_HAS_HIDDEN));
    if (before == metadata->attributes || !may_differ || index->used_slots == 0)
        return;
    struct keyset all = { 0 };
    keyset_add(&all, "");
    metadata_invalidate(metadata, "", INVALIDATE_TREE);
    metadata_invalidate_below(metadata, &all);
    keyset_clear(&all);
    if (has_hidden && !metadata->manifest) {
        index_writer_each(index, remove_if_in_root, index);
        index->rules.has_withdrawn = true;
    }
}
