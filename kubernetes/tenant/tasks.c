#include "kubernetes/tenant/tasks.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/flush.h"
#include "cli/mounts.h"
#include "kubernetes/tenant/daemon.h"

enum { RETRY_MS = 10000, MEMBERS_WAIT_MS = 120000, RESTART_MS = 60000 };

struct task {
    char *key;
    enum task_kind kind;
    pid_t pid;
    bool is_asked;
    uint64_t retry_at; /* or 0 */
    struct task_result result;
    struct task_result *shared; /* with the child, while there is one */
    UT_hash_handle hh;
};

static struct task *tasks;
static unsigned running[TASK_KINDS];

static void note_progress(json_t *reply, void *context)
{
    struct task_result *result = context;
    result->files = number_at(reply, "files");
    result->bytes = number_at(reply, "bytes");
    result->done_files = number_at(reply, "done_files");
    result->done_bytes = number_at(reply, "done_bytes");
}

/* It asks again if the daemon is restarted meanwhile. Returns a new reference, or NULL. */
static json_t *ask(const char *command, json_t *request, struct task_result *result)
{
    json_t *reply = NULL;
    struct error_text why;
    int err;
    while ((err = client_ask(command, json_copy(request), note_progress, result, &reply, &why)) ==
               -ECONNREFUSED ||
           err == -ECONNRESET)
        sleep(1);
    json_decref(request);
    const json_t *failure = json_array_get(at(reply, "failures"), 0);
    if (err < 0)
        result->error = why;
    else if (at(reply, "problem"))
        error_set(&result->error, 0, "%s", text_at(reply, "problem"));
    else if (failure)
        error_set(&result->error, 0, "%s: %s", text_at(failure, "path"),
                  text_at(failure, "reason"));
    EACH_ITEM(at(reply, "nodes"), node)
        if (at(node, "problem") && !result->error.text[0])
            error_set(&result->error, 0, "node %s: %s", text_at(node, "name"),
                      text_at(node, "problem"));
    return reply;
}

static void probe(json_t *config, struct task_result *result)
{
    EACH_PAIR(at(config, "mounts"), path, mount)
        json_decref(ask("probe", json_pack("{ss}", "path", path), result));
}

static void measure(json_t *config, struct task_result *result)
{
    json_t *paths = json_array();
    EACH_PAIR(at(config, "mounts"), path, mount)
        json_array_append_new(paths, json_string(path));
    json_auto_t *reply = ask("du", json_pack("{so}", "paths", paths), result);
    result->files = result->bytes = 0;
    EACH_ITEM(at(reply, "entries"), entry) {
        result->files += number_at(entry, "files");
        result->bytes += number_at(entry, "total_bytes");
    }
}

/* Nodes that do not come in time get their share from the source later. */
static void await_members(json_int_t count)
{
    for (uint64_t deadline = clock_ms() + MEMBERS_WAIT_MS; count > 1 && clock_ms() < deadline;
         sleep(1)) {
        json_auto_t *status = NULL;
        json_int_t up = 0;
        client_status(0, CLIENT_PATIENCE_MS, &status, &(struct error_text){ "" });
        EACH_ITEM(at(status, "cluster.members"), member)
            up += flag_at(member, "up");
        if (up >= count)
            return;
    }
}

static void load(json_t *order, struct task_result *result)
{
    json_t *paths = json_array();
    EACH_ITEM(at(order, "paths"), path) {
        /* The top of a Dataset with several sources lies above their mounts. */
        const json_t *config = json_object_get(daemon_datasets(), text_at(order, "dataset"));
        size_t before = json_array_size(paths);
        EACH_PAIR(at(config, "mounts"), mount_path, mount)
            if (path_below(mount_path, json_string_value(path)))
                json_array_append_new(paths, json_string(mount_path));
        if (json_array_size(paths) == before)
            json_array_append(paths, path);
    }
    json_int_t members = number_at(order, "members");
    await_members(members);
    /* A load on a schedule is there to find what is new. */
    json_decref(ask("refresh", json_pack("{sO}", "paths", paths), result));
    *result = (struct task_result){ 0 };
    json_auto_t *reply = ask("warm",
                             json_pack("{so sb sb}", "paths", paths, "metadata",
                                       flag_at(order, "metadataOnly"), "cluster", members > 1),
                             result);
    if (reply)
        note_progress(reply, result);
}

