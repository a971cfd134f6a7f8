/* ufs/core/write_step.h: what a back end implements in order to be written to. Each step is one
 * attempt, as in ufs/core/backend.h: it arrives at `start` with the verb UFS_WRITE, its key in
 * request.key and the rest in request.write. Which steps make a change, their checksums and
 * retries, the parallel parts, and finding out whether a try whose reply was lost has landed, all
 * live above.
 *
 * Any step may be repeated, also while an abandoned attempt at it is still under way.
 * These errors are answers, set in result.error with no line in result.why:
 *   -EEXIST  `expected` did not hold
 *   -ESTALE  `from` is gone or is not `from_tag`
 *   -ENOENT  WRITE_STAT: no such object. A part or a commit: the session is gone
 *   -EAGAIN  the traits have changed, or the store asks for the whole upload again
 *   -ENOTSUP a part or a commit: this key takes no parts, so one put or copy of any size follows
 * A step that makes the object gives attr.tag, as a listing would show it, and attr.mtime_ns if it
 * knows it. If it leaves the tag empty, a WRITE_STAT follows.
 *
 * A step of an append may give -EAGAIN or fail in any way, and a whole upload follows. It must
 * leave the object so that `expected` still holds for that. */
#pragma once

#include "ufs/core/checksum.h"
#include "ufs/ufs.h"

enum ufs_write_step {
    /* Gives attr and id (0 for none) of that very object, never a directory. If a failed append
     * has changed its tag but not its bytes, result.cursor is the tag from before. */
    WRITE_STAT,
    WRITE_PUT,       /* the range of `fd` becomes the object */
    WRITE_COPY,      /* all `size` bytes of `from` become the object */
    WRITE_BEGIN,     /* gives the session in result.cursor; it need send nothing */
    WRITE_PART,      /* the range of `fd`; gives in attr.tag what the commit must know of it */
    WRITE_COPY_PART, /* likewise, for that range of `from` */
    WRITE_COMMIT,    /* `parts`, in order, become the object */
    /* Discards the session's parts, or with "", those of any upload to the key that has no part
     * yet. Nothing to discard is no error. */
    WRITE_ABORT,
    WRITE_REMOVE,           /* an object that is gone is no error */
    WRITE_MAKE_DIRECTORY,   /* one that exists is no error; with sets_attributes it gets those */
    WRITE_REMOVE_DIRECTORY, /* never what is in it; gone or not empty is no error */
    WRITE_SET_ATTRIBUTES,   /* of an object, which keeps its bytes; gives attr */
    WRITE_SUM,              /* only takes the checksum of the range, so no back end gets it */
};

struct ufs_part {
    char tag[UFS_TAG_MAX + 1];
    struct checksum checksum;
};

struct ufs_write {
    enum ufs_write_step step;
    /* For a put, a copy, a commit or a removal: the tag that the key must have; "" if it must not
     * exist; NULL for no condition. */
    const char *expected;
    uint64_t id; /* to keep in the object's metadata, for WRITE_STAT; the same in every step */
    mode_t mode;
    /* With `sets_attributes`, these take the place of all that the object has or would inherit; see
     * ufs/core/stored.h. Their kind is ENTRY_LINK if the object itself is a link. */
    struct attr attributes;
    bool sets_attributes;
    bool keeps_bytes;         /* they are those of `origin`, so its times still hold */
    int fd;                   /* -1 in steps that send no file data */
    uint64_t offset, size;    /* for a begin or a commit, the whole object's */
    struct checksum checksum; /* of that range of `fd`; a begin gets the kind alone */
    uint64_t kept; /* in every step of an append: the bytes that come from the present object */
    /* In every step of a copy, and in each other copied part; from_tag may be NULL. */
    const char *from, *from_tag;
    /* In every step of a store or a copy: the key whose content type, other headers, user metadata
     * and tags the object inherits. It is `from` in a copy, and the key itself in an append. With
     * NULL, or if a store's origin is gone or may not be read, the object is a new one. Either way,
     * mime_type_for gives its type. */
    const char *origin;
    const char *session;
    unsigned part;       /* counts from 0 */
    unsigned part_count; /* from the begin on */
    const struct ufs_part *parts;
    /* A part of a file that is still being written, so the range may change while it is read. */
    bool is_early;
    struct sent_sum sent; /* of such a part; see write_note_sent */
};

enum ufs_append {
    APPEND_NEVER,
    APPEND_BY_COPYING, /* an upload in parts, whose first parts are copied from the key itself */
    /* The parts hold only what is new, and the commit puts them after the first `kept` bytes. The
     * begin may give in attr.size how many of those, at their end, must be sent too. */
    APPEND_BY_JOINING,
    APPEND_IN_PLACE, /* a WRITE_PUT whose range starts at `kept` */
};

/* What a store can do. It is asked at the start of each change, on the loop thread. */
struct ufs_write_traits {
    /* An object of more than `part_size` bytes goes up in parts of that size, or of more if there
     * would be over `parts_max`; all but the last are equal. 0: always one WRITE_PUT. */
    uint64_t part_size;
    unsigned parts_max;
    uint64_t object_max; /* 0 for no limit */
    /* The most that one WRITE_COPY takes; more is copied in parts. 0: no limit. */
    uint64_t copy_max;
    const char *misread_in_parts; /* a key with one of these bytes is copied whole; or NULL */
    enum ufs_append append;
    uint64_t append_min; /* a smaller object is sent again; no copied part is smaller either */
    enum checksum_kind checksum, append_checksum;
    bool tests_conditions; /* else a WRITE_STAT goes just before each step that has `expected` */
    /* It takes drafts (ufs/draft.h). Its parts show nowhere and can be discarded, and a commit
     * fails unless each is the one that it names, so a late request cannot bring back older bytes.
     */
    bool takes_early_parts;
    bool takes_spills; /* it hides the keys of ufs/spill.h, and copies whole objects into parts */
    bool parts_outlive_commit; /* a WRITE_ABORT follows the commit too */
    /* A put or a copy fills a temporary name first. It then gets a session, its id as 16 hex
     * digits, to make that name from; after a crash, WRITE_ABORT gets the same one. */
    bool uses_temporary;
    bool
        sets_attributes; /* it takes WRITE_SET_ATTRIBUTES; otherwise an object is copied in place */
};

static inline bool write_sends_data(const struct ufs_write *write)
{
    return write->step == WRITE_PUT || write->step == WRITE_PART;
}

static inline bool write_reads_file(const struct ufs_write *write)
{
    return write_sends_data(write) || write->step == WRITE_SUM;
}

/* Whoever sends bytes of `fd` shows them to this, with their offset in the file. */
static inline void write_note_sent(struct ufs_write *write, uint64_t offset, const void *data,
                                   size_t size)
{
    if (write && write->is_early)
        sent_sum_add(&write->sent, offset - write->offset, data, size, write->size);
}

static inline bool write_commits(const struct ufs_write *write)
{
    return write->step == WRITE_PUT || write->step == WRITE_COPY || write->step == WRITE_COMMIT ||
           write->step == WRITE_REMOVE || write->step == WRITE_SET_ATTRIBUTES;
}
