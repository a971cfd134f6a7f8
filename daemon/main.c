/* daemon/main.c: acceld's arguments, signals and exit status, and what it tells systemd. */
#include <getopt.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/service.h"
#include "daemon/daemon.h"
#include "daemon/frontends/doctor/doctor.h"
#include "ipc/doctor.h"

EXPORT const bool accel_leave_alone = true;

/* jemalloc gives memory back only from a thread of its own, or as it is called. */
EXPORT const char *malloc_conf = "background_thread:true,max_background_threads:1,narenas:2,"
                                 "dirty_decay_ms:2000";

enum { EXIT_USAGE = 2, KEEP_GOING = -1 };

static const char usage[] =
    "Usage: acceld [-c FILE] [--mount PATH=URL]... [--watch] [--quiet]\n"
    "\n"
    "Serves the mounts of a policy to programs that preload libaccel.so.\n"
    "\n"
    "Options:\n"
    "  -c, --config FILE     Serve this policy\n"
    "      --mount PATH=URL  Serve one more mount, with the default settings\n"
    "      --watch           Reload the policy whenever its file changes\n"
    "  -q, --quiet           Print only warnings and errors\n"
    "  -h, --help            Show this help\n"
    "  -V, --version         Show the version\n"
    "\n"
    "It runs in the foreground, in the directory " RUN_DIR_VARIABLE " (default " RUN_DIR_DEFAULT
    ").\nSIGHUP reloads the policy. SIGTERM and SIGINT stop it, once what was written is\n"
    "in its source; the exit status is 1 if some of that is left. SIGUSR2 does the same,\n"
    "but leaves kernel mounts with the service manager, for a restart.\n";

static int parse_arguments(int argc, char **argv, struct policy_source *options)
{
    static const struct option flags[] = {
        { "config", required_argument, NULL, 'c' },
        { "mount", required_argument, NULL, 'm' },
        { "quiet", no_argument, NULL, 'q' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { "watch", no_argument, NULL, 'w' },
        { 0 },
    };
    for (int flag; (flag = getopt_long(argc, argv, "c:qhV", flags, NULL)) != -1;) {
        if (flag == 'c') {
            options->file = optarg;
        } else if (flag == 'm') {
            APPEND(options->mounts, options->mount_count) = optarg;
        } else if (flag == 'w') {
            options->is_watched = true;
        } else if (flag == 'q') {
            log_set_lowest(LOG_WARNING);
        } else if (flag == 'h' || flag == 'V') {
            fputs(flag == 'h' ? usage : "acceld " ACCEL_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        } else {
            log_error("see acceld --help");
            return EXIT_USAGE;
        }
    }
    if (optind < argc)
        log_error("unexpected argument \"%s\"; name a policy with -c FILE", argv[optind]);
    else if (!options->file && options->mount_count == 0)
        log_error("nothing to serve; give -c FILE or --mount PATH=URL, or see acceld --help");
    else if (options->is_watched && !options->file)
        log_error("--watch needs a policy file; name one with -c FILE");
    else
        return KEEP_GOING;
    return EXIT_USAGE;
}

static void prepare_process(void)
{
    umask(022);
    log_count_repeats(60000);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGIO, SIG_IGN); /* from a lease that is broken in the moment that it is held */
    struct rlimit files;    /* each thread of each client has a connection */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static struct daemon *running;

static void on_signal(uv_signal_t *handle UNUSED, int number)
{
    if (number == SIGUSR2)
        service_expect_restart();
    if (number == SIGHUP)
        daemon_reload(running);
    else if (daemon_drain(running))
        service_notify("STOPPING=1\nSTATUS=Uploading what was written");
    else if (number == SIGINT)
        daemon_stop(running);
}

static int serve(const struct policy_source *options)
{
    static const int numbers[] = { SIGHUP, SIGINT, SIGTERM, SIGUSR2 };
    static uv_signal_t signals[ARRAY_LEN(numbers)]; /* they stay, so a second one is harmless */
    uv_loop_t *loop = uv_default_loop();
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        uv_signal_init(loop, &signals[i]);
        uv_signal_start(&signals[i], on_signal, numbers[i]);
        uv_unref((uv_handle_t *)&signals[i]);
    }
    struct error_text why;
    int err = daemon_start(loop, options, &running, &why);
    if (err < 0) {
        log_error("%s", why.text);
    } else {
        const struct node_context *node = node_context(daemon_node(running));
        log_info("serving %zu %s from %s", node->policy->mount_count,
                 node->policy->mount_count == 1 ? "mount" : "mounts", node->run_dir);
        service_notify("READY=1");
    }
    uv_run(loop, UV_RUN_DEFAULT);
    bool leaves_changes = daemon_free(running);
    return err < 0 || leaves_changes ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc >= 4 && strcmp(argv[1], DOCTOR_FLAG) == 0) {
        prepare_process();
        bool writes = strcmp(argv[2], "write") == 0;
        return doctor_check_source(argv[3], argv[4], writes) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    struct policy_source options = { 0 };
    int status = parse_arguments(argc, argv, &options);
    if (status == KEEP_GOING) {
        prepare_process();
        service_start();
        status = serve(&options);
    }
    free(options.mounts);
    return status;
}
