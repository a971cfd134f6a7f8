/* daemon/frontends/control/manifest.c: `ls --manifest`, a piece at a time. */
#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/metadata/iterator.h"
#include "daemon/metadata/manifest_lines.h"

#define PIECE_SIZE MiB

static enum task_state add_entries(struct task *task, const char *top, struct text *key,
                                   struct text *piece)
{
    struct metadata *metadata = mount_metadata(task->parts->mount);
    uint64_t count = (uint64_t)json_integer_value(json_object_get(task->request, "count"));
    struct iterator_step step;
    do {
        step = metadata_next(metadata, strlen(top), key);
        if (step.record)
            manifest_add_entry(piece, path_below(key->data, top), step.record);
        count += step.record != NULL;
    } while (step.record && piece->length < PIECE_SIZE);
    if (step.is_blocked)
        return task_fail(task, "its listing changed while the manifest was written; try again");
    if (step.record)
        json_put_text(task->reply, "after", key->data);
    else
        manifest_add_end(piece, count);
    json_put_count(task->reply, "count", count);
    json_put_text(task->reply, "text", piece->data);
    return TASK_DONE;
}

struct search {
    const char *top;
    unsigned version;
};

static void raise_version(void *context, struct record *record, const char *key)
{
    struct search *search = context;
    if (manifest_version_for(record) > search->version && path_below(key, search->top))
        search->version = manifest_version_for(record);
}

static enum task_state reply_with_piece(struct task *task)
{
    const struct mount *mount = task->parts->mount;
    const char *top = task->parts->keys.members->key;
    const struct record *directory = metadata_find(mount_metadata(mount), top, strlen(top));
    if (!directory || directory->kind != ENTRY_DIRECTORY)
        return task_fail(task, "it is not a directory; name the one that holds the dataset");

    char buffer[PATH_MAX], *after = json_take_text(json_object_get(task->request, "after"));
    struct text key = TEXT_ON(buffer);
    text_add(&key, after && path_below(after, top) ? after : top);
    size_t size = PIECE_SIZE + 2UL * MANIFEST_LINE_MAX;
    struct text piece = text_over(xmalloc(size), size);
    if (!after) {
        bool has_slash =
            mount_config(mount)->source[strlen(mount_config(mount)->source) - 1] == '/';
        struct search search = { top, 1 };
        metadata_each(mount_metadata(mount), raise_version, &search);
        manifest_add_start(
            &piece,
            PATH_OF("%s%s%s", mount_config(mount)->source, *top && !has_slash ? "/" : "", top),
            search.version);
    }
    enum task_state state = add_entries(task, top, &key, &piece);
    free(piece.data);
    free(after);
    return state;
}

enum task_state command_manifest(struct task *task)
{
    if (task->totals.failure_count > 0)
        return task_fail(task, "%s: %s", task->totals.failures[0].path,
                         task->totals.failures[0].reason);
    if (task->round == 0 && !task_take_path(task))
        return TASK_FAILED;
    metadata_put_off_pruning(mount_metadata(task->parts->mount));
    if (task->round > 0)
        return reply_with_piece(task);
    if (!json_object_get(task->request, "after"))
        task_start_walks(task);
    return TASK_GOES_ON;
}
