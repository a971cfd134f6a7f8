#include "kubernetes/tenant/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/install.h"
#include "kubernetes/common/config.h"
#include "kubernetes/tenant/kernel_mounts.h"

#define APPLIED_FILE "applied.json"
#define POLICY_FILE "policy.json"

enum { SILENCE_MAX_MS = 180000, START_MAX_MS = 600000 };

static pid_t daemon_pid;
static int log_pipe[2];
static struct error_text last_line;
static json_t *applied; /* {base, datasets} */
static uint64_t heard_at;

struct dataset_name dataset_at(const char *path)
{
    struct dataset_name name;
    const char *rest = text_after(path, DATASETS_ROOT "/") ?: "";
    snprintf(name.text, sizeof name.text, "%.*s", (int)strcspn(rest, "/: "), rest);
    return name;
}

void daemon_open(void)
{
    applied = load_json(APPLIED_FILE);
    if (pipe2(log_pipe, O_CLOEXEC) < 0)
        abort();
    fcntl(log_pipe[0], F_SETFL, O_NONBLOCK);
}

json_t *daemon_datasets(void)
{
    return at(applied, "datasets");
}

static void copy_log(void)
{
    static struct error_text line;
    static size_t length;
    char buffer[4096];
    for (ssize_t size; (size = read(log_pipe[0], buffer, sizeof buffer)) > 0;)
        for (const char *c = buffer; c < buffer + size; c++) {
            if (*c != '\n' && length < sizeof line.text - 1)
                line.text[length++] = *c;
            if (*c != '\n')
                continue;
            line.text[length] = '\0';
            length = 0;
            error_set(&last_line, 0, "%s", text_after(line.text, DAEMON_NAME ": ") ?: line.text);
            log_info("%s", last_line.text);
        }
}

bool daemon_attend(unsigned ms)
{
    int status = 0;
    struct fd_store *store = kernel_mounts_store();
    struct pollfd watched[] = { { log_pipe[0], POLLIN, 0 }, { fd_store_socket(store), POLLIN, 0 } };
    poll(watched, ARRAY_LEN(watched), (int)ms);
    bool has_ended = daemon_pid && waitpid(daemon_pid, &status, WNOHANG) == daemon_pid;
    fd_store_receive(store, daemon_pid);
    daemon_pid = has_ended ? 0 : daemon_pid;
    copy_log();
    if (WIFSIGNALED(status))
        log_warning(DAEMON_NAME " died of signal %d, and is started again", WTERMSIG(status));
    return daemon_pid != 0;
}

json_t *daemon_status(void)
{
    struct error_text why;
    json_t *status = NULL;
    if (daemon_pid && client_status(0, CLIENT_PATIENCE_MS, &status, &why) == 0)
        heard_at = clock_ms();
    else if (daemon_pid && clock_ms() > heard_at + SILENCE_MAX_MS)
        kill(daemon_pid, SIGKILL);
    return status;
}

void daemon_stop(void)
{
    if (daemon_pid)
        kill(daemon_pid, SIGUSR2); /* like SIGTERM, but the kernel mounts stay */
    while (daemon_attend(20))
        continue;
}

static int start(struct error_text *why)
{
    struct path_text program;
    int err = install_find(DAEMON_NAME, &program, why);
    pid_t pid = err < 0 ? -1 : fork();
    if (pid < 0)
        return err ?: error_set(why, -errno, "cannot start " DAEMON_NAME ": %s", strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* so that the next one can take over at once */
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO); /* it led to the agent */
        dup2(log_pipe[1], STDOUT_FILENO);
        dup2(log_pipe[1], STDERR_FILENO);
        fd_store_pass(kernel_mounts_store(), -1);
        execl(program.text, DAEMON_NAME, "-c", absolute_path(POLICY_FILE).text, NULL);
        _exit(EXIT_FAILURE);
    }
    daemon_pid = pid;
    heard_at = clock_ms() + START_MAX_MS; /* taking over a large disk can take minutes */
    error_set(&last_line, 0,
              DAEMON_NAME " ended as it started; see the log of the node's accel pod");
    while (daemon_attend(10)) {
        json_auto_t *status = daemon_status();
        if (status)
            return 0;
    }
    return error_set(why, -ECHILD, "%s", last_line.text);
}

static json_t *policy_of(json_t *base, json_t *datasets)
{
    json_t *policy = empty_policy();
    json_object_update(policy, base);
    EACH_PAIR(datasets, name, config)
        add_to_policy(policy, config);
    return policy;
}

