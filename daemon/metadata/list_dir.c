#include "daemon/metadata/list_dir.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/keyset.h"
#include "base/path.h"
#include "daemon/metadata/children.h"
#include "daemon/metadata/learn.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/pager.h"

enum { NAMES_MAX = 100000000, WARNINGS_MAX = 20, PAUSED_MS = 10000 };

struct list_dir {
    struct metadata *metadata;
    struct pager *pager;
    uint32_t asked, age;       /* `age` is that of the oldest page */
    struct keyset invalidated; /* children that have changed since; or the directory, for all */
    bool exists;
    bool has_gap; /* a page was left out, since the directory was closed just then */
    struct ref_list children;
    struct ufs_result shadowed;      /* entries whose name the index has for a kind that wins */
    struct publication *publication; /* once all pages are in */
    struct waiter turn;
    struct waiter *waiters, *waiters_for_next, *waiters_for_page;
    UT_hash_handle hh;
    size_t length;
    char key[];
};

static uint32_t checked_by(const struct list_dir *list, bool is_invalid)
{
    return is_invalid ? CHECKED_INVALID : list->asked - list->age;
}

static bool is_invalidated(const struct list_dir *list)
{
    return list->invalidated.members != NULL;
}

static void finish(struct list_dir *list, int error, const char *why)
{
    HASH_DEL(list->metadata->dir_lists, list);
    publication_free(list->publication);
    index_writer_free_list(&list->metadata->index, &list->children);
    struct waiter *waiter, *next;
    DL_FOREACH_SAFE(list->waiters_for_next, waiter, next)
        metadata_list(list->metadata, list->key, waiter);
    struct outcome outcome = { .error = error, .why = why };
    waiters_wake(&list->waiters, &outcome);
    waiters_wake(&list->waiters_for_page, &outcome);
    pager_free(list->pager);
    keyset_clear(&list->invalidated);
    ufs_result_free(&list->shadowed);
    free(list);
}

static struct text child_key(const struct list_dir *list, char buffer[PATH_MAX], const char *name,
                             size_t length)
{
    struct text key = text_over(buffer, PATH_MAX);
    text_add(&key, list->key);
    text_add(&key, list->length ? "/" : "");
    text_add_bytes(&key, name, length);
    return key;
}

static void warn_left_out(struct list_dir *list, const char *name)
{
    if (++list->metadata->warnings <= WARNINGS_MAX)
        log_warning(
            "%s/%s%s%.300s is left out: no file can have that name or size (an empty, \".\" "
            "or \"..\" part, or one over 255 bytes); rename it in the source%s",
            list->metadata->name, list->key, list->length ? "/" : "", *name ? name : "/",
            list->metadata->warnings == WARNINGS_MAX ? "; further ones will not be reported" : "");
}

/* Makes room for the entries, and gives the directory's record, or NULL if that is closed. */
static bool prepare(struct list_dir *list, const struct ufs_result *entries,
                    struct record **directory, struct error_text *why)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < entries->entry_count; i++)
        bytes += RECORD_OVERHEAD + strlen(entries->entries[i].name) +
                 strlen(entries->entries[i].attr.tag);
    if (metadata_learn(list->metadata, list->key, &(struct ufs_attr){ .kind = ENTRY_DIRECTORY },
                       checked_by(list, is_invalidated(list)), 0, why) < 0 ||
        metadata_make_room(list->metadata, entries->entry_count, bytes, why) < 0)
        return false;
    *directory = index_writer_find(&list->metadata->index, list->key, list->length);
    *directory = record_is_listable(*directory) ? *directory : NULL;
    list->has_gap |= !*directory;
    return true;
}

static void add_child(struct list_dir *list, struct record *directory, const struct text *key,
                      const struct ufs_attr *attr)
{
    struct index_writer *index = &list->metadata->index;
    uint32_t checked =
        checked_by(list, is_invalidated(list) && keyset_cover(&list->invalidated, key->data));
    struct record *child =
        index_writer_put(index, directory, key->data, key->length, attr, checked, 0);
    APPEND(list->children.refs, list->children.count) = index_ref_of(&index->ix, child);
    if (record_is_closed(child))
        metadata_pass_on(list->metadata, key->data, key->length);
}

