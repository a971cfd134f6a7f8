/* preload/calls/start.c: starts the library, at its first call or else in its constructor. */
#include "preload/calls/paged.h"
#include "preload/calls/streams.h"
#include "preload/exec/adopt.h"
#include "preload/exec/environment.h"
#include "preload/exec/fork.h"
#include "preload/path/cwd.h"
#include "preload/read/mapped_copy.h"

void library_start(void)
{
    /* If this thread comes back in through a wrapper, that call goes to libc. Another thread exists
     * this early only if a constructor made it, and it waits. */
    static _Atomic long starter;
    long self = sys(gettid), other = 0;
    if (!atomic_compare_exchange_strong(&starter, &other, self)) {
        while (other != self && !process.started)
            sys(sched_yield);
        return;
    }
    int saved_errno = errno;
    next_resolve();
    process_read_settings();
    process.before_first_descriptor = streams_take_over;
    host_memory_start(paging_touch);
    mapped_copy_start();
    if (!process.off)
        paging_adopt_mask(0);
    if (mounts_reload()) {
        cwd_refresh();
        adopt_inherited();
    }
    errno = saved_errno;
    process.started = true;
}

/* The first call may come from inside malloc, so whatever allocates waits until here. */
__attribute__((constructor)) static void construct(void)
{
    library_enter();
    if (process.off)
        return;
    int saved_errno = errno;
    process_find_library();
    environment_drop_code_dirs();
    pthread_atfork(fork_before, fork_in_parent, fork_in_child);
    errno = saved_errno;
}
