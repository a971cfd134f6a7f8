/* daemon/fetch/state.h: one dataset's fetcher. Private to daemon/fetch. */
#pragma once

#include "base/thread_pool.h"
#include "daemon/fetch/fetch.h"

enum { PIECE_CHAINS = 1024 };

struct fetcher {
    struct metadata *metadata;
    struct fetcher *closed;            /* for the files that this one must not cache; or NULL */
    struct load *loads;                /* by version, block and key */
    struct load *pieces[PIECE_CHAINS]; /* those of pieces, by version and whole block */
    struct load *on_heap;              /* those that have ended; the first is freed first */
    uint64_t heap_bytes;               /* of that list */
    uint64_t unstored_bytes; /* unread on the heap, or on their way with no room in any tier */
    struct transfer *open_transfers;
    unsigned transfers_sent;
    unsigned joined_loads;       /* how many more loads than transfers are being fetched */
    struct object_check *checks; /* by version and key, the oldest first */
    size_t checks_bytes;
    int checks_with_deadline;
    struct thread_pool *summing_threads;
    struct working_set *working_sets;
    struct copier *copiers;
};
