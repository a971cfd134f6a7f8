#include "daemon/frontends/fuse/device.h"

#define FUSE_USE_VERSION 35
#include <errno.h>
#include <fuse3/fuse.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd_store.h"
#include "base/mount_point.h"
#include "base/path.h"
#include "ipc/overlay.h"

#define DEVICE_PATH "/dev/fuse"
#define OR_DO_WITHOUT ", or leave out `fuse`"

struct path_text device_run_dir(void)
{
    return absolute_path(layout_run_dir());
}

void devices_drop(const char *prefix)
{
    struct fd_name name;
    for (int fd; (fd = service_take_fd(prefix, name.text)) >= 0; close(fd))
        service_remove_fd(name.text);
}

void device_clear_path(const char *path)
{
    struct path_text point = mount_point_resolve(path), run_dir;
    dev_t number;
    devices_drop(fd_store_mount_name(path, "").text);
    if (mount_point_find(point.text, &run_dir, &number) &&
        strcmp(run_dir.text, device_run_dir().text) == 0)
        mount_point_clear(point.text);
}

static void *probe(void *path)
{
    struct statfs space;
    bool is_dead = statfs(path, &space) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
    free(path);
    return is_dead ? probe : NULL;
}

/* A mount whose daemon is stuck or is being restarted gives no answer. */
static bool is_dead(const char *point)
{
    pthread_t thread;
    void *answer = NULL;
    struct timespec deadline = time_of_ns(clock_wall_ns() + SECOND_NS);
    char *path = xstrdup(point);
    if (pthread_create(&thread, NULL, probe, path) != 0)
        free(path);
    else if (pthread_timedjoin_np(thread, &answer, &deadline) != 0)
        pthread_detach(thread);
    return answer;
}

static int free_the_path(const char *point, struct error_text *why)
{
    struct path_text run_dir, link = link_target(point);
    dev_t number;
    if (mount_point_find(point, &run_dir, &number)) {
        if (strcmp(run_dir.text, device_run_dir().text) != 0 && !is_dead(point))
            return error_set(why, -EBUSY,
                             "the daemon of %s has mounted that path; stop it, or choose another",
                             run_dir.text);
        int err = mount_point_clear(point);
        if (err < 0)
            return error_set(why, err,
                             "an earlier daemon's mount cannot be removed: %s; run `umount -l` on "
                             "it as root",
                             strerror(-err));
    }
    if (text_after(link.text, PATH_OF("/proc/self/fd/%d/", MOUNT_LINK_FD)))
        unlink(point);
    if (*link_target(point).text)
        return error_set(why, -ENOTDIR, "it is a symbolic link; give the path that it leads to");
    int err = mount_point_make(point);
    return err == 0 ? 0
                    : error_set(why, err,
                                "cannot make that directory: %s; make it, and give it to the "
                                "daemon's user",
                                strerror(-err));
}

static int check_device(struct error_text *why)
{
    int fd = open(DEVICE_PATH, O_RDWR | O_CLOEXEC), cause = errno;
    if (fd >= 0)
        return close(fd), 0;
    return error_set(
        why, -cause, "cannot open " DEVICE_PATH ": %s; %s" OR_DO_WITHOUT, strerror(cause),
        cause == EACCES ? "let the daemon's user read and write it (most systems give it mode 0666)"
                        : "run `modprobe fuse`, give a container `--device /dev/fuse --cap-add "
                          "SYS_ADMIN`, give the systemd unit the drop-in kernel-mount.conf");
}

static bool users_may_allow_others(void)
{
    char *text, *rest;
    size_t size;
    bool may = false;
    if (read_whole_file("/etc/fuse.conf", MiB, &text, &size) < 0)
        return false;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        may |= text_after(line + strspn(line, " \t"), "user_allow_other") != NULL;
    free(text);
    return may;
}

/* libfuse or fusermount3 has printed its own reason. */
static int explain_refusal(const char *point, const struct mount_traits *traits,
                           struct error_text *why)
{
    const char *remedy =
        geteuid() == 0 ? "root needs CAP_SYS_ADMIN, and no AppArmor or seccomp rule against mount; "
                         "give a container `--cap-add SYS_ADMIN --security-opt apparmor=unconfined`"
        : prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1
            ? "fusermount3 gains no rights under no_new_privs; give the systemd unit the drop-in "
              "kernel-mount.conf, or start the daemon without that flag"
        : !getpwuid(geteuid())
            ? "fusermount3 needs a name for the daemon's user; add one to /etc/passwd"
        : access(point, W_OK) < 0 ? "the daemon's user may not write to that directory; give it to "
                                    "that user"
        : traits->allows_others && !users_may_allow_others()
            ? "its `access` lets other users in; add the line user_allow_other to /etc/fuse.conf"
            : "a user other than root needs fusermount3, setuid; install the package fuse3";
    return error_set(why, -EPERM, "the kernel mount was refused: %s" OR_DO_WITHOUT, remedy);
}

