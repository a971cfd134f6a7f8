/* daemon/frontends/control/inspect.c: `du` and `ls`. */
#include "base/alloc.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/node/report/usage.h"

/* Keys of one mount, for one reply. */
struct page {
    char *keys[CONTROL_ENTRIES_MAX];
    size_t count;
};

static void put_entries(json_t *entries, const struct mount *mount, struct page *page)
{
    struct usage *usages = xzalloc(page->count * sizeof *usages);
    usage_of_each(mount, (const char *const *)page->keys, page->count, usages);
    for (size_t i = 0; i < page->count; i++) {
        const char *key = page->keys[i];
        const struct record *record = metadata_find(mount_metadata(mount), key, strlen(key));
        if (record && record->kind != ENTRY_ABSENT) {
            json_t *entry = json_append_object(entries);
            json_put_text(entry, "path", mount_path_of(mount, key).text);
            json_put_text(entry, "kind",
                          record->kind == ENTRY_FILE   ? "file"
                          : record->kind == ENTRY_LINK ? "link"
                                                       : "directory");
            json_put_flag(entry, "pinned",
                          dataset_pin_scope(mount_dataset(mount), key) != PIN_NONE);
            usage_put(entry, &usages[i]);
        }
        free(page->keys[i]);
    }
    free(usages);
}

enum task_state command_du(struct task *task)
{
    if (task->round == 0) {
        if (json_array_size(json_object_get(task->request, "paths")) > CONTROL_ENTRIES_MAX)
            return task_fail(task, "more than %d paths; ask for fewer at once",
                             CONTROL_ENTRIES_MAX);
        if (!task_take_paths(task))
            return TASK_FAILED;
        task_start_walks(task);
        return TASK_GOES_ON;
    }
    json_t *entries = json_put_array(task->reply, "entries");
    const struct part *part;
    DL_FOREACH(task->parts, part) {
        struct page page = { .count = 0 };
        KEYSET_EACH(&part->keys, member)
            if (!keyset_has(&part->walk.batch.failed, member->key, strlen(member->key)))
                page.keys[page.count++] = xstrdup(member->key);
        put_entries(entries, part->mount, &page);
    }
    task->totals.done_files = task->totals.files;
    task->totals.done_bytes = task->totals.bytes;
    return task_reply_with_totals(task);
}

static bool none(void *context UNUSED, const char *key UNUSED)
{
    return false;
}

/* Returns whether more follow. */
static bool fill_page(const struct index *ix, const struct listing *listing, const char *directory,
                      const char *after, struct page *page)
{
    for (uint32_t i = listing_after(ix, listing, after, strlen(after)); i < listing->count; i++) {
        const struct record *child = index_record(ix, listing->children[i]);
        if (record_is_dead(child))
            continue;
        if (page->count == CONTROL_ENTRIES_MAX)
            return true;
        page->keys[page->count++] = xformat("%s%s%.*s", directory, *directory ? "/" : "",
                                            (int)child->name_length, child->text);
    }
    return false;
}

static enum task_state reply_with_page(struct task *task)
{
    const struct mount *mount = task->parts->mount;
    const struct metadata *metadata = mount_metadata(mount);
    const char *key = task->parts->keys.members->key;
    const struct listing *listing =
        index_listing(metadata_index(metadata), metadata_find(metadata, key, strlen(key)));
    char *after = json_take_text(json_object_get(task->request, "after"));
    struct page page = { .count = 0 };
    if (!listing)
        page.keys[page.count++] = xstrdup(key);
    bool more =
        listing && fill_page(metadata_index(metadata), listing, key, after ? after : "", &page);
    free(after);
    put_entries(json_put_array(task->reply, "entries"), mount, &page);
    json_put_flag(task->reply, "more", more);
    return TASK_DONE;
}

enum task_state command_ls(struct task *task)
{
    if (task->totals.failure_count > 0)
        return task_fail(task, "%s", task->totals.failures[0].reason);
    if (task->round > 0)
        return reply_with_page(task);
    if (!task_take_path(task))
        return TASK_FAILED;
    /* A later page comes from the listing that the first one came from. */
    task->parts->walk.enters = none;
    if (json_object_get(task->request, "after"))
        metadata_put_off_pruning(mount_metadata(task->parts->mount));
    if (!json_object_get(task->request, "after"))
        task_start_walks(task);
    return TASK_GOES_ON;
}
