#include "daemon/frontends/fuse/kernel_mount.h"

#include <linux/fuse.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/mount_point.h"
#include "base/sys.h"
#include "daemon/frontends/fuse/notices.h"
#include "daemon/frontends/fuse/operations.h"
#include "ipc/counters.h"

enum {
    WRITE_MAX = MiB,
    MESSAGE_MAX = WRITE_MAX + 4096,
    READ_AHEAD_KIB = 1024,
    BACKGROUND_MAX = 1024, /* reads that the kernel has under way; many may wait for the source */
    REQUESTS_IN_A_TURN = 64,
    COPIERS_MAX = 16,
    SPIN_NS = 100000,
    INSPECTORS_MAX = 64,
    FIRST_REQUEST_MS = 5000,

    /* These two are newer than the headers of some systems. */
    OPCODE_TMPFILE = 51,
    FLAGS2_HAS_RESEND = 1 << 7,
};

/* A writable mount looks a file up at each use (notices.h), so a listing's attributes would be of
 * no use there. The kernel checks its pages against the file's size and time instead. */
static void serve_init(void *context, struct fuse_conn_info *connection)
{
    const struct kernel_mount *km = context;
    unsigned wanted =
        FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_SPLICE_WRITE;
    wanted |= km->traits.is_writable ? FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA |
                                           FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS
                                     : FUSE_CAP_READDIRPLUS | FUSE_CAP_CACHE_SYMLINKS;
    connection->want = wanted & connection->capable;
    connection->max_write = MIN(connection->max_write, WRITE_MAX);
    connection->max_background = connection->congestion_threshold = BACKGROUND_MAX;
}

/* After ENOSYS the kernel sends no more opens, and keeps a file's pages from one to the next. */
static void decline_opens(fuse_req_t request, fuse_ino_t id UNUSED,
                          struct fuse_file_info *info UNUSED)
{
    fuse_reply_err(request, ENOSYS);
}

#define SERVE(name) .name = serve_##name
#define READING_OPERATIONS                                                                     \
    SERVE(init), SERVE(lookup), SERVE(forget), SERVE(getattr), SERVE(readlink), SERVE(statfs), \
        SERVE(read), SERVE(opendir), SERVE(readdir), SERVE(releasedir), SERVE(listxattr)

static const struct fuse_lowlevel_ops read_only_operations = {
    READING_OPERATIONS,
    SERVE(readdirplus),
    .open = decline_opens,
};

static const struct fuse_lowlevel_ops writable_operations = {
    READING_OPERATIONS, SERVE(setattr), SERVE(mknod),  SERVE(mkdir),     SERVE(symlink),
    SERVE(unlink),      SERVE(rmdir),   SERVE(rename), SERVE(link),      SERVE(open),
    SERVE(create),      SERVE(write),   SERVE(fsync),  SERVE(fallocate), SERVE(fsyncdir),
    SERVE(flush),       SERVE(release), SERVE(getlk),  SERVE(setlk),     SERVE(flock),
};

static void dispatch(struct kernel_mount *km, size_t size)
{
    struct fuse_in_header *header = (struct fuse_in_header *)km->message;
    if (header->opcode == OPCODE_TMPFILE) /* libfuse 3.14 lacks it, and it has the same form */
        header->opcode = FUSE_CREATE;
    fuse_session_process_buf(km->session, &(struct fuse_buf){ size, .mem = km->message });
}

static ssize_t read_request(struct kernel_mount *km)
{
    if (!km->message)
        km->message = xmalloc(MESSAGE_MAX);
    ssize_t size = read(fuse_session_fd(km->session), km->message, MESSAGE_MAX);
    return size < 0 ? -errno : size;
}

/* While it closes, requests are read only to be failed, so that the notices which wait for them can
 * end. */
static void refuse(struct kernel_mount *km, size_t size)
{
    const struct fuse_in_header *header = (const struct fuse_in_header *)km->message;
    struct fuse_out_header reply = { sizeof reply, -ENOTCONN, header->unique };
    if (header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET ||
        header->opcode == FUSE_INTERRUPT)
        dispatch(km, size);
    else
        (void)!write(fuse_session_fd(km->session), &reply, sizeof reply);
}

static void on_spin(uv_idle_t *idle)
{
    if (clock_ns() > CONTAINER_OF(idle, struct kernel_mount, spin)->served_ns + SPIN_NS)
        uv_idle_stop(idle);
}

/* A program that goes from file to file sends its next request within microseconds, and waking the
 * loop for that takes longer than the answer. So the loop stays awake a moment, unless some call
 * waits, in which case the cores have better things to do. */