/* A conflict fails a flush too, but its bytes are in the source, and waiting would change nothing.
 */
static bool has_pending_changes(const char *path)
{
    json_auto_t *status = NULL;
    client_status(0, CLIENT_PATIENCE_MS, &status, &(struct error_text){ "" });
    EACH_ITEM(at(status, "mounts"), mount)
        if (text_same(text_at(mount, "path"), path))
            return number_at(mount, "pending_changes") > 0;
    return !status;
}

static void flush(json_t *names, struct task_result *result)
{
    struct table *table = NULL;
    struct flush how = { .patience_ms = RESTART_MS };
    if (mounts_load(&table, &result->error) < 0)
        return;
    for (const struct table_mount *mount = table->mounts; mount < table->mounts + table->count;
         mount++) {
        struct dataset_name name = dataset_at(mount->path);
        if (mount->publishes && !flush_mount(&how, mount, "", true) &&
            json_object_get(names, name.text) && has_pending_changes(mount->path))
            error_set(&result->error, 0,
                      "what was written to the Dataset %s is not all uploaded; "
                      "`kubectl describe dataset` says why",
                      name.text);
    }
    free(table);
}

static const struct {
    void (*run)(json_t *argument, struct task_result *result);
    unsigned most; /* at a time */
    bool is_retried;
} kinds[] = {
    [TASK_PROBE] = { probe, 32, true },
    [TASK_SIZE] = { measure, 8, true },
    [TASK_LOAD] = { load, 8, false },
    [TASK_FLUSH] = { flush, 32, false },
};

static void start(struct task *task, json_t *argument)
{
    void *shared =
        mmap(NULL, sizeof *task->shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        kinds[task->kind].run(argument, shared);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0) {
        munmap(shared, sizeof *task->shared);
        return;
    }
    task->pid = pid;
    task->shared = shared;
    task->retry_at = 0;
    running[task->kind]++;
}

/* One whose child was killed starts again. */
static bool reap(struct task *task, int options)
{
    int status;
    if (!task->pid || waitpid(task->pid, &status, options) != task->pid)
        return false;
    if (status == 0) {
        task->result = *task->shared;
        task->result.has_ended = true;
    }
    if (kinds[task->kind].is_retried && task->result.error.text[0])
        task->retry_at = clock_ms() + RETRY_MS;
    munmap(task->shared, sizeof *task->shared);
    task->pid = 0;
    running[task->kind]--;
    return true;
}

const struct task_result *task_ask(enum task_kind kind, const char *id, json_t *argument)
{
    struct path_text key = format_path("%d %s", kind, id);
    struct task *task;
    HASH_FIND_STR(tasks, key.text, task);
    if (!task) {
        task = NEW(struct task);
        *task = (struct task){ xstrdup(key.text), .kind = kind };
        HASH_ADD_STR(tasks, key, task);
    }
    task->is_asked = true;
    bool is_due = !task->result.has_ended || (task->retry_at && clock_ms() >= task->retry_at);
    if (is_due && !task->pid && running[kind] < kinds[kind].most)
        start(task, argument);
    if (task->pid && !task->result.has_ended) {
        task->result = *task->shared;
        task->result.error.text[0] = '\0';
    }
    return &task->result;
}

void tasks_end_round(void)
{
    struct task *task, *next;
    HASH_ITER(hh, tasks, task, next) {
        if (task->is_asked) {
            task->is_asked = false;
            continue;
        }
        if (task->pid)
            kill(task->pid, SIGKILL);
        while (task->pid && !reap(task, 0) && errno == EINTR)
            continue;
        TABLE_REMOVE(tasks, task);
        free(task->key);
        free(task);
    }
}

bool tasks_have_news(void)
{
    bool has_news = false;
    for (struct task *task = tasks; task; task = task->hh.next)
        has_news |= reap(task, WNOHANG);
    return has_news;
}
