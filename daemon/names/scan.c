/* daemon/names/scan.c: lists one directory of the source, page by page, into the index. Each name
 * can be found as soon as its page is in; the listing itself is published at the end. */
#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "daemon/names/names.h"

enum { NAMES_MAX = 100000000, EMPTY_PAGES_MAX = 10000, WARNINGS_MAX = 20 };

struct scan {
    struct names *names;
    struct ufs_op op;
    uint32_t asked;
    bool exists;
    struct ref_list children;
    struct ufs_result shadowed; /* files whose name the index has as a directory */
    char *cursor, *landmark;    /* an earlier cursor, to notice a circle */
    uint64_t pages, empty_pages;
    struct waiter *waiters, *waiters_for_next;
    UT_hash_handle hh;
    size_t length;
    char key[];
};

static void finish(struct scan *scan, int error, const char *why)
{
    HASH_DEL(scan->names->scans, scan);
    DL_DELETE(scan->names->catalog.lists, &scan->children);
    struct waiter *waiter, *next;
    DL_FOREACH_SAFE(scan->waiters_for_next, waiter, next)
        names_list(scan->names, scan->key, waiter);
    waiters_wake(&scan->waiters, &(struct outcome){ .error = error, .why = why });
    ufs_result_free(&scan->op.result);
    ufs_result_free(&scan->shadowed);
    free(scan->children.refs);
    free(scan->cursor);
    free(scan->landmark);
    free(scan);
}

static struct text child_key(const struct scan *scan, char buffer[PATH_MAX], const char *name,
                             size_t length)
{
    struct text key = text_over(buffer, PATH_MAX);
    text_add(&key, scan->key);
    text_add(&key, scan->length ? "/" : "");
    text_add_bytes(&key, name, length);
    return key;
}

static void warn_left_out(struct scan *scan, const char *name)
{
    if (++scan->names->warnings <= WARNINGS_MAX)
        log_warning(
            "%s/%s%s%.300s is left out: no file can have that name or size (an empty, \".\" "
            "or \"..\" part, or one over 255 bytes); rename it in the source%s",
            scan->names->mount_path, scan->key, scan->length ? "/" : "", *name ? name : "/",
            scan->names->warnings == WARNINGS_MAX ? "; further ones will not be reported" : "");
}

/* Makes room for the entries, and returns the directory's record. */
static struct record *prepare(struct scan *scan, const struct ufs_result *entries,
                              uint64_t more_bytes, struct problem *why)
{
    uint64_t bytes = more_bytes;
    for (size_t i = 0; i < entries->entry_count; i++)
        bytes += sizeof(struct record) + strlen(entries->entries[i].name) +
                 strlen(entries->entries[i].attr.tag) + 8;
    if (names_learn(scan->names, scan->key, &(struct ufs_attr){ .is_directory = true }, scan->asked,
                    0, why) < 0 ||
        names_make_room(scan->names, entries->entry_count, bytes, why) < 0)
        return NULL;
    return catalog_find(&scan->names->catalog, scan->key, scan->length);
}

static void add_child(struct scan *scan, struct record *directory, const struct text *key,
                      const struct ufs_attr *attr)
{
    struct catalog *catalog = &scan->names->catalog;
    struct record *child =
        catalog_put(catalog, directory, key->data, key->length, attr, scan->asked, 0);
    APPEND(scan->children.refs, scan->children.count) = index_ref_of(&catalog->ix, child);
}

static bool take_page(struct scan *scan, struct ufs_result *page, struct problem *why)
{
    struct record *directory = prepare(scan, page, 0, why);
    for (size_t i = 0; directory && i < page->entry_count; i++) {
        struct ufs_entry *entry = &page->entries[i];
        char buffer[PATH_MAX];
        size_t length = strlen(entry->name);
        struct text key = child_key(scan, buffer, entry->name, length);
        if (key.overflow || !path_name_is_valid(entry->name, length) ||
            entry->attr.size > OBJECT_SIZE_MAX) {
            warn_left_out(scan, entry->name);
            continue;
        }
        const struct record *old = catalog_find(&scan->names->catalog, buffer, key.length);
        if (old && old->kind == ENTRY_DIRECTORY && !entry->attr.is_directory) {
            APPEND(scan->shadowed.entries, scan->shadowed.entry_count) = *entry;
            entry->name = NULL;
        } else {
            add_child(scan, directory, &key, &entry->attr);
        }
    }
    return directory != NULL;
}

static int compare_refs(const void *a, const void *b, void *ix)
{
    const struct record *x = index_record(ix, *(const index_ref *)a),
                        *y = index_record(ix, *(const index_ref *)b);
    return compare_names(x->text, x->name_length, y->text, y->name_length);
}

/* Leaves one live record for each name, in order. */
static void sort_children(struct scan *scan)
{
    struct catalog *catalog = &scan->names->catalog;
    struct ref_list *list = &scan->children;
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        const struct record *child = index_record(&catalog->ix, list->refs[i]);
        char buffer[PATH_MAX];
        if (child && record_is_dead(child))
            child = catalog_find(catalog, buffer,
                                 child_key(scan, buffer, child->text, child->name_length).length);
        if (child && child->kind != ENTRY_ABSENT)
            list->refs[kept++] = index_ref_of(&catalog->ix, child);
    }
    if (kept > 1)
        qsort_r(list->refs, kept, sizeof *list->refs, compare_refs, &catalog->ix);
    list->count = 0;
    for (size_t i = 0; i < kept; i++)
        if (i == 0 || list->refs[i] != list->refs[i - 1])
            list->refs[list->count++] = list->refs[i];
}

