/* preload/read/version.h: an open file takes its version when it first shows a byte or its size.
 *
 * Until then it has the version that the index gave at open, which the source may have replaced.
 * So the first such call has the daemon fetch a block that it needs, if one is missing. If that
 * version is gone, the file takes the source's current one. All that share the file, as threads or
 * as processes, take the same version, and it never changes again. */
#pragma once

#include "preload/fd/file.h"

int version_take_for_range(struct file *file, int fd, int64_t offset, uint64_t size);
int version_take_for_size(struct file *file, int fd);

/* This is the whole of it for a small file that is still cached. */
static inline bool version_is_at_hand(struct file *file)
{
    if (LIKELY(file_has_version(file)))
        return true;
    const struct record *record = atomic_load_explicit(&file->record, memory_order_acquire);
    return record && file->attr.size <= BLOCK_SIZE && record->version == file->attr.version &&
           !record_is_dead(record) && record->slot.addr & BLOCK_ADDR_READY &&
           atomic_compare_exchange_strong(&file->version_state,
                                          &(enum version_state){ VERSION_CACHED }, VERSION_TAKEN);
}

/* Call one of these before using the file's size or version. `fd` is one of its descriptors, and
 * `offset` may be AT_CURRENT_OFFSET. The second does not need the daemon or the source. */

static inline int version_before_read(struct file *file, int fd, int64_t offset, uint64_t size)
{
    return LIKELY(version_is_at_hand(file)) ? 0 : version_take_for_range(file, fd, offset, size);
}

static inline int version_before_size(struct file *file, int fd)
{
    return LIKELY(version_is_at_hand(file)) ? 0 : version_take_for_size(file, fd);
}

/* The error that version_before_size has just met and not reported, if a miss at `offset` would
 * meet it too; otherwise 0. So a program waits out a timeout once, not in fstat and then in read.
 * Only the file's next miss can get it.
 */
int version_deferred_error(struct file *file, uint64_t offset);

/* lseek, which may show the size. */
int64_t version_seek(struct file *file, int fd, int64_t offset, int whence);
