#include "preload/fd/file.h"

#include "preload/fd/aux_fds.h"

static struct slab files = { .size = ALIGN_UP(sizeof(struct file), 64) };

static int release(struct description *description)
{
    file_release((struct file *)description);
    return 0;
}

static const struct description_ops file_ops = { .release = release, .close = release };

/* The fields that are not set here are zero in a new object, and file_free clears them again. */
struct file *file_new(const struct name *name, const struct attr *attr, int flags)
{
    struct file *file = slab_take(&files);
    if (!file)
        return NULL;
    char *key = name->length < sizeof file->short_key ? file->short_key : scratch_take();
    if (!key) {
        slab_give(&files, file);
        return NULL;
    }
    memcpy(key, name->key, name->length + 1);
    file->name = *name;
    file->name.key = key;
    file->attr = *attr;
    file->inode_hash = 0;
    file->description.ops = &file_ops;
    atomic_init(&file->updates_seen, 0);
    atomic_init(&file->token, 0);
    atomic_init(&file->flags, flags);
    atomic_init(&file->offset, 0);
    atomic_init(&file->record, NULL);
    atomic_init(&file->fetched, false);
    atomic_init(&file->began_without_overlay, false);
    atomic_init(&file->version_state, VERSION_TAKEN);
    atomic_init(&file->deferred.error, 0);
    atomic_store_explicit(&file->description.references, 1, memory_order_release);
    return file;
}

void file_drop_lock_mapping(struct file *file)
{
    void *mapping = atomic_exchange(&file->lock_mapping, NULL);
    if (mapping)
        sys(munmap, mapping, process.page_size);
}

static NOINLINE void release_locks(struct file *file)
{
    file_drop_lock_mapping(file);
    aux_fd_close(&file->lock);
    int fd = file->name.mount->record_locks.fd;
    if (atomic_exchange(&file->has_record_locks, false) && fd && !in_vfork())
        sys_lock_range(fd, F_SETLK, F_UNLCK, record_lock_start(file_identity(file)),
                       RECORD_LOCK_SPAN);
    aux_fd_close(&file->staged);
}

void file_free(struct file *file)
{
    if (UNLIKELY(file->token || file->lock_mapping || file->has_record_locks))
        release_locks(file);
    if (file->bookmark)
        scratch_give(atomic_exchange(&file->bookmark, NULL));
    if (UNLIKELY(file->upper_listing))
        region_free(atomic_exchange(&file->upper_listing, NULL));
    if (UNLIKELY(file->shown_key) && file->shown_key != file->name.key)
        scratch_give(file->shown_key);
    file->shown_key = NULL;
    if (file->name.key != file->short_key)
        scratch_give((char *)file->name.key);
    slab_give(&files, file);
}

uint64_t file_token(struct file *file)
{
    if (!file->token)
        atomic_compare_exchange_strong(&file->token, &(uint64_t){ 0 }, process_random() >> 24 | 1);
    return file->token;
}

int file_check_readable(const struct file *file)
{
    return file->flags & O_PATH ? -EBADF : file_is_directory(file) ? -EISDIR : 0;
}

static int64_t stable_offset(const struct file *file)
{
    int64_t offset;
    while (UNLIKELY((offset = file->offset) == OFFSET_MOVING))
        sys(sched_yield);
    return offset;
}

static int64_t seek_target(const struct file *file, int64_t current, int64_t offset, int whence)
{
    int64_t size = (int64_t)file->attr.size, target;
    if (whence == SEEK_DATA || whence == SEEK_HOLE)
        return offset < 0 || offset >= size ? -ENXIO : whence == SEEK_DATA ? offset : size;
    if (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END)
        return -EINVAL;
    int64_t from = whence == SEEK_CUR ? current : whence == SEEK_END ? size : 0;
    return __builtin_add_overflow(from, offset, &target) || target < 0 ? -EINVAL : target;
}

int64_t file_seek(struct file *file, int fd, int64_t offset, int whence)
{
    if (file->flags & O_PATH)
        return -EBADF;
    for (;;) {
        int64_t current = stable_offset(file);
        if (current == OFFSET_IN_KERNEL && whence == SEEK_CUR)
            return sys(lseek, fd, offset, SEEK_CUR);
        int64_t target = seek_target(file, current, offset, whence);
        if (target >= 0 && current == OFFSET_IN_KERNEL)
            return sys(lseek, fd, target, SEEK_SET);
        if (target < 0 || target == current ||
            atomic_compare_exchange_weak(&file->offset, &current, target))
            return target;
    }
}

static size_t cut_at_end(const struct file *file, int64_t start, size_t size)
{
    return (uint64_t)start < file->attr.size ? MIN(size, file->attr.size - (uint64_t)start) : 0;
}

/* A relative seek is atomic among the processes that share the offset. If it goes past the end it
 * is taken back, and a process that reads in between is right to see the end of the file. */
static int64_t advance_in_kernel(const struct file *file, int fd, size_t *size)
{
    size_t wanted = MIN(*size, file->attr.size);
    int64_t end = sys(lseek, fd, wanted, SEEK_CUR);
    if (end < 0)
        return end;
    int64_t start = end - (int64_t)wanted;
    *size = cut_at_end(file, start, wanted);
    if (*size < wanted)
        sys(lseek, fd, -(int64_t)(wanted - *size), SEEK_CUR);
    return start;
}

int64_t file_advance(struct file *file, int fd, size_t *size)
{
    for (;;) {
        int64_t start = stable_offset(file);
        if (UNLIKELY(start == OFFSET_IN_KERNEL))
            return advance_in_kernel(file, fd, size);
        size_t length = cut_at_end(file, start, *size);
        if (!length ||
            atomic_compare_exchange_weak(&file->offset, &start, start + (int64_t)length)) {
            *size = length;
            return start;
        }
    }
}