static bool take_page(void *context, const struct ufs_result *page, uint32_t age,
                      struct error_text *why)
{
    struct list_dir *list = context;
    list->age = MAX(list->age, age);
    list->exists |= list->length == 0 || (page->attr.kind == ENTRY_DIRECTORY && !page->error);
    if (list->metadata->manifest || list->children.count > NAMES_MAX) {
        error_set(why, 0, UNUSABLE_LISTING, PAGES_DO_NOT_END);
        return false;
    }
    if (!list->exists)
        return true;
    struct record *directory;
    if (!prepare(list, page, &directory, why))
        return false;
    if (directory && !directory->stored_time)
        index_writer_note_time(directory, attr_seconds(page->attr.mtime_ns), list->asked);
    else if (directory)
        index_writer_note_time(directory, 0, list->asked);
    for (size_t i = 0; directory && i < page->entry_count; i++) {
        const struct ufs_entry *entry = &page->entries[i];
        char buffer[PATH_MAX];
        size_t length = strlen(entry->name);
        struct text key = child_key(list, buffer, entry->name, length);
        if (key.overflow || !path_name_is_valid(entry->name, length) ||
            entry->attr.size > OBJECT_SIZE_MAX) {
            warn_left_out(list, entry->name);
            continue;
        }
        const struct record *old = index_writer_find(&list->metadata->index, buffer, key.length);
        if (record_wins_over(old, &entry->attr))
            APPEND(list->shadowed.entries, list->shadowed.entry_count) =
                (struct ufs_entry){ xstrdup(entry->name), entry->attr };
        else
            add_child(list, directory, &key, &entry->attr);
    }
    return true;
}

/* Where a name is of two kinds, the lesser gets it only if the other is gone. The children must be
 * sorted. */
static bool take_shadowed(struct list_dir *list, struct error_text *why)
{
    struct index_writer *index = &list->metadata->index;
    size_t kept = 0;
    for (size_t i = 0; i < list->shadowed.entry_count; i++) {
        struct ufs_entry entry = list->shadowed.entries[i];
        char buffer[PATH_MAX];
        struct text key = child_key(list, buffer, entry.name, strlen(entry.name));
        const struct record *old = index_writer_find(index, buffer, key.length);
        if (old && children_have(&index->ix, list->children.refs, list->children.count, old))
            free(entry.name);
        else
            list->shadowed.entries[kept++] = entry;
    }
    list->shadowed.entry_count = kept;
    if (kept == 0)
        return true;
    publication_free(list->publication);
    list->publication = publication_new(index, list->key, &list->children);
    struct record *directory;
    if (!prepare(list, &list->shadowed, &directory, why))
        return false;
    for (size_t i = 0; directory && i < kept; i++) {
        const struct ufs_entry *entry = &list->shadowed.entries[i];
        char buffer[PATH_MAX];
        struct text key = child_key(list, buffer, entry->name, strlen(entry->name));
        add_child(list, directory, &key, &entry->attr);
    }
    ufs_result_free(&list->shadowed);
    return true;
}

static int publish(struct list_dir *list, struct error_text *why)
{
    if (list->shadowed.entry_count > 0 && !publication_sort(list->publication))
        return -EINPROGRESS;
    if (!take_shadowed(list, why))
        return -EIO;
    int err = publication_advance(list->publication, checked_by(list, is_invalidated(list)));
    return err == -EINPROGRESS ? err : metadata_explain_room(list->metadata, err, why);
}

static void on_turn(struct waiter *turn, const struct outcome *outcome UNUSED)
{
    struct list_dir *list = CONTAINER_OF(turn, struct list_dir, turn);
    struct error_text why;
    int err = list->metadata->manifest || list->has_gap ? 0 : publish(list, &why);
    if (err != -EINPROGRESS)
        finish(list, err, err ? why.text : NULL);
    else if (list->metadata->is_closing)
        finish(list, -ECANCELED, NULL);
    else
        turns_wait(list->metadata->turns, turn);
}

static void remove_directory(const struct list_dir *list)
{
    struct index_writer *index = &list->metadata->index;
    struct record *gone = index_writer_find(index, list->key, list->length);
    if (!gone || gone->kind != ENTRY_DIRECTORY)
        return;
    struct listing *above = index_listing(&index->ix, index_record(&index->ix, gone->parent));
    if (above && is_invalidated(list))
        above->checked = CHECKED_INVALID;
    index_writer_remove(index, gone);
}

static void on_going_on(void *context)
{
    struct list_dir *list = context;
    waiters_wake(&list->waiters_for_page, &(struct outcome){ 0 });
}

