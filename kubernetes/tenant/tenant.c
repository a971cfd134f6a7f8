#include "kubernetes/tenant/tenant.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "ipc/layout.h"
#include "kubernetes/common/names.h"
#include "kubernetes/tenant/daemon.h"
#include "kubernetes/tenant/tasks.h"

enum { POLL_MS = 100, ROUND_MS = 2000, RETRY_MS = 5000, RESTART_MS = 500 };

static volatile sig_atomic_t is_stopping;
static json_t *wanted;
static json_t *usage;    /* as in a REPORT */
static json_t *activity; /* {NAME: {busy, problem?}}; both are NULL until the daemon has answered */
static json_t *refusals; /* {NAME: why the daemon did not take it} */

static void add_mount(const json_t *mount)
{
    static const char *const counts[][2] = {
        { "cachedBytes", "cached_bytes" },
        { "totalBytes", "total_bytes" },
        { "files", "files" },
        { "hits", "hits" },
        { "misses", "misses" },
        { "pendingChanges", "pending_changes" },
    };
    struct dataset_name name = dataset_at(text_at(mount, "path"));
    json_t *sums = child(usage, name.text), *doings = child(activity, name.text);
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        add_number(sums, counts[i][0], number_at(mount, counts[i][1]));
    json_object_set_new(
        sums, "complete",
        json_boolean(flag_at(mount, "complete") && !json_is_false(at(sums, "complete"))));
    if (text_same(text_at(mount, "write"), "local"))
        json_object_set_new(sums, "isLocal", json_true());
    add_number(doings, "busy", number_at(mount, "open_files"));
    EACH_ITEM(at(mount, "jobs"), job)
        add_number(doings, "busy", flag_at(job, "running"));
    if (at(mount, "origin_problem"))
        put_text(doings, "problem", "%s", text_at(mount, "origin_problem"));
    EACH_ITEM(at(mount, "write_problems"), problem)
        if (text_same(text_at(problem, "kind"), "failed"))
            put_text(doings, "problem", "cannot upload %s: %s", text_at(problem, "path"),
                     text_at(problem, "reason"));
}

static void read_status(void)
{
    json_auto_t *status = daemon_status();
    if (!status)
        return;
    replace_json(&usage, json_object());
    replace_json(&activity, json_object());
    EACH_ITEM(at(status, "mounts"), mount)
        add_mount(mount);
}

static bool is_in(const char *set, const char *name)
{
    return json_object_get(at(wanted, set), name);
}

static bool is_leaving(const char *name)
{
    return !is_in("datasets", name) || is_in("deleting", name);
}

static bool has_entries(const char *path, bool (*counts)(const char *path))
{
    DIR *directory = opendir(path);
    const struct dirent *entry = NULL;
    while (directory && (entry = readdir(directory)) &&
           (entry->d_name[0] == '.' || (counts && !counts(PATH_OF("%s/%s", path, entry->d_name)))))
        continue;
    bool has_any = entry != NULL;
    if (directory)
        closedir(directory);
    return has_any;
}

static bool may_have_uploads(const char *staging_dir)
{
    return access(PATH_OF("%s/" LOCAL_MARK, staging_dir), F_OK) < 0 &&
           has_entries(PATH_OF("%s/data", staging_dir), NULL);
}

/* It needs no daemon (ipc/overlay.h). */
static bool keeps_writes(void)
{
    const json_t *disk = json_array_get(at(wanted, "base.cache.disks"), 0);
    return has_entries(PATH_OF("%s/" WRITES_DIR, text_at(disk, "path")), may_have_uploads);
}

/* Why a Dataset must stay; or NULL. */
static const char *hold_on(const char *name)
{
    if (is_in("held", name))
        return "a pod there names it";
    if (!activity)
        return keeps_writes() ? "its daemon has not started, and may have uploads left" : NULL;
    if (number_at(json_object_get(activity, name), "busy"))
        return "a program there uses it";
    return number_at(json_object_get(usage, name), "pendingChanges") ? "it has uploads left" : NULL;
}

static json_t *choose_datasets(void)
{
    json_t *datasets = json_object();
    EACH_PAIR(daemon_datasets(), name, config)
        if (hold_on(name) || (!activity && !is_in("deleting", name)))
            json_object_set(datasets, name, config);
    EACH_PAIR(at(wanted, "datasets"), name, config)
        if (!is_leaving(name) || json_object_get(datasets, name) || (!activity && hold_on(name)))
            json_object_set(datasets, name, config);
    return datasets;
}