static bool was_listed(const struct scan *scan, size_t count, const struct record *record)
{
    struct index *ix = &scan->names->catalog.ix;
    index_ref ref = index_ref_of(ix, record);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_refs(&scan->children.refs[middle], &ref, ix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && scan->children.refs[low] == ref;
}

static bool publish(struct scan *scan, struct problem *why)
{
    struct catalog *catalog = &scan->names->catalog;
    struct record *directory =
        prepare(scan, &scan->shadowed,
                listing_size(scan->children.count + scan->shadowed.entry_count), why);
    if (!directory)
        return false;
    sort_children(scan);

    /* Where a name is both, the directory wins: a file gets it only if the directory is gone. */
    size_t sorted = scan->children.count;
    for (size_t i = 0; i < scan->shadowed.entry_count; i++) {
        const struct ufs_entry *entry = &scan->shadowed.entries[i];
        char buffer[PATH_MAX];
        struct text key = child_key(scan, buffer, entry->name, strlen(entry->name));
        const struct record *old = catalog_find(catalog, buffer, key.length);
        if (!old || !was_listed(scan, sorted, old))
            add_child(scan, directory, &key, &entry->attr);
    }
    if (scan->children.count > sorted)
        sort_children(scan);

    const struct listing *old = index_listing(&catalog->ix, directory);
    catalog_set_listing(catalog, directory, scan->children.refs, scan->children.count, scan->asked);
    for (uint32_t i = 0; old && old != index_listing(&catalog->ix, directory) && i < old->count;
         i++) {
        struct record *child = index_record(&catalog->ix, old->children[i]);
        if (!record_is_dead(child) && !was_listed(scan, scan->children.count, child))
            catalog_remove(catalog, child);
    }
    return true;
}

/* Returns what is wrong with the source's paging, or NULL. */
static const char *follow_cursor(struct scan *scan, struct ufs_result *page)
{
    scan->empty_pages = page->entry_count ? 0 : scan->empty_pages + 1;
    if (scan->landmark && strcmp(scan->landmark, page->cursor) == 0)
        return "its pages go round in a circle";
    if (scan->empty_pages > EMPTY_PAGES_MAX || scan->children.count > NAMES_MAX)
        return "its pages do not end";
    free(scan->cursor);
    scan->op.request.cursor = scan->cursor = xstrdup(page->cursor);
    scan->pages++;
    if ((scan->pages & (scan->pages - 1)) == 0) {
        free(scan->landmark);
        scan->landmark = xstrdup(page->cursor);
    }
    return NULL;
}

static void on_page(struct ufs_op *op)
{
    struct scan *scan = CONTAINER_OF(op, struct scan, op);
    struct ufs_result *page = &op->result;
    struct problem why;
    const char *flaw;
    scan->exists |= scan->length == 0 || (page->attr.is_directory && !page->error);
    if (page->error && page->error != -ENOENT) {
        finish(scan, page->error, page->why);
    } else if (scan->exists && !take_page(scan, page, &why)) {
        finish(scan, -EIO, why.text);
    } else if (page->cursor && (flaw = follow_cursor(scan, page))) {
        problem_set(&why, 0, "the source's listing cannot be used: %s; check the server", flaw);
        finish(scan, -EIO, why.text);
    } else if (page->cursor) {
        ufs_result_free(page);
        ufs_submit(scan->names->ufs, op);
    } else if (scan->exists) {
        bool published = publish(scan, &why);
        finish(scan, published ? 0 : -EIO, published ? NULL : why.text);
    } else {
        struct record *gone = catalog_find(&scan->names->catalog, scan->key, scan->length);
        if (gone && gone->kind == ENTRY_DIRECTORY)
            catalog_remove(&scan->names->catalog, gone);
        finish(scan, 0, NULL);
    }
}

void names_list(struct names *names, const char *key, struct waiter *waiter)
{
    size_t length = strlen(key);
    struct scan *scan;
    HASH_FIND(hh, names->scans, key, length, scan);
    if (!scan) {
        scan = xzalloc(sizeof *scan + length + 1);
        memcpy(scan->key, key, length + 1);
        scan->length = length;
        scan->names = names;
        scan->asked = clock_wall();
        scan->op = (struct ufs_op){ .request = { .verb = UFS_LIST, .key = scan->key },
                                    .background = !waiter,
                                    .done = on_page };
        HASH_ADD_KEYPTR(hh, names->scans, scan->key, length, scan);
        DL_APPEND(names->catalog.lists, &scan->children);
        ufs_submit(names->ufs, &scan->op);
    } else if (waiter) {
        ufs_hurry(&scan->op);
    }
    waiters_add(&scan->waiters, waiter);
}

void names_list_anew(struct names *names, const char *key, struct waiter *waiter)
{
    struct scan *scan;
    HASH_FIND(hh, names->scans, key, strlen(key), scan);
    if (scan)
        waiters_add(&scan->waiters_for_next, waiter);
    else
        names_list(names, key, waiter);
}
