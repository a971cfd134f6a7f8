#include "daemon/metadata/list_ahead.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/list_dir.h"
#include "daemon/metadata/list_flat.h"

enum {
    LIST_AHEADS_MAX = 64,
    LIFE_MS = 60000,
    CREDIT_FIRST = 32, /* pages */
    CREDIT_MAX = 4096,
    FLAT_LISTS_MAX = 32,
    DIR_LISTS_MAX = 64,
    GROUP_PAGES_FEW = 4,
    GROUP_PAGES_MAX = 32,
    UNLISTED_NAMES_GUESS = 200,
    SAMPLE_NAMES_MAX = 100000,
    CHILDREN_PER_TURN = 65536,
};

struct list_ahead {
    char *key;
    char *sample;        /* the child that was missed first; the others are taken to be like it */
    uint64_t child_size; /* the names below one child */
    bool never_flat;
    uint64_t missed_at, credit, spent;
    uint32_t began;      /* wall time */
    uint32_t next, left; /* positions in the listing, which wrap around */
    UT_hash_handle hh;
};

/* Children in a row of a listing, whose names share their first `stem` bytes. */
struct group {
    uint32_t first, end;
    size_t stem;
};

static void forget(struct metadata *metadata, struct list_ahead *ahead)
{
    TABLE_REMOVE(metadata->list_aheads, ahead);
    free(ahead->key);
    free(ahead->sample);
    free(ahead);
}

void list_ahead_forget(struct metadata *metadata, size_t keep)
{
    while (metadata->list_aheads && HASH_COUNT(metadata->list_aheads) > keep)
        forget(metadata, metadata->list_aheads);
}

static struct list_ahead *find(const struct metadata *metadata, const char *key, size_t length)
{
    struct list_ahead *ahead;
    HASH_FIND(hh, metadata->list_aheads, key, length, ahead);
    return ahead;
}

static const struct listing *listing_at(const struct metadata *metadata, const char *key)
{
    return index_listing(&metadata->index.ix,
                         index_writer_find(&metadata->index, key, strlen(key)));
}

static const struct record *child_at(const struct metadata *metadata, const struct listing *listing,
                                     uint32_t position)
{
    return index_record(&metadata->index.ix, listing->children[position]);
}

static bool needs_listing(const struct metadata *metadata, const struct record *record)
{
    const struct listing *listing = index_listing(&metadata->index.ix, record);
    return record_is_listable(record) && !record_is_dead(record) &&
           (!listing || !is_fresh(listing->checked, clock_wall(), metadata->listing_ttl));
}

static void count_below(const struct metadata *metadata, const struct listing *listing,
                        uint64_t *count)
{
    *count += listing ? 0 : UNLISTED_NAMES_GUESS;
    for (uint32_t i = 0; listing && i < listing->count && *count < SAMPLE_NAMES_MAX; i++) {
        const struct record *child = child_at(metadata, listing, i);
        if (record_is_listable(child))
            count_below(metadata, index_listing(&metadata->index.ix, child), count);
        else
            ++*count;
    }
}

static uint64_t pages_of(const struct list_ahead *ahead, const struct group *group)
{
    return DIV_UP((group->end - group->first) * ahead->child_size, PAGE_NAMES);
}

/* The part of a group that shares one more character with the child at `position`. A store may
 * refuse a prefix that ends within a character. */
static struct group narrow(const struct metadata *metadata, const struct listing *listing,
                           const struct group *group, uint32_t position)
{
    const struct record *child = child_at(metadata, listing, position);
    if (group->stem >= child->name_length)
        return (struct group){ position, position + 1, group->stem };
    size_t stem = group->stem + 1;
    while (stem < child->name_length && (child->text[stem] & 0xc0) == 0x80)
        stem++;
    char last[NAME_MAX + 1];
    memset(last, 0xff, sizeof last);
    memcpy(last, child->text, stem);
    const struct index *ix = &metadata->index.ix;
    uint32_t first = listing_after(ix, listing, last, stem);
    const struct record *before = first > 0 ? child_at(metadata, listing, first - 1) : NULL;
    first -= before && compare_names(before->text, before->name_length, last, stem) == 0;
    return (struct group){ first, listing_after(ix, listing, last, sizeof last), stem };
}