static int write_policy(const json_t *policy, json_t *datasets, struct error_text *why)
{
    int err = 0;
    EACH_PAIR(datasets, name, config)
        EACH_PAIR(at(config, "files"), file, text)
            if (err == 0 && access(file, F_OK) < 0)
                err = replace_file(file, json_string_value(text), json_string_length(text), 0600);
    err = err ?: save_json(POLICY_FILE, policy, 0600);
    return err == 0 ? 0
                    : error_set(why, err, "cannot write the policy: %s; free some space in runDir",
                                strerror(-err));
}

/* A new kernel mount takes a restart. The reload comes first even then, since only that refuses a
 * change that would leave uploads behind. */
static int reload(json_t *base, json_t *datasets, struct error_text *why)
{
    json_auto_t *policy = policy_of(base, datasets), *reply = NULL;
    bool has_new = kernel_mounts_leave_out_new(at(policy, "mounts"));
    int err = write_policy(policy, datasets, why)
                  ?: client_ask("reload", json_object(), NULL, NULL, &reply, why);
    if (err == 0 && has_new)
        daemon_stop();
    return err;
}

static void remove_unused_files(json_t *old, json_t *datasets)
{
    json_auto_t *used = json_object();
    EACH_PAIR(datasets, name, config)
        json_object_update(used, at(config, "files"));
    EACH_PAIR(old, name, config)
        EACH_PAIR(at(config, "files"), file, text)
            if (!json_object_get(used, file))
                unlink(file);
}

static bool is_applied(const json_t *base, const json_t *datasets)
{
    return daemon_pid && same_json(base, at(applied, "base")) &&
           same_json(datasets, daemon_datasets());
}

static int attempt(json_t *base, json_t *datasets, struct error_text *why)
{
    json_auto_t *policy = policy_of(base, datasets);
    int err = daemon_pid ? reload(base, datasets, why) : 0;
    if (err == 0)
        kernel_mounts_remove_old(at(policy, "mounts"));
    if (err == 0 && !daemon_pid)
        err = kernel_mounts_add_new(at(policy, "mounts"), why) ?: write_policy(policy, datasets, why) ?: start(why);
    if (err < 0)
        return err;
    remove_unused_files(daemon_datasets(), datasets);
    replace_json(&applied, json_pack("{sOso}", "base", base, "datasets", json_copy(datasets)));
    if ((err = save_json(APPLIED_FILE, applied, 0600)) < 0)
        log_warning("cannot write " APPLIED_FILE ": %s; free some space in runDir", strerror(-err));
    return 0;
}

/* Undoes the change to the Dataset that the error names. A daemon that cannot start with what it
 * had starts without it, which keeps what was written there for a later one. */
static bool set_aside(json_t *datasets, const struct error_text *why, json_t *errors)
{
    const char *mount = strstr(why->text, "mount " DATASETS_ROOT "/");
    struct dataset_name name = dataset_at(mount ? mount + strlen("mount ") : "");
    json_t *old = json_object_get(daemon_datasets(), name.text);
    bool is_changed = !same_json(old, json_object_get(datasets, name.text));
    if (!is_changed && (daemon_pid || !old))
        return false;
    if (!json_object_get(errors, name.text))
        put_text(errors, name.text, "%s", mount);
    if (old && is_changed)
        return json_object_set(datasets, name.text, old) == 0;
    return json_object_del(datasets, name.text) == 0;
}

static bool is_local(const json_t *mount)
{
    return text_same(text_at(mount, "write"), "local");
}

static bool needs_restart(const json_t *base, json_t *datasets)
{
    EACH_PAIR(datasets, name, config)
        EACH_PAIR(at(config, "mounts"), path, mount) {
            const json_t *old =
                json_object_get(at(json_object_get(daemon_datasets(), name), "mounts"), path);
            if (old && is_local(old) != is_local(mount))
                return true;
        }
    return !same_json(at(base, "cluster"), at(applied, "base.cluster")) ||
           json_array_size(at(base, "cache.disks")) !=
               json_array_size(at(applied, "base.cache.disks"));
}

void daemon_apply(json_t *base, json_t *wanted, json_t *errors)
{
    json_auto_t *datasets = json_copy(wanted);
    struct error_text why;
    if (daemon_pid && needs_restart(base, datasets))
        daemon_stop();
    while (!is_applied(base, datasets) && attempt(base, datasets, &why) < 0) {
        log_warning("%s", why.text);
        if (set_aside(datasets, &why, errors))
            continue;
        EACH_PAIR(datasets, name, config)
            if (!daemon_pid || !same_json(config, json_object_get(daemon_datasets(), name)))
                put_text(errors, name, "%s", why.text);
        return;
    }
}
