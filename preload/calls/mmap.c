/* preload/calls/mmap.c: mmap, and the calls that change a mapping. Allocators call these while they
 * hold their own locks, so an anonymous mapping is only noted, and passed on. */
#include <stdarg.h>

#include "preload/calls/paged.h"
#include "preload/read/data.h"
#include "preload/read/mapped_copy.h"
#include "preload/read/passthrough.h"
#include "preload/read/small_mmap.h"
#include "preload/read/version.h"
#include "preload/runtime/counters.h"
#include "preload/write/shared_maps.h"

static inline void before_change(const void *address, size_t length)
{
    library_enter();
    if (address) {
        mapped_copy_forget_buffers();
        host_memory_forget(address, length);
    }
    if (UNLIKELY(small_mmaps_overlap(address, length)))
        small_mmaps_convert(address, length);
}

static long map_file(struct file *file, int fd, const struct map_request *request)
{
    unsigned waits = thread.waits;
    long result = mapping_check(file, request);
    thread.wants_exact_block = request->length > BLOCK_SIZE; /* the rest may never be touched */
    if (result == 0)
        result = version_before_read(file, fd, (int64_t)request->offset, request->length);
    thread.wants_exact_block = false;
    if (result == 0 && request->flags & MAP_SHARED)
        shared_map_stage(file, request->offset + request->length);
    if (result == 0 && file->staged.fd)
        return map_descriptor(request, file->staged.fd);
    if (result == 0)
        result = small_mmap_make(file, request);
    uint64_t room = 0;
    bool may_have_replaced = result == 0 && request->flags & MAP_FIXED;
    if (result == 0)
        result = mapping_make(file, request, file->name.mount->is_passthrough ? NULL : &room);
    bool pages_in = result == MAPPING_PAGES_IN;
    if (pages_in)
        result = paging_map(file, request, room);
    if (may_have_replaced && paging_overlaps(request->address, request->length))
        paging_end_replace(request->address, request->length, true);
    if (sys_failed(result) && file->name.mount->is_passthrough) {
        TEMP_FD real = passthrough_open(&file->name, file->attr.version);
        return map_descriptor(request, real);
    }
    if (sys_failed(result) || request->offset >= file->attr.size)
        return result;
    uint64_t size = MIN(request->length, file->attr.size - request->offset);
    if (pages_in) /* its faults count as hits and misses */
        counters_add(file->name.mount, COUNTER_mapped_bytes, size);
    else
        data_count_as(COUNTER_mapped_bytes, file, size, waits);
    return result;
}

static inline void *map(void *address, size_t length, int protection, int flags, int fd,
                        off_t offset)
{
    if (flags & MAP_ANONYMOUS) {
        void *made = next.mmap(address, length, protection, flags, fd, offset);
        if (made != MAP_FAILED && protection & PROT_READ)
            host_memory_add(made, length);
        return made;
    }
    struct map_request request = { address, length, protection, flags, (uint64_t)offset };
    int err = descriptor_is_staged(fd) ? staged_before_map(fd, request.offset) : 0;
    if (err < 0)
        return (void *)libc_result(err);
    if (descriptor_is_staged(fd) && flags & MAP_SHARED && protection & PROT_WRITE)
        return (void *)libc_result(shared_map_make(fd, &request));
    return BY_DESCRIPTOR_AS("mmap", fd, map_file(file, fd, &request),
                            next.mmap(address, length, protection, flags, fd, offset));
}

EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    before_change(address, address ? length : 0);
    return REPLACING(flags & MAP_FIXED, address, length,
                     map(address, length, protection, flags, fd, offset));
}
ALIAS(mmap64, mmap);

EXPORT int munmap(void *address, size_t length)
{
    if (small_mmaps_overlap(address, length) && small_mmap_unmap(address, length))
        return 0;
    before_change(address, length);
    int result = paging_overlaps(address, length) ? (int)libc_result(paging_unmap(address, length))
                                                  : next.munmap(address, length);
    if (UNLIKELY(shared_map_count) && result == 0)
        shared_maps_remove(address, length);
    return result;
}

EXPORT int msync(void *address, size_t length, int flags)
{
    library_enter();
    int result = next.msync(address, length, flags);
    return result == 0 && flags & MS_SYNC
               ? (int)libc_result(shared_maps_each(address, length, staged_sync))
               : result;
}

EXPORT int mprotect(void *address, size_t length, int protection)
{
    before_change(address, length);
    return paging_overlaps(address, length)
               ? (int)libc_result(paging_protect(address, length, protection))
               : next.mprotect(address, length, protection);
}

EXPORT int madvise(void *address, size_t length, int advice)
{
    bool is_hint = advice >= MADV_NORMAL && advice <= MADV_WILLNEED;
    before_change(is_hint ? NULL : address, is_hint ? 0 : length);
    return paging_overlaps(address, length)
               ? (int)libc_result(paging_advise(address, length, advice))
               : next.madvise(address, length, advice);
}

/* POSIX_MADV_DONTNEED may not lose what was written, so glibc ignores it. */
EXPORT int posix_madvise(void *address, size_t length, int advice)
{
    library_enter();
    return advice != POSIX_MADV_DONTNEED && paging_overlaps(address, length)
               ? -paging_advise(address, length, advice)
               : next.posix_madvise(address, length, advice);
}

#define LOCKING(name, parameters, ours, ...)                                                       \
    EXPORT int name parameters                                                                     \
    {                                                                                              \
        library_enter();                                                                           \
        return paging_overlaps(address, length) ? (int)libc_result(ours) : next.name(__VA_ARGS__); \
    }
LOCKING(mlock, (const void *address, size_t length), paging_lock(address, length, 0), address,
        length)
LOCKING(mlock2, (const void *address, size_t length, unsigned flags),
        paging_lock(address, length, flags), address, length, flags)
LOCKING(munlock, (const void *address, size_t length), paging_unlock(address, length), address,
        length)

EXPORT void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *target = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(rest, void *) : NULL;
    va_end(rest);
    before_change(address, MAX(length, 1));
    before_change(target, target ? new_length : 0);
    if (paging_overlaps(address, MAX(length, 1)))
        return (void *)libc_result(paging_remap(address, length, new_length, flags, target));
    if (DIV_UP(new_length, process.page_size) > DIV_UP(length, process.page_size) &&
        mapping_is_partial(address))
        return (void *)libc_result(-ENOMEM);
    void *moved = REPLACING(flags & MREMAP_FIXED, target, new_length,
                            next.mremap(address, length, new_length, flags, target));
    if (UNLIKELY(shared_map_count) && moved != MAP_FAILED)
        shared_maps_move(address, moved, new_length);
    return moved;
}
