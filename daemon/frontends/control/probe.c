/* daemon/frontends/control/probe.c: `probe` asks a source, past the cache, whether it can be listed
 * and read. It goes down the first directories until it finds a file. If the mount changes its
 * source, it then stores an empty object there, and removes it again. */
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/control/commands.h"
#include "ufs/change.h"

enum { DEPTH_MAX = 8 };

struct probe {
    struct task *task;
    struct ufs_op op;
    struct ufs_change change;
    unsigned depth;
    char key[PATH_MAX];
};

/* A file with bytes in it, or else a directory. */
static const struct ufs_entry *choose(const struct ufs_result *page)
{
    const struct ufs_entry *directory = NULL;
    for (size_t i = 0; i < page->entry_count; i++) {
        const struct ufs_entry *entry = &page->entries[i];
        if (!path_name_is_valid(entry->name, strlen(entry->name)))
            continue;
        if (entry->attr.kind != ENTRY_DIRECTORY && entry->attr.kind != ENTRY_LINK &&
            entry->attr.size > 0)
            return entry;
        if (entry->attr.kind == ENTRY_DIRECTORY && !directory)
            directory = entry;
    }
    return directory;
}

static struct ufs *ufs_of(const struct task *task)
{
    return metadata_ufs(mount_metadata(task->parts->mount));
}

static void finish(struct probe *probe)
{
    json_put_text(probe->task->reply, "identity", ufs_identity(ufs_of(probe->task)));
    probe->task->busy--;
    free(probe);
}

static void on_changed(struct ufs_change *change)
{
    struct probe *probe = CONTAINER_OF(change, struct probe, change);
    bool has_stored = change->kind == UFS_STORE && change->result.error == 0;
    if (change->result.error < 0)
        json_put_text(probe->task->reply,
                      change->kind == UFS_STORE ? "write_problem" : "removal_problem",
                      change->result.why ?: strerror(-change->result.error));
    if (change->kind == UFS_STORE)
        close(change->fd);
    ufs_result_free(&change->result);
    if (!has_stored) {
        finish(probe);
        return;
    }
    *change = (struct ufs_change){ UFS_REMOVE, probe->key, .id = random_id(), .done = on_changed };
    ufs_change_submit(ufs_of(probe->task), change);
}

static void ignore_session(struct ufs_change *change UNUSED, const char *session UNUSED)
{
}

static void try_writing(struct probe *probe)
{
    const struct policy_mount *config = mount_config(probe->task->parts->mount);
    if (!config || !policy_changes_source(config) ||
        json_object_get(probe->task->reply, "problem")) {
        finish(probe);
        return;
    }
    snprintf(probe->key, sizeof probe->key, ".accel-doctor-%016" PRIx64, random_id());
    json_put_text(probe->task->reply, "written", probe->key);
    probe->change =
        (struct ufs_change){ UFS_STORE,         probe->key,
                             .id = random_id(), .fd = memfd_create("accel-probe", MFD_CLOEXEC),
                             .mode = 0600,      .note_session = ignore_session,
                             .done = on_changed };
    ufs_change_submit(ufs_of(probe->task), &probe->change);
}

static void on_answer(struct ufs_op *op)
{
    struct probe *probe = CONTAINER_OF(op, struct probe, op);
    struct task *task = probe->task;
    if (op->result.why)
        json_put_text(task->reply, "problem", op->result.why);
    else if (probe->depth == 0)
        json_put_flag(task->reply, "empty", op->result.entry_count == 0);
    const struct ufs_entry *next = probe->depth++ < DEPTH_MAX ? choose(&op->result) : NULL;
    if (next) {
        size_t length = strlen(probe->key);
        snprintf(probe->key + length, sizeof probe->key - length, "%s%s", length ? "/" : "",
                 next->name);
        op->request.verb = next->attr.kind == ENTRY_DIRECTORY ? UFS_LIST : UFS_READ;
    }
    ufs_result_free(&op->result);
    if (next)
        ufs_submit(ufs_of(task), op);
    else
        try_writing(probe);
}

enum task_state command_probe(struct task *task)
{
    if (task->round > 0)
        return TASK_DONE;
    if (!task_take_path(task))
        return TASK_FAILED;
    json_put_flag(task->reply, "empty", false);
    struct probe *probe = NEW(struct probe);
    probe->task = task;
    probe->op = (struct ufs_op){ .request = { .verb = UFS_LIST, .key = probe->key, .length = 1 },
                                 .done = on_answer };
    task->busy++;
    ufs_submit(ufs_of(task), &probe->op);
    return TASK_GOES_ON;
}
