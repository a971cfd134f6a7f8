/* daemon/store/block_io.c: writes blocks to a tier and publishes them, and reads them back. */
#include "daemon/store/block_io.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/store/checksum.h"
#include "daemon/store/huge_pages.h"

enum { TIER_REST_MS = 5000 };

struct write_job {
    struct tier_job job;
    struct reservation to; /* a copy, since the job outlives its caller if the tier stalls */
    char *data;
    struct reservation *reservation; /* NULL once it has been given up */
    char **callers_data;
    void (*done)(struct reservation *reservation);
};

int block_prepare_write(const struct reservation *to)
{
    if (!to->is_awaited)
        huge_pages_finish(to->extent);
    /* A write past the end of a file that was cut short would put zeros where other blocks were. */
    return arena_is_whole(to->extent->arena) ? arena_prepare(to->extent) : -ENODATA;
}

static uint64_t position_of(const struct reservation *reservation)
{
    return extent_position(reservation->extent->number) + reservation->offset;
}

int block_write(const struct reservation *to, const void *data)
{
    int err = block_prepare_write(to);
    return err < 0 ? err
                   : pwrite_fully(to->extent->arena->file.fd, data, to->length, position_of(to));
}

static void write_block(struct tier_job *job)
{
    struct write_job *write = CONTAINER_OF(job, struct write_job, job);
    struct reservation *to = &write->to;
    if (!to->checksum)
        to->checksum = XXH3_64bits(write->data, to->length);
    to->error = block_write(to, write->data);
}

static void rest_tier(struct tier *tier, int error)
{
    log_warning("cannot write to the tier in %s: %s; reads go on without it; %s", tier->path,
                strerror(-error),
                error == -ENOSPC ? "free some space there, or lower its size" : "check its disk");
    tier->failed_until = clock_ms() + TIER_REST_MS;
}

static void on_written(struct tier_job *job)
{
    struct write_job *write = CONTAINER_OF(job, struct write_job, job);
    struct extent *extent = write->to.extent;
    int error = write->to.error;
    if (error)
        extent->fill = BLOCK_SIZE;
    if (error && error != -ENODATA && error != -EBUSY)
        rest_tier(extent->arena->tier, error);
    if (write->reservation) {
        *write->reservation = write->to;
        write->done(write->reservation);
    } else {
        free(write->data);
        extent_leave(extent);
    }
    free(write);
}

static void give_up_write(struct tier_job *job)
{
    struct write_job *write = CONTAINER_OF(job, struct write_job, job);
    struct reservation *reservation = write->reservation;
    *write->callers_data = memcpy(xmalloc(reservation->length), write->data, reservation->length);
    extent_enter(reservation->extent);
    write->reservation = NULL;
    reservation->error = -ETIMEDOUT;
    write->done(reservation);
}

void reservation_write(struct reservation *reservation, char **data,
                       void (*done)(struct reservation *reservation))
{
    struct write_job *write = NEW(struct write_job);
    *write = (struct write_job){ { write_block, on_written, .give_up = give_up_write },
                                 *reservation,
                                 *data,
                                 reservation,
                                 data,
                                 done };
    tier_submit(reservation->extent->arena->tier, &write->job);
}

char *reservation_read_back(const struct reservation *reservation)
{
    char *data = xmalloc(reservation->length);
    int fd = reservation->extent->arena->file.fd;
    if (pread_fully(fd, data, reservation->length, position_of(reservation)) == 0 &&
        XXH3_64bits(data, reservation->length) == reservation->checksum)
        return data;
    free(data);
    return NULL;
}

void reservation_cancel(struct reservation *reservation)
{
    struct extent *extent = reservation->extent;
    if (!extent)
        return;
    if (reservation->quota)
        reservation->quota->reserved -= reservation->length;
    extent->may_have_remains |= !reservation->is_published;
    reservation->extent = NULL;
    extent_leave(extent);
}

void block_publish(struct reservation *reservation, struct record *file, uint64_t block)
{
    struct extent *extent = reservation->extent;
    struct volume *volume = extent->arena->volume;
    struct block_slot *slot = index_block_slot(volume->ix, file, block);
    extent_add_block(extent,
                     (struct extent_block){ index_ref_of(volume->ix, file), reservation->length,
                                            block, reservation->offset },
                     slot);
    extent->is_mixed |= reservation->policy_version != volume->policy_version;
    reservation->is_published = true;
    volume->changes++;
    extent->arena->pages.used_at = clock_ms();
    /* Readers take no lock, so only this release and their acquire put the bytes first. */
    atomic_store_explicit(&slot->addr, extent_addr(extent, reservation->offset) | BLOCK_ADDR_READY,
                          memory_order_release);
}

