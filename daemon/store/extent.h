/* daemon/store/extent.h: the life of an extent, and the blocks in it. */
#pragma once

#include "daemon/store/eviction_group.h"

enum {
    BLOCK_ALIGNMENT = 64,
    READER_GRACE_MS = 30, /* the time that a reader has to get to the block that it asked for */
};

/* It is live for as long as its slot in the index has its address. */
struct extent_block {
    index_ref file;
    uint32_t length;
    uint64_t block : 40, offset : 24;
};

enum extent_state {
    EXTENT_SPARE,  /* evicted; it keeps its space and its huge page for the next user */
    EXTENT_IN_USE, /* belongs to a group */
    EXTENT_ORPHAN, /* nothing refers to it, and its space is freed once no program has it mapped */
};

struct extent {
    struct arena *arena;
    uint32_t number;
    enum extent_state state;
    struct eviction_group *group;
    struct extent_block *blocks;
    size_t block_count;
    uint32_t fill, live_bytes;
    uint32_t bytes_before_binding; /* see volume_bind */
    uint32_t size, slack;          /* together, the space that it may take up; see trim.h */
    unsigned busy;                 /* reservations and jobs; a busy extent is never freed */
    unsigned claims;
    unsigned loans;        /* a part of `busy` */
    bool is_spliced;       /* a socket or a pipe may still refer to its pages */
    bool may_have_remains; /* of blocks that have left it; see wipe.h */
    uint32_t last_rank;    /* see volume_expect; 0 if no plan is still to read it */
    bool is_huge;
    bool is_mixed;                /* its blocks may have different cache policies */
    _Atomic bool needs_renewal;   /* readers may still trust its generation for the old bytes */
    uint64_t born_at, touched_at; /* in nanoseconds, so that no two are equal */
    uint64_t touches, held_until, mapped_until;
    uint64_t oldest_fetch_ms;
    uint64_t repeat_mark;       /* its group's repeat_bytes when it was last read */
    size_t position;            /* in store->extents */
    struct extent *prev, *next; /* in its group, the spares or the orphans */
    struct extent **queue, *queue_prev, *queue_next; /* to_promote or to_compact */
    struct extent *slack_prev, *slack_next;
    struct extent *flushed_copy;

    struct tier_job job; /* collapses it or frees its space; the rest belongs to that job */
    _Atomic int collapse_state;
    int job_error;
};

static inline uint64_t extent_addr(const struct extent *extent, uint32_t offset)
{
    return block_addr_make(extent->arena->tier->number, extent->number, offset);
}

/* The extent in use at a block address, or NULL. */
struct extent *extent_at(const struct volume *volume, uint64_t addr);

/* Goes backwards, so the body may free the extent that it is at. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_EXTENT(owner, each)                                        \
    for (size_t position_ = (owner)->store->extent_count; position_-- > 0;) \
        for (struct extent *each = (owner)->store->extents[position_];      \
             each && each->arena->volume == (owner); each = NULL)
// NOLINTEND(bugprone-macro-parentheses)

void extent_join(struct extent *extent, struct eviction_group *group);
void extent_change_group(struct extent *extent, struct eviction_group *group);
void extent_enqueue(struct extent *extent, struct extent **queue);
void extent_dequeue(struct extent *extent);

/* An extent is busy between these two. Leaving reviews it. */
void extent_enter(struct extent *extent);
void extent_leave(struct extent *extent);

/* Call after withdrawals. It frees an extent that is empty, and queues one that is mostly dead. */
void extent_review(struct extent *extent);

/* Withdraws its blocks, and makes it a spare unless it is trimmed. False if a program has it
 * mapped.
 */
bool extent_evict(struct extent *extent);
void extent_take_spare(struct extent *extent);

/* Frees an extent that is in no list, now or as soon as no program has it mapped. */
void extent_release(struct extent *extent);
void extents_release_orphans(struct store *store);

/* Forgets every extent of an idle arena, leaves their bytes, and closes the file. */
void extents_close_arena(struct arena *arena);

/* Starts as zeros, and must not be kept over a return to the loop. */
struct block_cursor {
    size_t next;
    const struct extent_block *block;
    struct block_slot *slot;
};
bool extent_next_block(const struct extent *extent, struct block_cursor *cursor); /* a live one */

/* Finds the live block at an offset, and looks first at the position `hint`. The checksum must
 * match too, since a snapshot that was taken during an eviction can give two blocks one address. */
bool extent_find_block(const struct extent *extent, uint32_t offset, uint64_t checksum, size_t hint,
                       struct block_cursor *cursor);

/* False if the block's file has left the index. */
struct block_key {
    char text[PATH_MAX + 2];
};
bool extent_block_key(const struct extent *extent, const struct extent_block *block,
                      struct block_key *key);

void extent_add_block(struct extent *extent, struct extent_block block,
                      const struct block_slot *slot);
void extent_forget_blocks(struct extent *extent);
void extent_withdraw(struct extent *extent, struct block_slot *slot, uint32_t length,
                     uint64_t new_addr);
void extent_withdraw_all(struct extent *extent, uint64_t new_addr);

/* Withdraws a block, or the pieces that are cached in its place. */
void block_drop(struct volume *volume, const struct record *file, uint64_t block,
                struct block_slot *slot);
