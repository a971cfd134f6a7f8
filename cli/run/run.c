#include "cli/run/run.h"

#include <inttypes.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cli/client.h"
#include "cli/flush.h"
#include "cli/install.h"
#include "cli/mounts.h"
#include "cli/notices.h"
#include "cli/output.h"
#include "cli/run/child.h"
#include "cli/run/gateway.h"
#include "cli/run/lookahead.h"
#include "cli/run/report.h"
#include "cli/run/supervisor.h"
#include "ipc/counters.h"
#include "ipc/layout.h"

enum { POLL_MS = 5, ANSWER_MS = 1000, START_MAX_MS = 600000, RESTART_MS = 30000 };

/* Another daemon may have the run directory, in which case ours is about to say so and end. */
static bool serves(pid_t daemon)
{
    struct error_text why;
    json_t *status = NULL;
    bool ours = client_status(0, ANSWER_MS, &status, &why) == 0 &&
                get_number(status, "pid") == (uint64_t)daemon;
    json_decref(status);
    return ours;
}

/* Returns 0 once it serves, or else our exit status. A daemon that ends has said why. */
static int await_own_daemon(const struct supervisor *supervisor)
{
    for (uint64_t start = clock_ms(); !serves(supervisor->first_daemon);) {
        int signal = child_await_stop(POLL_MS);
        if (signal)
            return 128 + signal;
        if (supervisor_daemon_ended(supervisor))
            return EXIT_NOT_STARTED;
        if (clock_ms() - start > START_MAX_MS) {
            log_error(DAEMON_NAME " does not serve after %s; see whether a disk tier hangs",
                      DURATION_TEXT(START_MAX_MS));
            return EXIT_NOT_STARTED;
        }
    }
    return 0;
}

static bool is_interrupted(void)
{
    return child_await_stop(0) != 0;
}

/* The node's daemon cannot tell the jobs behind a kernel mount apart, and counts them as job 0. */
static bool flush_kernel_mounts(struct flush *flush)
{
    struct table *table = NULL;
    struct error_text why;
    bool is_flushed = true;
    flush->job = 0;
    if (mounts_load(&table, &why) == 0)
        for (size_t i = 0; i < table->count; i++)
            if (table->mounts[i].is_writable && table->mounts[i].has_fuse)
                is_flushed &= flush_mount(flush, &table->mounts[i], "", false);
    free(table);
    return is_flushed;
}

/* `supervisor` is NULL with the node's daemon, where only this job's writes are flushed. Returns
 * false if accel failed, unless the program failed too, since its status says more. */
static bool run_job(struct child *child, const struct arguments *arguments, uint64_t job,
                    const struct supervisor *supervisor)
{
    struct error_text why;
    if (install_preload(&why) < 0) {
        log_error("%s", why.text);
        return false;
    }
    uint64_t start = clock_ms();
    int lookahead_log = lookahead_prepare(job);
    pid_t watcher = supervisor ? 0 : notices_start(job);
    bool has_run = child_run(child, arguments->operands);
    notices_stop(watcher);
    if (!has_run)
        return false;
    int status = WIFEXITED(child->status) ? WEXITSTATUS(child->status) : 0;
    if (!arguments->has[FLAG_QUIET] && status != EXIT_NOT_FOUND && status != EXIT_NOT_EXECUTABLE)
        report_job(job, clock_ms() - start, lookahead_log);
    struct flush flush = { .job = job,
                           .flags = supervisor ? MUTATION_BEFORE_STOP : MUTATION_OF_JOB,
                           .patience_ms =
                               supervisor && !supervisor_gave_up(supervisor) ? RESTART_MS : 0,
                           .should_stop = is_interrupted };
    bool is_flushed = flush_all(&flush);
    return ((supervisor || flush_kernel_mounts(&flush)) && is_flushed) || child->status != 0;
}

static int run_with_own_daemon(struct child *child, const struct arguments *arguments, uint64_t job)
{
    struct error_text why;
    struct supervisor supervisor;
    int listener = arguments->has[FLAG_S3] ? gateway_listen(&why) : 0;
    if (listener < 0 || supervisor_start(&supervisor, arguments, &why) < 0) {
        log_error("%s", why.text);
        return EXIT_NOT_STARTED;
    }
    if (arguments->has[FLAG_S3])
        gateway_announce(listener);
    int failure = await_own_daemon(&supervisor);
    if (!failure && !run_job(child, arguments, job, &supervisor))
        failure = EXIT_NOT_STARTED;
    supervisor_stop(&supervisor);
    return failure ? failure : child_exit_status(child);
}

static int run_run(const struct arguments *arguments)
{
    const char *run_dir = layout_run_dir();
    if (run_dir[0] != '/') /* the program may change directory */
        setenv(RUN_DIR_VARIABLE, absolute_path(run_dir).text, 1);

    uint64_t job = random_id(); /* a daemon of the job's own counts other ways in under it */
    setenv(JOB_VARIABLE, PATH_OF("%016" PRIx64, job), 1);

    struct child child = { 0 };
    child_hold_signals(&child);
    if (arguments->text[FLAG_CONFIG] || arguments->mount_count)
        return run_with_own_daemon(&child, arguments, job);
    if (arguments->has[FLAG_S3]) {
        log_error("--s3 needs a daemon of the job's own; add --mount PATH=s3://BUCKET or -c FILE, "
                  "or point the job at the `gateway` of the node's policy");
        return EXIT_NOT_STARTED;
    }

    struct error_text why;
    if (client_find_daemon(&why) < 0)
        log_warning("%s", why.text);
    return run_job(&child, arguments, job, NULL) ? child_exit_status(&child) : EXIT_NOT_STARTED;
}

const struct command run_command = {
    .name = "run",
    .usage = "[-c FILE] [--mount PATH=URL]... [--s3] [--quiet] -- PROGRAM [ARGUMENT]...",
    .summary = "Run a program with the library preloaded",
    .details = "With -c or --mount it starts a daemon that lasts as long as the program, in a\n"
               "private directory unless ACCEL_DIR is set. Otherwise it joins the node's daemon.\n"
               "Signals are passed on. The exit status is the program's, or 128 plus the signal\n"
               "that ended it; 125 if accel failed, 126 or 127 if the program could not be run.\n"
               "What the program wrote is flushed first; if some is left, that is a failure.",
    .flags = { { FLAG_CONFIG, "Start a daemon with this policy" },
               { FLAG_MOUNT, "Start a daemon with this mount; may be repeated" },
               { FLAG_S3, "Also serve the mounts to the program's S3 clients" },
               { FLAG_QUIET, "Leave out the closing report of reads and waits" } },
    .operands_min = 1,
    .operands_max = SIZE_MAX,
    .runs_program = true,
    .run = run_run,
};
