/* daemon/fetch/fetch.h: brings one dataset's blocks into the cache.
 *
 * One load serves every waiter for a block. A block that finds no room in a tier stays on the heap
 * for a moment, so that its readers still get it from one fetch.
 *
 * Threading: the loop thread only.
 * Closed:    a closed file (daemon/metadata/closed.h) gives INDEX_CLOSED, to waiters too.
 * Results:   0 means that there is nothing to wait for. -EINPROGRESS means that `waiter`, which may
 *            be NULL, will be woken, and should then look again. A waiter's -ESTALE means that the
 *            version is gone, and that the index already has what replaced it. */
#pragma once

#include "daemon/cluster/peer_group.h"
#include "daemon/metadata/closed.h"
#include "daemon/store/blocks.h"

struct fetcher;

/* The metadata must outlive the fetcher. After metadata_stop every waiter is woken with an error,
 * and must ask no more. The fetcher may be freed once it is idle. */
struct fetcher *fetcher_new(struct metadata *metadata);
void fetcher_tick(struct fetcher *fetcher); /* a few times a second, and after metadata_stop */
bool fetcher_is_idle(const struct fetcher *fetcher);
void fetcher_free(struct fetcher *fetcher);
struct metadata *fetcher_metadata(const struct fetcher *fetcher);

/* Links two fetchers, and their metadata as metadata_link_closed does. What invalidates or frees
 * the blocks of the first then reaches both. NULL unlinks them. */
void fetcher_link_closed(struct fetcher *fetcher, struct fetcher *closed);

/* The linked one if metadata_is_closed holds for the key, and otherwise `fetcher` itself. */
struct fetcher *fetcher_for(struct fetcher *fetcher, const char *key);

/* Whether so many loads are under way that only those with a waiting reader should be started. */
bool fetcher_is_crowded(const struct fetcher *fetcher);

/* How many loads one background task should keep under way: enough for a few more requests than
 * the source takes. */
unsigned fetcher_loads_at_once(const struct fetcher *fetcher);

/* What to do about a block for which the cache has no room. */
enum if_no_room {
    FETCH_ANYWAY,
    FETCH_IF_HEAP_HAS_ROOM,
    FETCH_NOT, /* and a copy on the heap does not count as fetched */
};

#define GROUP_OF_JOB SIZE_MAX

struct fetch_request {
    const char *key;
    uint64_t job;
    size_t group_length; /* see struct placement; with GROUP_OF_JOB, the job's misses decide */
    enum if_no_room if_no_room;
    enum room room;
    enum requester requester;
    bool background; /* nobody is waiting yet */
    bool as_bytes;   /* leave it on the heap for fetch_bytes, even if it is cached */
    bool unhurried;  /* no reader is about to come for it, so it is not held for one */
    /* It will not be wanted for some time, so it may share a long request with the next blocks. */
    bool is_far_ahead;
};

/* Fails with -ENOSPC if it starts nothing for want of room. No pointer into the index moves. */
int fetch_block(struct fetcher *fetcher, const struct fetch_request *request, struct record *file,
                uint64_t block, struct waiter *waiter);

/* The block or piece, cached or on its way, that holds a range up to the end of its first block; or
 * NO_BLOCK. Wherever else this header speaks of a block, that may be a piece too. */
uint64_t fetch_find_block(struct fetcher *fetcher, const char *key, struct record *file,
                          uint64_t offset, uint64_t length);

/* Starts the blocks from `first` up to `end` for a reader who is just before them, as far as there
 * is room. */
void fetch_following(struct fetcher *fetcher, const struct fetch_request *request,
                     struct record *file, uint64_t first, uint64_t end);

/* Learns about a key that the index does not know, and gets its first block, in one request. */
void fetch_unknown(struct fetcher *fetcher, const struct fetch_request *request,
                   struct waiter *waiter);

/* Caches a block whose bytes the caller has, and frees `data`. -ENOSPC if there is no room. */
int fetch_offer(struct fetcher *fetcher, const struct fetch_request *request, struct record *file,
                uint64_t block, void *data, struct waiter *waiter);

/* Says that a reader waits for this block, so that its load stops being background work. */
void fetch_hurry(struct fetcher *fetcher, const char *key, uint64_t block);

/* Another node has changed this key, or what is below it; see metadata_invalidate. */
void fetch_invalidate(struct fetcher *fetcher, const char *key, bool is_tree);

/* Returns the bytes from `offset` in the file if their block is on the heap, else NULL, and cuts
 * *length at the end of that block. They last until the caller returns to the loop. */
const void *fetch_bytes(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t block,
                        uint64_t offset, uint64_t *length);

/* An unstored block is one that found no room and has not been read. This keeps one a while longer.
 */
void fetch_keep_on_heap(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t block);
bool fetcher_has_unstored_blocks(const struct fetcher *fetcher);

/* Frees the blocks on the heap of the files that `chosen` picks, and starts their checks anew. */
void fetch_forget(struct fetcher *fetcher, volume_filter *chosen, void *context);

/* A read of a range of one block, by the daemon itself. */
struct fetch_read {
    struct fetch_request request; /* the caller sets these seven, and keeps the key alive */
    uint64_t version, offset;
    uint64_t length; /* is cut at the end of the block */
    void (*done)(struct fetch_read *read, const struct outcome *outcome);
    bool is_checked; /* a cached block is read whole, and compared with its checksum */
    bool is_random;  /* if nothing holds the range, a piece is loaded and not the block */

    void *data;      /* on success, `length` bytes that the caller frees */
    bool has_missed; /* it had to wait for a load */

    struct fetcher *fetcher; /* private */
    uint64_t block;
    struct waiter waiter;
    unsigned attempts;
};

/* Takes the bytes from the heap or from a tier, and loads the block first if it is in neither. It
 * starts no prefetch. Returns -EINPROGRESS if `done` will be called; else 0 or an error, and `done`
 * is not called. Errors: -ESTALE, the index does not have that version. -EINVAL, the range is empty
 * or past the end. -ECANCELED, the dataset is closing. */
int fetch_read(struct fetcher *fetcher, struct fetch_read *read);

/* Puts a real copy of a file, or a directory, in the code directory of a mount that the volume
 * knows (volume_add_mount). `waiter` is always woken, and its outcome is the result: do not ask
 * again. */
void fetch_real_copy(struct fetcher *fetcher, const struct fetch_request *request,
                     const struct record *record, uint64_t mount_id, mode_t mode,
                     struct waiter *waiter);

/* Writes a whole file, which is not empty, to a descriptor on STAGING_TIER. The descriptor must
 * stay open until `waiter` is woken. */
void fetch_into(struct fetcher *fetcher, const struct fetch_request *request,
                const struct record *file, int fd, struct waiter *waiter);

static inline uint64_t fetch_block_addr(const struct fetcher *fetcher, struct record *file,
                                        uint64_t block)
{
    const struct block_slot *slot =
        index_block_slot(metadata_index(fetcher_metadata(fetcher)), file, block);
    return slot ? slot->addr : BLOCK_ADDR_NONE;
}

/* The record of this version of a file, or NULL. */
static inline struct record *fetch_record(const struct fetcher *fetcher, const char *key,
                                          uint64_t version)
{
    struct record *file = metadata_find(fetcher_metadata(fetcher), key, strlen(key));
    return file && file->kind == ENTRY_FILE && file->version == version ? file : NULL;
}
