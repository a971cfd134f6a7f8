/* preload/path/route.h: decides whether a path belongs to the kernel or to a mount. This is also
 * the contract of path/, which turns the host's paths into names, and opens them (open.h).
 *
 * A path that starts with a mount's, or is relative to a directory on one, is decided at once. Any
 * other goes to the kernel first, so that a call which succeeds there costs nothing more. Only
 * after ENOENT does the library look for links and ".." parts that lead into a mount.
 *
 * A name on a mount is looked up whole, as if no part of it were a symbolic link. A link makes the
 * call fail, and only then is it looked for and followed (THROUGH_LINKS). So a path with no link in
 * it pays nothing for them.
 *
 * A path that cannot be read is the kernel's, which gives EFAULT.
 *
 * Ownership: a route lives on the caller's stack, and may point into the caller's path. */
#pragma once

#include "preload/read/lookup.h"
#include "preload/runtime/host_memory.h"

/* What the call does. AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH are route flags too. */
enum {
    ROUTE_CREATES = 1 << 30, /* the kernel would not fail if the last part were missing */
    ROUTE_CHANGES = 1 << 29, /* it changes something that exists */
    ROUTE_READS = 1 << 28,   /* a passthrough mount serves only calls that read or stat */
    ROUTE_STATS = 1 << 27,
    ROUTE_AVOIDS_UPPER = 1 << 26, /* as for a change, the kernel must not reach an upper tree */
    ROUTE_NAMES = 1 << 25, /* it makes or removes the last part, which not even a slash follows */
};

/* It holds an error, or a name on a mount, or a path for the kernel. The last is for a path that
 * enters a mount and leaves it again. */
struct route {
    int error;
    struct name name; /* its mount is NULL if there is none */
    const char *path;
    bool needs_directory; /* the path ended in a slash or a dot */
    bool is_open_file;    /* it is of a descriptor, whose version cannot change */
    bool meets_no_link;   /* its lookup has failed, and no link is the cause */
    uint8_t links;        /* how many have been followed */
    uint8_t final_dots;   /* 1 if the last part was ".", and 2 if it was ".." */
    bool is_found;        /* `found` is set */
    int flags;            /* as it was routed with */
    struct found found;
    char *buffer;
};

/* Each returns false if the kernel is to get the path as it is. After true, call route_end. */
bool route_first(struct route *route, int dirfd, const char *path, int flags);
bool route_after_enoent(struct route *route, int dirfd, const char *path, int flags);
bool route_fully(struct route *route, int dirfd, const char *path, int flags); /* tries both */

/* Call it when a call on the route's name has failed with `error`. If a link on the mount is the
 * cause, it returns true, and the route then holds what that link leads to. */
bool route_follow_link(struct route *route, long error);

/* Evaluates `call` on the route's name, and again for each link that makes it fail. Its result
 * counts only if the route still has a name afterwards. */
#define THROUGH_LINKS(route, call)                                                      \
    ({                                                                                  \
        long attempt = 0;                                                               \
        while (LIKELY((route)->name.mount) && UNLIKELY(sys_failed(attempt = (call))) && \
               !(route)->meets_no_link && route_follow_link(route, attempt))            \
            continue;                                                                   \
        attempt;                                                                        \
    })

static inline bool route_follows(const struct route *route)
{
    return !(route->flags & AT_SYMLINK_NOFOLLOW);
}

static inline void route_end(struct route *route)
{
    if (route->buffer)
        scratch_give(route->buffer);
}

/* Whether a path is on a mount, or goes through one. */
bool path_concerns_us(int dirfd, const char *path, int flags);

/* The stubs of an upper tree make the kernel fail with ENOTDIR or ELOOP. */
static inline bool error_may_hide_a_mount(int error)
{
    return error == ENOENT || ((error == ENOTDIR || error == ELOOP) && mounts_are_writable());
}

/* Sets `found` for a name on a mount, unless it is set already. A link that is to be followed
 * gives -ELOOP. */
static inline int route_look_up(struct route *route, enum request_op op)
{
    if (LIKELY(route->is_found))
        return 0;
    int err = lookup(&route->name, route->needs_directory ? OP_LOOKUP : op, &route->found);
    if (err == 0 && route->needs_directory && route->found.entry.attr.kind != ENTRY_DIRECTORY)
        err = -ENOTDIR;
    if (err == 0 && UNLIKELY(route->found.entry.attr.kind == ENTRY_LINK) && route_follows(route))
        err = -ELOOP;
    route->is_found = err == 0;
    route->meets_no_link = err == -ENOENT && route->found.meets_no_link;
    return err;
}

static inline int route_find(struct route *route)
{
    return route_look_up(route, OP_LOOKUP);
}

/* The error for creating a hard link, a socket or a special file, or anything on a read-only mount.
 * An object store has none of those. FAT says EPERM for them too, and tools then copy instead. */
int route_refuse_creation(struct route *route);

/* If *err says that the version in `found` is gone, this looks the name up again. It returns true
 * if there is another, and sets *err if there is none. */
bool route_was_replaced(struct route *route, int *err);

/* Sets the empty `path` to a real file for the name (read/real_copy.h), or fails with -EISDIR. The
 * caller needs the right to read it. */
int route_real_copy(struct route *route, struct text *path);

static inline bool route_found_file(const struct route *route)
{
    return route->is_found && route->found.entry.attr.kind == ENTRY_FILE;
}