void reservation_commit(struct reservation *reservation, struct record *file, uint64_t block)
{
    struct extent *extent = reservation->extent;
    struct block_slot *slot = index_block_slot(extent->arena->volume->ix, file, block);
    if (!reservation->error && !extent->arena->is_lost && !block_addr_is_cached(slot->addr)) {
        block_drop(extent->arena->volume, file, block, slot); /* a block replaces its pieces */
        slot->checksum = reservation->checksum;
        slot->fetched_ms = clock_wall_ms();
        slot->group_length = extent->group->key_length;
        extent->touched_at = clock_ns();
        extent->held_until = MAX(extent->held_until, clock_ms() + READER_GRACE_MS);
        block_publish(reservation, file, block);
    }
    reservation_cancel(reservation);
}

struct read_job {
    struct tier_job job;
    struct extent *extent;
    size_t hint;             /* see extent_find_block */
    uint32_t offset, length; /* of the block in the extent */
    uint32_t start, wanted;  /* of the range in the block */
    uint64_t checksum;
    bool checks, is_skipped;
    char *data;
    volume_read_done *done; /* NULL once it has been called */
    void *context;
};

static void read_block(struct tier_job *job)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    if (read->is_skipped)
        return;
    uint32_t start = read->checks ? 0 : read->start,
             size = read->checks ? read->length : read->wanted;
    uint64_t position = extent_position(read->extent->number) + read->offset + start;
    char *data = xmalloc(size);
    if (pread_fully(read->extent->arena->file.fd, data, size, position) < 0 ||
        (read->checks && XXH3_64bits(data, size) != read->checksum))
        free(data);
    else
        read->data = start < read->start ? memmove(data, data + read->start, read->wanted) : data;
}

/* The index may have been rebuilt meanwhile, so the slot is found again through the extent. */
static void deliver(struct read_job *read, char *data)
{
    struct extent *extent = read->extent;
    const struct tier *tier = extent->arena->tier;
    struct block_cursor at;
    if ((read->checks || !data) &&
        extent_find_block(extent, read->offset, read->checksum, read->hint, &at)) {
        if (data)
            at.slot->addr = extent_addr(extent, read->offset) | BLOCK_ADDR_READY;
        else
            extent_withdraw(extent, at.slot, read->length, BLOCK_ADDR_EVICTED);
        if (!data && !read->is_skipped && !tier->is_stalled)
            log_warning("a block in the tier in %s is not what was written there, and will be "
                        "fetched again; `accel verify` looks for more",
                        tier->path);
    }
    volume_read_done *done = read->done;
    read->done = NULL;
    done(read->context, data);
}

static void on_read(struct tier_job *job)
{
    struct read_job *read = CONTAINER_OF(job, struct read_job, job);
    if (read->done)
        deliver(read, read->data);
    else
        free(read->data);
    extent_leave(read->extent);
    free(read);
}

static void give_up_read(struct tier_job *job)
{
    deliver(CONTAINER_OF(job, struct read_job, job), NULL);
}

/* A read of a stalled tier is skipped. It passes through the memory tier's threads, so that `done`
 * still comes later. */
static void start_read(struct read_job job)
{
    struct read_job *read = memcpy(xmalloc(sizeof job), &job, sizeof job);
    struct arena *arena = read->extent->arena;
    read->job = (struct tier_job){ read_block, on_read, .give_up = give_up_read };
    read->is_skipped = arena->tier->is_stalled;
    extent_enter(read->extent);
    tier_submit(read->is_skipped ? &arena->volume->store->tiers[0] : arena->tier, &read->job);
}

void block_read(struct extent *extent, const struct block_cursor *cursor, volume_read_done *done,
                void *context)
{
    const struct extent_block *block = cursor->block;
    start_read((struct read_job){ .extent = extent,
                                  cursor->next - 1,
                                  block->offset,
                                  block->length,
                                  .checksum = cursor->slot->checksum,
                                  .checks = true,
                                  .done = done,
                                  context });
}

void volume_read_range(struct volume *volume, struct record *file, uint64_t block, uint32_t start,
                       uint32_t length, bool checks, volume_read_done *done, void *context)
{
    const struct block_slot *slot = index_block_slot(volume->ix, file, block);
    volume_touch(volume, slot->addr);
    start_read((struct read_job){ .extent = extent_at(volume, slot->addr),
                                  .offset = block_addr_offset(slot->addr),
                                  .length = block_length(file->size, block),
                                  .start = start,
                                  .wanted = length,
                                  .checksum = slot->checksum,
                                  .checks = checks || !(slot->addr & BLOCK_ADDR_READY),
                                  .done = done,
                                  .context = context });
}

void volume_read(struct volume *volume, struct record *file, uint64_t block, volume_read_done *done,
                 void *context)
{
    volume_read_range(volume, file, block, 0, block_length(file->size, block), true, done, context);
}
