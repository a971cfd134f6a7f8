#include "preload/read/locks.h"

#include <sys/file.h>

#include "preload/fd/aux_fds.h"
#include "preload/read/follow.h"
#include "preload/read/passthrough.h"
#include "preload/read/upper.h"
#include "preload/runtime/kernel_mount.h"

enum {
    AUX_FDS_MAX = 64, /* further locks are held by a mapping, which takes up no descriptor */
    PREPARED_MAX = 16,
    NOT_OURS = 1,
};

static int lock_shared_file(int fd, uint64_t identity, int operation)
{
    int kind = operation & ~LOCK_NB;
    int type = kind == LOCK_SH ? F_RDLCK : kind == LOCK_EX ? F_WRLCK : F_UNLCK;
    return sys_lock_range(fd, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, (short)type,
                          (off_t)(identity >> IDENTITY_LOCK_SHIFT), 1);
}

static int lock_inode(int fd, uint64_t identity UNUSED, int operation)
{
    return (int)sys(flock, fd, operation);
}

struct lockable {
    int (*lock)(int fd, uint64_t identity, int operation);
    int fd;
};

/* The caller holds `own`. This returns 0 if nobody holds `other`. Otherwise it releases `own`, so
 * that the other holder cannot end up waiting for it, and returns -EAGAIN once a new attempt may
 * succeed. */
static int check_other(struct lockable own, struct lockable other, uint64_t identity, int operation)
{
    int err = other.fd < 0 ? 0 : other.lock(other.fd, identity, operation | LOCK_NB);
    if (err < 0)
        own.lock(own.fd, identity, LOCK_UN);
    if (err < 0 && !(operation & LOCK_NB) && (err = other.lock(other.fd, identity, operation)) == 0)
        err = -EAGAIN;
    if (other.fd >= 0)
        other.lock(other.fd, identity, LOCK_UN);
    return err;
}

/* The kernel keeps the locks of a read-only kernel mount itself, and tells the daemon nothing. */
static bool has_kernel_locks(struct mount *mount)
{
    return mount->is_passthrough || (!mount->is_writable && mount_is_in_kernel(mount));
}

static int open_lockable(const struct file *file)
{
    if (has_kernel_locks(file->name.mount) && !file->name.mount->is_passthrough)
        return kernel_mount_open(&file->name, O_RDONLY);
    return file->name.mount->is_passthrough ? passthrough_open(&file->name, file->attr.version)
                                            : mount_open_file(file->name.mount, "locks", O_RDWR, 0);
}

static int check_staged_file(struct file *file, struct lockable own, int operation)
{
    follow_updates(file);
    struct name shown = file_shown_name(file);
    uint64_t identity = file_identity(file);
    int followed = file->staged.fd;
    int fd = followed ? followed : open_staged_as(&shown, identity, ~IDENTITY_CONTENT_MASK);
    int err = check_other(own, (struct lockable){ lock_inode, fd }, identity, operation);
    if (!followed)
        temp_close(fd);
    return err;
}

static int take_whole_file(struct file *file, int fd, int operation)
{
    struct mount *mount = file->name.mount;
    struct lockable own = { has_kernel_locks(mount) ? lock_inode : lock_shared_file, fd };
    uint64_t identity = file_identity(file);
    int err;
    do {
        /* As in the kernel, a conversion that has to wait releases the old lock first. */
        if ((err = own.lock(fd, identity, operation | LOCK_NB)) == -EAGAIN &&
            own.lock(fd, identity, LOCK_UN) == 0)
            err = own.lock(fd, identity, operation);
        if (err == 0 && mount->is_writable && !(operation & LOCK_UN))
            err = check_staged_file(file, own, operation);
    } while (err == -EAGAIN && !(operation & LOCK_NB));
    return err;
}

