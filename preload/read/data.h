/* preload/read/data.h: the bytes of an open file. A read gives all that was asked for, from the
 * file's one version, or an error. */
#pragma once

#include "ipc/counters.h"
#include "preload/fd/file.h"
#include "preload/runtime/view.h"

/* Where a block is, as the index said at one moment. */
struct block_location {
    const struct view *view;
    const struct block_slot *slot;
    uint64_t addr;
};

bool data_locate(struct file *file, uint64_t block,
                 struct block_location *location); /* false if not cached */

/* How many bytes from `offset` on are in one cached block or piece. */
uint64_t data_cached_at(struct file *file, uint64_t offset);

/* Checks that the block is still there, which is step 2 of the protocol in ipc/arena.h. */
bool block_location_is_current(const struct block_location *location,
                               const struct arena_view *arena);

/* The range must lie within the file. The counters are not changed. */
int data_copy(struct file *file, void *buffer, size_t size, uint64_t offset);

/* Counts one call that returned data; it is a miss if thread.waits has moved since `waits`. */
void data_count_as(enum client_counter bytes, struct file *file, uint64_t size, unsigned waits);
static inline void data_count(struct file *file, uint64_t size, unsigned waits)
{
    data_count_as(COUNTER_read_bytes, file, size, waits);
}

/* These are read and readv, or with an offset of 0 or more, pread and preadv. */
#define AT_CURRENT_OFFSET (-1)
struct iovec;
ssize_t data_read(struct file *file, int fd, void *buffer, size_t size, int64_t offset);
ssize_t data_read_vector(struct file *file, int fd, const struct iovec *parts, int count,
                         int64_t offset);

/* Copies a range into a real file at the same offset. */
int data_copy_to_file(struct file *file, int fd, uint64_t size, uint64_t offset);

void data_hint(struct file *file, uint64_t offset, uint64_t size); /* a size of 0 means the rest */
