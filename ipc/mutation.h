/* ipc/mutation.h: the changes that a client asks for on a mount's socket for writers.
 * The frames are those of ipc/message.h, with the op OP_MUTATE. A request's body is a mutation, a
 * key, a NUL and another key. The body of REPLY_DONE is a mutation_result and the file's key. For
 * MUTATION_FLUSH it is JSON: {version, open_files, left, problems: [PROBLEM]} (ipc/control.h).
 *
 * A staged file (ipc/overlay.h) has *owners*: each open for writing, and each process that inherits
 * one through exec. To *publish* it is to queue its present contents for upload.
 *
 * The daemon checks the caller's permissions, and follows no symbolic link. A key below a link
 * gives ENOTDIR. An OPEN of a link gives ELOOP, and so does a SET without MUTATION_NO_FOLLOW. */
#pragma once

#include "ipc/message.h"
#include "ipc/overlay.h"

#define MUTATION_SOCKET "writers/socket"

/* Each comment starts with the fields that the op uses. */
enum mutation_op {
    MUTATION_OPEN = 1,      /* key, open_flags, attributes. `handle` becomes an owner. */
    MUTATION_INHERIT,       /* file, parent. `handle` is for the program that `pid` will exec. */
    MUTATION_JOIN,          /* file, open_flags, pid. That program has started, as `handle`. */
    MUTATION_RESERVE,       /* file. `length` bytes are about to be written, up to `end`. */
    MUTATION_COPY_ON_WRITE, /* file. Bytes that were published are about to change. */
    MUTATION_SYNC,          /* file. With no file, it syncs the changes to names so far. */
    MUTATION_CLOSE,        /* file. `handle` has closed its descriptors, and is no more an owner. */
    MUTATION_LINK,         /* file, key. It names a file that was opened with O_TMPFILE. */
    MUTATION_SET,          /* file or key, attributes. It sets those that the flags name. */
    MUTATION_MKDIR,        /* key, attributes */
    MUTATION_UNLINK,       /* key */
    MUTATION_RMDIR,        /* key */
    MUTATION_RENAME,       /* key, the other key */
    MUTATION_ENTER,        /* key. It puts a directory into the upper tree. */
    MUTATION_FLUSH,        /* key. It waits for the uploads at and below it. */
    MUTATION_AS_OUTPUT,    /* file. It has become a standard output or error. */
    MUTATION_STATFS,       /* key. It gives `capacity`, and the room there as `budget`. */
    MUTATION_AWAIT_UPLOAD, /* file. It has spilled, so a reader waits until the source has it. */
    MUTATION_SYMLINK,      /* key, attributes. In place of the other key is any text: the target. */
    N_MUTATION_OPS,
};

/* Each comment starts with the ops that take the flag. */
enum {
    /* SYNC, LINK: no other process can write through this open, and this one sends COPY_ON_WRITE
     * before it changes any of the first `frozen` bytes. So they need not be copied now. */
    MUTATION_ALONE = 1,
    MUTATION_STAYS = 2,            /* CLOSE: the file is still mapped, so the owner stays one. */
    MUTATION_FAILED = 4,           /* CLOSE: the open could not be completed. */
    MUTATION_MAPS = 8,             /* COPY_ON_WRITE: it is about to be mapped for writing. */
    MUTATION_IS_OUTPUT = 1 << 4,   /* INHERIT, JOIN: it is a standard output or error. */
    MUTATION_NO_REPLACE = 1 << 5,  /* RENAME */
    MUTATION_OF_JOB = 1 << 6,      /* FLUSH: only the uploads of the request's job count. */
    MUTATION_HAS_LIBRARY = 1 << 7, /* INHERIT: the program will send JOIN. */
    MUTATION_BEFORE_STOP = 1 << 8, /* FLUSH: the stop need not try again what fails now. */
    MUTATION_SET_MODE = 1 << 9,
    MUTATION_SET_UID = 1 << 10,
    MUTATION_SET_GID = 1 << 11,
    MUTATION_SET_ATIME = 1 << 12,
    MUTATION_SET_MTIME = 1 << 13,
    MUTATION_EMPTIES = 1 << 14,     /* COPY_ON_WRITE: its first change is to truncate to 0. */
    MUTATION_HAS_WRITTEN = 1 << 15, /* SYNC, CLOSE: a write through this open has succeeded. */
    MUTATION_REFUSED = 1 << 16,     /* SYNC, CLOSE: a write through this open has failed. */
    /* RESERVE: nothing can read through this open unseen, and the library refuses calls on the
     * file's freed range up to `guarded`. A reply with a later `freed_to` grants nothing: it asks
     * for the same request with that guard. */
    MUTATION_MAY_SPILL = 1 << 17,
    MUTATION_NO_FOLLOW = 1 << 18, /* SET: the key may be a link, as with lchown */
    /* LINK: it takes the place of any file of that name, whose mode and owner it gets. */
    MUTATION_REPLACES = 1 << 19,
    /* LINK: likewise, but it fails with ESTALE unless the name shows a file with the `version` and
     * the `size` in `attributes`. */
    MUTATION_IF_SAME = 1 << 20,
    /* LINK, UNLINK, and OPEN with O_TMPFILE: directories are implied, as they are in a bucket. They
     * need not exist, and get no marker. Such an OPEN may have the file's future name as its other
     * key. That name's quota then holds, and what its LINK would refuse is refused at once. */
    MUTATION_IMPLIES_PARENTS = 1 << 21,
    MUTATION_KILLED = 1 << 22,    /* CLOSE: the process that wrote through this open was killed. */
    MUTATION_TIMES_NOW = 1 << 30, /* SET: both times are the present, which any writer may set */
};

struct mutation {
    uint32_t op, flags;
    uint64_t token;      /* random, so that one that is sent again is not made twice */
    uint64_t process_id; /* random for each process, which holds its lock (ipc/overlay.h) */
    uint64_t handle;     /* random for each owner */
    union {
        uint64_t parent; /* the handle of the open that is being inherited; or 0 */
        uint64_t guarded;
    };
    uint64_t file;
    uint64_t length, end;
    int32_t open_flags, pid;
    struct attr attributes;
};

struct mutation_result {
    uint64_t file;
    /* So many bytes may be written before the next MUTATION_RESERVE. It is 0 for a file whose
     * setuid or setgid bit a write must clear. */
    uint64_t budget;
    uint64_t frozen;
    uint64_t capacity;
    uint64_t freed_from, freed_to; /* the file has spilled these bytes, or is about to */
    /* A larger write should be split, so that the file can spill between; or 0. */
    uint64_t piece_max;
    uint64_t grantee; /* OPEN: for overlay_granted_file; the caller's uid plus 1, or 0 */
};

enum {
    MUTATION_SIZE_MAX = sizeof(struct request) + sizeof(struct mutation) + 2 * (size_t)PATH_MAX
};
