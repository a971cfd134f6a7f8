#include "daemon/frontends/fuse/state.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"

enum { HEADER_SIZE = 4096 };

static const struct {
    size_t size, count;
} shapes[N_TABLES] = {
    [TABLE_INODES] = { INODE_RECORD_SIZE, 1 << 26 },
    [TABLE_NAMES] = { NAME_RECORD_SIZE, 1 << 26 },
    [TABLE_HANDLES] = { HANDLE_RECORD_SIZE, 1 << 20 },
};

static size_t start_of(enum table_kind kind)
{
    size_t start = HEADER_SIZE;
    for (enum table_kind before = 0; before < kind; before++)
        start += shapes[before].size * shapes[before].count;
    return start;
}

bool traits_are_same(const struct mount_traits *a, const struct mount_traits *b)
{
    return a->mount_id == b->mount_id && a->is_writable == b->is_writable &&
           a->allows_others == b->allows_others;
}

static int map_file(struct state *state, bool is_new)
{
    size_t size = start_of(N_TABLES);
    if (state->fd < 0 || (is_new && ftruncate(state->fd, (off_t)size) < 0))
        return -errno;
    char *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, state->fd, 0);
    if (base == MAP_FAILED)
        return -errno;
    madvise(base, size, MADV_DONTDUMP);
    state->header = (struct state_header *)base;
    for (enum table_kind kind = 0; kind < N_TABLES; kind++)
        state->tables[kind].records = base + start_of(kind);
    return 0;
}

int state_open(struct state *state, int fd, const struct mount_traits *traits)
{
    *state = (struct state){ .fd = fd < 0 ? memfd_create("accel-kernel-mount", MFD_CLOEXEC) : fd };
    int err = map_file(state, fd < 0);
    if (err == 0 && fd < 0)
        *state->header = (struct state_header){ STATE_VERSION, *traits, .process_id = random_id() };
    if (err == 0 && (state->header->version != STATE_VERSION ||
                     !traits_are_same(&state->header->traits, traits)))
        err = -ESTALE;
    if (err < 0)
        state_close(state);
    return err;
}

void state_close(struct state *state)
{
    for (enum table_kind kind = 0; kind < N_TABLES; kind++)
        free(state->tables[kind].unused);
    if (state->header)
        munmap(state->header, start_of(N_TABLES));
    if (state->fd >= 0)
        close(state->fd);
    *state = (struct state){ .fd = -1 };
}

uint32_t state_take(struct state *state, enum table_kind kind)
{
    struct record_table *table = &state->tables[kind];
    if (table->unused_count > 0)
        return table->unused[--table->unused_count];
    return state->header->ends[kind] < shapes[kind].count ? ++state->header->ends[kind] : 0;
}

void state_give_back(struct state *state, enum table_kind kind, uint32_t number)
{
    struct record_table *table = &state->tables[kind];
    memset(state_record(state, kind, number), 0, shapes[kind].size);
    APPEND(table->unused, table->unused_count) = number;
}

void *state_record(const struct state *state, enum table_kind kind, uint64_t number)
{
    return state->tables[kind].records + (number - 1) * shapes[kind].size;
}

uint32_t state_number(const struct state *state, enum table_kind kind, const void *record)
{
    return (uint32_t)((size_t)((const char *)record - state->tables[kind].records) /
                      shapes[kind].size) +
           1;
}
