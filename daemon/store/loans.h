/* daemon/store/loans.h: lends cached bytes to threads of the daemon, so that they can be sent with
 * no copy. An extent that is lent is neither evicted nor freed. The rules of store.h hold. */
#pragma once

#include "daemon/store/store.h"

struct loan {
    struct extent *extent;
    const char *data; /* the start of the block, if it is in the memory tier; else NULL */
    int fd;
    uint64_t position;
    struct thread_pool *threads;
};

/* Takes the address of a block that is ready. It fails if the tier is stalled, or if half of the
 * cache is lent already. With `for_splice`, the extent's pages are never written again. */
bool loan_take(struct volume *volume, uint64_t addr, bool for_splice, struct loan *out);
void loan_return(struct loan *loan);
