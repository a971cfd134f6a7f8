#include "preload/read/data.h"

#include <sys/uio.h>

#include "preload/read/follow.h"
#include "preload/read/mapped_copy.h"
#include "preload/read/passthrough.h"
#include "preload/read/version.h"
#include "preload/runtime/client.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/scout_hooks.h"

enum {
    READ_MAX = 0x7ffff000, /* as in the kernel */
    RACES_MAX = 2,
};

static struct record *record_of(struct file *file, const struct index *ix)
{
    /* An old index's addresses are never reused, so the pointer also tells which index it is
     * from. */
    struct record *record = atomic_load_explicit(&file->record, memory_order_acquire);
    if (UNLIKELY((uintptr_t)record - (uintptr_t)ix->header >= ix->size || record_is_dead(record))) {
        record = index_find(ix, file->name.key, file->name.length, file->name.hash);
        atomic_store_explicit(&file->record, record, memory_order_release);
    }
    return record && record->version == file->attr.version ? record : NULL;
}

static inline bool is_readable(uint64_t addr)
{
    return addr & BLOCK_ADDR_READY && block_addr_extent(addr) < ARENA_EXTENTS_MAX;
}

bool data_locate(struct file *file, uint64_t block, struct block_location *location)
{
    int err;
    location->view = view_of(file->name.mount, &err);
    struct record *record = location->view ? record_of(file, &location->view->ix) : NULL;
    location->slot = record ? index_block_slot(&location->view->ix, record, block) : NULL;
    location->addr =
        location->slot ? atomic_load_explicit(&location->slot->addr, memory_order_acquire) : 0;
    return is_readable(location->addr);
}

/* Looks for a piece with the byte at `offset`, after data_locate has found its block missing. It
 * cuts *size at the end of that piece. */
static NOINLINE bool locate_piece(struct file *file, uint64_t offset, size_t *size, uint64_t *block,
                                  struct block_location *location)
{
    uint64_t whole = *block;
    FOR_EACH_PIECE(&location->view->ix, location->slot, piece) {
        *block = piece_number(piece, whole);
        location->addr = atomic_load_explicit(&piece->slot.addr, memory_order_acquire);
        if (is_readable(location->addr) && block_covers(file->attr.size, *block, offset, 1)) {
            location->slot = &piece->slot;
            *size = MIN(*size, block_end(file->attr.size, *block) - offset);
            return true;
        }
    }
    return false;
}

uint64_t data_cached_at(struct file *file, uint64_t offset)
{
    struct block_location location;
    uint64_t block = offset / BLOCK_SIZE;
    size_t size = 1;
    bool is_cached = data_locate(file, block, &location) ||
                     (location.slot && locate_piece(file, offset, &size, &block, &location));
    return is_cached ? block_end(file->attr.size, block) - offset : 0;
}

bool block_location_is_current(const struct block_location *location,
                               const struct arena_view *arena)
{
    return atomic_load_explicit(&location->slot->addr, memory_order_acquire) == location->addr &&
           index_is_live(&location->view->ix) && arena->header->epoch == location->view->epoch;
}

/* Copies a range within one block, or as much of it as a piece has, and returns how many bytes that
 * was. -ENODATA means that the first is not cached, and -EAGAIN that it has moved or is out of
 * reach. */
