/* preload/read/metadata.h: what a mount's source has. The answer comes from the index while that is
 * fresh, and otherwise from the daemon. An expired answer is used if there is no daemon.
 * What lies below a closed directory gives ERROR_CLOSED (closed.h). */
#pragma once

#include "ipc/message.h"
#include "preload/runtime/view.h"

struct found {
    struct overlay_entry entry; /* merged; this file sets only `kind` and `attr` */
    struct record *record;      /* a hint for reads; may be NULL */
    bool fetched;               /* the lookup waited for the file's first bytes */
    bool meets_no_link; /* after -ENOENT: a directory's listing lacks the name, or one above it */
    struct {
        dev_t device;
        int64_t ctime_ns;
        uint32_t links;
    } real; /* for a passthrough mount, if entry.kind is OVERLAY_METACOPY */
};

/* Calls the daemon. After NO_DAEMON it counts as silent for a while, and optional calls are left
 * out. */
struct client_call;
int metadata_ask(const struct name *name, struct client_call *call);
bool metadata_daemon_is_silent(const struct mount *mount);

/* True only for a fresh file or directory, and not for a link. The key need not be clean. */
bool metadata_peek(const struct name *name, struct found *found);

/* `op` is OP_LOOKUP or OP_OPEN. */
int metadata_find(const struct name *name, enum request_op op, struct found *found);

/* Repeats a lookup within one call or one listing, so it accepts an older "not found". */
int metadata_find_again(const struct name *name, struct found *found);

/* The time of a directory's marker or newest file, in seconds. */
int64_t metadata_directory_time(const struct name *name);

/* Whether this thread has just had the directory listed, in order to learn its time. */
bool metadata_was_just_listed(const struct name *directory);

/* Trust what you read from the listing only if the view is still live afterwards. */
int metadata_listing(const struct name *name, bool must_be_fresh, struct view **view,
                     const struct listing **listing);
