/* preload/core/process.h: the library's settings, and its start.
 *
 * Rules for all of core/, since it runs inside allocators, signal handlers and vfork children: no
 * malloc, no libc call that sets errno, little stack, and errors as negative errnos. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/macros.h"

#define TRACE_VARIABLE "ACCEL_TRACE"
#define DISABLE_VARIABLE "ACCEL_DISABLE"
#define MAP_CACHE_VARIABLE "ACCEL_MAP_CACHE"

#define INTERNAL __attribute__((visibility("hidden"))) /* data that is reached without the GOT */

struct process {
    _Atomic bool started;
    bool off; /* every call goes to libc */
    bool tracing;
    bool maps_no_cache; /* window.h */
    bool run_dir_is_default, run_dir_was_relative, trace_was_relative;
    _Atomic bool runs_copies; /* has loaded code from a code directory */
    uint64_t job;             /* 0 unless ACCEL_JOB gives one */
    size_t page_size;
    const char *loaded_as; /* the library's name to the loader; NULL before the constructor */
    char run_dir[PATH_MAX], library_path[PATH_MAX], trace_path[PATH_MAX];
};
extern INTERNAL struct process process;

struct thread {
    pid_t vforked_from;
    unsigned counter_slot; /* counted from 1 */
    unsigned waits;        /* rises whenever a call is a miss */
};
extern INTERNAL __thread struct thread thread;

void process_start(void);

/* Every entry point starts with this: calls can come before the constructor. */
static inline void process_enter(void)
{
    if (UNLIKELY(!atomic_load_explicit(&process.started, memory_order_acquire)))
        process_start();
}

bool process_check_borrowed(void);

/* Whether this is a vfork child. It has its own descriptors and working directory but its parent's
 * memory, so it records nothing about either and asks the kernel instead. */
static inline bool process_is_borrowed(void)
{
    return UNLIKELY(thread.vforked_from) && process_check_borrowed();
}

uint64_t process_job(void);

/* Unique among the processes that share a run directory, with high probability. */
uint64_t process_random(void);

/* For the value of a variable, which may be NULL. */
static inline bool is_switched_on(const char *value)
{
    return value && value[0] && (value[0] != '0' || value[1]);
}

/* The value of a variable in an environment, or NULL. */
const char *variable_in(char *const variables[], const char *name);
