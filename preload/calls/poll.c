/* preload/calls/poll.c: waiting for files. The kernel reports a placeholder as invalid, but an
 * inherited fd as always ready, like any regular file. So the descriptors are swapped first. */
#include "preload/calls/paged.h"
#include "preload/read/watches.h"

static void make_ready(int fd)
{
    HELD_FILE file = descriptor_get(fd);
    if (file && !(file->flags & O_PATH))
        descriptors_swap_to_inherited(file);
}

/* The array is not const, since glibc declares it write-only and GCC would call it
 * uninitialized. */
static void before_poll(struct pollfd *entries, nfds_t count)
{
    library_enter();
    for (nfds_t i = 0; entries && process.has_descriptors && i < count; i++)
        make_ready(entries[i].fd);
}

EXPORT int poll(struct pollfd *entries, nfds_t count, int timeout)
{
    before_poll(entries, count);
    return next.poll(entries, count, timeout);
}
ALIAS(__poll, poll);

EXPORT int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
    before_poll(entries, count);
    return next.ppoll(entries, count, timeout, WAITING_UNDER(mask));
}

EXPORT int __poll_chk(struct pollfd *entries, nfds_t count, int timeout, size_t room)
{
    fortify_fail_if(count > room / sizeof *entries);
    return poll(entries, count, timeout);
}

EXPORT int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
                       const sigset_t *mask, size_t room)
{
    fortify_fail_if(count > room / sizeof *entries);
    return ppoll(entries, count, timeout, mask);
}

static bool is_in(const fd_set *set, int fd)
{
    return set && ((const unsigned long *)set)[fd / NFDBITS] >> fd % NFDBITS & 1;
}

static void before_select(int count, const fd_set *reads, const fd_set *writes,
                          const fd_set *errors)
{
    library_enter();
    for (int fd = 0; process.has_descriptors && fd < MIN(count, (int)fd_table.limit); fd++)
        if (fd_entry_object(fd_entry(fd), 0) &&
            (is_in(reads, fd) || is_in(writes, fd) || is_in(errors, fd)))
            make_ready(fd);
}

EXPORT int select(int count, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout)
{
    before_select(count, reads, writes, errors);
    return next.select(count, reads, writes, errors, timeout);
}
ALIAS(__select, select);

EXPORT int pselect(int count, fd_set *reads, fd_set *writes, fd_set *errors,
                   const struct timespec *timeout, const sigset_t *mask)
{
    before_select(count, reads, writes, errors);
    return next.pselect(count, reads, writes, errors, timeout, WAITING_UNDER(mask));
}

EXPORT int epoll_pwait(int epoll, struct epoll_event *events, int count, int timeout,
                       const sigset_t *mask)
{
    library_enter();
    return next.epoll_pwait(epoll, events, count, timeout, WAITING_UNDER(mask));
}

EXPORT int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    return BY_DESCRIPTOR(fd, IF_OPENED(file, -EPERM), next.epoll_ctl(epoll, operation, fd, event));
}

static long watch(int inotify, struct route *route, uint32_t events)
{
    int err = route_find(route);
    if (err == 0 && events & IN_ONLYDIR && route->found.entry.attr.kind != ENTRY_DIRECTORY)
        return -ENOTDIR;
    return err < 0 ? err : watch_add(inotify, &route->name, events);
}

EXPORT int inotify_add_watch(int inotify, const char *path, uint32_t events)
{
    return BY_PATH(AT_FDCWD, path,
                   (events & IN_DONT_FOLLOW ? AT_SYMLINK_NOFOLLOW : 0) | ROUTE_AVOIDS_UPPER,
                   watch(inotify, route, events), next.inotify_add_watch(inotify, path, events));
}
