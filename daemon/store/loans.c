#include "daemon/store/loans.h"

#include "daemon/store/extent.h"

bool loan_take(struct volume *volume, uint64_t addr, bool for_splice, struct loan *out)
{
    struct store *store = volume->store;
    struct extent *extent = extent_at(volume, addr);
    if (!extent || extent->arena->tier->is_stalled || extent->arena->is_lost ||
        (!extent->loans && store->lent_extents * BLOCK_SIZE >= store_capacity(store) / 2))
        return false;
    struct arena *arena = extent->arena;
    const char *data = arena->tier->number == 0 ? arena_view(extent) : NULL;
    *out = (struct loan){ extent, data ? data + block_addr_offset(addr) : NULL, arena->file.fd,
                          block_addr_position(addr), arena->tier->threads };
    store->lent_extents += extent->loans++ == 0;
    extent->is_spliced |= for_splice;
    extent_enter(extent);
    return true;
}

/* Nothing was written, so unlike extent_leave this makes no call on the file. */
void loan_return(struct loan *loan)
{
    struct extent *extent = loan->extent;
    extent->arena->volume->store->lent_extents -= --extent->loans == 0;
    extent->busy--;
    extent->arena->busy--;
    extent_review(extent);
}
