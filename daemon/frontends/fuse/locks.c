/* daemon/frontends/fuse/locks.c: flock and fcntl locks on a writable mount.
 *
 * The daemon takes each lock where the library would (ipc/locks.h), on open file descriptions that
 * it keeps for the lock's owner. The service manager has duplicates, so the locks outlive a crash.
 * Nothing may block here, so a request that has to wait is tried again and again. */
#include <inttypes.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/fd_store.h"
#include "base/sys.h"
#include "daemon/frontends/fuse/operations.h"
#include "ipc/locks.h"

enum { RETRY_MS_MAX = 20, STORED_LOCKS_MAX = FD_STORE_MAX - 3 * POLICY_MOUNTS_MAX };

enum lock_file { LOCK_BYTE, LOCK_SPAN, LOCK_STAGED, N_LOCK_FILES };

struct lock_owner {
    uint64_t id;
    pid_t pid;
    struct handle *handle; /* through which it first locked */
    int fds[N_LOCK_FILES];
    struct lock_owner *prev, *next;
};

static size_t stored_count;

static struct fd_name name_of(const struct kernel_mount *km, const struct lock_owner *owner,
                              enum lock_file kind)
{
    return fd_store_mount_name(mount_path(km->mount),
                               PATH_OF("lock.%016" PRIx64 "%016" PRIx64, owner->id,
                                       (uint64_t)handle_number(km, owner->handle) << 8 | kind));
}

static struct lock_owner *find_owner(const struct inode *inode, uint64_t id)
{
    for (const struct handle *handle = inode->handles; handle; handle = handle->next)
        for (struct lock_owner *owner = handle->lock_owners; owner; owner = owner->next)
            if (owner->id == id)
                return owner;
    return NULL;
}

static struct lock_owner *owner_for(const struct kernel_mount *km, struct handle *handle,
                                    uint64_t id)
{
    struct lock_owner *owner = find_owner(inode_by_id(&km->inodes, handle->inode), id);
    if (!owner) {
        owner = NEW(struct lock_owner);
        *owner = (struct lock_owner){ id, .handle = handle, .fds = { -1, -1, -1 } };
        DL_APPEND(handle->lock_owners, owner);
    }
    return owner;
}

void locks_open(struct kernel_mount *km)
{
    struct fd_name prefix = fd_store_mount_name(mount_path(km->mount), "lock."), name;
    for (int fd; (fd = service_take_fd(prefix.text, name.text)) >= 0;) {
        const char *cursor = name.text + strlen(prefix.text);
        uint64_t id, place;
        if (text_take_hex(&cursor, &id) && text_take_hex(&cursor, &place) &&
            handle_of(km, place >> 8)->opens) {
            owner_for(km, handle_of(km, place >> 8), id)->fds[place & 0xff] = fd;
            stored_count++;
        } else {
            service_remove_fd(name.text);
            close(fd);
        }
    }
}

/* The service manager closes its duplicate only later, so the locks are given up first. */
static void free_owner(struct kernel_mount *km, struct lock_owner *owner, bool hands_over)
{
    for (enum lock_file kind = 0; kind < N_LOCK_FILES; kind++) {
        if (owner->fds[kind] < 0)
            continue;
        stored_count--;
        if (hands_over) {
            service_put_back_fd(name_of(km, owner, kind).text, owner->fds[kind]);
            continue;
        }
        sys_lock_range(owner->fds[kind], F_OFD_SETLK, F_UNLCK, 0, 0);
        service_remove_fd(name_of(km, owner, kind).text);
        close(owner->fds[kind]);
    }
    free(owner);
}

static void free_owners(struct kernel_mount *km, struct handle *handle, bool hands_over)
{
    struct lock_owner *owner, *next;
    DL_FOREACH_SAFE(handle->lock_owners, owner, next)
        free_owner(km, owner, hands_over);
    handle->lock_owners = NULL;
}

void locks_close(struct kernel_mount *km)
{
    for (uint32_t number = 1; number <= state_end(&km->state, TABLE_HANDLES); number++) {
        free_owners(km, handle_of(km, number), km->stage == KERNEL_MOUNT_HANDING_OVER);
    }
}

static void on_timer(uv_timer_t *timer)
{
    locks_retry(CONTAINER_OF(timer, struct kernel_mount, lock_timer));
}

static void retry_within(struct kernel_mount *km, uint64_t ms)
{
    uv_timer_t *timer = &km->lock_timer;
    if (km->lock_waits && (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > ms))
        uv_timer_start(timer, on_timer, ms, 0);
}

void locks_drop_records(struct kernel_mount *km, struct inode *inode, uint64_t id)
{
    struct lock_owner *owner = find_owner(inode, id);
    if (owner) {
        LIST_TAKE_OUT(owner->handle->lock_owners, owner);
        free_owner(km, owner, false);
        retry_within(km, 0);
    }
}