static void stay_awake(struct kernel_mount *km)
{
    km->served_ns = clock_ns();
    if (km->calls == 0 && km->may_spin && !kernel_mount_is_closing(km))
        uv_idle_start(&km->spin, on_spin);
}

static void on_readable(uv_poll_t *poll, int status, int events UNUSED)
{
    struct kernel_mount *km = CONTAINER_OF(poll, struct kernel_mount, poll);
    ssize_t size = status < 0 ? -ENODEV : 0;
    for (int i = 0; size >= 0 && i < REQUESTS_IN_A_TURN && (size = read_request(km)) > 0; i++)
        (kernel_mount_is_closing(km) ? refuse : dispatch)(km, (size_t)size);
    if (size == -ENODEV || size == -ECONNABORTED) {
        km->is_disconnected = true;
        uv_poll_stop(poll);
    }
    stay_awake(km);
}

/* The kernel starts with 128 KiB, and only root can raise that. */
static void widen_read_ahead(const struct kernel_mount *km)
{
    struct path_text run_dir;
    dev_t number;
    if (!mount_point_find(mount_point_resolve(mount_path(km->mount)).text, &run_dir, &number))
        return;
    int fd = open(PATH_OF("/sys/class/bdi/%u:%u/read_ahead_kb", major(number), minor(number)),
                  O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dprintf(fd, "%d", READ_AHEAD_KIB);
        close(fd);
    }
}

/* Where the kernel cannot send a request again, it is read through a clone of the device. The clone
 * closes with the daemon, and its requests then fail instead of waiting for ever. */
static void prepare_for_crash(struct kernel_mount *km)
{
    const uint32_t *init =
        (const uint32_t *)((char *)km->state.header->init + sizeof(struct fuse_in_header));
    if (init[4] & FLAGS2_HAS_RESEND) {
        notice_resend(km);
        return;
    }
    int clone = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (clone >= 0 && ioctl(clone, FUSE_DEV_IOC_CLONE, &(uint32_t){ km->device.fd }) == 0)
        dup3(clone, fuse_session_fd(km->session), O_CLOEXEC);
    if (clone >= 0)
        close(clone);
}

/* libfuse serves nothing before FUSE_INIT, so a successor gives it the first daemon's. The kernel
 * ignores the second reply. */
static int shake_hands(struct kernel_mount *km)
{
    struct state_header *header = km->state.header;
    struct fuse_in_header *init = (struct fuse_in_header *)header->init;
    if (km->device.is_new) {
        poll(&(struct pollfd){ km->device.fd, POLLIN, 0 }, 1, FIRST_REQUEST_MS);
        ssize_t size = read_request(km);
        if (size < 0)
            return (int)size;
        memcpy(init, km->message, MIN((size_t)size, sizeof header->init));
    }
    if (init->opcode != FUSE_INIT)
        return -EPROTO;
    fuse_session_process_buf(km->session, &(struct fuse_buf){ init->len, .mem = init });
    return fuse_session_exited(km->session) ? -EPROTO : 0;
}

static int start_session(struct kernel_mount *km)
{
    struct fuse_args arguments = FUSE_ARGS_INIT(1, ((char *[]){ "acceld", NULL }));
    km->session = fuse_session_new(
        &arguments, km->traits.is_writable ? &writable_operations : &read_only_operations,
        sizeof writable_operations, km);
    fuse_opt_free_args(&arguments);
    if (!km->session)
        return -ENOMEM;
    int fd = fcntl(km->device.fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        fuse_session_mount(km->session, PATH_OF("/dev/fd/%d", fd)) < 0)
        return -errno;
    return shake_hands(km);
}

static struct mount_traits traits_of(const struct mount *mount, const struct policy_mount *config)
{
    return (struct mount_traits){ mount_id(mount), config->write != WRITE_OFF,
                                  !access_scope_is_one_user(&config->access) ||
                                      config->access.owner != geteuid() };
}

static void end_session(struct kernel_mount *km)
{
    if (km->session)
        fuse_session_destroy(km->session);
    if (km->stage == KERNEL_MOUNT_HANDING_OVER)
        device_hand_over(mount_path(km->mount), &km->device, &km->state);
    else
        device_close(&km->device, &km->state);
    free(km->message);
    free(km);
}