/* Splitting a group buys parallelism, and costs a request for each part that fills no page. */
static bool suits_one_listing(const struct metadata *metadata, const struct list_ahead *ahead,
                              const struct listing *listing, const struct group *group)
{
    uint64_t pages = pages_of(ahead, group), parts = 0, needed = 0;
    if (pages > GROUP_PAGES_MAX)
        return false;
    for (uint32_t i = group->first; i < group->end && parts <= pages; parts++)
        i = narrow(metadata, listing, group, i).end;
    if (parts == 1 || (pages > GROUP_PAGES_FEW && 2 * parts <= pages))
        return false;
    for (uint32_t i = group->first; i < group->end; i++)
        needed += needs_listing(metadata, child_at(metadata, listing, i));
    return 2 * needed >= group->end - group->first;
}

/* Starts to list the child at `position`, whose key is `key`. Returns the position after its
 * group. */
static uint32_t start_group(struct metadata *metadata, struct list_ahead *ahead,
                            const struct listing *listing, uint32_t position, struct text *key)
{
    bool is_flat = !ahead->never_flat && ufs_lists_flat(metadata->ufs) &&
                   !ufs_lists_whole_trees(metadata->ufs);
    struct group group = { 0, listing->count, 0 };
    while (is_flat && group.end - group.first > 1 &&
           !suits_one_listing(metadata, ahead, listing, &group))
        group = narrow(metadata, listing, &group, position);
    bool is_alone = !is_flat || group.end - group.first == 1;
    uint64_t pages = is_flat ? pages_of(ahead, &group) : 1;
    if (!is_flat || (is_alone && pages > ahead->credit)) {
        pages = MIN(pages, ahead->credit);
        list_dir_speculatively(metadata, key->data, (uint32_t)pages);
    } else {
        if (is_alone)
            text_add(key, "/");
        else
            text_cut(key,
                     key->length - child_at(metadata, listing, position)->name_length + group.stem);
        list_flat_start(metadata, key->data, strlen(ahead->key), 3 * pages + GROUP_PAGES_FEW);
    }
    ahead->credit -= MIN(pages, ahead->credit);
    ahead->spent += pages;
    return is_alone ? position + 1 : group.end;
}

/* Lists the directory's whole tree, unless the names that are known already would take about as
 * many requests as that saves. */
static void start_tree(struct metadata *metadata, struct list_ahead *ahead,
                       const struct listing *listing)
{
    uint64_t needed = 0, known = listing->count;
    for (uint32_t i = 0; i < listing->count; i++) {
        const struct record *child = child_at(metadata, listing, i);
        if (needs_listing(metadata, child))
            needed++;
        else if (child->kind == ENTRY_DIRECTORY)
            known += ahead->child_size;
    }
    if (known / PAGE_NAMES + 1 >= needed)
        return;
    uint64_t pages = DIV_UP(known + needed * ahead->child_size, PAGE_NAMES);
    char *prefix = xformat("%s%s", ahead->key, *ahead->key ? "/" : "");
    list_flat_start(metadata, prefix, strlen(ahead->key),
                    MIN(3 * pages + GROUP_PAGES_FEW, CREDIT_FIRST));
    free(prefix);
    ahead->never_flat = true;
}

static bool has_room(const struct metadata *metadata)
{
    return metadata->flat_list_count < FLAT_LISTS_MAX && list_dir_count(metadata) < DIR_LISTS_MAX;
}

static void advance(struct metadata *metadata, struct list_ahead *ahead)
{
    const struct listing *listing = listing_at(metadata, ahead->key);
    for (unsigned steps = 0; listing && listing->count && ahead->left && ahead->credit &&
                             has_room(metadata) && steps < CHILDREN_PER_TURN;
         steps++) {
        uint32_t position = ahead->next % listing->count;
        const struct record *child = child_at(metadata, listing, position);
        char buffer[PATH_MAX];
        struct text key = TEXT_ON(buffer);
        text_add(&key, ahead->key);
        key_add_name(&key, child);
        bool is_wanted = needs_listing(metadata, child) && key.length + 2 < sizeof buffer &&
                         !list_flat_covering(metadata, buffer) &&
                         !list_dir_is_running(metadata, buffer);
        ahead->next =
            is_wanted ? start_group(metadata, ahead, listing, position, &key) : position + 1;
        ahead->left -= MIN(ahead->next - position, ahead->left);
    }
}

