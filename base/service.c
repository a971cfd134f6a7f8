#include "base/service.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/fd_passing.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

enum { FIRST_PASSED_FD = 3, SEND_SECONDS_MAX = 1 };

static struct passed_fd {
    char name[SERVICE_NAME_MAX];
    int fd;
} * passed;
static size_t passed_count;
static bool is_restarting;

void service_put_back_fd(const char *name, int fd)
{
    struct passed_fd *item = &APPEND(passed, passed_count);
    snprintf(item->name, sizeof item->name, "%s", name);
    item->fd = fd;
}

void service_start(void)
{
    if (!text_same(environment_get("LISTEN_PID"), PATH_OF("%d", getpid())))
        return;
    char *names = xstrdup_or_null(environment_get("LISTEN_FDNAMES")), *rest = names;
    for (int fd = FIRST_PASSED_FD; rest && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0; fd++)
        service_put_back_fd(strsep(&rest, ":"), fd);
    free(names);
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
}

int service_take_fd(const char *prefix, char name[SERVICE_NAME_MAX])
{
    for (size_t i = 0; i < passed_count; i++) {
        struct passed_fd item = passed[i];
        if (!text_after(item.name, prefix))
            continue;
        passed[i] = passed[--passed_count];
        if (name)
            memcpy(name, item.name, sizeof item.name);
        return item.fd;
    }
    return -1;
}

/* It is a datagram to a path, or with @ to an abstract name. */
static void send_to_manager(const char *text, int fd)
{
    const char *name = environment_get("NOTIFY_SOCKET");
    if (!name)
        return;
    struct sockaddr_un to = { .sun_family = AF_UNIX };
    size_t length = strnlen(name, sizeof to.sun_path);
    memcpy(to.sun_path, name, length);
    if (*name == '@')
        to.sun_path[0] = '\0';
    struct timeval patience = { SEND_SECONDS_MAX, 0 };
    int manager = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_connected =
        manager >= 0 &&
        setsockopt(manager, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) == 0 &&
        connect(manager, (struct sockaddr *)&to, offsetof(struct sockaddr_un, sun_path) + length) ==
            0;
    int err = is_connected ? send_with_fd(manager, text, fd) : -errno;
    if (err < 0)
        log_warning("cannot notify the service manager at %s: %s; check NOTIFY_SOCKET", name,
                    strerror(-err));
    if (manager >= 0)
        close(manager);
}

void service_notify(const char *state)
{
    send_to_manager(state, -1);
}

void service_store_fd(const char *name, int fd)
{
    send_to_manager(PATH_OF("FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name), fd);
}

void service_remove_fd(const char *name)
{
    send_to_manager(PATH_OF("FDSTOREREMOVE=1\nFDNAME=%s", name), -1);
}

void service_expect_restart(void)
{
    is_restarting = true;
}

bool service_is_restarting(void)
{
    return is_restarting;
}