static int64_t copy_from_arena(struct file *file, void *buffer, size_t size, uint64_t offset)
{
    struct mount *mount = file->name.mount;
    struct block_location location;
    uint64_t block = offset / BLOCK_SIZE, within = offset % BLOCK_SIZE;
    if (UNLIKELY(!data_locate(file, block, &location))) {
        uint64_t piece = block;
        size_t part = size;
        if (!location.slot || !locate_piece(file, offset, &part, &piece, &location))
            return -ENODATA;
        block = piece;
        size = part;
        within = offset - block_start(piece);
    }
    struct arena_view *arena = arena_view_of(mount, location.view, block_addr_tier(location.addr));
    int fd = arena ? arena->file.fd : 0;
    if (!fd || in_vfork())
        return -EAGAIN;

    const _Atomic uint64_t *generation =
        &arena->header->generations[block_addr_extent(location.addr)];
    uint64_t before = atomic_load_explicit(generation, memory_order_acquire);
    if (!block_location_is_current(&location, arena))
        return -EAGAIN;
    uint64_t position = block_addr_position(location.addr) + within;
    long copied = (long)size;
    if (!mapped_copy(arena, position, before, buffer, size) &&
        (copied = sys(pread64, fd, buffer, size, position)) > 0)
        mapped_copy_note_writable(buffer, (size_t)copied);
    atomic_thread_fence(memory_order_acquire);
    if (LIKELY(copied == (long)size && *generation == before && arena->file.fd == fd)) {
        uint64_t end = offset + size;
        counters_touch(&file->name, block, location.addr,
                       end % BLOCK_SIZE == 0 || end == file->attr.size);
        return copied;
    }
    if (copied == -EBADF)
        internal_fd_lost(&arena->file, fd);
    return copied == -EFAULT ? -EFAULT : -EAGAIN;
}

/* Has the daemon cache the block. If the block is evicted again too often, the daemon sends the
 * bytes instead. Returns how many bytes were copied. `wanted` is what the whole call still
 * needs. */
static NOINLINE int64_t copy_after_miss(struct file *file, void *buffer, size_t size,
                                        uint64_t offset, size_t wanted, int64_t err)
{
    for (int races = 0; err < 0 && err != -EFAULT; races++) {
        bool wants_bytes = races >= RACES_MAX;
        if (wants_bytes || err == -ENODATA) {
            struct client_call call = {
                .request = { .op = wants_bytes ? OP_READ_BYTES : OP_READ,
                             .object_version = file->attr.version,
                             .offset = offset,
                             .length = wants_bytes ? size : MIN(wanted, REQUEST_RANGE_MAX) },
                .bytes = buffer,
            };
            int64_t result = version_deferred_error(file, offset);
            if (result == 0)
                result = client_call(&file->name, &call);
            if (result < 0 && result != -EFAULT && result != SCOUT_MISSED &&
                file->name.mount->is_passthrough)
                result = passthrough_read(&file->name, &call.request, buffer);
            if (result != 0 || wants_bytes)
                return result ? result : -EIO;
        }
        err = copy_from_arena(file, buffer, size, offset);
    }
    return err;
}

/* -EAGAIN if the file has been truncated since the call began. */
static NOINLINE int copy_from_staged(int fd, void *buffer, size_t size, uint64_t offset)
{
    long copied = sys(pread64, fd, buffer, size, offset);
    return copied < 0 ? (int)copied : (size_t)copied < size ? -EAGAIN : 0;
}

int data_copy(struct file *file, void *buffer, size_t size, uint64_t offset)
{
    if (UNLIKELY(file->staged.fd))
        return copy_from_staged(file->staged.fd, buffer, size, offset);
    if (UNLIKELY(process.scout))
        process.scout->note_read(file, offset, size);
    for (size_t done = 0; done < size;) {
        char *to = (char *)buffer + done;
        uint64_t at = offset + done;
        size_t part = MIN(size - done, BLOCK_SIZE - at % BLOCK_SIZE);
        int64_t copied = copy_from_arena(file, to, part, at);
        if (UNLIKELY(copied < 0) &&
            (copied = copy_after_miss(file, to, part, at, size - done, copied)) < 0)
            return (int)copied;
        done += (size_t)copied;
    }
    return 0;
}

void data_count_as(enum client_counter bytes, struct file *file, uint64_t size, unsigned waits)
{
    if (UNLIKELY(file->fetched) && atomic_exchange(&file->fetched, false))
        thread.waits++;
    counters_add(file->name.mount, thread.waits == waits ? COUNTER_hits : COUNTER_misses, 1);
    counters_add(file->name.mount, bytes, size);
}

