/* ipc/counters.h: how clients tell the daemon what they read, without a message.
 * A process makes one file per mount in mounts/ID/clients/ and maps it; its forked children share
 * it. A lock on the file lasts as long as any of those mappings. The daemon reads the file with
 * pread, trusts nothing in it, and removes it once the lock is gone. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "ipc/arena.h"

#define CLIENT_COUNTERS(X)                                                           \
    X(hits, "Read calls that returned data from the cache without waiting.")         \
    X(misses, "Read calls that returned data after waiting for the daemon.")         \
    X(read_bytes, "Bytes that programs read.")                                       \
    X(mapped_bytes, "Bytes that programs mapped, whether or not they touched them.") \
    X(written_bytes, "Bytes that programs wrote.")                                   \
    X(opens, "Files that programs opened for reading.")                              \
    X(write_opens, "Files that programs opened for writing.")                        \
    X(warm_opens, "Files that were opened with their first block cached.")           \
    X(data_wait_us, "Microseconds that programs waited for file data.")              \
    X(metadata_wait_us, "Microseconds that programs waited for names and listings.") \
    X(write_wait_us, "Microseconds that programs waited to create, write, sync and close files.")

#define CLIENT_COUNTER_ID(name, help) COUNTER_##name,
enum client_counter { CLIENT_COUNTERS(CLIENT_COUNTER_ID) N_CLIENT_COUNTERS };

#define COUNTERS_MAGIC UINT64_C(0x746e636c65636361) /* "accelcnt" */
#define JOB_VARIABLE "ACCEL_JOB"                    /* 16 hex digits; `accel run` sets it */

/* The job of a process that has no JOB_VARIABLE. */
static inline uint64_t job_of_group(long process_group)
{
    return (uint64_t)(process_group + 1) * 0x9e3779b97f4a7c15;
}

enum {
    COUNTER_SLOTS = 31,
    TOUCH_RING = 126 - N_CLIENT_COUNTERS,
    RENEW_RING = 32,
    JOB_NAME_MAX = 64
};

/* Each thread has a slot of its own, until they run out and are shared. */
struct counter_slot {
    _Atomic uint64_t counts[N_CLIENT_COUNTERS];
    _Atomic uint64_t last_name; /* the hash of the key that was looked up last */
    _Atomic uint64_t touch_count;
    _Atomic uint64_t touches[TOUCH_RING]; /* the blocks read last; older ones are overwritten */
};

struct counter_file {
    uint64_t magic;
    uint64_t job;
    char name[JOB_NAME_MAX];
    _Atomic uint32_t next_slot, renew_count;
    /* Hashes of keys that are in use and about to expire; bit 0 is flipped for a listing. */
    _Atomic uint64_t renewals[RENEW_RING];
    _Alignas(1024) struct counter_slot slots[COUNTER_SLOTS];
};
_Static_assert(sizeof(struct counter_file) == 32768, "counter files count against the memory tier");

/* A touch reports a read. From the top it holds a block id, which is a hash for one block of one
 * key, then this flag, the tier and the extent. */
#define TOUCH_FINISHED (UINT64_C(1) << 31) /* the read went to the end of the block */

static inline uint32_t block_id_make(uint64_t key_hash, uint64_t block)
{
    return (uint32_t)(key_hash + block);
}

static inline uint64_t touch_make(uint32_t block_id, uint64_t addr, bool finished)
{
    return (uint64_t)block_id << 32 | (finished ? TOUCH_FINISHED : 0) |
           block_addr_tier(addr) << 24 | block_addr_extent(addr);
}

static inline uint32_t touch_block_id(uint64_t touch)
{
    return (uint32_t)(touch >> 32);
}

static inline uint64_t touch_addr(uint64_t touch)
{
    return block_addr_make(touch >> 24 & 15, touch & ((1 << 22) - 1), 0);
}
