#include "cli/run/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/environment.h"
#include "base/fd_store.h"
#include "base/mount_point.h"
#include "cli/install.h"
#include "cli/run_dirs.h"
#include "ipc/gateway.h"
#include "ipc/layout.h"

enum { STOP_GRACE_MS = 30000, SHORT_LIFE_MS = 10000, SHORT_LIVES_MAX = 12, PAUSE_STEP_MS = 50 };

/* The store also takes the place of systemd, which only the program tells that it is ready. */
static void pass_descriptors(struct fd_store *store)
{
    const char *gateway = environment_get(GATEWAY_FD_VARIABLE);
    int fd = fd_store_pass(store, gateway ? (int)strtol(gateway, NULL, 10) : -1);
    if (gateway)
        setenv(GATEWAY_FD_VARIABLE, PATH_OF("%d", fd), 1);
}

static _Noreturn void become_daemon(char *program, const struct arguments *arguments,
                                    struct fd_store *store)
{
    char **argv = xzalloc((2 * arguments->mount_count + 5) * sizeof *argv), **next = argv;
    *next++ = program;
    *next++ = "--quiet";
    if (arguments->text[FLAG_CONFIG]) {
        *next++ = "-c";
        *next++ = arguments->text[FLAG_CONFIG];
    }
    for (size_t i = 0; i < arguments->mount_count; i++) {
        *next++ = "--mount";
        *next++ = arguments->mounts[i];
    }
    sigset_t none;
    sigemptyset(&none);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigprocmask(SIG_SETMASK, &none, NULL);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* stdout is the program's alone */
    pass_descriptors(store);
    execv(program, argv);
    log_error("cannot run %s: %s; build or install it again", program, strerror(errno));
    _exit(EXIT_FAILURE);
}

/* False if the timeout passes, or `socket` closes, before the daemon ends. */
static bool await_daemon(pid_t daemon, struct fd_store *store, int children, int socket,
                         int timeout_ms, int *status)
{
    while (waitpid(daemon, status, WNOHANG) != daemon) {
        struct pollfd watched[] = { { children, POLLIN, 0 },
                                    { socket, POLLIN, 0 },
                                    { fd_store_socket(store), POLLIN, 0 } };
        struct signalfd_siginfo signal;
        int ready = poll(watched, ARRAY_LEN(watched), timeout_ms);
        if (ready == 0 || watched[1].revents ||
            (watched[0].revents && read(children, &signal, sizeof signal) < 0))
            return false;
        fd_store_receive(store, daemon);
    }
    fd_store_receive(store, daemon);
    if (WIFSIGNALED(*status))
        log_warning(DAEMON_NAME " died of signal %d (%s)", WTERMSIG(*status),
                    strsignal(WTERMSIG(*status)));
    return true;
}

static void stop_daemon(pid_t daemon, struct fd_store *store, int children)
{
    int status;
    kill(daemon, SIGTERM);
    kill(daemon, SIGCONT);
    if (!await_daemon(daemon, store, children, -1, STOP_GRACE_MS, &status)) {
        log_warning(DAEMON_NAME " did not stop within %d s, and is killed", STOP_GRACE_MS / 1000);
        kill(daemon, SIGKILL);
        waitpid(daemon, NULL, 0);
    }
}

/* Sends the first daemon's pid on `socket`, and one more byte when that daemon has ended. */
static void run_daemons(char *program, const struct arguments *arguments, int socket,
                        struct fd_store *store)
{
    sigset_t sigchld;
    sigemptyset(&sigchld);
    sigaddset(&sigchld, SIGCHLD);
    int children = signalfd(-1, &sigchld, 0), short_lives = 0, status = 0;
    for (bool is_first = true;; is_first = false) {
        uint64_t born = clock_ms();
        pid_t daemon = fork();
        if (daemon == 0)
            become_daemon(program, arguments, store);
        if (daemon < 0 && is_first)
            return;
        if (is_first)
            send(socket, &daemon, sizeof daemon, MSG_NOSIGNAL);
        if (daemon > 0 && !await_daemon(daemon, store, children, socket, -1, &status)) {
            stop_daemon(daemon, store, children);
            return;
        }
        if (is_first && WIFEXITED(status) && WEXITSTATUS(status) != 0)
            return;
        if (is_first)
            send(socket, "", 1, MSG_NOSIGNAL);
        short_lives = clock_ms() - born < SHORT_LIFE_MS ? short_lives + 1 : 0;
        if (short_lives == SHORT_LIVES_MAX) {
            log_error(DAEMON_NAME " ended %d times in a row within %d s of its start, and is not "
                                  "started again; only what is cached can still be read",
                      SHORT_LIVES_MAX, SHORT_LIFE_MS / 1000);
            return;
        }
        if (poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, short_lives * PAUSE_STEP_MS) > 0)
            return;
        log_warning("starting " DAEMON_NAME " again; reads that miss wait for it");
    }
}

static _Noreturn void supervise(char *program, const struct arguments *arguments, int socket,
                                bool is_private)
{
    setsid();
    /* This lock keeps other daemons from reclaiming the disk tier while ours is restarted. */
    flock(open(layout_run_dir(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), LOCK_SH);
    struct fd_store *store = fd_store_open();
    if (store) {
        run_daemons(program, arguments, socket, store);
        bool has_mounts = !fd_store_is_empty(store); /* so the last daemon did not stop in order */
        fd_store_close(store);
        if (has_mounts)
            mount_points_clear(absolute_path(layout_run_dir()).text, NULL, NULL);
    }
    /* Hits need no daemon, so the files stay until the program is done. */
    shutdown(socket, SHUT_WR);
    while (poll(&(struct pollfd){ socket, POLLIN, 0 }, 1, -1) < 0 && errno == EINTR)
        continue;
    if (is_private)
        run_dirs_remove(layout_run_dir());
    _exit(EXIT_SUCCESS);
}

static int cannot_start(struct error_text *why)
{
    return error_set(why, -EAGAIN,
                     "cannot start " DAEMON_NAME "; check the limits on processes and open files");
}

int supervisor_start(struct supervisor *supervisor, const struct arguments *arguments,
                     struct error_text *why)
{
    bool is_private = !environment_get(RUN_DIR_VARIABLE);
    struct path_text program;
    int ends[2], err = install_find(DAEMON_NAME, &program, why);
    if (err < 0)
        return err;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return cannot_start(why);
    err = is_private ? run_dirs_make(why) : 0;
    *supervisor = (struct supervisor){ .pid = err < 0 ? -1 : fork(), .socket = ends[0] };
    if (supervisor->pid == 0) {
        close(ends[0]);
        supervise(program.text, arguments, ends[1], is_private);
    }
    close(ends[1]);
    if (read(supervisor->socket, &supervisor->first_daemon, sizeof supervisor->first_daemon) ==
        sizeof supervisor->first_daemon)
        return 0;
    supervisor_stop(supervisor);
    if (is_private && err == 0)
        rmdir(layout_run_dir());
    return err < 0 ? err : cannot_start(why);
}

bool supervisor_daemon_ended(const struct supervisor *supervisor)
{
    return poll(&(struct pollfd){ supervisor->socket, POLLIN, 0 }, 1, 0) > 0;
}

bool supervisor_gave_up(const struct supervisor *supervisor)
{
    return poll(&(struct pollfd){ supervisor->socket, POLLRDHUP, 0 }, 1, 0) > 0;
}

void supervisor_stop(struct supervisor *supervisor)
{
    close(supervisor->socket);
    if (supervisor->pid > 0)
        waitpid(supervisor->pid, NULL, 0);
}
