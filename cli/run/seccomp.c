#include "cli/run/seccomp.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd_passing.h"
#include "base/log.h"
#include "cli/run/rename_proxy.h"
#include "cli/run/tracee.h"
#include "ipc/layout.h"

/* Names the run directory for whose mounts an outer `accel run` already intercepts renames. */
#define PROXIED_VARIABLE "ACCEL_CAUGHT_DIR"

#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif

#ifdef __x86_64__
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#else
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define NOTIFY_ON(number) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF)

enum { NOTIFICATION_SIZE = 4096 }; /* a later kernel's notification may be longer than our struct */

static void warn_of_refusal(const struct seccomp_listener *seccomp, const char *cause)
{
    log_warning("cannot catch renames that bypass libc, as those of safetensors do, on %s: %s; "
                "mount it where the daemon's user may create that path",
                seccomp->mounts->mounts[0].path, cause);
}

void seccomp_prepare(struct seccomp_listener *seccomp)
{
    *seccomp = (struct seccomp_listener){ .mounts = rename_proxy_mounts(),
                                          .listener = -1,
                                          .parent_pipe = -1 };
    if (!seccomp->mounts)
        return;
    /* close_range is of Linux 5.9; before 5.8 a listener is not told that the job has gone. */
    if (syscall(SYS_close_range, ~0U, ~0U, 0) < 0 || !rename_proxy_is_possible()) {
        warn_of_refusal(seccomp, "that takes Linux 5.9 and /proc");
    } else {
        seccomp->call = mmap(NULL, NOTIFICATION_SIZE, PROT_READ | PROT_WRITE,
                             MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        if (seccomp->call != MAP_FAILED &&
            socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, seccomp->ends) == 0)
            return;
        warn_of_refusal(seccomp, strerror(errno));
    }
    free(seccomp->mounts);
    seccomp->mounts = NULL;
}

static int new_listener(void)
{
    static struct sock_filter steps[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0),
        RETURN(SECCOMP_RET_ALLOW),
        LOAD(nr),
#ifdef SYS_rename
        NOTIFY_ON(SYS_rename),
        NOTIFY_ON(SYS_unlink),
#endif
        NOTIFY_ON(SYS_renameat),
        NOTIFY_ON(SYS_renameat2),
        NOTIFY_ON(SYS_unlinkat),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = { ARRAY_LEN(steps), steps };
    /* This is no sandbox, so the job need not pay for defences against speculation. */
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    /* From Linux 5.19, a signal cannot restart a call that we have begun to make. */
    long fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                      flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &filter);
    if (fd < 0 && errno == EINVAL)
        fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
    return fd < 0 ? -errno : (int)fd;
}

static void send_descriptor(int socket, int fd)
{
    int err = send_with_fd(socket, "", fd);
    if (err < 0)
        log_error("cannot hand over the job's renames, so they will fail: %s; check the limit on "
                  "open files",
                  strerror(-err));
}

static int receive_descriptor(int socket)
{
    struct received message;
    receive_with_fd(socket, &message);
    return message.fd;
}

void seccomp_install(const struct seccomp_listener *seccomp)
{
    if (!seccomp->mounts)
        return;
    int listener = new_listener();
    if (listener == -EACCES && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) {
        log_warning("sudo and other setuid programs gain no rights in this job, which is the price "
                    "of catching its renames on %s; to avoid that, mount it where the daemon's "
                    "user may create that path",
                    seccomp->mounts->mounts[0].path);
        listener = new_listener();
    }
    const char *proxied = getenv(PROXIED_VARIABLE);
    if (listener >= 0) {
        send_descriptor(seccomp->ends[1], listener);
        setenv(PROXIED_VARIABLE, layout_run_dir(), 1);
    } else if (listener != -EBUSY) {
        warn_of_refusal(seccomp, PATH_OF("seccomp says \"%s\"", strerror(-listener)));
    } else if (!proxied || strcmp(proxied, layout_run_dir()) != 0) {
        warn_of_refusal(seccomp, "the container or an outer `accel run` has the one seccomp "
                                 "listener that a process may have");
    }
}

