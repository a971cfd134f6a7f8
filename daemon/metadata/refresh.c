#include "daemon/metadata/refresh.h"

#include "base/path.h"
#include "daemon/metadata/invalidate.h"
#include "daemon/metadata/state.h"

/* An item is marked if the index had its key before, since a key that has just been deleted is no
 * failure. */
static int look_up(struct batch_item *item)
{
    struct metadata *metadata = item->batch->metadata;
    struct record *record;
    if (metadata->manifest)
        return revalidate_entry(&item->revalidation, metadata, item->key, &item->waiter, &record);
    int known = metadata_answer(metadata, item->key).error;
    if (item->revalidation.steps > 0 || !*item->key)
        return item->marked || known == 0 || known == INDEX_CLOSED ? 0
               : known == -ENOTDIR                                 ? known
                                                                   : -ENOENT;
    item->marked = known == 0;
    revalidation_step(&item->revalidation);
    ufs_outdate(metadata->ufs, item->key, true);
    metadata_look_up(metadata, item->key, &item->waiter);
    return -EINPROGRESS;
}

void refresh_look_up(struct batch *batch, const struct keyset *roots)
{
    struct metadata *closed = batch->metadata->closed;
    if (closed) { /* its users ask the daemon each time, so it is enough that its names expire */
        KEYSET_EACH(roots, root)
            metadata_invalidate(closed, root->key, INVALIDATE_TREE);
        metadata_invalidate_below(closed, roots);
    }
    batch->step = look_up;
    keyset_add_all(&batch->keys, roots);
    batch_run(batch);
}

static int list(struct batch_item *item)
{
    if (item->marked)
        return 0;
    item->marked = true;
    metadata_list_anew(item->batch->metadata, item->key, &item->waiter);
    return -EINPROGRESS;
}

static void add_prefix(struct batch *batch, const char *key, size_t length)
{
    char buffer[PATH_MAX];
    struct text text = TEXT_ON(buffer);
    text_add_bytes(&text, key, length);
    keyset_add(&batch->keys, buffer);
}

/* A root that is new is missing from the listings above it. */
static void add_listings_that_lack(struct batch *batch, const char *key)
{
    const struct index_writer *index = &batch->metadata->index;
    for (size_t length = strlen(key); length > 0; length = path_parent_length(key, length)) {
        const struct record *record = index_writer_find(index, key, length);
        if (record && record->kind != ENTRY_ABSENT && !index_writer_is_listed(index, record) &&
            index_listing(&index->ix, index_record(&index->ix, record->parent)))
            add_prefix(batch, key, path_parent_length(key, length));
    }
}

struct search {
    struct batch *batch;
    struct keyset roots;
};

static void add_if_covered(struct search *search, const char *directory)
{
    if (keyset_cover(&search->roots, directory))
        keyset_add(&search->batch->keys, directory);
}

static void find_known_directories(void *context, struct record *record, const char *key)
{
    struct search *search = context;
    char parent[PATH_MAX];
    struct text text = TEXT_ON(parent);
    text_add_bytes(&text, key, path_parent_length(key, strlen(key)));
    add_if_covered(search, parent);
    if (index_listing(&search->batch->metadata->index.ix, record))
        add_if_covered(search, key);
}

void refresh_list(struct batch *batch, const struct keyset *roots)
{
    struct search search = { .batch = batch };
    KEYSET_EACH(roots, root)
        if (!keyset_has(&batch->failed, root->key, strlen(root->key)))
            keyset_add(&search.roots, root->key);
    batch_clear(batch);
    batch->step = list;
    KEYSET_EACH(&search.roots, root)
        add_listings_that_lack(batch, root->key);
    add_if_covered(&search, "");
    index_writer_each(&batch->metadata->index, find_known_directories, &search);
    keyset_clear(&search.roots);
    batch_run(batch);
}

/* A new listing removes what only the old one had, but not what was learnt without one. */
static void remove_if_unlisted(void *context, struct record *record, const char *key)
{
    struct batch *batch = context;
    struct index_writer *index = &batch->metadata->index;
    size_t above = path_parent_length(key, strlen(key));
    const struct listing *listing =
        index_listing(&index->ix, index_record(&index->ix, record->parent));
    if (listing && record->kind != ENTRY_ABSENT && keyset_has(&batch->keys, key, above) &&
        !keyset_has(&batch->failed, key, above) && record->checked <= listing->checked &&
        !index_writer_is_listed(index, record))
        index_writer_remove(index, record);
}

void refresh_remove_unlisted(struct batch *batch)
{
    index_writer_each(&batch->metadata->index, remove_if_unlisted, batch);
    index_writer_compact(&batch->metadata->index);
}
