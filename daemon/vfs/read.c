/* daemon/vfs/read.c: the bytes of an open file, as a copy or on loan. */
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/store/loans.h"
#include "daemon/vfs/getattr.h"
#include "daemon/vfs/known.h"
#include "daemon/vfs/version.h"

/* Of bytes that the cache cannot lend. It keeps many slow readers from filling the heap. */

struct span {
    struct vfs_span;
    struct vfs *vfs;
    struct loan loan; /* its extent is NULL unless the bytes are cached */
    char bytes[];
};

static bool is_borrowing(const struct op *op)
{
    return !op->buffer;
}

static struct span *give_span(struct op *op, uint64_t size, size_t heap_size)
{
    struct span *span = op->state = xmalloc(sizeof *span + heap_size);
    memset(span, 0, sizeof *span);
    span->vfs = op->vfs;
    span->fd = -1;
    span->size = op->size = op->done_size = size;
    return span;
}

void vfs_give_back(struct vfs_span *given)
{
    struct span *span = (struct span *)given;
    if (span->loan.extent)
        loan_return(&span->loan);
    else if (span->fd >= 0)
        store_close_fd(vfs_store(span->vfs), STAGING_TIER, span->fd);
    span->vfs->references--;
    free(span);
}

static void end_read(struct op *op)
{
    int err = op->result.error;
    if (err == 0 && op->done_size > 0) {
        activity_count(op->vfs, op->call.job, op->has_missed ? COUNTER_misses : COUNTER_hits, 1);
        activity_count(op->vfs, op->call.job, COUNTER_read_bytes, op->done_size);
    }
    op->result = (struct vfs_result){ .identity = op->file->identity,
                                      .span = op->state,
                                      .size = op->done_size };
    op->vfs->references += op->state != NULL;
    op->state = NULL;
    op_finish(op, err == -ESTALE && op->file->is_removed ? -ENOENT : err);
}

static int read_staged(struct op *op)
{
    ssize_t size = TEMP_FAILURE_RETRY(pread(op->file->fd, op->buffer, op->size, (off_t)op->offset));
    op->done_size = (uint64_t)MAX(size, 0);
    return size < 0 ? -errno : 0;
}

