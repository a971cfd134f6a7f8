/* daemon/write/staging/staged_file.h: the real files on the first disk tier that programs write to.
 * This layer keeps the table of them, their owners, and the space that they take. file_io.h is how
 * a turn reaches their disk, and lifecycle.h has their states.
 * Ownership: a file lasts while it has a reference or is open. The batch after that drops it.
 * The enum values and each `saved` are part of the journal's format. */
#pragma once

#include <sys/stat.h>

#include "base/containers.h"
#include "daemon/write/context.h"

/* An open of a staged file for writing (ipc/mutation.h). */
struct owner {
    uint64_t process_id; /* 0 for a program that exec has yet to start, or that has no library */
    uint64_t handle;
    uint32_t flags, pid;
    uint64_t grantee; /* as in struct mutation_result */
    bool is_gone;     /* a probe has found that its process ended without closing the file */
};

enum {
    OWNER_WRITES = 1, /* it opened the file for writing, or has written to it */
    OWNER_INHERITED = 2,
    OWNER_HAS_LIBRARY = 4,
    OWNER_SAVES = 8,           /* it, or the open that it inherited, does more than append */
    OWNER_OPENED = 1 << 4,     /* the process that opened it, also after an exec */
    OWNER_IS_COMMAND = 1 << 5, /* the first program that the opener started with it */
    OWNER_READS = 1 << 6,      /* it opened the file for reading too */
    OWNER_MAY_READ = 1 << 7,   /* its user had that right, and the mode has not changed since */
    OWNER_MAY_WRITE = 1 << 8,  /* its open was checked for that right */
};

/* A file counts as unchanged while these two are. */
struct stamp {
    uint64_t size;
    int64_t mtime_ns;
};

static inline bool stamps_differ(struct stamp a, struct stamp b)
{
    return a.size != b.size || a.mtime_ns != b.mtime_ns;
}

enum {
    FILE_CHANGED = 1,      /* since it was last published, whatever its stamp says */
    FILE_REWRITABLE = 4,   /* somebody has it open who may do more than append */
    FILE_NEEDS_COPIES = 8, /* its bytes may change without notice, so each snapshot is a copy */
    FILE_MAPPED = 1 << 4,
    FILE_HAS_OTHER_WRITERS = 1 << 5, /* somebody who is no owner may have it open for writing */
    FILE_LINKABLE = 1 << 7,          /* opened with O_TMPFILE, and not named yet */
    FILE_WAS_SYNCED = 1 << 8,        /* while it had no name */
    FILE_WAS_RENAMED = 1 << 9,
    FILE_HAD_CHILD = 1 << 10,    /* its opener has started a program that inherited it */
    FILE_HAD_CHILDREN = 1 << 11, /* or more than one */
    FILE_LOST_COMMAND = 1 << 12, /* the first of those was killed */
    FILE_LOST_WRITER = 1 << 13,  /* a child that had written to this stream was killed */
    FILE_IS_EXTERNAL = 1 << 14,  /* it was created without the library */
    FILE_IN_JOURNAL = 1 << 15,   /* its last snapshot is there, and the file itself is not synced */
    FILE_WAS_SHARED = 1 << 16,   /* more than one open of it may be able to read */
    FILE_IS_FREEING = 1 << 17,   /* its spilled parts may still be on the disk */
    FILE_HAS_PLAIN_WRITER = 1 << 18, /* a user other than root has it open for writing */
    FILE_IS_CONDITIONAL = 1 << 19,   /* it was given its name on a condition */
    FILE_IS_LINK = 1 << 20,
};

/* A file that outgrows its tier *spills* parts to the source (upload/spill.h), and frees their
 * room. It then has a hole from `part_size` up to `end`. */
struct spilled {
    uint64_t id; /* 0 if it has not begun to spill */
    uint64_t part_size, end;
};

/* What a batch found out about a file; see staged_probe. */
struct probe {
    unsigned asked; /* PROBE_ bits */
    uint64_t batch, at;
    bool has_writers, has_users; /* each is true unless it was asked and found false */
    bool is_locked;
    bool is_misplaced; /* the upper tree does not have it under its key */
    bool has_readers;
    uint64_t filled_to;   /* where the first hole after its spilled parts begins */
    bool has_stray_bytes; /* something has been written where it has freed a part */
};

