#include "preload/core/pool.h"

#include <limits.h>

#include "base/sys.h"

/* The head is an address without its six low bits, above a count of changes that defeats ABA. */
enum { CHUNK_SIZE = 4096, ALIGNMENT_BITS = 6, COUNT_BITS = 22 };

typedef _Atomic(void *) link_word;

static void *object_of(uint64_t head)
{
    return (void *)(head >> COUNT_BITS << ALIGNMENT_BITS);
}

static uint64_t head_after(uint64_t head, const void *object)
{
    return (uint64_t)object >> ALIGNMENT_BITS << COUNT_BITS | ((head + 1) % (1 << COUNT_BITS));
}

void pool_give(struct pool *pool, void *object)
{
    if (!object)
        return;
    uint64_t head = atomic_load_explicit(&pool->head, memory_order_relaxed);
    do
        atomic_store_explicit((link_word *)object, object_of(head), memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&pool->head, &head, head_after(head, object)));
}

static NOINLINE void *grow(struct pool *pool)
{
    size_t size = MAX(CHUNK_SIZE, pool->size); /* each page that is touched costs a fault */
    char *chunk = sys_map_zeros(size);
    for (size_t at = pool->size; chunk && at + pool->size <= size; at += pool->size)
        pool_give(pool, chunk + at);
    return chunk;
}

void *pool_take(struct pool *pool)
{
    uint64_t head = atomic_load_explicit(&pool->head, memory_order_acquire);
    for (void *object; (object = object_of(head));) {
        void *second = atomic_load_explicit((link_word *)object, memory_order_relaxed);
        if (atomic_compare_exchange_weak(&pool->head, &head, head_after(head, second))) {
            atomic_store_explicit((link_word *)object, NULL, memory_order_relaxed);
            return object;
        }
    }
    return grow(pool);
}

static struct pool scratches = { .size = PATH_MAX };

void *scratch_take(void)
{
    return pool_take(&scratches);
}

void scratch_give(void *scratch)
{
    pool_give(&scratches, scratch);
}
