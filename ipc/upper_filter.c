#include "ipc/upper_filter.h"

#include "base/path.h"
#include "ipc/index.h"

static inline bool has(const struct upper_filter *filter, uint64_t hash, enum upper_shape shape)
{
    struct upper_bits bits = upper_bits_of(hash, shape);
    uint64_t used = atomic_load_explicit(&filter->used_words[bits.word / 64], memory_order_acquire);
    return used >> bits.word % 64 & 1 &&
           (atomic_load_explicit(&filter->words[bits.word], memory_order_acquire) & bits.mask) ==
               bits.mask;
}

/* The loads are in the order in which the daemon hands a name on, so none slips between two of
 * them: from a staged file to the name that it was renamed to, and from a name to a whiteout above
 * it. */
enum upper_answer upper_filter_ask(const struct upper_filter *filter, const char *key,
                                   size_t length, uint64_t hash)
{
    bool may_gain = atomic_load_explicit(&filter->has_staged_files, memory_order_acquire);
    if (length == 0 || atomic_load_explicit(&filter->unsearchable, memory_order_acquire) ||
        has(filter, hash, UPPER_LEAF) || has(filter, hash, UPPER_DIRECTORY))
        return UPPER_MAY_HAVE;
    for (bool is_parent = true; (length = path_parent_length(key, length)); is_parent = false) {
        hash = index_hash(key, length);
        if (has(filter, hash, UPPER_LEAF))
            return UPPER_MAY_HAVE;
        if (is_parent && !has(filter, hash, UPPER_DIRECTORY))
            may_gain = false;
    }
    return may_gain ? UPPER_MAY_GAIN : UPPER_LACKS;
}
