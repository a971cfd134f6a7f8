#include "daemon/metadata/walk.h"

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "daemon/metadata/state.h"

/* A web server's links can make a tree endless. */
enum { DIRECTORIES_MAX = 1 << 22 };

enum { NAMES_PER_TURN = 8192 };

static bool passes(const struct walk *walk, volume_filter *filter, const char *key)
{
    return !filter || filter(walk->context, key);
}

static bool child_key(const char *directory, const struct record *child, char key[PATH_MAX])
{
    struct text text = text_over(key, PATH_MAX);
    text_add(&text, directory);
    key_add_name(&text, child);
    return !text.overflow && !record_is_dead(child);
}

static void count_file(const struct walk *walk, const struct record *file, const char *key)
{
    if (!passes(walk, walk->takes, key))
        return;
    walk->batch.totals->files++;
    walk->batch.totals->bytes += file->size;
}

/* A file that is a root is visited with its directory instead, if that is at or below another
 * root. */
static bool has_no_root_above(const struct walk *walk, const char *key)
{
    for (size_t length = strlen(key); length > 0;) {
        length = path_parent_length(key, length);
        if (keyset_has(walk->roots, key, length) || keyset_has(&walk->followed, key, length))
            return false;
    }
    return true;
}

/* After many names it waits for another turn, and then goes on after the last one. */
static int take_listing(struct walk *walk, struct batch_item *item, const struct listing *listing)
{
    struct metadata *metadata = walk->batch.metadata;
    const struct index *ix = &metadata->index.ix;
    const char *directory = item->key, *after = item->resumes_after;
    for (uint32_t i = after ? listing_after(ix, listing, after, strlen(after)) : 0;
         i < listing->count; i++) {
        char key[PATH_MAX];
        const struct record *child = index_record(ix, listing->children[i]);
        bool is_there = child_key(directory, child, key) &&
                        (child->kind != ENTRY_LINK || walk->follows_links) &&
                        !record_is_closed(child);
        if (is_there && child->kind == ENTRY_FILE)
            count_file(walk, child, key);
        else if (is_there && HASH_COUNT(walk->batch.keys.members) >= DIRECTORIES_MAX)
            return -ELOOP;
        else if (is_there && passes(walk, walk->enters, key))
            keyset_add(&walk->batch.keys, key);
        if (++walk->names_in_turn >= NAMES_PER_TURN) {
            free(item->resumes_after);
            item->resumes_after = xstrndup(child->text, child->name_length);
            turns_wait(metadata->turns, &item->waiter);
            return -EINPROGRESS;
        }
    }
    return 0;
}

static bool means_nothing_there(int err)
{
    return err == -ENOENT || err == -ENOTDIR || err == INDEX_CLOSED;
}

/* The item's key is a link, or lies below one. A link that leads nowhere is no failure. */
static int follow(struct walk *walk, struct batch_item *item, const struct record *link)
{
    struct metadata *metadata = walk->batch.metadata;
    const char *key = item->key, *top = walk->batch.mount_path;
    size_t length = index_key_length(&metadata->index.ix, link);
    struct record *read;
    int err = revalidate_link(&item->revalidation, metadata, PATH_OF("%.*s", (int)length, key),
                              &item->waiter, &read);
    if (err < 0)
        return err == -ENOENT || err == -EINVAL ? 0 : err;
    const char *target = record_link_target(&metadata->index.ix, read);
    char *above = xformat("%s/%.*s/", top, (int)path_parent_length(key, length), key);
    char *path =
        xformat("%s%.*s%s", *target == '/' ? "" : above, read->link_length, target, key + length);
    path_clean(path);
    const char *next = path_below(path, top);
    bool is_key = next && (!*next || path_is_key(next, strlen(next))) && strlen(path) < PATH_MAX;
    bool is_covered =
        is_key && (keyset_cover(walk->roots, next) || keyset_cover(&walk->followed, next));
    /* Nothing below a link is walked, whatever lies above that. */
    if (is_key && (!is_covered || metadata_answer(metadata, next).error == -ENOTDIR) &&
        keyset_add(&walk->batch.keys, next))
        keyset_add(&walk->followed, next);
    free(above);
    free(path);
    return 0;
}

/* An item is marked once its key is known to be a directory. */
static int step(struct batch_item *item)
{
    struct walk *walk = CONTAINER_OF(item->batch, struct walk, batch);
    struct metadata *metadata = walk->batch.metadata;
    if (item->resumes_after) {
        const struct listing *listing = index_listing(
            &metadata->index.ix, metadata_find(metadata, item->key, strlen(item->key)));
        walk->names_in_turn = 0;
        if (listing)
            return take_listing(walk, item, listing);
    }
    size_t length = strlen(item->key);
    bool is_root = keyset_has(walk->roots, item->key, length);
    const struct record *known = metadata_find(metadata, item->key, length);
    if (!item->marked && (is_root || keyset_has(&walk->followed, item->key, length) ||
                          (known && known->kind == ENTRY_LINK))) {
        struct record *record;
        int err =
            revalidate_entry(&item->revalidation, metadata, item->key, &item->waiter, &record);
        if (walk->follows_links && (err == 0 || err == -ENOTDIR) && record->kind == ENTRY_LINK)
            return follow(walk, item, record);
        if (err == 0 && record_is_closed(record))
            err = INDEX_CLOSED;
        if (err == 0 && record->kind == ENTRY_FILE && has_no_root_above(walk, item->key))
            count_file(walk, record, item->key);
        if (err < 0 || record->kind != ENTRY_DIRECTORY)
            return !is_root && means_nothing_there(err) ? 0 : err;
        item->marked = true;
    }
    struct listing *listing;
    int err = revalidate_listing(&item->revalidation, metadata, item->key, &item->waiter, &listing);
    if (err == 0)
        return take_listing(walk, item, listing);
    return !is_root && means_nothing_there(err) ? 0 : err;
}

void walk_start(struct walk *walk, const struct keyset *roots)
{
    walk->roots = roots;
    walk->batch.step = step;
    keyset_add_all(&walk->batch.keys, roots);
    batch_run(&walk->batch);
}

static struct record *next_in_member(const struct walk *walk, struct walk_cursor *cursor)
{
    const struct index_writer *index = &walk->batch.metadata->index;
    const char *key = cursor->member->key;
    size_t length = strlen(key);
    struct record *record = index_writer_find(index, key, length);
    if (record_is_cacheable(record) && !cursor->key[0] && has_no_root_above(walk, key)) {
        memcpy(cursor->key, key, length + 1);
        return record;
    }
    const struct listing *listing = index_listing(&index->ix, record);
    const char *last = cursor->key[0] ? path_below(cursor->key, key) : "";
    for (uint32_t i = listing ? listing_after(&index->ix, listing, last, strlen(last)) : 0;
         listing && i < listing->count; i++) {
        struct record *child = index_record(&index->ix, listing->children[i]);
        if (record_is_cacheable(child) && child_key(key, child, cursor->key))
            return child;
    }
    return NULL;
}

struct record *walk_next_file(const struct walk *walk, struct walk_cursor *cursor)
{
    if (!cursor->started)
        cursor->member = walk->batch.keys.members;
    cursor->started = true;
    while (cursor->member) {
        struct record *file = next_in_member(walk, cursor);
        if (file && passes(walk, walk->takes, cursor->key))
            return file;
        if (!file) {
            cursor->member = cursor->member->hh.next;
            cursor->key[0] = '\0';
        }
    }
    return NULL;
}