void locks_drop_all(struct kernel_mount *km, struct handle *handle)
{
    if (handle->lock_owners)
        retry_within(km, 0);
    free_owners(km, handle, false);
}

/* A staged file is opened anew through /proc, which needs nothing from its disk. */
static int lock_fd(const struct call *call, struct lock_owner *owner, enum lock_file kind)
{
    if (owner->fds[kind] >= 0)
        return owner->fds[kind];
    struct path_text path = kind == LOCK_STAGED
                                ? format_path("/proc/self/fd/%d", vfs_staged_fd(call->handle->file))
                                : format_path("%s/%s", mount_directory(call->km->mount),
                                              kind == LOCK_BYTE ? "locks" : "record-locks");
    int fd =
        open(path.text, O_RDWR | O_CLOEXEC | O_NONBLOCK | (kind == LOCK_STAGED ? 0 : O_NOFOLLOW));
    if (fd < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -ENOLCK;
    if (++stored_count <= STORED_LOCKS_MAX)
        service_store_fd(name_of(call->km, owner, kind).text, fd);
    return owner->fds[kind] = fd;
}

static int lock_range(const struct call *call, struct lock_owner *owner, enum lock_file kind,
                      int command, struct flock *range)
{
    if (range->l_type == F_UNLCK && owner->fds[kind] < 0)
        return 0;
    int fd = lock_fd(call, owner, kind);
    return fd < 0 ? fd : (int)sys(fcntl, fd, command, range);
}

static int lock_byte(const struct call *call, struct lock_owner *owner, short type)
{
    struct flock byte = { type, SEEK_SET, (off_t)(call->inode->identity >> IDENTITY_LOCK_SHIFT), 1,
                          0 };
    return lock_range(call, owner, LOCK_BYTE, F_OFD_SETLK, &byte);
}

/* The library locks a staged file itself, and then tests the byte. As in the kernel, a conversion
 * that fails has given up the old lock. */
static int lock_whole_file(const struct call *call, struct lock_owner *owner)
{
    short type = call->lock.range.l_type;
    int staged = vfs_staged_fd(call->handle->file), err = lock_byte(call, owner, type);
    if (err == 0 && staged >= 0 && type != F_UNLCK) {
        err = (int)sys(flock, staged, (type == F_RDLCK ? LOCK_SH : LOCK_EX) | LOCK_NB);
        flock(staged, LOCK_UN);
    }
    if (err < 0)
        lock_byte(call, owner, F_UNLCK);
    return err;
}

/* All offsets beyond the span count as its last. A query sets *range to the lock that it finds. */
static int lock_span(const struct call *call, struct lock_owner *owner, int command,
                     struct flock *range)
{
    int64_t base = record_lock_start(call->inode->identity);
    int64_t start = MIN(range->l_start, RECORD_LOCK_SPAN - 1);
    struct flock lock = { range->l_type, SEEK_SET, base + start,
                          MIN(range->l_len, RECORD_LOCK_SPAN - start), 0 };
    int err = lock_range(call, owner, LOCK_SPAN, command, &lock);
    if (err == 0 && command == F_OFD_GETLK) {
        *range = lock;
        range->l_start -= base;
        range->l_len = range->l_start + lock.l_len >= RECORD_LOCK_SPAN ? 0 : lock.l_len;
    }
    return err;
}

/* A reader of an object locks the span, and then looks for a staged file. A writer has its staged
 * file before it looks at the span. So one of the two sees the other. */
static int lock_records(const struct call *call, struct lock_owner *owner)
{
    struct flock range = call->lock.range, found = range;
    bool is_staged = vfs_staged_fd(call->handle->file) >= 0;
    int err = range.l_type == F_WRLCK ? lock_span(call, owner, F_OFD_GETLK, &found) : 0;
    if (err == 0 && range.l_type == F_WRLCK && found.l_type != F_UNLCK)
        return -EAGAIN;
    if (err == 0 && (is_staged || range.l_type == F_UNLCK))
        err = lock_range(call, owner, LOCK_STAGED, F_OFD_SETLK, &range);
    if (is_staged)
        range.l_type = F_UNLCK;
    int span_err = lock_span(call, owner, F_OFD_SETLK, &range);
    return err < 0 ? err : span_err;
}

static int try_lock(const struct call *call)
{
    struct lock_owner *owner = owner_for(call->km, call->handle, call->info.lock_owner);
    owner->pid = call->lock.range.l_type == F_UNLCK ? owner->pid : call->lock.pid;
    return call->lock.is_whole_file ? lock_whole_file(call, owner) : lock_records(call, owner);
}

/* -EBUSY comes from a lease, which the writer holds only for a moment. */
static void conclude(struct call *call, int err)
{
    struct kernel_mount *km = call->km;
    if (err == -EBUSY || (err == -EAGAIN && call->lock.may_wait)) {
        DL_APPEND(km->lock_waits, call);
        retry_within(km, MIN((clock_ms() - call->lock.waits_since) / 4 + 1, RETRY_MS_MAX));
        return;
    }
    if (call->lock.range.l_type != F_WRLCK)
        retry_within(km, 0);
    call_end(call, err);
}

static void lock_if_staged(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0 || kernel_mount_is_closing(call->km))
        call_end(call, result->error ?: -ECANCELED);
    else
        conclude(call, vfs_staged_fd(call->handle->file) < 0 ? 0 : try_lock(call));
}

