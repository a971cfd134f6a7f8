#include "ufs/backends/file/append.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file_tag.h"
#include "ufs/backends/file/attributes.h"
#include "ufs/backends/file/bytes.h"
#include "ufs/backends/file/stat.h"

#define INTENT_ATTRIBUTE "user.accel.append"

enum { INTENT_MAX = 3 * 16 + UFS_TAG_MAX + 1, TICK_WAIT_MS = 2, TICK_MAX_MS = 2500 };

/* It is stored as three numbers of 16 hex digits, and the tag. */
struct intent {
    uint64_t id, kept, size;
    char tag[UFS_TAG_MAX + 1];
    struct stat base; /* the inode and the times that the tag names */
};

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A copy of the file may have the attribute too, but has another inode. */
static bool read_intent(int fd, struct intent *intent, struct stat *st)
{
    char text[INTENT_MAX] = "";
    const char *rest = text;
    if (fgetxattr(fd, INTENT_ATTRIBUTE, text, sizeof text - 1) < 0 ||
        !text_take_hex(&rest, &intent->id) || !text_take_hex(&rest, &intent->kept) ||
        !text_take_hex(&rest, &intent->size))
        return false;
    snprintf(intent->tag, sizeof intent->tag, "%s", rest);
    file_tag_read(intent->tag, strlen(intent->tag), &intent->base);
    return fstat(fd, st) == 0 && st->st_ino == intent->base.st_ino;
}

static int write_intent(int fd, const struct ufs_write *write)
{
    char text[INTENT_MAX];
    snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%s", write->id,
             write->kept, write->kept + write->size, write->expected);
    return fsetxattr(fd, INTENT_ATTRIBUTE, text, strlen(text), 0);
}

static bool is_as_before(const struct intent *intent, const struct stat *st)
{
    return (uint64_t)st->st_size == intent->kept && same_time(st->st_mtim, intent->base.st_mtim);
}

char *local_former_tag(int fd)
{
    struct intent intent;
    struct stat st;
    return read_intent(fd, &intent, &st) && is_as_before(&intent, &st) ? xstrdup(intent.tag) : NULL;
}

/* Somebody may have written since the crash, so all the bytes are compared. An append that another
 * change has completed is a conflict, even if it added the same bytes. */
bool local_is_unfinished_append(struct ufs_attempt *attempt, int fd)
{
    const struct ufs_write *write = attempt->request.write;
    struct intent intent;
    struct stat st;
    if (!read_intent(fd, &intent, &st) || !text_same(intent.tag, write->expected))
        return false;
    uint64_t size = (uint64_t)st.st_size;
    return is_as_before(&intent, &st) ||
           (write->step == WRITE_PUT && (intent.id == write->id || size < intent.size) &&
            size >= intent.kept && size <= write->offset + write->size &&
            local_same_bytes(attempt, write->fd, fd, size));
}

static int set_mtime(int fd, struct timespec mtime)
{
    return futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, mtime });
}

/* A tag has no size, so two versions within one tick of the file system's clock would share one.
 * This also proves that the file's time can be put back, which only its owner may do. */
static bool await_new_tag(int fd, const struct stat *before)
{
    for (int waited = 0; waited < TICK_MAX_MS; waited += TICK_WAIT_MS) {
        struct stat now;
        if (set_mtime(fd, before->st_mtim) < 0 || fstat(fd, &now) < 0)
            return false;
        if (!same_time(now.st_ctim, before->st_ctim))
            return true;
        usleep(TICK_WAIT_MS * 1000);
    }
    return false;
}

static void undo(int fd, const struct ufs_write *write)
{
    struct stat base;
    file_tag_read(write->expected, strlen(write->expected), &base);
    if (ftruncate(fd, (off_t)write->kept) == 0)
        set_mtime(fd, base.st_mtim);
}

/* Once an attempt is abandoned, the file that it reads from may change. */
static int extend(struct ufs_attempt *attempt, int fd, const struct stat *before)
{
    const struct ufs_write *write = attempt->request.write;
    uint64_t start = (uint64_t)before->st_size, size = write->kept + write->size;
    int err = local_copy_bytes(attempt, write->fd, fd, start, size);
    if (start < size && attempt->abandoned)
        err = -ECANCELED;
    if (err == 0 && write->sets_attributes)
        err = local_set_attributes(fd, write);
    else if (err == 0 && write->mode && (write->mode & 0777) != (before->st_mode & 0777))
        fchmod(fd, write->mode & 0777); /* not every file system keeps one */
    if (err < 0 || (err = local_outcome(fsync(fd))) < 0) {
        undo(fd, write);
        return err;
    }
    if (local_stat(fd, "", &attempt->result.attr) < 0)
        return -EBUSY;
    return attempt->result.attr.size == size ? 0 : -EEXIST;
}

/* The lock keeps two daemons from writing the same range, where the file system has locks. */
static int append_to(struct ufs_attempt *attempt, int fd)
{
    const struct ufs_write *write = attempt->request.write;
    struct stat st;
    struct ufs_attr attr;
    if ((flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) || fstat(fd, &st) < 0 ||
        !local_describe(&st, &attr) || st.st_nlink != 1)
        return -EAGAIN;
    bool is_untouched = text_same(attr.tag, write->expected);
    if (!is_untouched && !local_is_unfinished_append(attempt, fd))
        return -EEXIST;
    if (attr.size < write->kept || (is_untouched && attr.size != write->kept))
        return -EAGAIN;
    bool grows = attr.size < write->kept + write->size;
    if (grows && (write_intent(fd, write) < 0 || !await_new_tag(fd, &st)))
        return -EAGAIN;
    return extend(attempt, fd, &st);
}

/* A whole upload replaces a file with hard links, whose other names must keep their bytes. It also
 * replaces a symbolic link, and a file that cannot be opened or cannot record the intent. */
int local_append(struct ufs_attempt *attempt, int directory, const char *name)
{
    struct ufs_attr attr;
    /* Opening a device or a FIFO can have side effects, so its kind is checked first. */
    if (local_stat(directory, name, &attr) < 0 || attr.kind != ENTRY_FILE)
        return -EAGAIN;
    int fd = openat(directory, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return -EAGAIN;
    int err = append_to(attempt, fd);
    close(fd);
    return err;
}
