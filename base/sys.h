/* base/sys.h: system calls that bypass libc, for code that runs inside other people's programs.
 * They reach no wrapper (ours or another preload's), leave errno alone and are not cancellation
 * points. The result is the kernel's: a negative errno on failure. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static inline long sys_call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
#error "accel supports x86-64 and aarch64"
#endif
}

#define SYS_PADDED(name, a, b, c, d, e, f, ...) \
    sys_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
/* sys(close, fd) */
#define sys(...) SYS_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

static inline int sys_open(const char *path, int flags, mode_t mode)
{
    return (int)sys(openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static inline void sys_close(int fd)
{
    sys(close, fd);
}

static inline int sys_stat(int dirfd, const char *path, struct stat *st, int flags)
{
    *st = (struct stat){ 0 };
    return (int)sys(newfstatat, dirfd, path, st, flags);
}

static inline int sys_fstat(int fd, struct stat *st)
{
    return sys_stat(fd, "", st, AT_EMPTY_PATH);
}

/* For calls that return an address. */
static inline bool sys_failed(long result)
{
    return (unsigned long)result > -4096UL;
}

/* NULL on failure. */
static inline void *sys_map(size_t size, int protection, int flags, int fd)
{
    long result = sys(mmap, NULL, size, protection, flags, fd, 0);
    return sys_failed(result) ? NULL : (void *)result;
}

/* A shared mapping at an address where the file's huge pages can be mapped whole. `size` is in
 * whole pages. NULL on failure. */
static inline void *sys_map_aligned(size_t size, int protection, int fd, off_t offset)
{
    const size_t huge = 2 << 20;
    char *room = sys_map(size + huge, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (!room)
        return NULL;
    size_t before = -(size_t)room & (huge - 1);
    if (sys_failed(
            sys(mmap, room + before, size, protection, MAP_SHARED | MAP_FIXED, fd, offset))) {
        sys(munmap, room, size + huge);
        return NULL;
    }
    sys(munmap, room, before);
    sys(munmap, room + before + size, huge - before);
    return room + before;
}

static inline void *sys_map_zeros(size_t size)
{
    return sys_map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

/* A byte-range lock that belongs to the open file description, so that it lasts while any
 * descriptor or mapping of that description does. */
static inline int sys_lock_range(int fd, int command, short type, off_t start, off_t length)
{
    struct flock lock = { .l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length };
    return (int)sys(fcntl, fd, command, &lock);
}