static void on_ended(void *context, const struct outcome *outcome)
{
    struct list_dir *list = context;
    if (list->metadata->manifest) {
        finish(list, 0, NULL);
    } else if (outcome->error) {
        finish(list, outcome->error, outcome->why);
    } else if (list->exists) {
        list->publication = publication_new(&list->metadata->index, list->key, &list->children);
        list->turn.wake = on_turn;
        on_turn(&list->turn, outcome);
    } else {
        remove_directory(list);
        finish(list, 0, NULL);
    }
}

static bool is_paused(const struct list_dir *list)
{
    return pager_paused_at(list->pager) != 0;
}

static struct list_dir *find(const struct metadata *metadata, const char *key)
{
    struct list_dir *list;
    HASH_FIND(hh, metadata->dir_lists, key, strlen(key), list);
    return list;
}

bool list_dir_is_running(const struct metadata *metadata, const char *key)
{
    const struct list_dir *list = find(metadata, key);
    return list && !is_paused(list);
}

uint32_t list_dir_oldest(const struct metadata *metadata)
{
    return metadata->dir_lists ? metadata->dir_lists->asked : UINT32_MAX;
}

unsigned list_dir_count(const struct metadata *metadata)
{
    return HASH_COUNT(metadata->dir_lists);
}

unsigned list_dir_running_count(const struct metadata *metadata)
{
    unsigned count = 0;
    for (const struct list_dir *list = metadata->dir_lists; list; list = list->hh.next)
        count += !is_paused(list);
    return count;
}

static void list_pages(struct metadata *metadata, const char *key, uint32_t pages,
                       struct waiter *waiter)
{
    static const struct pager_hooks hooks = { take_page, on_going_on, on_ended };
    struct list_dir *list = find(metadata, key);
    if (!list) {
        size_t length = strlen(key);
        list = xzalloc(sizeof *list + length + 1);
        memcpy(list->key, key, length + 1);
        list->length = length;
        list->metadata = metadata;
        list->asked = clock_wall();
        list->pager = pager_new(metadata, list->key, &hooks, list);
        HASH_ADD_KEYPTR(hh, metadata->dir_lists, list->key, length, list);
        DL_APPEND(metadata->index.lists, &list->children);
    }
    if (waiter)
        pager_hurry(list->pager);
    pager_allow(list->pager, pages);
    waiters_add(is_invalidated(list) ? &list->waiters_for_next : &list->waiters, waiter);
}

void metadata_list(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    list_pages(metadata, key, ALL_PAGES, waiter);
}

void list_dir_speculatively(struct metadata *metadata, const char *key, uint32_t pages)
{
    if (metadata->lists_ahead && !metadata->manifest && !metadata->is_closing)
        list_pages(metadata, key, pages, NULL);
}

void list_dir_page(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    list_pages(metadata, key, 1, NULL);
    struct list_dir *list = find(metadata, key);
    pager_hurry(list->pager);
    waiters_add(&list->waiters_for_page, waiter);
}

void metadata_list_anew(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    list_flat_abandon_all(metadata);
    if (metadata->peers)
        metadata->relay->outdate(metadata->peers, key);
    struct list_dir *list = find(metadata, key);
    if (list && !is_paused(list)) {
        waiters_add(&list->waiters_for_next, waiter);
        metadata_list(metadata, key, NULL);
        return;
    }
    if (list)
        finish(list, 0, NULL);
    metadata_list(metadata, key, waiter);
}

void list_dir_invalidate(struct metadata *metadata, const char *key, bool is_tree)
{
    for (struct list_dir *list = metadata->dir_lists; list; list = list->hh.next) {
        const char *rest = path_below(key, list->key);
        if (rest && *rest) {
            char *child = xstrndup(key, (size_t)(rest - key) + strcspn(rest, "/"));
            keyset_add(&list->invalidated, child);
            free(child);
        } else if (rest || (is_tree && path_below(list->key, key))) {
            keyset_add(&list->invalidated, list->key);
        }
    }
}

void list_dir_tick(struct metadata *metadata)
{
    struct list_dir *list, *next;
    HASH_ITER(hh, metadata->dir_lists, list, next)
        if (is_paused(list) &&
            (metadata->is_closing || pager_paused_at(list->pager) + PAUSED_MS <= clock_ms()))
            finish(list, 0, NULL);
        else
            metadata_note_use(metadata, list->key);
}
