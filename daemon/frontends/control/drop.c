/* daemon/frontends/control/drop.c: `free` drops bytes, and `refresh` drops names that are out of
 * date.
 */
#include "daemon/frontends/control/commands.h"
#include "daemon/metadata/refresh.h"
#include "daemon/node/report/usage.h"

static bool may_be_freed(void *context, const char *key)
{
    const struct part *part = context;
    return keyset_cover(&part->keys, key) &&
           dataset_pin_scope(mount_dataset(part->mount), key) != PIN_ALL;
}

static bool is_named(void *context, const char *key)
{
    return keyset_cover(&((const struct part *)context)->keys, key);
}

static struct usage count_part(struct task *task, const struct part *part)
{
    struct usage usage = usage_of_keys(part->mount, &part->keys);
    task->totals.done_files = task->totals.files += usage.files;
    task->totals.bytes += usage.total_bytes;
    return usage;
}

static void on_discarded(void *context, uint64_t bytes)
{
    struct task *task = ((struct part *)context)->task;
    task->totals.done_bytes += bytes;
    task->busy--;
}

/* Returns the bytes that stay because they are pinned. */
static uint64_t free_part(struct task *task, struct part *part)
{
    struct writer *writer = mount_writer(part->mount);
    KEYSET_EACH(&part->keys, member)
        if (!writer || !writer_knows(writer, member->key))
            task_fail_if_absent(task, part->mount, member->key);
    if (writer && !task->is_share) { /* what this drops exists nowhere else */
        task->busy++;
        writer_discard(writer, is_named, on_discarded, part);
    }
    struct usage usage = count_part(task, part);
    task->totals.done_bytes += usage.cached_bytes - usage.pinned_bytes;
    volume_drop_where(metadata_volume(mount_metadata(part->mount)), may_be_freed, part);
    struct metadata *closed = metadata_closed(mount_metadata(part->mount));
    if (closed)
        volume_drop_where(metadata_volume(closed), may_be_freed, part);
    fetch_forget(dataset_fetcher(mount_dataset(part->mount)), may_be_freed, part);
    return usage.pinned_bytes;
}

enum task_state command_free(struct task *task)
{
    if (task->round > 0)
        return task_reply_with_totals(task);
    if (!task_take_paths(task))
        return TASK_FAILED;
    uint64_t kept_bytes = 0;
    for (struct part *part = task->parts; part; part = part->next)
        kept_bytes += free_part(task, part);
    json_put_count(task->reply, "kept_bytes", kept_bytes);
    return TASK_GOES_ON;
}

static void on_announced(struct waiter *waiter, const struct outcome *outcome UNUSED)
{
    CONTAINER_OF(waiter, struct part, announcement)->task->busy--;
}

/* With `cluster` every node refreshes, and there is nobody to tell. */
static void announce(struct task *task, struct part *part)
{
    struct peer_group *peers = metadata_peers(mount_metadata(part->mount));
    if (!peers || task->is_share)
        return;
    KEYSET_EACH(&part->keys, member)
        peer_group_notify(peers, member->key, INVALIDATE_TREE);
    part->announcement.wake = on_announced;
    task->busy++;
    peer_group_await(peers, &part->announcement);
}

enum task_state command_refresh(struct task *task)
{
    if (task->round == 0 && !task_take_paths(task))
        return TASK_FAILED;
    struct part *part;
    DL_FOREACH(task->parts, part) {
        bool is_frozen = metadata_has_manifest(mount_metadata(part->mount));
        if (task->round == 0) {
            announce(task, part);
            dataset_read_manifest(mount_dataset(part->mount));
            refresh_look_up(&part->walk.batch, &part->keys);
        } else if (task->round == 1 && !is_frozen) {
            refresh_list(&part->walk.batch, &part->keys);
        } else if (task->round == 2) {
            if (!is_frozen)
                refresh_remove_unlisted(&part->walk.batch);
            task->totals.done_bytes += count_part(task, part).total_bytes;
        }
    }
    if (task->round == 2)
        task_await_kernel(task);
    return task->round < 3 ? TASK_GOES_ON : task_reply_with_totals(task);
}
