/* ufs/change.h: changes a source. One change is as many requests as its store needs: a large object
 * goes up in parallel parts, with checksums, and each request is retried like a read.
 * Threading: the loop thread only, and nothing blocks.
 * Ownership: from ufs_change_submit until `done` runs, the change, its strings and its descriptor
 *            belong to ufs. `done` runs exactly once, never from inside a call of this header, and
 *            then owns the result. ufs_close ends a change with -ECANCELED.
 * Promises:  an object appears whole or not at all. The same change may be submitted again after a
 *            failure or a crash, and succeeds if an earlier try landed. One that fails abandons its
 *            parts, if the source can be reached. Only an append to a file:// source shows as it is
 *            written: a failure takes it back, but a crash leaves it until it is submitted again.
 * Errors:    result.error is a negative errno. These two are answers, with no line in result.why:
 *            -EEXIST, `expected` did not hold, and result.attr is what is there (an empty tag for
 *            nothing); -ESTALE, `from` is gone or has another version. */
#pragma once

#include "ufs/ufs.h"

enum ufs_change_kind {
    UFS_STORE,            /* the first `size` bytes of `fd` become the object; gives attr */
    UFS_COPY,             /* `from`, of `size` bytes, becomes the object, and stays; gives attr */
    UFS_REMOVE,           /* an object that is already gone is no error */
    UFS_MAKE_DIRECTORY,   /* so that it lasts while empty; one that exists is no error */
    UFS_REMOVE_DIRECTORY, /* never what is in it; one that is gone or not empty is no error */
    /* Discards the parts of an upload to `key` that a crash or an outage left: those of `session`,
     * or with "", any upload to that key that has no part yet. */
    UFS_ABANDON,
    /* The file, link or directory keeps its bytes and gets `attributes`; gives attr, perhaps with a
     * new tag. A file or a link needs its `size`, and its tag in `expected`. */
    UFS_SET_ATTRIBUTES,
};

enum { UFS_SESSION_MAX = 2048 };

struct ufs_change {
    enum ufs_change_kind kind;
    const char *key; /* directories above it are made as needed */
    /* For a store, a copy or a removal: the tag that the key must have; "" if it must not exist;
     * NULL for no condition. A store that cannot test this atomically is asked just before. */
    const char *expected;
    bool
        trusts_store; /* to test `expected`, so it is not asked first; this shows whether it does */
    uint64_t id;      /* random, and the same at each try: it tells our own object from another's */
    int fd;
    uint64_t size;
    /* For a store whose `expected` is a tag: the caller promises that this object has exactly
     * `kept` bytes, which are the first ones of `fd`. 0 promises nothing. The rest is then
     * appended, unless the object is small or the store refuses, so `fd` must still hold the whole
     * file. */
    uint64_t kept;
    const char *from, *from_tag;
    /* For a store: the key of the object that the file was made from by an append, a change in
     * place or a rename. The new object inherits its metadata. NULL for a new or truncated file. */
    const char *origin;
    /* For a store with no `origin` and nothing `kept`: a draft with its key and id that fits its
     * size (ufs/draft.h); or NULL. ufs_change_submit takes its parts, and leaves it idle. */
    struct ufs_draft *draft;
    /* For a store with no draft and nothing `kept`: the parts that `fd` lacks; or NULL. */
    const struct ufs_spill *spill;
    uint64_t start;      /* for the store of such a part, where its bytes begin in `fd`; else 0 */
    mode_t mode;         /* for sources that keep one, if `attributes` has none */
    const char *session; /* to abandon */
    /* Its kind is ENTRY_LINK to store or copy a link, whose bytes are its target. A tag tells a
     * link from a file, so either may replace the other, and a removal need not say which it is.
     *
     * Its ATTR_HAS bits say what to store with a file, a link or a new directory, in place of all
     * that it would inherit. With none, a copy keeps its original's attributes, and a store its
     * origin's but for the times. A directory that exists keeps those that it has. */
    struct attr attributes;

    /* Reports what must be abandoned if the daemon dies: "" just before an upload in parts begins,
     * then its name, and NULL once nothing is left of it. It is not called for other changes. */
    void (*note_session)(struct ufs_change *change, const char *session);
    void (*done)(struct ufs_change *change);
    struct ufs_result result;
    uint64_t uploaded;         /* bytes of `fd` that were sent, counting repeats */
    bool may_have_landed;      /* it failed, but a request that commits it got no clear refusal */
    struct ufs_upload *upload; /* these two are private */
    struct ufs_route *route;
};

bool ufs_is_writable(const struct ufs *ufs);

/* Why this source cannot hold an object of that name: 0, -ENAMETOOLONG or -EINVAL. */
int ufs_check_key(const struct ufs *ufs, const char *key);

/* The same for a new name of that entry_kind. A file cannot have the name of a link's object. */
int ufs_check_name(const struct ufs *ufs, const char *key, uint32_t kind);

void ufs_change_submit(struct ufs *ufs, struct ufs_change *change);

/* How many bytes the source has taken so far, including those that an append keeps. */
uint64_t ufs_change_sent(const struct ufs_change *change);

/* Ends it soon with -ECANCELED, and returns true: nothing that is read from `fd` from now on will
 * be committed. While a request that may commit it is in flight, does nothing and returns false. */
bool ufs_change_withdraw(struct ufs_change *change);
