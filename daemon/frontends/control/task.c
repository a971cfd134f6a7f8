#include "daemon/frontends/control/task.h"

#include <stdarg.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "daemon/frontends/control/cluster_command.h"

enum {
    WORKING_EVERY_MS = CONTROL_WORKING_MS * 2 / 5, /* a tick may come up to 125 ms later */
    SHARE_EVERY_MS = 500,                          /* the requester may have thousands of nodes */
};

struct task *task_new(struct control *control, command *run, json_t *request)
{
    struct task *task = NEW(struct task);
    *task =
        (struct task){ control, control->node, run, .request = request ? request : json_null() };
    task->reply = json_object();
    task->replied_at = clock_ms();
    task->sees_writes =
        (json_object_get(request, "paths") || json_object_get(request, "path")) &&
        !text_same(json_string_value(json_object_get(request, "command")), "status");
    EACH_MOUNT(task->node, mount)
        if (task->sees_writes && mount_writer(mount))
            writer_retire(mount_writer(mount));
    DL_APPEND(control->tasks, task);
    return task;
}

bool task_knows_the_members(struct task *task)
{
    const struct cluster *cluster = node_context(task->node)->cluster;
    return !cluster || cluster_is_formed(cluster);
}

struct task *task_new_share(struct control *control, command *run, json_t *request)
{
    struct task *task = task_new(control, run, request);
    task->is_share = true;
    task->may_start = task_knows_the_members;
    return task;
}

static void task_free(struct task *task)
{
    struct part *part, *next;
    DL_FOREACH_SAFE(task->parts, part, next) {
        warmer_free(part->warmer);
        batch_clear(&part->walk.batch);
        keyset_clear(&part->walk.followed);
        keyset_clear(&part->keys);
        keyset_clear(&part->unpinned);
        mount_release(part->mount);
        free(part);
    }
    fanout_free(task->fanout);
    DL_DELETE(task->control->tasks, task);
    totals_clear(&task->totals);
    json_decref(task->request);
    json_decref(task->reply);
    free(task);
}

enum task_state task_fail(struct task *task, const char *format, ...)
{
    va_list ap;
    va_start(ap, format);
    vsnprintf(task->why.text, sizeof task->why.text, format, ap);
    va_end(ap);
    return TASK_FAILED;
}

void task_abandon(struct task *task)
{
    struct part *part;
    task->abandoned = true;
    DL_FOREACH(task->parts, part)
        part->walk.batch.stopped = true;
    fanout_free(task->fanout);
    task->fanout = NULL;
}

/* Releases `reply`. */
static void tell(struct task *task, enum task_state state, json_t *reply)
{
    static const char *const kinds[] = {
        [TASK_GOES_ON] = "working", [TASK_DONE] = "done", [TASK_FAILED] = "failed"
    };
    json_put_text(reply, "reply", kinds[state]);
    task->replied_at = clock_ms();
    if (task->tell)
        task->tell(task, reply, state != TASK_GOES_ON);
    if (state != TASK_GOES_ON)
        task->tell = NULL;
    json_decref(reply);
}

static void tell_failure(struct task *task)
{
    json_t *reply = json_object();
    json_put_text(reply, "reason", task->why.text);
    tell(task, TASK_FAILED, reply);
}

void task_give_up(struct task *task)
{
    tell_failure(task);
    task_abandon(task);
}

struct part *task_part(struct task *task, struct mount *mount)
{
    struct part *part;
    DL_SEARCH_SCALAR(task->parts, part, mount, mount);
    if (part)
        return part;
    part = NEW(struct part);
    part->task = task;
    part->mount = mount;
    part->walk.context = part;
    part->walk.batch =
        (struct batch){ mount_metadata(mount), mount_path(mount), .totals = &task->totals };
    mount_hold(mount);
    mount_note_use(mount);
    DL_APPEND(task->parts, part);
    return part;
}

static bool take(struct task *task, const json_t *value)
{
    char *path = json_take_text(value);
    const char *key;
    bool clean = path && path[0] == '/' && path_is_key(path + 1, strlen(path + 1));
    struct mount *mount = clean ? node_find_mount(task->node, path, &key) : NULL;
    if (mount)
        keyset_add(&task_part(task, mount)->keys, key);
    else if (path && path[0] == '/')
        totals_fail(&task->totals, path, "", 0,
                    clean ? "it is outside every mount; `accel status` lists them"
                          : "it is too long, or not a clean path");
    else
        task_fail(task, "a path must be a string that starts with a slash");
    free(path);
    return !task->why.text[0];
}

bool task_take_paths(struct task *task)
{
    const json_t *paths = json_object_get(task->request, "paths");
    if (!json_is_array(paths)) {
        task_fail(task, "the request has no array \"paths\"");
        return false;
    }
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!take(task, json_array_get(paths, i)))
            return false;
    return true;
}

