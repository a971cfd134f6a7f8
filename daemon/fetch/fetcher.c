/* daemon/fetch/fetcher.c: the life of a fetcher, and its limits on background work. */
#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/fetch/copier.h"
#include "daemon/fetch/object_check.h"
#include "daemon/fetch/transfer.h"
#include "daemon/fetch/uncached_blocks.h"
#include "daemon/fetch/working_set.h"

enum {
    WORKING_SET_LIFE_MS = 600000,
    LOADS_EXTRA = 8,
    LOADS_MAX = 8192,
    HEAP_BLOCKS_AHEAD_MAX = 8,
};

struct fetcher *fetcher_new(struct metadata *metadata)
{
    struct fetcher *fetcher = NEW(struct fetcher);
    fetcher->metadata = metadata;
    fetcher->summing_threads =
        thread_pool_open(metadata_loop(metadata), uv_available_parallelism());
    return fetcher;
}

void fetcher_tick(struct fetcher *fetcher)
{
    uint64_t now = clock_ms();
    transfers_tick(fetcher);
    uncached_tick(fetcher);
    object_checks_tick(fetcher);
    copiers_tick(fetcher);
    working_set_forget_older(fetcher, now - MIN(now, WORKING_SET_LIFE_MS));
}

bool fetcher_is_idle(const struct fetcher *fetcher)
{
    return !fetcher->loads && !fetcher->copiers;
}

void fetcher_free(struct fetcher *fetcher)
{
    working_set_forget_older(fetcher, UINT64_MAX);
    object_checks_forget(fetcher, NULL, NULL);
    thread_pool_close(fetcher->summing_threads);
    free(fetcher);
}

struct metadata *fetcher_metadata(const struct fetcher *fetcher)
{
    return fetcher->metadata;
}

void fetcher_link_closed(struct fetcher *fetcher, struct fetcher *closed)
{
    fetcher->closed = closed;
    metadata_link_closed(fetcher->metadata, closed ? closed->metadata : NULL);
}

struct fetcher *fetcher_for(struct fetcher *fetcher, const char *key)
{
    return fetcher->closed && metadata_is_closed(fetcher->metadata, key) ? fetcher->closed
                                                                         : fetcher;
}

void fetch_forget(struct fetcher *fetcher, volume_filter *chosen, void *context)
{
    if (fetcher->closed)
        fetch_forget(fetcher->closed, chosen, context);
    uncached_forget(fetcher, chosen, context);
    object_checks_forget(fetcher, chosen, context);
}

bool fetcher_is_crowded(const struct fetcher *fetcher)
{
    return HASH_COUNT(fetcher->loads) >= LOADS_MAX;
}

unsigned fetcher_loads_at_once(const struct fetcher *fetcher)
{
    return ufs_concurrency(metadata_ufs(fetcher->metadata)) + LOADS_EXTRA + fetcher->joined_loads;
}

void fetch_following(struct fetcher *fetcher, const struct fetch_request *request,
                     struct record *file, uint64_t first, uint64_t end)
{
    struct fetch_request following = *request;
    following.as_bytes = false;
    following.background = true;
    end = MIN(end, block_count(file->size));
    for (uint64_t block = first; block < end && !fetcher_is_crowded(fetcher); block++) {
        if (request->if_no_room != FETCH_NOT)
            following.if_no_room =
                block - first < HEAP_BLOCKS_AHEAD_MAX ? FETCH_IF_HEAP_HAS_ROOM : FETCH_NOT;
        if (fetch_block(fetcher, &following, file, block, NULL) == -ENOSPC)
            break;
    }
}
