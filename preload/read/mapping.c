#include "preload/read/mapping.h"

#include "preload/read/data.h"
#include "preload/read/version.h"
#include "preload/runtime/client.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/procfs.h"

#define WHOLE_NAME "accel-copy"
#define PARTIAL_NAME "accel-part"

enum { RACES_MAX = 8, EXPLAIN_AFTER_MS = 3000 };

#define CLOSED_COPY_MAX (64 * MiB) /* a larger mapping of a closed file pages in */

static _Atomic bool partial_mappings_exist;

struct mapping {
    struct file *file;
    const struct map_request *request;
    char *base;
    uint64_t end;          /* of the bytes of the file that are mapped */
    int backing;           /* the memfd */
    int arenas[TIERS_MAX]; /* each is a descriptor plus 1, opened anew to hold this mapping's locks
                            */
    bool is_closed;        /* no arena may have its blocks, so they are copied */
    uint64_t *room;        /* NULL unless it may page in */
    uint64_t waited_us;
    uint64_t explain_at; /* when to tell the user what the program is waiting for */
};

long map_descriptor(const struct map_request *request, int fd)
{
    return fd < 0 ? fd
                  : sys(mmap, request->address, request->length, request->protection,
                        request->flags, fd, request->offset);
}

static bool is_shared(const struct map_request *request)
{
    return (request->flags & MAP_TYPE) != MAP_PRIVATE;
}

int mapping_check(const struct file *file, const struct map_request *request)
{
    int type = request->flags & MAP_TYPE;
    if (request->offset % process.page_size)
        return -EINVAL;
    if (file->flags & O_PATH)
        return -EBADF;
    if (request->length == 0 || request->flags & MAP_HUGETLB ||
        (type != MAP_PRIVATE && type != MAP_SHARED && type != MAP_SHARED_VALIDATE))
        return -EINVAL;
    if (request->length > INT64_MAX)
        return -ENOMEM;
    if (request->offset > INT64_MAX - request->length)
        return -EOVERFLOW;
    if (is_shared(request) && request->protection & PROT_WRITE)
        return -EACCES;
    return file_is_directory(file) ? -ENODEV : 0;
}