static void lock(struct call *call, const struct vfs_result *result)
{
    int err = result->error ?: kernel_mount_is_closing(call->km) ? -ECANCELED : try_lock(call);
    if (err == 0 && vfs_staged_fd(call->handle->file) < 0 && call->lock.range.l_type != F_UNLCK)
        vfs_getattr(call->handle->file, call_then(call, lock_if_staged));
    else
        conclude(call, err);
}

void locks_retry(struct kernel_mount *km)
{
    struct call *waits = km->lock_waits, *call, *next;
    km->lock_waits = NULL;
    DL_FOREACH_SAFE(waits, call, next) {
        if (fuse_req_interrupted(call->request))
            call_end(call, -EINTR);
        else
            call->resume(call, &no_error);
    }
}

/* The range ends before STAGED_READER_BYTE. */
static struct call *lock_call(fuse_req_t request, fuse_ino_t id, const struct fuse_file_info *info,
                              struct flock range, bool may_wait)
{
    struct call *call = call_new(request, id, NULL);
    int64_t start = MIN(range.l_start, STAGED_READER_BYTE - 1), rest = STAGED_READER_BYTE - start;
    call->info = *info;
    call->lock.range = (struct flock){ range.l_type, SEEK_SET, start,
                                       range.l_len ? MIN(range.l_len, rest) : rest, 0 };
    call->lock.pid = range.l_pid;
    call->lock.may_wait = may_wait;
    call->lock.waits_since = clock_ms();
    return call;
}

void serve_setlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                 struct flock *range, int may_wait)
{
    struct call *call = lock_call(request, id, info, *range, may_wait);
    call->resume = lock;
    call_use_handle(call, handle_of(call->km, info->fh), lock);
}

void serve_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
    short type = (short)(operation & LOCK_SH ? F_RDLCK : operation & LOCK_EX ? F_WRLCK : F_UNLCK);
    struct call *call =
        lock_call(request, id, info, (struct flock){ .l_type = type }, !(operation & LOCK_NB));
    call->lock.is_whole_file = true;
    call->resume = lock;
    call_use_handle(call, handle_of(call->km, info->fh), lock);
}

/* The kernel names no process for a description's lock. It is known if only one has any. */
static pid_t only_other_pid(const struct inode *inode, const struct lock_owner *asking)
{
    pid_t pid = 0;
    for (const struct handle *handle = inode->handles; handle; handle = handle->next)
        for (const struct lock_owner *owner = handle->lock_owners; owner; owner = owner->next)
            if (owner != asking && owner->pid)
                pid = pid ? -1 : owner->pid;
    return MAX(pid, 0);
}

static void find_conflict(struct call *call, const struct vfs_result *result)
{
    struct lock_owner *owner = owner_for(call->km, call->handle, call->info.lock_owner);
    struct flock found = call->lock.range;
    int err = result->error ?: kernel_mount_is_closing(call->km) ? -ECANCELED : 0;
    bool is_staged = err == 0 && vfs_staged_fd(call->handle->file) >= 0;
    if (is_staged)
        err = lock_range(call, owner, LOCK_STAGED, F_OFD_GETLK, &found);
    if (err == 0 && (!is_staged || found.l_type == F_UNLCK)) {
        found = call->lock.range;
        err = lock_span(call, owner, F_OFD_GETLK, &found);
    }
    if (err < 0) {
        call->resume = find_conflict;
        conclude(call, err);
        return;
    }
    found.l_len = found.l_len == STAGED_READER_BYTE - found.l_start ? 0 : found.l_len;
    found.l_pid = found.l_pid < 0 ? only_other_pid(call->inode, owner) : found.l_pid;
    fuse_reply_lock(call->request, &found);
    call_free(call);
}

static void follow_file(struct call *call, const struct vfs_result *result)
{
    if (result->error < 0)
        call_end_with_result(call, result);
    else
        vfs_getattr(call->handle->file, call_then(call, find_conflict));
}

void serve_getlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info,
                 struct flock *range)
{
    struct call *call = lock_call(request, id, info, *range, false);
    call_use_handle(call, handle_of(call->km, info->fh), follow_file);
}
