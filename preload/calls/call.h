/* preload/calls/call.h: the shape of an entry point, and the contract of calls/.
 *
 * calls/ has libc's functions, a file for each family. They run in the host's place, so unlike the
 * folders below they set errno, and may call malloc where libc's own would.
 *
 * In these macros `ours` serves the call on a mount, and gives a negative errno on failure.
 * `theirs` is the same call made to libc. Each evaluates to what libc would return, with errno set
 * to match. */
#pragma once

#include "preload/fd/descriptors.h"
#include "preload/path/passthrough_route.h"
#include "preload/path/resolve.h"
#include "preload/read/follow.h"
#include "preload/read/upper.h"
#include "preload/runtime/next.h"
#include "preload/runtime/report.h"
#include "preload/write/staged.h"

/* Exports a second name for a function, whatever libc's headers declare it as. */
#define ALIAS(name, target) \
    __asm__(".globl " #name "\n.type " #name ", %function\n.set " #name ", " #target)

void library_start(void);

/* Every entry point starts with this, since calls can come before the constructor. */
static inline void library_enter(void)
{
    if (UNLIKELY(!atomic_load_explicit(&process.started, memory_order_acquire)))
        library_start();
}

static inline long libc_result(long result)
{
    if (LIKELY(!sys_failed(result)))
        return result;
    errno = (int)-result;
    return -1;
}

/* In `ours`, `file` is the open file. */
#define BY_DESCRIPTOR(fd, ours, theirs) BY_DESCRIPTOR_AS(__func__, fd, ours, theirs)
#define BY_DESCRIPTOR_AS(traced_name, fd, ours, theirs)        \
    ({                                                         \
        library_enter();                                       \
        struct file *file = descriptor_get(fd);                \
        __typeof__(theirs) outcome;                            \
        if (file) {                                            \
            struct trace_span span = trace_begin();            \
            follow_updates(file);                              \
            long served = (ours);                              \
            trace_end(span, traced_name, &file->name, served); \
            file_release(file);                                \
            outcome = (__typeof__(theirs))libc_result(served); \
        } else {                                               \
            outcome = (theirs);                                \
        }                                                      \
        outcome;                                               \
    })

/* Does the same for a call that a passthrough mount leaves to the kernel. */
#define BY_DESCRIPTOR_OR_KERNEL(fd, changes, ours, theirs) \
    (passthrough_make_real(fd, changes), BY_DESCRIPTOR(fd, ours, theirs))

/* In `ours`, `route` points to the route. It runs again after a failure that a link has caused.
 * `path` is a variable, which is changed before `theirs` if
 * the path leaves a mount again. `failure` is what `theirs` returns on failure. `is_internal` is
 * evaluated after `theirs` has succeeded with `outcome`. It is true if the kernel reached one of
 * accel's own files, and must then also undo the call. */
#define BY_PATH_WITH(dirfd, path, flags, ours, theirs, failure, is_internal)              \
    ({                                                                                    \
        library_enter();                                                                  \
        struct route storage, *route = &storage;                                          \
        struct trace_span span = trace_begin();                                           \
        __typeof__(theirs) outcome = (failure);                                           \
        bool routed = route_first(route, dirfd, path, flags);                             \
        if (!routed) {                                                                    \
            int errno_before = errno;                                                     \
            outcome = (theirs);                                                           \
            if (outcome == (failure))                                                     \
                routed = error_may_hide_a_mount(errno) &&                                 \
                         route_after_enoent(route, dirfd, path, flags);                   \
            else if (UNLIKELY(is_internal) &&                                             \
                     !(routed = route_resolve(route, dirfd, path, flags)))                \
                outcome = (theirs);                                                       \
            if (routed)                                                                   \
                errno = errno_before;                                                     \
        }                                                                                 \
        long served = routed ? THROUGH_LINKS(route, (long)(ours)) : 0;                    \
        if (routed && LIKELY(route->name.mount)) {                                        \
            trace_end(span, __func__, &route->name, served);                              \
            if (UNLIKELY(served == -EROFS))                                               \
                report_read_only(__func__, &route->name);                                 \
            outcome = libc_result(served) == -1 ? (failure) : (__typeof__(theirs))served; \
        } else if (routed) {                                                              \
            (path) = route->path;                                                         \
            outcome = libc_result(route->error) == -1 ? (failure) : (theirs);             \
        }                                                                                 \
        if (routed)                                                                       \
            route_end(route);                                                             \
        outcome;                                                                          \
    })

#define BY_PATH(dirfd, path, flags, ours, theirs) \
    BY_PATH_WITH(dirfd, path, flags, ours, theirs, -1, false)

/* Evaluates `theirs`, unless `preparation` gives a negative errno. */
#define AFTER_PREPARING(preparation, theirs)                                         \
    ({                                                                               \
        library_enter();                                                             \
        int unready = (preparation);                                                 \
        UNLIKELY(unready < 0) ? (__typeof__(theirs))libc_result(unready) : (theirs); \
    })

/* Evaluates `theirs` if `ours` gives 1. */
#define OR_ELSE(ours, theirs)                                      \
    ({                                                             \
        int own_result = (ours);                                   \
        own_result <= 0 ? (int)libc_result(own_result) : (theirs); \
    })

/* Evaluates `theirs`, unless it would read bytes that a staged file has freed. */
#define AS_READ(fd, size, offset, theirs) \
    AFTER_PREPARING(staged_before_read(fd, size, offset), theirs)

/* The size of a vector that is for a staged file; 0 for any other. */
static inline uint64_t staged_vector_size(int fd, const struct iovec *parts, int count)
{
    uint64_t size = 0;
    for (int i = 0; descriptor_is_staged(fd) && parts && count <= IOV_MAX && i < count; i++)
        size += MIN(parts[i].iov_len, INT_MAX);
    return size;
}

static inline long after_staged_write(int fd, long result)
{
    return libc_result(staged_after_write(fd, result < 0 ? -errno : result));
}

/* Works as AFTER_PREPARING, for a call that changes the bytes of what may be a staged file. */
#define AS_WRITE(fd, preparation, theirs)                                                         \
    ({                                                                                            \
        __typeof__(theirs) written = AFTER_PREPARING(preparation, theirs);                        \
        descriptor_is_staged(fd) ? (__typeof__(theirs))after_staged_write(fd, written) : written; \
    })

/* For `ours`: the result if the name exists. */
#define IF_FOUND(route, result)                   \
    ({                                            \
        int found_error = route_find(route);      \
        found_error < 0 ? found_error : (result); \
    })

/* For `ours`: the result unless the descriptor was opened with O_PATH. */
#define IF_OPENED(file, result) ((file)->flags & O_PATH ? -EBADF : (result))

/* Passes on a number that libc has just returned. */
static inline int host_descriptor(int fd)
{
    descriptor_forget(fd);
    return fd;
}

/* Passes on a number that libc has just made as a copy of `fd`. */
static inline int host_copy(int fd, int copy)
{
    descriptor_forget(copy);
    if (descriptor_is_staged(fd))
        staged_copy(fd, copy);
    return copy;
}

/* A fortified call ends the process if its buffer is too small. */
_Noreturn void __chk_fail(void);
#define fortify_fail_if(condition) ((condition) ? __chk_fail() : (void)0)