int lock_whole_file(struct file *file, int operation)
{
    int kind = operation & ~LOCK_NB;
    if (kind != LOCK_SH && kind != LOCK_EX && kind != LOCK_UN)
        return -EINVAL;
    if (file->flags & O_PATH)
        return -EBADF;
    file_drop_lock_mapping(file);
    if (file->lock.fd || kind == LOCK_UN)
        return file->lock.fd ? take_whole_file(file, file->lock.fd, operation) : 0;
    int fd = open_lockable(file);
    if (fd >= 0 && aux_fd_count < AUX_FDS_MAX && !in_vfork())
        return (fd = aux_fd_keep(file, AUX_LOCK, fd)) < 0 ? -ENOLCK
                                                          : take_whole_file(file, fd, operation);
    int err = fd < 0 ? -ENOLCK : take_whole_file(file, fd, operation);
    void *mapping = err == 0 ? sys_map(process.page_size, PROT_NONE, MAP_SHARED, fd) : NULL;
    file->lock_mapping = mapping;
    temp_close(fd);
    return err == 0 && !mapping ? -ENOLCK : err;
}

int lock_whole_staged_file(int fd, int operation)
{
    struct xattr_meta meta;
    const struct mount *mount = operation & LOCK_UN ? NULL : staged_meta_of_fd(fd, &meta);
    if (!mount || !meta.identity)
        return NOT_OURS;
    struct lockable own = { lock_inode, fd };
    struct lockable other = { lock_shared_file, mount_open_file(mount, "locks", O_RDWR, 0) };
    int err;
    do
        if ((err = lock_inode(fd, 0, operation)) == 0)
            err = check_other(own, other, meta.identity, operation);
    while (err == -EAGAIN && !(operation & LOCK_NB));
    temp_close(other.fd);
    return err;
}

void locks_prepare_for_fork(struct file *file, int fd)
{
    if (file->lock.fd || file->lock_mapping || file->flags & O_PATH || !file->name.mount->id)
        return;
    bool is_inherited = sys(fcntl, fd, F_GETFD) == 0;
    unsigned limit = is_inherited                         ? AUX_FDS_MAX / 2
                     : has_kernel_locks(file->name.mount) ? 0
                                                          : PREPARED_MAX;
    if (aux_fd_count < limit)
        aux_fd_keep(file, AUX_LOCK, open_lockable(file));
}

static bool is_query(int command)
{
    return command == F_GETLK || command == F_OFD_GETLK;
}

/* Makes the range absolute, with a length above 0 that ends before STAGED_READER_BYTE. */
static int make_absolute(struct flock *range, int64_t offset, int64_t size)
{
    short type = range->l_type, whence = range->l_whence;
    if ((type != F_RDLCK && type != F_WRLCK && type != F_UNLCK) ||
        (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END))
        return -EINVAL;
    int64_t from = whence == SEEK_CUR ? offset : whence == SEEK_END ? size : 0;
    if (__builtin_add_overflow(range->l_start, from, &range->l_start))
        return -EOVERFLOW;
    if (range->l_start < 0 || range->l_len < -range->l_start)
        return -EINVAL;
    range->l_start += MIN(range->l_len, 0);
    range->l_len = range->l_len < 0 ? -range->l_len : range->l_len;
    range->l_whence = SEEK_SET;
    if (range->l_len == 0 || range->l_len - 1 == STAGED_READER_BYTE - range->l_start)
        range->l_len = STAGED_READER_BYTE - range->l_start;
    return 0;
}

/* Makes the call on the file's span of `record-locks`, where all offsets beyond the span count as
 * its last. A query sets *range to the lock that it finds. */
static int lock_span(struct mount *mount, uint64_t identity, int command, struct flock *range)
{
    int fd = mount->record_locks.fd;
    if (!fd && range->l_type == F_UNLCK && !is_query(command))
        return 0;
    if (!fd && (in_vfork() || (fd = aux_fd_keep_for_mount(
                                   mount, mount_open_file(mount, "record-locks", O_RDWR, 0))) < 0))
        return -ENOLCK;
    int64_t base = record_lock_start(identity);
    int64_t start = MIN(range->l_start, RECORD_LOCK_SPAN - 1), rest = RECORD_LOCK_SPAN - start;
    struct flock lock = { range->l_type, SEEK_SET, base + start,
                          range->l_len ? MIN(range->l_len, rest) : rest, 0 };
    int err = (int)sys(fcntl, fd, command, &lock);
    if (err == 0 && is_query(command)) {
        lock.l_start -= base;
        lock.l_len = lock.l_start + lock.l_len >= RECORD_LOCK_SPAN ? 0 : lock.l_len;
        *range = lock;
    }
    return err;
}