/* What the daemon refused is tried again only after a while, unless something has changed. */
static void apply(bool is_running)
{
    static json_t *last;
    static uint64_t tried_at;
    json_t *now = json_pack("[Oo]", at(wanted, "base"), choose_datasets());
    uint64_t pause_ms = is_running || json_object_size(refusals) ? RETRY_MS : RESTART_MS;
    bool is_due = !same_json(now, last) || clock_ms() >= tried_at + pause_ms;
    replace_json(&last, now);
    if (!is_due)
        return;
    tried_at = clock_ms();
    replace_json(&refusals, json_object());
    daemon_apply(at(wanted, "base"), json_array_get(now, 1), refusals);
    read_status();
}

static void put_error(json_t *object, const char *error)
{
    if (error && *error && !at(object, "error"))
        put_text(object, "error", "%s", error);
}

static void survey(json_t *config, json_t *state)
{
    const char *revision = text_at(config, "revision");
    const struct task_result *probe = task_ask(TASK_PROBE, revision, config);
    put_error(state, probe->error.text);
    if (!probe->has_ended || probe->error.text[0])
        return;
    json_object_set_new(state, "probed", json_true());
    const struct task_result *size = task_ask(TASK_SIZE, revision, config);
    put_error(state, size->error.text);
    if (size->has_ended && !size->error.text[0])
        json_object_set_new(state, "size",
                            json_pack("{sIsI}", "totalBytes", size->bytes, "files", size->files));
}

static void report_datasets(json_t *report)
{
    json_t *states = child(report, "datasets");
    EACH_PAIR(refusals, name, reason)
        put_error(child(states, name), json_string_value(reason));
    EACH_PAIR(daemon_datasets(), name, config) {
        json_t *state = child(states, name);
        json_object_set(state, "revision", at(config, "revision"));
        if (is_leaving(name) && hold_on(name))
            put_text(state, "held", "%s", hold_on(name));
        if (is_in("survey", name))
            survey(config, state);
        put_error(state, text_at(json_object_get(activity, name), "problem"));
    }
}

static void report_tasks(json_t *report)
{
    EACH_PAIR(at(wanted, "loads"), id, order) {
        if (!json_object_get(daemon_datasets(), text_at(order, "dataset")))
            continue;
        const struct task_result *load = task_ask(TASK_LOAD, id, order);
        json_object_set_new(child(report, "progress"), id,
                            json_pack("{sIsIsIsI}", "files", load->files, "bytes", load->bytes,
                                      "doneFiles", load->done_files, "doneBytes",
                                      load->done_bytes));
        if (load->has_ended)
            put_error(child(child(report, "loads"), id), load->error.text);
    }
    EACH_PAIR(at(wanted, "flushes"), ticket, names) {
        const struct task_result *flush = task_ask(TASK_FLUSH, ticket, names);
        if (flush->has_ended)
            put_error(child(child(report, "flushes"), ticket), flush->error.text);
    }
}

static void send_report(void)
{
    static json_t *last;
    json_t *report = json_pack("{sO*}", "usage", usage);
    report_datasets(report);
    report_tasks(report);
    tasks_end_round();
    if (activity && json_object_size(daemon_datasets()) == 0 && !keeps_writes())
        json_object_set_new(report, "isEmpty", json_true());
    if (!same_json(report, last))
        print_line(report);
    replace_json(&last, report);
}

static bool read_wanted(const char *path)
{
    static struct stat seen;
    struct stat st;
    if (stat(path, &st) < 0 ||
        (st.st_ino == seen.st_ino && time_in_ns(st.st_ctim) == time_in_ns(seen.st_ctim)))
        return false;
    seen = st;
    replace_json(&wanted, load_json(path));
    return true;
}

static void on_stop(int number UNUSED)
{
    is_stopping = true;
}

int tenant_run(const char *directory)
{
    struct path_text private = format_path("%s/" PRIVATE_DIR, directory);
    program_invocation_short_name = basename(directory); /* the log's lines start with it */
    if (chdir(private.text) < 0) {
        log_error("cannot enter %s: %s", private.text, strerror(errno));
        return EXIT_FAILURE;
    }
    setenv(FILES_VARIABLE, private.text, 1);
    setenv("TMPDIR", private.text, 1);
    signal(SIGTERM, on_stop);
    log_count_repeats(60000);
    daemon_open();
    for (uint64_t round_at = 0; !is_stopping;) {
        bool is_running = daemon_attend(POLL_MS), has_news = tasks_have_news();
        has_news |= read_wanted(PATH_OF("%s/" WANTED_FILE, directory));
        if (!wanted || (is_running && !has_news && clock_ms() < round_at))
            continue;
        round_at = clock_ms() + ROUND_MS;
        read_status();
        apply(is_running);
        send_report();
        log_tick();
    }
    daemon_stop();
    return EXIT_SUCCESS;
}