int kernel_mount_open(uv_loop_t *loop, struct mount *mount, const struct policy_mount *config,
                      struct kernel_mount **out, struct error_text *why)
{
    struct kernel_mount *km = NEW(struct kernel_mount);
    km->mount = mount;
    km->vfs = mount_vfs(mount);
    const char *job = environment_get(JOB_VARIABLE) ?: "";
    text_take_hex(&job, &km->job);
    km->traits = traits_of(mount, config);
    int err = device_open(config->path, &km->traits, &km->device, &km->state, why);
    if (err < 0) {
        free(km);
        return err;
    }
    if ((err = start_session(km)) < 0) {
        device_unmount(config->path, &km->device);
        end_session(km);
        return error_set(why, err, "cannot start a session with the kernel: %s; see `dmesg`",
                         strerror(-err));
    }
    inodes_open(&km->inodes, &km->state);
    handles_open(km);
    locks_open(km);
    prepare_for_crash(km);
    if (km->device.is_new) {
        device_store(config->path, &km->device, &km->state);
        widen_read_ahead(km);
    }
    uv_idle_init(loop, &km->spin);
    km->may_spin = uv_available_parallelism() > 1;
    uv_poll_init(loop, &km->poll, fuse_session_fd(km->session));
    uv_timer_init(loop, &km->lock_timer);
    km->open_loop_handles = 3;
    km->copiers = thread_pool_open(loop, MIN(uv_available_parallelism(), COPIERS_MAX));
    km->inspectors = thread_pool_open(loop, INSPECTORS_MAX);
    notices_start(km);
    mount_hold(mount);
    *out = km;
    return 0;
}

bool kernel_mount_suits(const struct kernel_mount *km, const struct policy_mount *config)
{
    struct mount_traits traits = traits_of(km->mount, config);
    return config->fuse && traits_are_same(&km->traits, &traits) && !km->is_disconnected;
}

bool kernel_mount_is_disconnected(const struct kernel_mount *km)
{
    return km->is_disconnected;
}

void kernel_mount_note_policy(struct kernel_mount *km)
{
    notice_all_attributes(km);
}

void kernel_mount_tick(struct kernel_mount *km)
{
    if (km->stage != KERNEL_MOUNT_SERVING)
        return;
    handles_close_idle_readers(km);
    closing_tick(km);
}

/* The service manager shares this lock, so the mount's files stay open while no daemon runs. */
static void take_process_lock(struct kernel_mount *km)
{
    const char *path = mount_path(km->mount);
    int fd = open(writer_lock_path(mount_writer(km->mount)).text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    int err = fd < 0 ? -errno
                     : sys_lock_range(fd, F_OFD_SETLK, F_RDLCK,
                                      overlay_process_byte(km->state.header->process_id), 1);
    if (err < 0)
        log_error("mount %s: cannot lock the file of its writers: %s; check the first disk, or "
                  "saves through the kernel mount will count as killed",
                  path, strerror(-err));
    km->device.process_lock = fd;
    if (fd >= 0)
        device_store_process_lock(path, &km->device);
}

static void start_serving(struct kernel_mount *km)
{
    if (km->traits.is_writable && km->device.process_lock < 0)
        take_process_lock(km);
    km->stage = KERNEL_MOUNT_SERVING;
    uv_poll_start(&km->poll, UV_READABLE, on_readable);
}

void kernel_mount_close(struct kernel_mount *km, bool hands_over)
{
    notices_stop(km);
    km->stage = hands_over ? KERNEL_MOUNT_HANDING_OVER : KERNEL_MOUNT_ENDING;
    if (!hands_over)
        device_unmount(mount_path(km->mount), &km->device);
    if (!notices_may_await_requests(km))
        uv_poll_stop(&km->poll);
    closing_tick(km);
    locks_retry(km);
}

static void on_closed(uv_handle_t *handle)
{
    struct kernel_mount *km = handle->data;
    km->open_loop_handles--;
}

static void close_loop_handle(struct kernel_mount *km, uv_handle_t *handle)
{
    handle->data = km;
    if (!uv_is_closing(handle))
        uv_close(handle, on_closed);
}

static bool finish_closing(struct kernel_mount *km)
{
    if (km->submitted)
        return false;
    close_loop_handle(km, (uv_handle_t *)&km->poll);
    close_loop_handle(km, (uv_handle_t *)&km->lock_timer);
    close_loop_handle(km, (uv_handle_t *)&km->spin);
    if (km->calls > 0 || km->open_loop_handles > 0)
        return false;
    struct mount *mount = km->mount;
    thread_pool_close(km->copiers);
    thread_pool_close(km->inspectors);
    thread_pool_close(km->notifiers);
    locks_close(km);
    handles_close(km);
    inodes_close(&km->inodes);
    end_session(km);
    mount_release(mount);
    return true;
}

bool kernel_mount_advance(struct kernel_mount *km)
{
    if (kernel_mount_is_closing(km))
        return !finish_closing(km);
    if (km->stage == KERNEL_MOUNT_WAITING && mount_state(km->mount) == MOUNT_SERVING)
        start_serving(km);
    notices_submit(km);
    return true;
}
