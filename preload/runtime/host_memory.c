#include "preload/runtime/host_memory.h"

#include <elf.h>
#include <linux/futex.h>
#include <sys/auxv.h>

enum {
    PAGE = 4096, /* no machine has smaller ones */
    GROUP = 32 * PAGE,
    GROUPS = 4096,
    ADDED_MAX = 4 << 20,  /* a larger mapping holds data, and would displace what is known */
    STACK_MAX = 64 << 20, /* the kernel maps nothing else this near the top of the main stack */
};

extern __attribute__((visibility("default"))) void *__curbrk;

/* Once the host changes a mapping in one of these, it is emptied and its pages are asked about. */
static struct area {
    _Atomic uintptr_t start, end;
} stack, heap, image[2];

static bool (*make_readable)(const void *address);

/* Each entry has the number of a group of pages, above a bit for each page that is readable. */
static _Atomic uint64_t groups[GROUPS];

/* Malloc's arenas are 64 MiB apart, and must not share entries. */
static _Atomic uint64_t *entry_of(uintptr_t group)
{
    return &groups[(group + (group >> 9) * 37) % GROUPS];
}

/* The bits for those pages of the group that the range touches. */
static uint64_t bits_of(uintptr_t group, uintptr_t start, uintptr_t last)
{
    unsigned low = start / GROUP < group ? 0 : start % GROUP / PAGE;
    unsigned high = last / GROUP > group ? 31 : last % GROUP / PAGE;
    return (UINT64_C(2) << high) - (UINT64_C(1) << low);
}

/* Takes the first and the last run of the program's segments, as there may be gaps between them. */
static void find_image(void)
{
    const Elf64_Phdr *first = (const Elf64_Phdr *)getauxval(AT_PHDR);
    if (!first || first->p_type != PT_PHDR)
        return;
    uintptr_t base = (uintptr_t)first - first->p_vaddr;
    struct area *run = &image[0];
    for (const Elf64_Phdr *s = first, *end = s + getauxval(AT_PHNUM); s < end; s++) {
        if (s->p_type != PT_LOAD || !(s->p_flags & PF_R))
            continue;
        uintptr_t start = (base + s->p_vaddr) & -PAGE;
        if (run->end && start > run->end)
            (run = &image[1])->end = 0;
        run->start = run->end ? run->start : start;
        run->end = ALIGN_UP(base + s->p_vaddr + s->p_memsz, PAGE);
    }
}

void host_memory_start(bool (*page_in)(const void *address))
{
    make_readable = page_in;
    /* The program's name lies above its arguments and its environment. */
    stack.end = getauxval(AT_EXECFN);
    stack.start = stack.end - MIN(stack.end, STACK_MAX);
    heap.start = __curbrk ? (uintptr_t)__curbrk : (uintptr_t)sys(brk, 0);
    find_image();
}

void host_memory_add(const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)address, last = start + size - 1;
    if (size > ADDED_MAX || last / GROUP > UINT32_MAX)
        return;
    for (uintptr_t group = start / GROUP; group <= last / GROUP; group++) {
        uint64_t old = *entry_of(group), bits = bits_of(group, start, last);
        atomic_compare_exchange_strong(entry_of(group), &old,
                                       (old >> 32 == group ? old : group << 32) | bits);
    }
}

static void empty_if_touched(struct area *area, uintptr_t end, uintptr_t start, uintptr_t last)
{
    if (start < end && last >= area->start)
        area->start = UINTPTR_MAX;
}

void host_memory_forget(const void *address, size_t size)
{
    uintptr_t start = (uintptr_t)address, last = start + MIN(size - 1, UINTPTR_MAX - start);
    if (size == 0)
        return;
    empty_if_touched(&stack, stack.end, start, last);
    empty_if_touched(&heap, (uintptr_t)__curbrk, start, last);
    for (struct area *run = image; run < image + ARRAY_LEN(image); run++)
        empty_if_touched(run, run->end, start, last);
    uintptr_t first = start / GROUP, count = last / GROUP - first + 1;
    for (uintptr_t i = 0; i < MIN(count, GROUPS); i++) {
        _Atomic uint64_t *entry = count < GROUPS ? entry_of(first + i) : &groups[i];
        uint64_t known = *entry;
        if (known && (known >> 32) - first < count)
            *entry &= ~bits_of(known >> 32, start, last);
    }
}

/* How many bytes from `at` on are known to be readable. */
static inline __attribute__((always_inline)) size_t known_from(uintptr_t at)
{
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0), end = (uintptr_t)__curbrk;
    if (at < end && at >= heap.start)
        return end - at;
    if (at >= frame && frame >= stack.start && at < (end = stack.end))
        return end - at;
    const struct area *run = &image[at >= image[0].end];
    if (at < (end = run->end) && at >= run->start)
        return end - at;
    uint64_t known = atomic_load_explicit(entry_of(at / GROUP), memory_order_relaxed);
    return known >> 32 == at / GROUP && known >> (at % GROUP / PAGE) & 1 ? PAGE - at % PAGE : 0;
}

/* Like known_from, but it asks the kernel, which compares a word of the page and wakes nobody. */
static size_t readable_from(uintptr_t at)
{
    uintptr_t word = at & -sizeof(int);
    size_t known = known_from(at);
    if (known || at < PAGE)
        return known;
    if (sys(futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, word, 0) == -EFAULT &&
        !make_readable((const void *)at))
        return 0;
    host_memory_add((const void *)at, 1);
    return PAGE - at % PAGE;
}

bool host_can_read(const void *address, size_t size)
{
    for (size_t done = 0, part; done < size; done += part)
        if (!(part = readable_from((uintptr_t)address + done)))
            return false;
    return true;
}

static NOINLINE bool can_read_by_pages(const char *path)
{
    for (size_t done = 0, part; done < PATH_MAX; done += part) {
        if (!(part = readable_from((uintptr_t)path + done)))
            return false;
        if (memchr(path + done, '\0', MIN(part, PATH_MAX - done)))
            return true;
    }
    return false;
}

const char *host_path_end(const char *path)
{
    size_t known = known_from((uintptr_t)path);
    const char *end = known ? memchr(path, '\0', MIN(known, PATH_MAX)) : NULL;
    return LIKELY(end) ? end : can_read_by_pages(path) ? path + strlen(path) : NULL;
}
