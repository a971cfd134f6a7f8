/* daemon/store/blocks.h: stores and reads a volume's blocks, for daemon/fetch and daemon/prefetch.
 * The rules of store.h hold. */
#pragma once

#include "daemon/store/store.h"

/* Where room may come from. Each allows all that the one before it does. */
enum room {
    ROOM_UNUSED = -1, /* free space, and groups that nobody reads */
    ROOM_BY_POLICY,
    ROOM_OF_PLAN,     /* the blocks of the same group that a plan needs last */
    ROOM_AT_ANY_COST, /* even what the eviction policy would keep */
};

struct placement {
    const char *key;
    size_t group_length; /* the group's directory is this much of the key */
    struct record *file;
    uint64_t block;
    enum room room;
    bool optional; /* with no room, the block will not be fetched */
};

/* Room for one block. It is taken before the fetch, so that a huge page is ready when that ends. */
struct reservation {
    struct extent *extent; /* NULL if there was no room */
    uint32_t offset, length;
    uint64_t checksum; /* 0 until it is known */
    bool is_awaited;   /* the caller sets this if a reader is waiting for the block */
    int error;         /* of the write */

    struct quota *quota; /* private */
    unsigned policy_version;
    bool is_published;
};

bool volume_reserve(struct volume *volume, const struct placement *placement,
                    struct reservation *out);
bool volume_has_unused_room(struct volume *volume, const char *key, size_t group_length,
                            uint64_t bytes);

/* `*data` is on the heap. If the tier stalls, the store keeps that buffer for the thread that is
 * stuck with it, leaves a copy in `*data`, and calls `done` with the error -ETIMEDOUT. */
void reservation_write(struct reservation *reservation, char **data,
                       void (*done)(struct reservation *reservation));

/* Gives a copy on the heap of a block that a receiver has put into the memory tier, or NULL. */
char *reservation_read_back(const struct reservation *reservation);

/* One of these two ends a reservation. To commit, the file must have a slot for the block. */
void reservation_commit(struct reservation *reservation, struct record *file, uint64_t block);
void reservation_cancel(struct reservation *reservation);

/* The callee frees `data`. It is NULL if the block is damaged or its tier is stalled, and the block
 * has then been dropped. */
typedef void volume_read_done(void *context, void *data);

/* Reads a range within one cached block. With `checks`, or if the block is
 * unverified, the whole block is read and compared with its checksum. */
void volume_read_range(struct volume *volume, struct record *file, uint64_t block, uint32_t start,
                       uint32_t length, bool checks, volume_read_done *done, void *context);
void volume_read(struct volume *volume, struct record *file, uint64_t block, volume_read_done *done,
                 void *context); /* the whole block, checked */

/* A claim keeps a block that is about to be read from eviction, unless its group is abandoned. Any
 * address is safe, and so is a claim that is all zeros or whose block has gone. */
struct claim {
    uint64_t addr, born_at;
    bool is_read_ahead;
};
struct claim volume_claim(struct volume *volume, uint64_t addr);
void volume_unclaim(struct volume *volume, struct claim claim, uint32_t rank);

/* If a claimed block of that length is on a disk, it is brought into the page cache, and kept there
 * until the claim is released. The disk is asked in batches, and the second call sends the last. */
void volume_read_ahead(struct volume *volume, struct claim *claim, uint32_t length);
void volume_send_read_ahead(struct volume *volume);

/* Says that a plan will read this block as its rank'th, counting from 1. That holds until a claim
 * is released with the same rank or a later one. */
void volume_expect(struct volume *volume, uint64_t addr, uint32_t rank);

/* The length of the directory above `key` whose group somebody is reading, or SIZE_MAX. */
size_t volume_group_in_use(struct volume *volume, const char *key);