static void add_credit(struct list_ahead *ahead)
{
    ahead->missed_at = clock_ms();
    ahead->credit = MIN(MAX(MAX(ahead->credit, ahead->spent), CREDIT_FIRST), CREDIT_MAX);
}

void list_ahead_note_result(struct metadata *metadata, const char *top, bool succeeded)
{
    struct list_ahead *ahead = find(metadata, top, strlen(top));
    if (!ahead)
        return;
    ahead->never_flat |= !succeeded;
    if (succeeded)
        advance(metadata, ahead);
}

static void note_miss(struct metadata *metadata, const char *key)
{
    size_t length = strlen(key), above = path_parent_length(key, length);
    struct list_ahead *ahead = find(metadata, key, above);
    if (!ahead || ahead->missed_at + LIFE_MS < clock_ms()) {
        if (ahead)
            forget(metadata, ahead);
        list_ahead_forget(metadata, LIST_AHEADS_MAX - 1);
        ahead = NEW(struct list_ahead);
        *ahead = (struct list_ahead){ xstrndup(key, above), xstrdup(key), .missed_at = clock_ms(),
                                      .began = clock_wall() };
        HASH_ADD_KEYPTR(hh, metadata->list_aheads, ahead->key, above, ahead);
        return;
    }
    const struct listing *listing = listing_at(metadata, ahead->key);
    const struct listing *sample = listing_at(metadata, ahead->sample);
    if (!listing || strcmp(key, ahead->sample) == 0)
        return;
    if (!sample) { /* a walker with many threads misses again before its first reply */
        if (!list_dir_is_running(metadata, ahead->sample)) {
            free(ahead->sample);
            ahead->sample = xstrdup(key);
        }
        return;
    }
    uint64_t size = 0;
    count_below(metadata, sample, &size);
    ahead->child_size = MAX(size, 1);
    if (!list_dir_is_running(metadata, key) || !ahead->left) {
        const char *name = key + above + (above > 0);
        ahead->next = listing_after(&metadata->index.ix, listing, name, strlen(name));
        ahead->next -= ahead->next > 0;
        ahead->left = listing->count;
    }
    const struct listing *expired = listing_at(metadata, key);
    if (expired && expired->checked >= ahead->began) /* a listing expired before the walker came */
        ahead->credit = ahead->spent = 0;
    add_credit(ahead);
    if (!ahead->never_flat && ufs_lists_whole_trees(metadata->ufs))
        start_tree(metadata, ahead, listing);
    advance(metadata, ahead);
}

bool list_ahead_note_miss(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    if (!metadata->lists_ahead || metadata->listing_ttl == 0 || metadata->is_closing ||
        metadata->manifest || !*key)
        return false;
    struct list_flat *list = list_flat_covering(metadata, key);
    if (!list) {
        note_miss(metadata, key);
        if ((list = list_flat_covering(metadata, key)))
            list_flat_wait(list, waiter);
        return list;
    }
    if (ufs_lists_whole_trees(metadata->ufs))
        list_flat_extend(list, CREDIT_FIRST);
    list_flat_wait(list, waiter);
    struct list_ahead *ahead = find(metadata, list_flat_top(list), strlen(list_flat_top(list)));
    if (ahead) {
        add_credit(ahead);
        advance(metadata, ahead);
    }
    return true;
}

void metadata_prefetch_listing(struct metadata *metadata, const char *key, size_t length,
                               uint32_t pages)
{
    char *directory = xstrndup(key, length);
    if (!list_ahead_note_miss(metadata, directory, NULL))
        list_dir_speculatively(metadata, directory, pages);
    free(directory);
}