/* Cuts *size to what the file has, and returns where the read starts. */
static int64_t begin_read(struct file *file, int fd, size_t *size, int64_t offset)
{
    int err = file_check_readable(file);
    if (UNLIKELY(err < 0))
        return err;
    if (UNLIKELY(*size > SSIZE_MAX))
        return -EINVAL;
    if (UNLIKELY((err = version_before_read(file, fd, offset, *size)) < 0))
        return err;
    *size = MIN(*size, READ_MAX);
    if (offset == AT_CURRENT_OFFSET)
        return file_advance(file, fd, size);
    uint64_t start = (uint64_t)offset;
    *size = start < file->attr.size ? MIN(*size, file->attr.size - start) : 0;
    return offset;
}

/* Whether a read failed only because this node changed the file during the call. */
static bool should_read_again(struct file *file, int err)
{
    if (err != -EAGAIN && err != -ESTALE)
        return false;
    uint64_t version = file->attr.version;
    int staged_before = file->staged.fd;
    follow_updates(file);
    return (err == -EAGAIN && staged_before) || file->staged.fd != staged_before ||
           file->attr.version != version;
}

/* `wanted` is the size of all the parts together. */
static inline __attribute__((always_inline)) ssize_t read_parts(struct file *file, int fd,
                                                                const struct iovec *parts,
                                                                size_t count, size_t wanted,
                                                                int64_t offset)
{
    for (unsigned waits = thread.waits;;) {
        size_t size = wanted;
        int64_t start = begin_read(file, fd, &size, offset);
        if (start < 0 || size == 0)
            return MIN(start, 0);
        int err = 0;
        for (size_t i = 0, done = 0, part; err == 0 && i < count && done < size;
             i++, done += part) {
            part = MIN(parts[i].iov_len, size - done);
            err = data_copy(file, parts[i].iov_base, part, (uint64_t)start + done);
        }
        if (LIKELY(err == 0)) {
            data_count(file, size, waits);
            return (ssize_t)size;
        }
        if (offset == AT_CURRENT_OFFSET)
            file_seek(file, fd, -(int64_t)size, SEEK_CUR);
        if (!should_read_again(file, err))
            return err;
    }
}

ssize_t data_read(struct file *file, int fd, void *buffer, size_t size, int64_t offset)
{
    return read_parts(file, fd, &(struct iovec){ buffer, size }, 1, size, offset);
}

ssize_t data_read_vector(struct file *file, int fd, const struct iovec *parts, int count,
                         int64_t offset)
{
    if (file->flags & O_PATH)
        return -EBADF;
    if (count < 0 || count > IOV_MAX)
        return -EINVAL;
    if (count > 0 && !parts)
        return -EFAULT;
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        if (parts[i].iov_len > SSIZE_MAX)
            return -EINVAL;
        size = MIN(size + parts[i].iov_len, READ_MAX);
    }
    return size ? read_parts(file, fd, parts, (size_t)count, size, offset) : 0;
}

int data_copy_to_file(struct file *file, int fd, uint64_t size, uint64_t offset)
{
    uint64_t skipped = offset % process.page_size;
    if (size == 0)
        return 0;
    long target = sys(mmap, NULL, skipped + size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                      fd, offset - skipped);
    if (sys_failed(target))
        return (int)target;
    int err = data_copy(file, (char *)target + skipped, size, offset);
    sys(munmap, target, skipped + size);
    mapped_copy_forget_buffers();
    return err;
}

void data_hint(struct file *file, uint64_t offset, uint64_t size)
{
    if (file_check_readable(file) < 0 || offset >= file->attr.size)
        return;
    size = MIN(size ? MIN(size, REQUEST_RANGE_MAX) : REQUEST_RANGE_MAX, file->attr.size - offset);
    struct block_location location;
    uint64_t block = offset / BLOCK_SIZE;
    while (block < block_count(offset + size) && data_locate(file, block, &location))
        block++;
    if (block < block_count(offset + size))
        client_notify(&file->name, &(struct request){ .op = OP_HINT,
                                                      .object_version = file->attr.version,
                                                      .offset = offset,
                                                      .length = size });
}
