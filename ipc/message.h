/* ipc/message.h: what a client asks on a mount's socket, and the replies. Each is one ZeroMQ frame:
 * a header in the machine's byte order, then a body. `magic` and `version` keep their places in
 * every version, so that either side can tell the user that they disagree. */
#pragma once

#include <limits.h>

#include "ipc/posix.h"

#define MESSAGE_MAGIC 0x6c636361U /* "accl" */

enum request_op {
    OP_LOOKUP = 1, /* bring the key's entry up to date */
    OP_OPEN,       /* the same; the first block of an unknown key is fetched in the same request */
    OP_LIST,       /* bring the directory's listing up to date */
    OP_READ,       /* cache a range; may be answered with its first bytes instead */
    OP_READ_BYTES, /* send the first bytes of a range, at most to the end of their block */
    OP_MAP,        /* cache a range of a mapping, or fail */
    OP_HINT,       /* the range will be wanted soon; there is no reply */
    OP_COPY,       /* put a real copy of the file, or make the directory, in the code directory */
    OP_STATUS,     /* this mount's part of `accel status`, as JSON */
    /* A part of a plan: the body is keys that each end in a NUL, and with REQUEST_RANGES have a
     * plan_range after that. `object_version` is a hash of the plan's name, and `id` is the same
     * for all its parts. The reply's `progress` is the number of items that the readers have yet to
     * reach. A part that is not the first fails with ESRCH if its plan is gone. */
    OP_PLAN,
    OP_MUTATE, /* on the socket for writers alone; see ipc/mutation.h */

    /* These two are for what is closed (ipc/posix.h), and work for any key. The daemon checks the
     * caller against the modes, and answers from the overlay and the index together. The ops above
     * fail with ERROR_CLOSED for what lies below a closed directory, as OP_LIST does for that
     * directory itself, and OP_MAP and OP_COPY for a closed file. OP_READ and OP_READ_BYTES of a
     * closed file check the caller, and always reply with bytes.
     *
     * OP_STAT follows no link. `length` has the rights (R_OK, W_OK, X_OK) that the caller needs of
     * the entry. The reply's body is a stat_reply. */
    OP_STAT,
    /* The body is the key, a NUL and the name after which to go on, which is empty at the start.
     * The reply's body is at most `length` bytes of listed_name, and is empty at the end. */
    OP_READDIR,
    OP_WATCH,  /* a program is about to watch the key with inotify */
    OP_NOTICE, /* fails with a line for the user if the job's uploads fail, once a minute */
};

struct stat_reply {
    struct overlay_entry entry; /* merged; a staged file has its present size and times */
    char text[]; /* with no NUL: a link's target, or the key that has a redirect's bytes */
};

/* They are sorted by name, and lie unaligned. */
struct __attribute__((packed)) listed_name {
    uint64_t inode;
    uint8_t type, length; /* as in struct dir_entry */
    char name[];          /* with no NUL */
};

enum {
    REQUEST_ACKNOWLEDGE = 1, /* send REPLY_WORKING at once if the answer has to wait */
    REQUEST_FIRST_PART = 2,
    REQUEST_LAST_PART = 4,
    REQUEST_ANEW = 8, /* OP_HINT: this node has changed the key; drop it, and look it up again */
    REQUEST_DIRECTORY_TIME = 16, /* OP_LOOKUP: bring the directory's time up to date instead */
    REQUEST_RANGES = 32,
    REQUEST_MAY_PAGE = 64,     /* OP_MAP: the reply may be REPLY_PAGE */
    REQUEST_EXACT_BLOCK = 128, /* OP_READ: fetch the whole first block, and guess nothing from it */
    /* OP_COPY: into the caller's own code directory, which may hold what is closed. The reply's
     * `progress` is the user for layout_user_code_dir. */
    REQUEST_OWN_COPY = 256,
};

/* It lies unaligned in a message. */
struct plan_range {
    uint64_t offset, length; /* a length of 0 means the rest of the file */
};

/* The body is the key. */
struct request {
    uint32_t magic, version;
    uint32_t op, flags;
    uint64_t id; /* comes back in each reply */
    uint64_t job;
    uint64_t object_version, offset, length;
    uint64_t whole_start, whole_end; /* of the mapping; for OP_READ, 0 or where the read will end */
    uint64_t waited_us;              /* in the earlier requests of the same mmap */
};

enum reply_kind {
    REPLY_DONE = 1, /* the body is bytes, if any */
    REPLY_FAILED,   /* the body is a line for the user, if the errno needs one */
    REPLY_WORKING,  /* sent while a request waits, to show that the daemon is alive */
};

enum {
    REPLY_UPLOADS_FAIL = 128, /* of a mutation: some on this mount do, so ask OP_NOTICE */
    REPLY_FETCHED = 1,        /* the request waited for data from the source */
    REPLY_PAGE =
        2, /* the mapping is to page in; `progress` is the most of it that could be cached */
    REPLY_CLOSED = 4, /* OP_STAT: it is closed, or lies below a directory that is */
};

struct reply {
    uint32_t magic, version;
    uint32_t kind, flags;
    uint64_t id;
    uint64_t index_id; /* of the live index, so that a client notices one that was deleted */
    int64_t error;     /* a negative errno */
    struct attr entry;
    uint64_t progress; /* bytes of the mapping that are cached; see also OP_PLAN */
};

enum {
    REQUEST_SIZE_MAX = sizeof(struct request) + (64 << 10),
    REQUEST_RANGE_MAX = 128 << 20,
    REPLY_TEXT_MAX = 1024,
    COMMAND_SIZE_MAX = 16 << 20, /* of one JSON message on the control socket */
};
