/* daemon/fetch/load.h: takes one block from the source to a tier, or checks one that is there. */
#pragma once

#include <uthash.h>

#include "daemon/fetch/block_sums.h"
#include "daemon/fetch/state.h"
#include "daemon/store/receiver.h"

enum load_state {
    LOAD_FETCHING,
    LOAD_LOOKING_UP, /* the source lacks what was asked for, so its key is looked up */
    LOAD_SUMMING,    /* see object_check.h */
    LOAD_WRITING,
    LOAD_CHECKING, /* being read back from a tier */
    LOAD_ON_HEAP,
};

struct load {
    struct fetcher *fetcher;
    enum load_state state;
    struct fetch_request request;
    struct waiter *waiters;
    char *data; /* NULL if the block went straight into its tier */
    uint32_t length;
    bool counts_as_unstored;
    bool is_discarded; /* its bytes may be damaged, so they are neither stored nor given out */

    struct transfer *transfer; /* while it is being fetched */
    struct receiver receiver;
    struct block_sums sums;
    char tag[UFS_TAG_MAX + 1];
    uint32_t asked;
    struct waiter waiter; /* for the lookup, or for the check of the object */
    struct reservation reservation;
    bool has_had_room; /* so its bytes may lie in an arena */
    bool was_refused;  /* by a tier that it was being written to */

    uint64_t expires_at;
    struct load *prev, *next, *piece_prev, *piece_next;

    UT_hash_handle hh;
    uint64_t version; /* 0 while it is not known; this, `block` and `key` are the table's key */
    uint64_t block;
    char key[];
};

struct load *load_find(const struct fetcher *fetcher, const char *key, uint64_t version,
                       uint64_t block);

/* The load of a block or a piece that holds all of a range; or NULL. */
struct load *load_covering(struct fetcher *fetcher, const char *key, uint64_t version,
                           uint64_t offset, uint64_t length);

static inline struct block_request load_block_request(const struct load *load)
{
    return (struct block_request){ load->version, load->block, load->request.group_length,
                                   load->request.room == ROOM_UNUSED, load->request.requester };
}

void load_count_as_unstored(struct load *load, bool unstored);
void load_free(struct load *load);

/* For a version that has failed its check: drops its blocks on the heap and those under way. */
void loads_discard(struct fetcher *fetcher, const char *key, uint64_t version);
