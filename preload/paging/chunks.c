#include "preload/paging/chunks.h"

#include "preload/paging/blocks.h"
#include "preload/read/data.h"
#include "preload/read/mapped_copy.h"
#include "preload/runtime/scout_hooks.h"

#define CHUNK_MIN (16 * KiB)
#define COPIED_BYTES_LEAST (16 * MiB)
#define COPIED_BYTES_MOST (128 * MiB)
#define LONG_RUN (512 * KiB)

/* A resident span costs up to two of the 65,530 mappings that the kernel allows by default. */
enum { COPIES_MAX = 4096, OTHERS_MAX = 8192, PASSED_OVER_MAX = 64, ROOM_SHARE = 4 };

long chunks_reserve(uintptr_t address, size_t length, int flags)
{
    return sys(mmap, address, length, PROT_NONE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

/* A page that can be written can also be read. */
static int protection_in(enum span_state state, int protection)
{
    return state == SPAN_DIRTY || !(protection & PROT_WRITE)
               ? protection
               : (protection & ~PROT_WRITE) | PROT_READ;
}

static char *parked_bytes(const struct span *span)
{
    return span->source->parked + (span->offset - span->source->start);
}

static int make_absent(struct span *span, enum span_state state)
{
    long result = chunks_reserve(span->start, span_size(span), MAP_FIXED);
    if (sys_failed(result))
        return (int)result;
    span_set_state(span, state);
    return 0;
}

int chunk_discard(struct span *span)
{
    if (span->state == SPAN_PARKED) {
        sys(madvise, parked_bytes(span), span_size(span), MADV_DONTNEED);
        span_set_state(span, SPAN_ABSENT);
    }
    return span_is_resident(span) ? make_absent(span, SPAN_ABSENT) : 0;
}

/* Written spans wait in one mapping, so scattered writes cannot use up the kernel's. A thread that
 * writes during the copy faults, and waits for the lock. */
static int park(struct span *span)
{
    struct source *source = span->source;
    if (!map_once((void *_Atomic *)&source->parked, source->end - source->start))
        return -ENOMEM;
    int err = (int)sys(mprotect, span->start, span_size(span), PROT_READ);
    if (err < 0)
        return err;
    memcpy(parked_bytes(span), (const void *)span->start, span_size(span));
    if ((err = make_absent(span, SPAN_PARKED)) < 0)
        chunk_protect(span, span->protection);
    return err;
}

int chunk_evict(struct span *span)
{
    return span->state == SPAN_DIRTY ? park(span)
           : span_is_resident(span)  ? make_absent(span, SPAN_ABSENT)
                                     : 0;
}

static bool try_to_evict(struct span *span)
{
    if (span->is_leaving || chunk_evict(span) < 0)
        return false;
    spans_join(span->start, span->end);
    return true;
}

static void shorten(struct span_queue *queue, size_t count, size_t bytes)
{
    for (int passed = 0;
         (queue->count > count || queue->bytes > bytes) && passed < PASSED_OVER_MAX;)
        if (!try_to_evict(queue->oldest)) {
            span_set_state(queue->oldest, queue->oldest->state);
            passed++;
        }
}

static void make_room(const struct source *source)
{
    uint64_t bytes = MIN(MAX(source->room / ROOM_SHARE, COPIED_BYTES_LEAST), COPIED_BYTES_MOST);
    shorten(&copies_queue, COPIES_MAX - 1, bytes - BLOCK_SIZE);
    shorten(&others_queue, OTHERS_MAX - 1, SIZE_MAX);
}

/* ENOMEM usually means that the process has too many mappings. Returns whether to try again. */
static bool relieve(int err)
{
    size_t before = copies_queue.count + others_queue.count;
    if (err == -ENOMEM) {
        shorten(&copies_queue, copies_queue.count / 2, SIZE_MAX);
        shorten(&others_queue, others_queue.count / 2, SIZE_MAX);
    }
    return copies_queue.count + others_queue.count < before;
}

void chunks_drop_copies(void)
{
    shorten(&copies_queue, 0, 0);
}

void chunks_release_blocks(void)
{
    for (struct span *span = others_queue.oldest, *newer; span; span = newer) {
        newer = span->newer;
        if (span->state == SPAN_BLOCK)
            try_to_evict(span);
    }
    sources_close_arenas();
}

int chunk_protect(struct span *span, int protection)
{
    int err = span_is_resident(span) ? (int)sys(mprotect, span->start, span_size(span),
                                                protection_in(span->state, protection))
                                     : 0;
    if (err < 0 && !span->holds) /* a tier may forbid PROT_EXEC, and a copy never does */
        err = chunk_evict(span);
    if (err == 0)
        span->protection = protection;
    span->changed_at = spans_clock;
    return err;
}

int chunk_make_dirty(struct span *span, uintptr_t address)
{
    uintptr_t start = address - span_offset_of(span, address) % BLOCK_SIZE;
    int err = spans_cut(MAX(start, span->start), MIN(start + BLOCK_SIZE, span->end));
    span = span_at(address);
    if (err == 0)
        err = (int)sys(mprotect, span->start, span_size(span), span->protection);
    if (err < 0)
        return relieve(err) ? 0 : err;
    span_set_state(span, SPAN_DIRTY);
    make_room(span->source);
    return 0;
}

/* Chunks double while they follow each other. Each ends at a multiple of its size, so that a small
 * one stays within one piece of the cache. They outgrow a piece only in a long run, so that a
 * record costs no more than its own pieces. */
static void choose_copy(struct load *load, uint64_t wanted)
{
    uint64_t least = MAX(CHUNK_MIN, process.page_size), size = least;
    uint64_t run = load->run_before, grown = run < LONG_RUN ? MIN(2 * run, PIECE_UNIT) : run;
    while (size < BLOCK_SIZE && size < MAX(grown, wanted))
        size *= 2;
    uint64_t end = ALIGN_UP(load->offset + 1, size);
    if (wanted > process.page_size)
        end = MIN(end, ALIGN_UP(load->offset + wanted, least));
    load->start = MAX(load->start, load->offset - load->offset % least);
    load->end = MIN(load->end, end);
}

static int allocate(struct load *load)
{
    long memory = sys(mmap, NULL, load->end - load->start, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE, -1, 0);
    load->memory = sys_failed(memory) ? NULL : (char *)memory;
    return load->memory ? 0 : (int)memory;
}

static int fetch(struct load *load, uint64_t wanted)
{
    struct file *file = load->source->file;
    unsigned waits = thread.waits;
    int err = process.scout ? 0 : blocks_load(load, wanted);
    if (err == 0 && !load->memory) {
        choose_copy(load, wanted);
        load->state = SPAN_COPY;
        if ((err = allocate(load)) == 0)
            err = (process.scout ? process.scout->copy_for_fault : data_copy)(
                file, load->memory, MIN(load->end, file->attr.size) - load->start, load->start);
        mapped_copy_forget_buffers();
    }
    if (err == 0)
        data_count(file,
                   load->state == SPAN_COPY ? MIN(load->end, file->attr.size) - load->start : 0,
                   waits);
    return err;
}

/* Moves into place as much of the load as is still missing, and cuts that out of the load. */
static int install(struct load *load, uintptr_t address, enum span_state expected)
{
    struct span *span = span_at(address);
    if (!span || span->state != expected || span->is_leaving || span->source != load->source ||
        span_offset_of(span, address) != load->offset)
        return 0;
    uintptr_t base = address - (load->offset - load->start);
    uintptr_t start = MAX(span->start, base),
              end = MIN(span->end, base + (load->end - load->start));
    int protection = protection_in(load->state, span->protection);
    char *part = load->memory + (start - base);
    long result = spans_cut(start, end) ?: sys(mprotect, part, end - start, protection);
    if (result == -EACCES && load->state == SPAN_BLOCK)
        return 0; /* it has become executable, and the next load will be a copy */
    if (result == 0)
        result = sys(mremap, part, end - start, end - start, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    if (sys_failed(result)) {
        /* Linux may have unmapped the target before it failed. */
        if (sys(msync, start, end - start, 0) < 0)
            chunks_reserve(start, end - start, MAP_FIXED);
        return (int)result;
    }
    span = span_at(address);
    if (expected == SPAN_PARKED)
        sys(madvise, parked_bytes(span), span_size(span), MADV_DONTNEED);
    span->run = load->run_before + span_size(span);
    span_set_state(span, load->state);
    if (span->is_locked)
        sys(mlock, start, end - start);
    /* Another thread may already have been given the addresses that the part has left. */
    if (start > base)
        sys(munmap, load->memory, start - base);
    load->memory = part + (end - start);
    load->start += end - base;
    return 0;
}

static int finish(struct load *load, uintptr_t address, enum span_state expected, int err)
{
    if (err == 0)
        make_room(load->source);
    if (err == 0)
        err = install(load, address, expected);
    if (load->memory && load->start < load->end)
        sys(munmap, load->memory, load->end - load->start);
    return relieve(err) ? 0 : err;
}

static int unpark(struct load *load, const struct span *span, uintptr_t address, uint64_t wanted)
{
    choose_copy(load, wanted);
    load->state = SPAN_DIRTY;
    int err = allocate(load);
    if (err == 0)
        memcpy(load->memory, parked_bytes(span) + (load->start - span->offset),
               load->end - load->start);
    return finish(load, address, SPAN_PARKED, err);
}

int chunk_load(uintptr_t address, uintptr_t wanted_end)
{
    address &= -process.page_size;
    struct load load;
    {
        SPANS_LOCKED;
        const struct span *span = span_at(address);
        if (!span || span_is_resident(span) || span->is_leaving)
            return 0;
        const struct span *before = span_at((address - 1) & -process.page_size);
        load = (struct load){
            .source = span->source,
            .offset = span_offset_of(span, address),
            .start = span->offset,
            .end = MIN(span_offset_of(span, span->end), span->source->end),
            .protection = protection_in(SPAN_COPY, span->protection),
            .run_before = before && span_is_resident(before) ? before->run : 0,
        };
        if (load.offset >= load.end)
            return PAST_THE_END;
        if (span->state == SPAN_PARKED)
            return unpark(&load, span, address, wanted_end - address);
        load.source->references++;
        load.source->loads++;
    }
    int err = fetch(&load, wanted_end - address);
    SPANS_LOCKED;
    err = finish(&load, address, SPAN_ABSENT, err);
    load.source->loads--;
    source_release(load.source);
    return err;
}