static int mount_path_anew(const char *path, const struct mount_traits *traits,
                           struct error_text *why)
{
    struct path_text point = mount_point_resolve(path), run_dir = device_run_dir();
    if (path_below(run_dir.text, point.text))
        return error_set(why, -EINVAL, "it would hide the run directory %s; move one of the two",
                         run_dir.text);
    int err = check_device(why);
    if (err < 0 || (err = free_the_path(point.text, why)) < 0)
        return err;
    char *options =
        xformat("default_permissions,nosuid,nodev,noatime,subtype=" KERNEL_MOUNT_SUBTYPE "%s%s",
                traits->is_writable ? "" : ",ro", traits->allows_others ? ",allow_other" : "");
    fuse_opt_add_opt_escaped(&options, PATH_OF("fsname=%s", run_dir.text));
    int fd = fuse_open_channel(point.text, options);
    free(options);
    if (fd >= 0)
        return fd;
    err = explain_refusal(point.text, traits, why);
    mount_point_clear(point.text);
    return err;
}

static int take(const char *path, const char *part)
{
    return service_take_fd(fd_store_mount_name(path, part).text, NULL);
}

static bool is_connected(int fd)
{
    struct pollfd device = { fd, 0, 0 };
    return fd >= 0 && poll(&device, 1, 0) == 0;
}

void device_close(struct device *device, struct state *state)
{
    if (device->fd >= 0)
        close(device->fd);
    if (device->process_lock >= 0)
        close(device->process_lock);
    device->fd = device->process_lock = -1;
    state_close(state);
}

static void forget(const char *path)
{
    static const char *const parts[] = { "device", "state", "process" };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        service_remove_fd(fd_store_mount_name(path, parts[i]).text);
    devices_drop(fd_store_mount_name(path, "").text);
}

static int open_new_state(struct state *state, const struct mount_traits *traits,
                          struct error_text *why)
{
    int err = state_open(state, -1, traits);
    return err == 0 ? 0
                    : error_set(why, err,
                                "cannot make a sparse memory file: %s; lift `ulimit -v` and "
                                "`ulimit -f` for the daemon",
                                strerror(-err));
}

int device_open(const char *path, const struct mount_traits *traits, struct device *device,
                struct state *state, struct error_text *why)
{
    int given = take(path, "given"), saved = take(path, "state");
    *device = (struct device){ given < 0 ? take(path, "device") : given, given >= 0, saved < 0,
                               take(path, "process") };
    *state = (struct state){ .fd = -1 };
    if (saved >= 0 && state_open(state, saved, traits) == 0 && is_connected(device->fd))
        return 0;
    if (device->is_given && saved >= 0) {
        device_close(device, state);
        return error_set(why, -ESTALE,
                         "the descriptor that the supervisor gave is of another source, access or "
                         "version, or is unmounted; have it mount the path anew");
    }
    if (!device->is_given && (saved >= 0 || device->fd >= 0)) {
        forget(path);
        device_close(device, state);
    }
    device->is_new = true;
    int err = open_new_state(state, traits, why);
    if (err == 0 && !device->is_given && (device->fd = mount_path_anew(path, traits, why)) < 0)
        err = device->fd;
    if (err < 0)
        device_close(device, state);
    return err;
}

void device_store(const char *path, const struct device *device, const struct state *state)
{
    service_store_fd(fd_store_mount_name(path, "state").text, state->fd);
    if (!device->is_given)
        service_store_fd(fd_store_mount_name(path, "device").text, device->fd);
}

void device_store_process_lock(const char *path, const struct device *device)
{
    service_store_fd(fd_store_mount_name(path, "process").text, device->process_lock);
}

static void put_back(const char *path, const char *part, int *fd)
{
    if (*fd >= 0)
        service_put_back_fd(fd_store_mount_name(path, part).text, *fd);
    *fd = -1;
}

void device_hand_over(const char *path, struct device *device, struct state *state)
{
    put_back(path, device->is_given ? "given" : "device", &device->fd);
    put_back(path, "process", &device->process_lock);
    put_back(path, "state", &state->fd);
    device_close(device, state);
}

/* If somebody else has unmounted it, what lies on the path now is not ours. */
void device_unmount(const char *path, const struct device *device)
{
    if (device->is_given)
        return;
    forget(path);
    struct path_text point = mount_point_resolve(path), run_dir;
    dev_t number;
    if (mount_point_find(point.text, &run_dir, &number) &&
        strcmp(run_dir.text, device_run_dir().text) != 0)
        return;
    int err = mount_point_clear(point.text);
    if (err < 0)
        log_warning("cannot unmount %s: %s; run `umount -l` on it as root", path, strerror(-err));
}
