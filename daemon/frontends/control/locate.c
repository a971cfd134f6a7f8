/* daemon/frontends/control/locate.c: `locate`. No node asks a source. */
#include "base/alloc.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/frontends/control/fanout.h"
#include "daemon/node/report/usage.h"

static bool take_paths(struct task *task)
{
    if (json_array_size(json_object_get(task->request, "paths")) <= CONTROL_LOCATE_MAX)
        return task_take_paths(task);
    task_fail(task, "more than %d paths; ask for fewer at once", CONTROL_LOCATE_MAX);
    return false;
}

/* The bytes of whole blocks that are cached in each `span` bytes of a file. */
static void put_spans(json_t *entry, const struct index *ix, struct record *file, uint64_t span)
{
    uint64_t count = file->size / span + (file->size % span != 0);
    if (count == 0 || count > CONTROL_SPANS_MAX)
        return;
    uint64_t *bytes = xzalloc(count * sizeof *bytes);
    FOR_EACH_BLOCK_SLOT(ix, file, block, slot)
        if (block_addr_is_cached(slot->addr))
            bytes[block * BLOCK_SIZE / span] += block_length(file->size, block);
    json_t *spans = json_put_array(entry, "spans");
    for (uint64_t i = 0; i < count; i++)
        json_array_append_new(spans, json_integer((json_int_t)bytes[i]));
    free(bytes);
}

static void put_holdings(json_t *entries, const struct part *part, uint64_t span)
{
    const char *keys[CONTROL_LOCATE_MAX] = { 0 };
    struct usage usages[CONTROL_LOCATE_MAX];
    size_t count = 0;
    KEYSET_EACH(&part->keys, member)
        if (*member->key)
            keys[count++] = member->key;
    usage_of_each(part->mount, keys, count, usages);
    if (keyset_has(&part->keys, "", 0)) { /* it needs no pass over the index */
        keys[count] = "";
        usages[count++] = usage_of_mount(part->mount);
    }
    for (size_t i = 0; i < count; i++) {
        struct record *record =
            metadata_find(mount_metadata(part->mount), keys[i], strlen(keys[i]));
        if (!record || record->kind == ENTRY_ABSENT)
            continue;
        json_t *entry = json_append_object(entries);
        json_put_text(entry, "path", mount_path_of(part->mount, keys[i]).text);
        usage_put(entry, &usages[i]);
        if (span && record->kind == ENTRY_FILE)
            put_spans(entry, metadata_index(mount_metadata(part->mount)), record, span);
    }
}

enum task_state share_of_locate(struct task *task)
{
    if (!take_paths(task))
        return TASK_FAILED;
    json_t *entries = json_put_array(task->reply, "entries");
    const struct part *part;
    DL_FOREACH(task->parts, part)
        put_holdings(entries, part, json_take_count(task->request, "span"));
    return TASK_DONE;
}

struct holding {
    const struct node_run *run;
    const json_t *entry;
};

/* The most bytes first, and then in the order of the members. */
static int compare_holdings(const void *a, const void *b)
{
    const struct holding *x = a, *y = b;
    uint64_t m = json_take_count(x->entry, "cached_bytes");
    uint64_t n = json_take_count(y->entry, "cached_bytes");
    return m != n ? (m < n) - (m > n) : (x->run > y->run) - (x->run < y->run);
}

static bool is_complete(const json_t *entry)
{
    return json_is_true(json_object_get(entry, "complete"));
}

static bool knows_more(const json_t *entry, const json_t *than)
{
    if (is_complete(entry) != is_complete(than))
        return is_complete(entry);
    return json_take_count(entry, "total_bytes") >= json_take_count(than, "total_bytes");
}

static void put_holder(json_t *object, const struct holding *holding)
{
    json_put_text(object, "name", holding->run->name);
    json_put_flag(object, "self", holding->run->is_self);
    json_put_count(object, "cached_bytes", json_take_count(holding->entry, "cached_bytes"));
    json_put_count(object, "pinned_bytes", json_take_count(holding->entry, "pinned_bytes"));
}

static void put_location(struct task *task, const struct mount *mount, const char *key)
{
    json_t *location = json_object();
    json_put_text(location, "path", mount_path_of(mount, key).text);
    struct holding *holdings = xzalloc(task->fanout->count * sizeof *holdings);
    size_t count = 0;
    const json_t *best = NULL;
    FANOUT_EACH(task->fanout, run) {
        const json_t *entry = fanout_entry(run, mount, key);
        if (entry && knows_more(entry, best))
            best = entry;
        if (json_take_count(entry, "cached_bytes") > 0)
            holdings[count++] = (struct holding){ run, entry };
    }
    json_put_count(location, "files", json_take_count(best, "files"));
    json_put_count(location, "total_bytes", json_take_count(best, "total_bytes"));
    json_put_flag(location, "complete", is_complete(best));
    qsort(holdings, count, sizeof *holdings, compare_holdings);
    json_t *nodes = json_put_array(location, "nodes");
    for (size_t i = 0; i < count; i++)
        put_holder(json_append_object(nodes), &holdings[i]);
    if (best || !task_fail_if_absent(task, mount, key))
        json_array_append(json_object_get(task->reply, "paths"), location);
    json_decref(location);
    free(holdings);
}

enum task_state command_locate(struct task *task)
{
    if (task->round == 0) {
        if (!take_paths(task))
            return TASK_FAILED;
        bool is_local = json_is_true(json_object_get(task->request, "local"));
        fanout_start(task, json_pack("{ss}", "command", "locate"),
                     is_local ? REACH_SELF : REACH_ALL);
        return TASK_GOES_ON;
    }
    json_put_array(task->reply, "paths");
    const struct part *part;
    DL_FOREACH(task->parts, part)
        KEYSET_EACH(&part->keys, member)
            put_location(task, part->mount, member->key);
    fanout_put_nodes(task->reply, task->fanout);
    return task_reply_with_totals(task);
}