static int unlock_span(struct mount *mount, uint64_t identity, int command, struct flock range)
{
    range.l_type = F_UNLCK;
    return lock_span(mount, identity, command, &range);
}

/* All of a process's files share one descriptor of `record-locks`, so a lock of an open file
 * description becomes one of the process. */
static int for_process(int command)
{
    return is_query(command)                              ? F_GETLK
           : command == F_SETLK || command == F_OFD_SETLK ? F_SETLK
                                                          : F_SETLKW;
}

/* `staged` is 0 if there is no such file. */
static int find_conflict(struct mount *mount, uint64_t identity, int staged, int command,
                         struct flock absolute, struct flock *range)
{
    struct flock found = absolute;
    int err = staged ? (int)sys(fcntl, staged, command, &found) : 0;
    if (found.l_len == STAGED_READER_BYTE - found.l_start)
        found.l_len = 0;
    if (err == 0 && identity && (!staged || found.l_type == F_UNLCK)) {
        found = absolute;
        err = lock_span(mount, identity, command, &found);
    }
    if (err == 0 && found.l_type == F_UNLCK)
        range->l_type = F_UNLCK;
    else if (err == 0)
        *range = found;
    return err;
}

/* A writer checks the span only after its staged file has become visible. So if a reader finds no
 * staged file after locking the span, every later writer sees that lock. */
int lock_records(struct file *file, int fd, int command, struct flock *range)
{
    if (!range)
        return -EFAULT;
    struct mount *mount = file->name.mount;
    uint64_t identity = file_identity(file);
    struct flock absolute = *range;
    int err = make_absolute(&absolute, file_seek(file, fd, 0, SEEK_CUR), (int64_t)file->attr.size);
    if (err < 0 || !mount->id)
        return err;
    if (is_query(command))
        return find_conflict(mount, identity, file->staged.fd, command, absolute, range);
    if (absolute.l_type == F_WRLCK)
        return -EBADF;
    file->has_record_locks = true;
    if (!file->staged.fd || absolute.l_type == F_UNLCK)
        err = lock_span(mount, identity, for_process(command), &absolute);
    follow_updates(file);
    if (err == 0 && file->staged.fd) {
        unlock_span(mount, identity, F_SETLK, absolute);
        err = (int)sys(fcntl, file->staged.fd, command, &absolute);
    }
    return err;
}

int lock_staged_records(int fd, int command, struct flock **given, struct flock *own)
{
    struct flock *range = *given;
    struct xattr_meta meta;
    struct stat st;
    struct mount *mount = range ? staged_meta_of_fd(fd, &meta) : NULL;
    if (!mount || sys_fstat(fd, &st) < 0)
        return NOT_OURS;
    uint64_t identity = meta.identity;
    struct flock absolute = *range;
    if (make_absolute(&absolute, sys(lseek, fd, 0, SEEK_CUR), st.st_size) < 0)
        return NOT_OURS;
    if (is_query(command))
        return find_conflict(mount, identity, fd, command, absolute, range);
    *own = absolute;
    *given = own;
    if (!identity)
        return NOT_OURS;
    /* New readers lock the staged file, so it is enough to wait for those who hold the span. */
    int err = absolute.l_type == F_WRLCK ? lock_span(mount, identity, command, &absolute) : 0;
    if (err == 0 && absolute.l_type != F_RDLCK)
        unlock_span(mount, identity, command, absolute);
    return err < 0 ? err : NOT_OURS;
}