void *mapping_aligned_hint(const struct map_request *request)
{
    size_t size = request->length + BLOCK_SIZE;
    char *room = sys_map(size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (!room)
        return NULL;
    sys(munmap, room, size);
    return room + (request->offset - (uintptr_t)room) % BLOCK_SIZE;
}

static long map_backing(int backing, const struct map_request *request, bool large)
{
    /* From a read-only descriptor, a shared mapping can never be made writable. */
    TEMP_FD read_only = is_shared(request) ? temp_reopen(backing, O_RDONLY) : -1;
    struct map_request real = *request;
    if (large && !request->address && !(request->flags & MAP_PLACEMENT))
        real.address = mapping_aligned_hint(request);
    if (large &&
        request->flags & MAP_FIXED) /* other threads know the address, and must not see zeros */
        real.protection = PROT_NONE;
    if (large)
        real.flags &= ~(MAP_POPULATE | MAP_LOCKED);
    return map_descriptor(&real, is_shared(request) ? read_only : backing);
}

static int fetch(struct mapping *mapping, uint64_t offset)
{
    uint64_t start = offset - offset % BLOCK_SIZE;
    struct client_call call = {
        .request = { .op = OP_MAP,
                     .flags = mapping->room ? REQUEST_MAY_PAGE : 0,
                     .object_version = mapping->file->attr.version,
                     .offset = start,
                     .length = MIN(mapping->end - start, REQUEST_RANGE_MAX),
                     .whole_start = mapping->request->offset,
                     .whole_end = mapping->end,
                     .waited_us = mapping->waited_us },
        .explain_at = &mapping->explain_at,
    };
    if (!mapping->explain_at)
        mapping->explain_at = clock_ms() + EXPLAIN_AFTER_MS;
    uint64_t started_ns = clock_ns();
    int err = version_deferred_error(mapping->file, start);
    if (err == 0)
        err = (int)client_call(&mapping->file->name, &call);
    mapping->waited_us += (clock_ns() - started_ns) / 1000;
    if (err == ERROR_CLOSED) {
        mapping->is_closed = true;
        return mapping->room && mapping->end - start > CLOSED_COPY_MAX ? MAPPING_PAGES_IN : 0;
    }
    if (err < 0 || !mapping->room || !(call.reply.flags & REPLY_PAGE))
        return err;
    *mapping->room = call.reply.progress;
    return MAPPING_PAGES_IN;
}

/* Counts the blocks from `first` on that are also consecutive in the arena. */
static uint64_t run_length(struct file *file, const struct block_location *location, uint64_t first,
                           uint64_t limit)
{
    uint64_t count = 1;
    struct block_location next;
    while (count < limit && data_locate(file, first + count, &next) &&
           next.view == location->view && next.addr == location->addr + count * BLOCK_SIZE)
        count++;
    return count;
}

int64_t mapping_map_run(struct file *file, const struct block_location *location, int fd,
                        bool is_shared_fd, struct map_request *part)
{
    const struct arena_view *arena =
        arena_view_of(file->name.mount, location->view, block_addr_tier(location->addr));
    if (!arena || fd < 0 || !is_arena(fd, arena->id))
        return -EXDEV;
    uint64_t first = part->offset / BLOCK_SIZE, end = part->offset + part->length;
    uint64_t count = run_length(file, location, first, block_count(end) - first);
    off_t position = (off_t)block_addr_position(location->addr), span = (off_t)(count * BLOCK_SIZE);
    if (sys_lock_range(fd, F_OFD_SETLK, F_RDLCK, position, span) < 0)
        return -EAGAIN;
    if (run_length(file, location, first, count) != count ||
        !block_location_is_current(location, arena)) {
        if (!is_shared_fd)
            sys_lock_range(fd, F_OFD_SETLK, F_UNLCK, position, span);
        return -EAGAIN;
    }
    if (sys(lseek, fd, 0, SEEK_END) < position + span) /* the arena was truncated */
        return -EXDEV;
    uint64_t length = MIN(end, (first + count) * BLOCK_SIZE) - part->offset;
    long result = sys(mmap, part->address, length, part->protection, part->flags, fd,
                      position + part->offset % BLOCK_SIZE);
    counters_touch(&file->name, first + count - 1, location->addr, true);
    if (sys_failed(result))
        return result == -EPERM ? -EXDEV : result;
    if (is_shared_fd && !is_arena(fd, arena->id)) { /* the host has taken that number meanwhile */
        sys(munmap, result, length);
        return -EXDEV;
    }
    part->address = (void *)result;
    return (int64_t)length;
}

/* Works as mapping_map_run, and gives -ENODATA if the block at `offset` is not cached. */
static int64_t map_run(struct mapping *mapping, uint64_t offset, uint64_t end)
{
    const struct map_request *request = mapping->request;
    struct block_location location;
    if (!data_locate(mapping->file, offset / BLOCK_SIZE, &location))
        return -ENODATA;
    unsigned tier = block_addr_tier(location.addr);
    if (mapping->arenas[tier] <= 0)
        mapping->arenas[tier] = arena_open(location.view, tier) + 1;
    struct map_request part = {
        mapping->base + (offset - request->offset), end - offset, request->protection,
        (request->flags & (MAP_TYPE | MAP_NORESERVE | MAP_POPULATE)) | MAP_FIXED, offset
    };
    int64_t result =
        mapping_map_run(mapping->file, &location, mapping->arenas[tier] - 1, false, &part);
    /* The blocks are too scattered for the kernel's limit on mappings. */
    return result == -ENOMEM && mapping->room ? MAPPING_PAGES_IN : result;
}

static int map_whole_blocks(struct mapping *mapping, uint64_t end)
{
    int races = 0;
    for (uint64_t offset = mapping->request->offset; offset < end;) {
        int64_t result =
            races < RACES_MAX && !mapping->is_closed ? map_run(mapping, offset, end) : -EXDEV;
        if (result == -EXDEV) {
            uint64_t length = MIN(end - offset, BLOCK_SIZE - offset % BLOCK_SIZE);
            result = data_copy_to_file(mapping->file, mapping->backing, length, offset);
            result = result < 0 ? result : (int64_t)length;
        } else if (result == -ENODATA) {
            result = fetch(mapping, offset);
        }
        if (result < 0 && result != -EAGAIN)
            return (int)result;
        races = result > 0 ? 0 : races + 1;
        offset += (uint64_t)MAX(result, 0);
    }
    return 0;
}

static long map_large(struct mapping *mapping)
{
    const struct map_request *request = mapping->request;
    uint64_t size = mapping->file->attr.size, tail = size - size % BLOCK_SIZE;
    partial_mappings_exist = true;
    long base = map_backing(mapping->backing, request, true);
    if (sys_failed(base))
        return base;
    mapping->base = (char *)base;
    int err = map_whole_blocks(mapping, MIN(mapping->end, tail));
    uint64_t from = MAX(tail, request->offset);
    if (err == 0 && from < mapping->end)
        err = data_copy_to_file(mapping->file, mapping->backing, mapping->end - from, from);
    for (size_t i = 0; i < TIERS_MAX; i++)
        temp_close(mapping->arenas[i] - 1);
    bool is_fixed = request->flags & MAP_FIXED;
    if (err == 0 && is_fixed)
        err = (int)sys(mprotect, base, request->length, request->protection);
    /* A fixed range that is to page in is kept, since another thread could get it meanwhile. */
    if (err < 0 && !(is_fixed && err == MAPPING_PAGES_IN))
        sys(munmap, base, request->length);
    return err < 0 ? err : base;
}

/* Has the daemon decide at the first whole block that is missing, so a warm mapping asks nothing.
 */
static int choose(struct mapping *mapping)
{
    struct file *file = mapping->file;
    uint64_t end = MIN(block_count(mapping->end), file->attr.size / BLOCK_SIZE);
    struct block_location location;
    for (uint64_t block = mapping->request->offset / BLOCK_SIZE; block < end; block++)
        if (!data_locate(file, block, &location))
            return process.scout ? MAPPING_PAGES_IN : fetch(mapping, block * BLOCK_SIZE);
    return 0;
}

long mapping_make(struct file *file, const struct map_request *request, uint64_t *room)
{
    uint64_t end = ALIGN_UP(request->offset + request->length, process.page_size);
    struct mapping mapping = { file, request, .end = MIN(file->attr.size, end) };
    mapping.room = room;
    int err = room ? choose(&mapping) : 0;
    if (err < 0)
        return err;
    bool large = file->attr.size >= BLOCK_SIZE;
    TEMP_FD backing = temp_memfd(large ? PARTIAL_NAME : WHOLE_NAME, file->attr.size);
    if (backing < 0)
        return backing == -EFBIG ? -ENOMEM : backing;
    mapping.backing = backing;
    if (large)
        return map_large(&mapping);
    err = data_copy_to_file(file, backing, file->attr.size, 0);
    return err < 0 ? err : map_backing(backing, request, false);
}

static bool is_partial_at(const struct proc_mapping *mapping, void *address)
{
    return (uintptr_t)address - (uintptr_t)mapping->start < mapping->size &&
           (strstr(mapping->path, "/memfd:" PARTIAL_NAME) || strstr(mapping->path, "/arena"));
}

bool mapping_is_partial(const void *address)
{
    return partial_mappings_exist && each_mapping(is_partial_at, (void *)address) > 0;
}