bool task_take_path(struct task *task)
{
    if (take(task, json_object_get(task->request, "path")) && !task->parts)
        task_fail(task, "%s", task->totals.failures[0].reason);
    return task->parts != NULL;
}

static void on_settled(void *task)
{
    ((struct task *)task)->busy--;
}

void task_await_kernel(struct task *task)
{
    EACH_MOUNT(task->node, mount) {
        task->busy++;
        vfs_settle(mount_vfs(mount), on_settled, task);
    }
}

bool task_fail_if_absent(struct task *task, const struct mount *mount, const char *key)
{
    struct answer answer = metadata_answer(mount_metadata(mount), key);
    bool absent = (answer.error == -ENOENT || answer.error == -ENOTDIR) &&
                  is_fresh(answer.checked, clock_wall(), metadata_ttl(mount_metadata(mount)));
    if (absent)
        totals_fail(&task->totals, mount_path(mount), key, answer.error, NULL);
    return absent;
}

void task_start_walks(struct task *task)
{
    struct part *part;
    DL_FOREACH(task->parts, part)
        walk_start(&part->walk, &part->keys);
}

static void put_figures(json_t *object, struct task *task)
{
    const struct totals *totals = &task->totals;
    const struct part *part;
    bool listing = task->fanout && cluster_command_sum_up(task);
    uint64_t share_bytes = 0;
    DL_FOREACH(task->parts, part) {
        listing |= !batch_is_idle(&part->walk.batch);
        share_bytes += warmer_total_bytes(part->warmer);
    }
    if (task->is_share)
        json_put_count(object, "share_bytes", share_bytes);
    json_put_count(object, "files", totals->files);
    json_put_count(object, "bytes", totals->bytes);
    json_put_count(object, "done_files", totals->done_files);
    json_put_count(object, "done_bytes", totals->done_bytes);
    json_put_flag(object, "listing", listing);
    json_put_count(object, "failure_count", totals->failure_count);
}

void task_report_progress(struct task *task)
{
    json_t *reply = json_object();
    put_figures(reply, task);
    tell(task, TASK_GOES_ON, reply);
}

enum task_state task_reply_with_totals(struct task *task)
{
    put_figures(task->reply, task);
    json_t *failures = json_put_array(task->reply, "failures");
    for (uint64_t i = 0; i < totals_failures_kept(&task->totals); i++) {
        json_t *failure = json_append_object(failures);
        json_put_text(failure, "path", task->totals.failures[i].path);
        json_put_text(failure, "reason", task->totals.failures[i].reason);
    }
    return TASK_DONE;
}

/* A command sees files that were written once the index and the cache have them. */
static bool waits_for_writers(const struct task *task)
{
    EACH_MOUNT(task->node, mount)
        if (task->sees_writes && task->round == 0 && !task->abandoned && mount_writer(mount) &&
            writer_is_retiring(mount_writer(mount)))
            return true;
    return false;
}

static bool round_has_ended(struct task *task)
{
    if (waits_for_writers(task) || (task->fanout && !fanout_has_ended(task->fanout)) ||
        (task->round == 0 && !task->abandoned && task->may_start && !task->may_start(task)))
        return false;
    bool ended = task->busy == 0 &&
                 (task->abandoned || !task->after_closing || !node_is_closing(task->node));
    struct part *part;
    DL_FOREACH(task->parts, part)
        ended &= !(task->changes_pins && mount_is_saving_pins(part->mount)) &&
                 batch_is_idle(&part->walk.batch) &&
                 (!part->warmer || warmer_advance(part->warmer));
    return ended;
}

static bool has_lost_a_mount(struct task *task)
{
    const struct part *part;
    DL_FOREACH(task->parts, part)
        if (mount_state(part->mount) != MOUNT_SERVING) {
            task_fail(task, "the mount %s was removed meanwhile", mount_path(part->mount));
            return true;
        }
    return false;
}

/* Returns whether the task has ended. */
static bool advance(struct task *task)
{
    enum task_state state = TASK_GOES_ON;
    if (!task->abandoned && has_lost_a_mount(task))
        task_give_up(task);
    for (; state == TASK_GOES_ON && round_has_ended(task); task->round++)
        state = task->abandoned ? TASK_DONE : task->run(task);
    if (state == TASK_DONE)
        tell(task, state, json_incref(task->reply));
    else if (state == TASK_FAILED)
        tell_failure(task);
    else if (task->replied_at + (task->is_share ? SHARE_EVERY_MS : WORKING_EVERY_MS) <= clock_ms())
        task_report_progress(task);
    return state != TASK_GOES_ON;
}

/* A task that a command adds is reached in the same pass, and one that waited for it in the next.
 */
void control_advance(struct control *control)
{
    for (bool again = true; again;) {
        again = false;
        for (struct task *task = control->tasks, *next; task; task = next) {
            bool has_ended = advance(task);
            next = task->next;
            again |= has_ended && task->is_share;
            if (has_ended)
                task_free(task);
        }
    }
}