/* What a name shows, a snapshot of that, or both. */
struct staged_file {
    struct file_state {
        uint64_t id, job, flags;
        uint32_t state, use; /* a staged_state and a staged_use */
        int32_t refusal;     /* the errno of the write that made it FAILED; 0 after a kill */
        struct stamp published;
        uint64_t content;       /* the content id of its last snapshot (upload/queue.h); or 0 */
        uint64_t digest;        /* the XXH3 of that snapshot; or 0 */
        uint64_t key_hash;      /* as in struct xattr_meta */
        struct attr attributes; /* the times are those that were last set */
        struct spilled spilled;
    } saved;
    struct owner *owners;
    size_t owner_count;
    char *interim_key; /* the partial name under which it goes up while it replaces an object */
    char *target;      /* of a symbolic link, which is also what the file holds; else NULL */
    char *future_key;  /* of a file with no name yet, if its opener has said; else NULL */
    struct writer *writer;

    struct stamp stamp; /* these four are as of the last probe */
    int64_t atime_ns;
    uint64_t space;
    struct probe probe;
    ino_t inode; /* 0 while it has no file on the disk */
    struct quota *quota;
    uint64_t failed_batch; /* the last in which an action on it failed, with this error */
    int error;
    bool may_have_lost_closes; /* so the next probe believes the lease, and not the owners' locks */

    /* The layers above keep these. Times are from clock_ms. */
    struct overlay_node *node; /* that shows it, and that node's key; or NULL */
    const char *key;
    struct upload *uploads; /* that store it */
    bool awaits_review;
    bool is_busy;              /* an operation has locked it, and others wait */
    bool was_moved_externally; /* a program has renamed it without the library */
    bool may_spill;            /* as of when its writer last asked for room */
    bool is_spilling;          /* an operation is making room in it */
    uint64_t opened_at, published_at;
    uint64_t held_at, checked_at; /* when it was last found open, and compared with the source */
    uint64_t reviewed_size;
    struct stamp told;               /* when an event last said that it had changed */
    struct stamp unwritten;          /* when it was opened, or last given a mode or a time */
    uint64_t period_at, period_size; /* when a stream was last due, and its size then */
};

struct staging *staging_new(void);
void staging_free(struct staging *staging); /* leaves the files on the disk */

struct staged_file *staged_find(const struct writer *writer, uint64_t id);
struct staged_file *staged_add(struct writer *writer, const struct file_state *state);
struct staged_file *staged_hold(struct staged_file *file);
void staged_release(struct staged_file *file); /* NULL is fine */
bool staged_is_held(const struct staged_file *file);

/* Each gives the file after `file`, or the first after NULL. The list of open files is as of the
 * last batch. */
struct staged_file *staged_next(const struct writer *writer, const struct staged_file *file);
struct staged_file *staged_next_open(const struct writer *writer, const struct staged_file *file);
void staging_update_open_list(struct writer *writer); /* without waiting for a batch */

#define EACH_STAGED_FILE(writer, file) \
    for (struct staged_file * (file) = NULL; ((file) = staged_next(writer, file));)
#define EACH_OPEN_FILE(writer, file) \
    for (struct staged_file * (file) = NULL; ((file) = staged_next_open(writer, file));)

/* Whoever changes a file's `saved`, owners or interim key calls the first. Before a batch, the last
 * adds their records to the journal's frame, and drops the files that are no longer needed. */
void staged_mark_unsaved(struct staged_file *file);
bool staging_has_unsaved(const struct writer *writer);
void staging_save(struct writer *writer);

void staged_charge(struct staged_file *file); /* its space and dirty bytes, to its tier and quota */
bool staged_is_changed(const struct staged_file *file); /* since it was published, by its stamp */
struct write_rules staged_rules(const struct staged_file *file);
struct path_text staged_path(const struct staged_file *file);

struct owner *owner_find(const struct staged_file *file, uint64_t handle);
bool staged_is_granted_to(const struct staged_file *file, uint64_t grantee);
void owner_add(struct staged_file *file, struct owner owner);
void owner_remove(struct staged_file *file, uint64_t handle);

static inline bool staged_is_open(const struct staged_file *file)
{
    return file->owner_count > 0 || file->saved.flags & FILE_HAS_OTHER_WRITERS;
}

/* The key whose rules it is under; or NULL. */
static inline const char *staged_rules_key(const struct staged_file *file)
{
    return file->key ? file->key : file->saved.flags & FILE_LINKABLE ? file->future_key : NULL;
}

static inline uint64_t staged_freed_bytes(const struct staged_file *file)
{
    const struct spilled *spilled = &file->saved.spilled;
    return spilled->end ? spilled->end - spilled->part_size : 0;
}

static inline uint64_t staged_id(const struct staged_file *file)
{
    return file ? file->saved.id : 0;
}
