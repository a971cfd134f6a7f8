#include "daemon/metadata/local_updates.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/metadata/children.h"
#include "daemon/metadata/closed.h"
#include "daemon/metadata/learn.h"
#include "daemon/metadata/list_dir.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/lookup.h"

/* The first `length` bytes of a key, whose parent's listing lacks it. */
struct unlisted {
    const char *key;
    size_t length, parent_length;
};

uint32_t metadata_oldest_request(const struct metadata *metadata)
{
    uint32_t of_closed = metadata->closed ? metadata_oldest_request(metadata->closed) : UINT32_MAX;
    uint32_t of_listings = MIN(list_dir_oldest(metadata), list_flat_oldest(metadata));
    return MIN(MIN(lookup_oldest(metadata), of_listings), of_closed);
}

static int take(struct metadata *metadata, const struct local_update *change,
                struct error_text *why)
{
    struct answer answer = metadata_answer(metadata, change->key);
    if (answer.error != -EAGAIN && answer.checked > change->at)
        return 0;
    if (change->is_gone)
        return metadata_learn_absence(metadata, change->key, change->at, why);
    int err = metadata_learn(metadata, change->key, &change->attr, change->at, 0, why);
    return err < 0 || !change->target
               ? err
               : metadata_learn_target(metadata, change->key, version_of(&change->attr),
                                       change->target, why);
}

static bool is_unlisted(const struct index_writer *index, const char *key, size_t length)
{
    const struct record *record = index_writer_find(index, key, length);
    return record && record->kind != ENTRY_ABSENT &&
           index_listing(&index->ix, index_record(&index->ix, record->parent)) &&
           !index_writer_is_listed(index, record);
}

static int compare_parents(const void *a, const void *b)
{
    const struct unlisted *x = a, *y = b;
    return compare_names(x->key, x->parent_length, y->key, y->parent_length);
}

/* Returns the merged references, which the caller frees. A listing may be very long, so this reads
 * few of the old records. */
static index_ref *merge_into(const struct index *ix, const struct listing *old,
                             const struct ref_list *added)
{
    index_ref *merged = xmalloc((old->count + added->count + 1) * sizeof *merged);
    for (size_t i = 0, taken = 0; i <= added->count; i++) {
        const struct record *record = i < added->count ? index_record(ix, added->refs[i]) : NULL;
        size_t end =
            record ? listing_after(ix, old, record->text, record->name_length) : old->count;
        memcpy(merged + taken + i, old->children + taken, (end - taken) * sizeof *merged);
        taken = end;
        merged[taken + i] = record ? added->refs[i] : 0;
    }
    return merged;
}

static int extend_listing(struct metadata *metadata, const struct unlisted *added, size_t count,
                          struct error_text *why)
{
    struct index_writer *index = &metadata->index;
    const struct listing *old =
        index_listing(&index->ix, index_writer_find(index, added->key, added->parent_length));
    int err = old ? metadata_make_room(metadata, 0, listing_size(old->count + count), why) : 0;
    struct record *parent = index_writer_find(index, added->key, added->parent_length);
    if (err < 0 || !(old = index_listing(&index->ix, parent)))
        return err;
    struct ref_list list = { .refs = xmalloc(count * sizeof *list.refs) };
    for (size_t i = 0; i < count; i++) {
        const struct record *child = index_writer_find(index, added[i].key, added[i].length);
        list.refs[list.count++] = child ? index_ref_of(&index->ix, child) : 0;
    }
    char *key = xstrndup(added->key, added->parent_length);
    struct publication *sorting = publication_new(index, key, &list);
    while (!publication_sort(sorting))
        continue;
    publication_free(sorting);
    index_ref *merged = merge_into(&index->ix, old, &list);
    index_writer_set_listing(index, parent, merged, old->count + list.count, old->checked);
    free(merged);
    free(key);
    free(list.refs);
    return 0;
}

/* The metadata for closed names gets those, and the ones that it has an older answer for. */
static int apply_to_closed(const struct metadata *metadata, const struct local_update *changes,
                           size_t count, struct error_text *why)
{
    struct local_update *chosen = NULL;
    size_t chosen_count = 0;
    for (size_t i = 0; i < count; i++)
        if (metadata_answer(metadata->closed, changes[i].key).error != -EAGAIN ||
            metadata_is_closed(metadata, changes[i].key))
            APPEND(chosen, chosen_count) = changes[i];
    int err = metadata_apply_local_updates(metadata->closed, chosen, chosen_count, why);
    free(chosen);
    return err;
}

int metadata_apply_local_updates(struct metadata *metadata, const struct local_update *changes,
                                 size_t count, struct error_text *why)
{
    struct unlisted *all = NULL;
    size_t total = 0;
    int err = 0;
    for (size_t i = 0; err == 0 && i < count; i++) {
        const char *key = changes[i].key;
        err = take(metadata, &changes[i], why);
        for (size_t length = strlen(key); length; length = path_parent_length(key, length))
            if (is_unlisted(&metadata->index, key, length))
                APPEND(all, total) =
                    (struct unlisted){ key, length, path_parent_length(key, length) };
    }
    if (total > 0)
        qsort(all, total, sizeof *all, compare_parents);
    for (size_t first = 0, end = 0; err == 0 && first < total; first = end) {
        while (end < total && compare_parents(&all[first], &all[end]) == 0)
            end++;
        err = extend_listing(metadata, &all[first], end - first, why);
    }
    free(all);
    return err < 0 || !metadata->closed ? err : apply_to_closed(metadata, changes, count, why);
}
