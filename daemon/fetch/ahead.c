/* daemon/fetch/ahead.c: read-ahead. Hits send no message, so a reader is seen only when it misses:
 * one that misses at the start of a block that was, or follows one that was, asked for on its
 * behalf is reading in order, and its window doubles. */
#include "base/clock.h"
#include "daemon/fetch/parts.h"

enum {
    WINDOW_FIRST = 2,
    WINDOW_MAX = 32,
    WINDOW_WITHOUT_ROOM = 8,
    LOADS_MAX = 4096, /* past this, only what somebody is waiting for is started */
};

void fetch_following(struct fetcher *fetcher, const struct want *want, struct record *file,
                     uint64_t first, uint64_t end)
{
    struct want following = *want;
    following.as_bytes = false;
    end = MIN(end, block_count(file->size));
    for (uint64_t block = first; block < end && HASH_COUNT(fetcher->loads) < LOADS_MAX; block++) {
        if (want->if_no_room != FETCH_NOT)
            following.if_no_room =
                block - first < WINDOW_WITHOUT_ROOM ? FETCH_IF_IT_CAN_LINGER : FETCH_NOT;
        if (fetch_block(fetcher, &following, file, block, NULL) == -ENOSPC)
            break;
    }
}

static struct stream *stream_at(struct fetcher *fetcher, uint64_t file, uint64_t block)
{
    struct stream *oldest = fetcher->streams;
    for (struct stream *stream = fetcher->streams; stream < fetcher->streams + STREAMS_MAX;
         stream++) {
        if (stream->file == file && stream->block <= block && block <= stream->end)
            return stream;
        if (stream->used_at < oldest->used_at)
            oldest = stream;
    }
    *oldest = (struct stream){ .file = file, .block = block, .end = block };
    return oldest;
}

void fetch_ahead(struct fetcher *fetcher, const struct want *want, struct record *file,
                 uint64_t offset, uint64_t length)
{
    uint64_t block = offset / BLOCK_SIZE;
    uint64_t end = MIN(block_count(offset + length), block + WINDOW_MAX);
    fetch_following(fetcher, want, file, block + 1, end);
    if (!fetcher->reads_ahead || file->size <= BLOCK_SIZE)
        return;

    struct stream *stream =
        stream_at(fetcher, index_hash(want->key, strlen(want->key)) ^ file->version, block);
    bool is_new = stream->end == stream->block;
    bool advanced =
        is_new ? block == 1 || (block > 0 && place_is_cached(fetch_place(fetcher, file, block - 1)))
               : block > stream->block;
    if (advanced && offset % BLOCK_SIZE == 0)
        stream->window = MIN(MAX(stream->window * 2, WINDOW_FIRST), WINDOW_MAX);
    stream->block = block;
    stream->end = MAX(stream->end, MIN(end + stream->window, block + 1 + WINDOW_MAX));
    stream->used_at = clock_ns();
    if (advanced) {
        struct want ahead = *want;
        ahead.background = true;
        fetch_following(fetcher, &ahead, file, block + 1, stream->end);
    }
}