static void reply(const struct seccomp_listener *seccomp, int result)
{
    struct seccomp_notif_resp response = { .id = seccomp->call->id };
    if (result == RENAME_PROXY_DECLINED)
        response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    else
        response.error = result;
    ioctl(seccomp->listener, SECCOMP_IOCTL_NOTIF_SEND, &response); /* fails if nobody waits */
}

void seccomp_answer(const struct seccomp_listener *seccomp)
{
    struct seccomp_notif *call = memset(seccomp->call, 0, NOTIFICATION_SIZE);
    if (ioctl(seccomp->listener, SECCOMP_IOCTL_NOTIF_RECV, call) < 0)
        return;
    int tracee = tracee_open((pid_t)call->pid);
    /* If the call is still pending, the pid was not reused before we opened it. */
    bool is_known =
        tracee >= 0 && ioctl(seccomp->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0;
    reply(seccomp, is_known ? rename_proxy_call(seccomp->mounts, tracee, &call->data)
                            : RENAME_PROXY_DECLINED);
    if (tracee >= 0)
        close(tracee);
}

/* The successor outlives `accel run`, so it lets go of the terminal, the working directory and
 * every pipe whose end somebody may wait for. */
static _Noreturn void run_successor(struct seccomp_listener *seccomp, int parent_pipe)
{
    setsid();
    prctl(PR_SET_NAME, "accel-renames");
    if (chdir("/") < 0)
        log_warning("cannot leave the working directory: %s", strerror(errno));
    unsigned low = (unsigned)MIN(parent_pipe, seccomp->listener);
    unsigned high = (unsigned)MAX(parent_pipe, seccomp->listener);
    if (low > 0)
        syscall(SYS_close_range, 0, low - 1, 0);
    syscall(SYS_close_range, low + 1, high - 1, 0);
    syscall(SYS_close_range, high + 1, ~0U, 0);

    while (poll(&(struct pollfd){ parent_pipe, POLLIN, 0 }, 1, -1) < 0)
        continue;
    reply(seccomp,
          RENAME_PROXY_DECLINED); /* in case `accel run` was killed in the middle of a call */
    for (struct pollfd calls = { seccomp->listener, POLLIN, 0 };;) {
        if (poll(&calls, 1, -1) < 0)
            continue;
        if (calls.revents & POLLIN)
            seccomp_answer(seccomp);
        else if (calls.revents & (POLLHUP | POLLNVAL))
            _exit(EXIT_SUCCESS);
    }
}

void seccomp_listen(struct seccomp_listener *seccomp)
{
    if (!seccomp->mounts)
        return;
    close(seccomp->ends[1]);
    seccomp->listener = receive_descriptor(seccomp->ends[0]);
    close(seccomp->ends[0]);
    if (seccomp->listener < 0)
        return;
    int line[2];
    if (pipe2(line, O_CLOEXEC) == 0) {
        if ((seccomp->successor = fork()) == 0)
            run_successor(seccomp, line[0]);
        close(line[0]);
        seccomp->parent_pipe = line[1];
    }
    if (seccomp->successor <= 0)
        log_warning("processes that outlast the program will be unable to rename or remove files; "
                    "check the limits on processes and open files");
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* to remain an ancestor of the job's orphans */
}

void seccomp_end(struct seccomp_listener *seccomp)
{
    free(seccomp->mounts);
    if (seccomp->listener < 0)
        return;
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    close(seccomp->parent_pipe);
    struct pollfd calls = { seccomp->listener, POLLIN, 0 };
    if (seccomp->successor > 0 && poll(&calls, 1, 0) > 0 && calls.revents & POLLHUP)
        waitpid(seccomp->successor, NULL, 0);
    close(seccomp->listener);
    munmap(seccomp->call, NOTIFICATION_SIZE);
}
