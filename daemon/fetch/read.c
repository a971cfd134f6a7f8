/* daemon/fetch/read.c: gives the daemon's own readers a range of one block. */
#include "base/alloc.h"
#include "daemon/fetch/fetch.h"

enum { ATTEMPTS_MAX = 64 };

static bool copy_from_heap(struct fetch_read *read)
{
    const void *bytes = fetch_bytes(read->fetcher, read->request.key, read->version, read->block,
                                    read->offset, &read->length);
    read->data = bytes ? memcpy(xmalloc(read->length), bytes, read->length) : NULL;
    return bytes != NULL;
}

static void on_tier_read(void *context, void *data);

static int attempt(struct fetch_read *read)
{
    struct fetcher *fetcher = read->fetcher;
    struct metadata *metadata = fetcher_metadata(fetcher);
    if (metadata_is_closing(metadata))
        return -ECANCELED;
    if (metadata_is_closed(metadata, read->request.key))
        return INDEX_CLOSED;
    struct record *file = fetch_record(fetcher, read->request.key, read->version);
    if (!file) /* bytes of the right version will do, even if it has been replaced since */
        return copy_from_heap(read) ? 0 : -ESTALE;
    if (read->offset >= file->size || read->length == 0)
        return -EINVAL;
    uint64_t whole = read->offset / BLOCK_SIZE;
    read->length = MIN(read->length, block_end(file->size, whole) - read->offset);
    read->block = fetch_find_block(fetcher, read->request.key, file, read->offset, read->length);
    if (read->block == NO_BLOCK)
        read->block = read->is_random ? piece_around(read->offset, read->length) : whole;
    if (copy_from_heap(read))
        return 0;
    if (read->attempts++ == ATTEMPTS_MAX)
        return -EIO;
    if (fetch_block_addr(fetcher, file, read->block) & BLOCK_ADDR_READY) {
        volume_read_range(metadata_volume(metadata), file, read->block,
                          (uint32_t)(read->offset - block_start(read->block)),
                          (uint32_t)read->length, read->is_checked, on_tier_read, read);
        return -EINPROGRESS;
    }
    read->has_missed = true;
    return fetch_block(fetcher, &read->request, file, read->block, &read->waiter);
}

static void on_loaded(struct waiter *waiter, const struct outcome *outcome)
{
    struct fetch_read *read = CONTAINER_OF(waiter, struct fetch_read, waiter);
    int err = outcome->error ? outcome->error : attempt(read);
    if (err != -EINPROGRESS)
        read->done(read, outcome->error ? outcome : &(struct outcome){ .error = err });
}

/* A block that could not be read has been dropped, so the next attempt fetches it. */
static void on_tier_read(void *context, void *data)
{
    struct fetch_read *read = context;
    read->data = data;
    if (data)
        read->done(read, &(struct outcome){ 0 });
    else
        on_loaded(&read->waiter, &(struct outcome){ 0 });
}

int fetch_read(struct fetcher *fetcher, struct fetch_read *read)
{
    read->fetcher = fetcher;
    read->request.if_no_room = FETCH_ANYWAY;
    read->waiter.wake = on_loaded;
    read->block = read->offset / BLOCK_SIZE;
    read->data = NULL;
    read->has_missed = false;
    read->attempts = 0;
    return attempt(read);
}