/* The span has a descriptor of its own, since it may outlive the file. */
static int lend_staged(struct op *op)
{
    struct stat st;
    if (fstat(op->file->fd, &st) < 0)
        return -errno;
    if (op->offset >= (uint64_t)st.st_size)
        return 0;
    int fd = fcntl(op->file->fd, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    struct span *span = give_span(op, MIN(op->size, (uint64_t)st.st_size - op->offset), 0);
    span->fd = fd;
    span->position = op->offset;
    span->threads = op->threads;
    return 0;
}

static op_step read_next_block;

static void take_bytes(struct op *op, const void *data, uint64_t size)
{
    if (is_borrowing(op)) {
        size = MIN(size, VFS_HEAP_SPAN_MAX);
        struct span *span = give_span(op, size, size);
        span->data = memcpy(span->bytes, data, size);
    } else {
        memcpy(op->buffer + op->done_size, data, size);
        op->done_size += size;
    }
}

static void on_block_read(struct fetch_read *read, const struct outcome *outcome)
{
    struct op *op = CONTAINER_OF(read, struct op, read);
    if (outcome->error == INDEX_CLOSED && op->tries++ < VERSION_TRIES_MAX) {
        read_next_block(op); /* a chmod has moved it to the other half */
        return;
    }
    op->result.error = error_set(&op->why, outcome->error, "%s", outcome->why ? outcome->why : "");
    if (outcome->error == 0) {
        take_bytes(op, read->data, read->length);
        free(read->data);
    }
    read_next_block(op);
}

/* Where the op's next bytes are. */
struct place {
    const struct dataset_half *half;
    struct record *file;
    uint64_t block, addr; /* NO_BLOCK and BLOCK_ADDR_NONE if no block has them */
};

static struct place place_of(const struct op *op)
{
    const char *key = op->read.request.key;
    struct place place = { half_for_contents(op->vfs, key), .block = NO_BLOCK };
    struct fetcher *fetcher = place.half->fetcher;
    if ((place.file = fetch_record(fetcher, key, op->read.version)))
        place.block = fetch_find_block(fetcher, key, place.file, op->read.offset, 1);
    if (place.block != NO_BLOCK)
        place.addr = fetch_block_addr(fetcher, place.file, place.block);
    return place;
}

/* Eviction and prefetch learn of a hit as they would from a counter file (ipc/counters.h). */
static void report_hit(const struct op *op, const struct place *place)
{
    const char *key = op->read.request.key;
    bool is_finished = op->offset + op->size >= block_end(place->file->size, place->block);
    uint32_t id = block_id_make(index_hash(key, strlen(key)), place->block);
    volume_touch(metadata_volume(place->half->metadata), place->addr);
    prefetch_note_touch(place->half->prefetcher, op->call.job,
                        touch_make(id, place->addr, is_finished));
}

static bool lend_block(struct op *op, const struct place *place)
{
    struct loan loan;
    if (!is_borrowing(op) || !(place->addr & BLOCK_ADDR_READY) ||
        !loan_take(metadata_volume(place->half->metadata), place->addr, op->for_splice, &loan))
        return false;
    uint64_t within = op->read.offset - block_start(place->block);
    struct span *span = give_span(op, op->read.length, 0);
    span->loan = loan;
    span->data = loan.data ? loan.data + within : NULL;
    span->fd = loan.fd;
    span->position = loan.position + within;
    span->threads = loan.threads;
    return true;
}

static void read_at(struct op *op, const struct place *place)
{
    if (place->block != NO_BLOCK) {
        report_hit(op, place);
        op->read.length =
            MIN(op->read.length, block_end(place->file->size, place->block) - op->read.offset);
    }
    if (lend_block(op, place)) {
        end_read(op);
        return;
    }
    if (is_borrowing(op))
        op->read.length = MIN(op->read.length, VFS_HEAP_SPAN_MAX);
    int err = fetch_read(place->half->fetcher, &op->read);
    if (err != -EINPROGRESS)
        on_block_read(&op->read, &(struct outcome){ .error = err });
}

static void after_filling(struct op *op)
{
    if (op->result.error < 0 || op->result.data) {
        if (op->result.error == 0)
            take_bytes(op, op->result.data, op->result.size);
        read_next_block(op);
    } else {
        struct place place = place_of(op);
        read_at(op, &place);
    }
}

static void read_next_block(struct op *op)
{
    if (op->result.error == 0 && !op->vfs->policy && op->done_size < op->size)
        op->result.error = -ECANCELED;
    if (op->result.error < 0 || op->done_size == op->size) {
        end_read(op);
        return;
    }
    const char *key = op->other_key;
    uint64_t version = op->entry.attr.version, offset = op->offset + op->done_size;
    uint64_t length = MIN(op->size - op->done_size, REQUEST_RANGE_MAX);
    op->read = (struct fetch_read){ { key, op->call.job, .group_length = GROUP_OF_JOB },
                                    version,
                                    offset,
                                    length,
                                    .done = on_block_read };
    struct place place = place_of(op);
    if (place.addr & BLOCK_ADDR_READY) {
        read_at(op, &place);
        return;
    }
    op->has_missed = true;
    op_fill(op, key, (struct vfs_fill){ VFS_FILL_RANGE, version, offset, .length = length },
            after_filling);
}

/* The op keeps the key and the version that it starts with, so it never mixes two. */
static void start_read(struct op *op)
{
    if (op->file->fd >= 0) {
        op->threads = store_threads(vfs_store(op->vfs), STAGING_TIER);
        op_on_disk(op, is_borrowing(op) ? lend_staged : read_staged, end_read);
        return;
    }
    op->entry = op->file->entry;
    op->other_key = xstrdup(op->file->source_key);
    op->size = MIN(op->size, op->entry.attr.size - MIN(op->offset, op->entry.attr.size));
    op->result.error = 0;
    op->tries = 0;
    read_next_block(op);
}

static void read_with_version(struct op *op)
{
    if (op->result.error < 0)
        op_finish_with_result(op);
    else
        op_follow_file(op, start_read);
}

static void read_range(struct op *op, uint64_t offset, uint64_t size)
{
    const struct vfs_file *file = op->file;
    op->size = MIN(size, INT64_MAX - MIN(offset, INT64_MAX));
    op->offset = offset;
    if (file->flags & O_PATH || (file->flags & O_ACCMODE) == O_WRONLY)
        op_finish(op, -EBADF);
    else if (file->entry.attr.kind == ENTRY_DIRECTORY)
        op_finish(op, -EISDIR);
    else if (op->size == 0)
        op_finish(op, 0);
    else
        op_take_version(op, read_with_version);
}

void vfs_read(struct vfs_file *file, const struct vfs_call *call, void *buffer, size_t size,
              uint64_t offset)
{
    struct op *op = op_on_file(file, call);
    op->buffer = buffer;
    read_range(op, offset, size);
}

void vfs_borrow(struct vfs_file *file, const struct vfs_call *call, uint64_t offset, uint64_t size,
                bool for_splice)
{
    struct op *op = op_on_file(file, call);
    op->for_splice = for_splice;
    read_range(op, offset, size);
}
