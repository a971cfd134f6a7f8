#include "daemon/metadata/invalidate.h"

#include "base/path.h"
#include "daemon/metadata/list_dir.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/lookup.h"

enum { SAMPLES = 64 };

static void expire_listing(const struct index_writer *index, const struct record *directory)
{
    struct listing *listing = index_listing(&index->ix, directory);
    if (listing)
        listing->checked = CHECKED_INVALID;
}

/* This looks only at a sample, since it runs for each removal from a large directory. */
static bool has_valid_child(const struct index *ix, const struct record *directory)
{
    const struct listing *listing = index_listing(ix, directory);
    for (uint64_t i = 0; listing && i < listing->count; i += 1 + listing->count / SAMPLES) {
        const struct record *child = listing_child(ix, listing, listing->count - 1 - i);
        if (child && child->checked != CHECKED_INVALID)
            return true;
    }
    return false;
}

/* Expires the key and what depends on it above. In a bucket a directory comes with its first file
 * and goes with its last. One that is known to stay does not need its parent to be listed again. */
static void expire_path(const struct index_writer *index, const char *key, bool may_be_gone)
{
    size_t whole = strlen(key);
    for (size_t length = whole; length > 0; length = path_parent_length(key, length)) {
        struct record *record = index_writer_find(index, key, length);
        bool is_directory = record && record->kind == ENTRY_DIRECTORY;
        if (length < whole && is_directory && may_be_gone)
            may_be_gone = !has_valid_child(&index->ix, record);
        if (record && (length == whole || !is_directory || may_be_gone))
            record->checked = CHECKED_INVALID;
        bool stays_listed = !may_be_gone && record && record->kind != ENTRY_ABSENT &&
                            (length == whole || is_directory) &&
                            index_writer_is_listed(index, record);
        if (!stays_listed)
            expire_listing(index, index_writer_find(index, key, path_parent_length(key, length)));
    }
}

void metadata_invalidate(struct metadata *metadata, const char *key, enum invalidation invalidation)
{
    const struct index_writer *index = &metadata->index;
    if (metadata->closed)
        metadata_invalidate(metadata->closed, key, invalidation);
    if (metadata->manifest)
        return;
    if (!metadata->is_closing)
        ufs_outdate(metadata->ufs, key, invalidation == INVALIDATE_TREE);
    if (index->rules.changed)
        index->rules.changed(index->rules.changed_context, key);
    if (invalidation != INVALIDATE_STORED)
        expire_listing(index, index_writer_find(index, key, strlen(key)));
    expire_path(index, key, invalidation != INVALIDATE_STORED);

    /* An answer that is on its way may be from before the change. */
    lookup_invalidate(metadata, key, invalidation == INVALIDATE_TREE);
    list_dir_invalidate(metadata, key, invalidation == INVALIDATE_TREE);
    list_flat_invalidate(metadata, key, invalidation == INVALIDATE_TREE);
}

struct invalidated_trees {
    const struct index_writer *index;
    const struct keyset *tops;
};

static void expire_if_below(void *context, struct record *record, const char *key)
{
    const struct invalidated_trees *trees = context;
    if (!keyset_cover(trees->tops, key))
        return;
    record->checked = CHECKED_INVALID;
    expire_listing(trees->index, record);
    if (trees->index->rules.changed)
        trees->index->rules.changed(trees->index->rules.changed_context, key);
}

void metadata_invalidate_below(struct metadata *metadata, const struct keyset *tops)
{
    if (metadata->closed)
        metadata_invalidate_below(metadata->closed, tops);
    if (tops->members && !metadata->manifest)
        index_writer_each(&metadata->index, expire_if_below,
                          &(struct invalidated_trees){ &metadata->index, tops });
}

bool metadata_may_have_closed(const struct metadata *metadata, const char *key)
{
    struct record *record = *key ? metadata_find(metadata, key, strlen(key)) : NULL;
    if (!metadata->index.rules.is_closed || metadata->manifest || metadata->is_closing)
        return false;
    return record_is_listable(record) ||
           (record_is_cacheable(record) &&
            (record->size > BLOCK_SIZE ? record->body : record->slot.addr));
}

void metadata_invalidate_siblings(struct metadata *metadata, const char *key)
{
    const struct index *ix = &metadata->index.ix;
    const struct record *own = metadata_find(metadata, key, strlen(key));
    struct listing *listing = own ? index_listing(ix, index_record(ix, own->parent)) : NULL;
    if (!listing || listing->checked == CHECKED_INVALID || metadata->manifest)
        return;
    listing->checked = CHECKED_INVALID;
    for (uint32_t i = 0; i < listing->count; i++) {
        struct record *sibling = index_record(ix, listing->children[i]);
        if (sibling != own)
            sibling->checked = CHECKED_INVALID;
    }
}
