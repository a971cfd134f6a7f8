/* daemon/frontends/fuse/state.h: what the daemon must remember for as long as the kernel has a
 * mount. It lies in a memory file that the service manager keeps beside /dev/fuse, so the next
 * daemon knows the kernel's node ids and file handles. Loop thread only.
 *
 * The file is sparse: a header, and then a table of fixed records for each `enum table_kind`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It covers the records too. A daemon that finds another version mounts anew. */
enum { STATE_VERSION = 1 };

enum table_kind { TABLE_INODES, TABLE_NAMES, TABLE_HANDLES, N_TABLES };

enum { INODE_RECORD_SIZE = 160, NAME_RECORD_SIZE = 256, HANDLE_RECORD_SIZE = 256 };

/* What cannot change while the kernel has the mount. */
struct mount_traits {
    uint64_t mount_id;
    bool is_writable, allows_others;
};

struct state_header {
    uint64_t version;
    struct mount_traits traits;
    uint64_t process_id; /* under which the mount's files are written; see ipc/mutation.h */
    uint32_t ends[N_TABLES];
    uint64_t init[32]; /* the kernel's first request */
};

struct state {
    int fd;
    struct state_header *header;
    struct record_table {
        char *records;
        uint32_t *unused; /* the numbers below the table's end that are free */
        size_t unused_count;
    } tables[N_TABLES];
};

bool traits_are_same(const struct mount_traits *a, const struct mount_traits *b);

/* Takes over `fd`, or with -1 makes a new file. -ESTALE if it has another version or other traits.
 * Whoever uses a table then gives back the records that it finds free. */
int state_open(struct state *state, int fd, const struct mount_traits *traits);
void state_close(struct state *state);

/* Records are numbered from 1, and start as zeros. 0 means that the table is full. */
uint32_t state_take(struct state *state, enum table_kind kind);
void state_give_back(struct state *state, enum table_kind kind, uint32_t number);

void *state_record(const struct state *state, enum table_kind kind, uint64_t number);
uint32_t state_number(const struct state *state, enum table_kind kind, const void *record);

/* The highest number that has been taken. */
static inline uint32_t state_end(const struct state *state, enum table_kind kind)
{
    return state->header->ends[kind];
}
