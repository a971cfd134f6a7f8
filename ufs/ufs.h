/* ufs/ufs.h: remote storage, whatever its kind, with queueing, retries and timeouts.
 * Threading: the loop thread only, and nothing blocks.
 * Ownership: from ufs_submit until `done` runs, the op and the strings that it points to belong to
 *            ufs. `done` runs exactly once, never from inside ufs_submit, and then owns the result.
 * Errors:    result.error is a negative errno. -ENOENT and -ESTALE (not that version) are answers;
 *            every other one comes with a line for the user in result.why. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "base/access_scope.h"
#include "base/attr.h"
#include "base/log.h"
#include "base/text.h"
#include "ufs/crc.h"
#include "ufs/latency.h"

enum {
    UFS_TAG_MAX = 127,
    UFS_LINK_MARK = '"', /* starts the tag of a link that is an object under another key */
    UFS_CURSOR_MAX = 4096,
    UFS_BLOCK_SIZE = 2 << 20,
    UFS_READ_BLOCKS_MAX = 16,
};

struct settings;

struct ufs_config {
    const char *url, *endpoint, *region;
    uint64_t timeout_ms;
    const struct settings *settings;  /* may be NULL; a back end copies what it keeps */
    const struct access_scope *scope; /* of a mount that lies over this source; else NULL */
    bool follows_links; /* reads of a file:// source do; for the operator's own files */
};

/* A directory's mtime is its own: that of the directory or of its marker object, never that of
 * something in it. No request is made for it, so it is 0 unless the reply had it anyway:
 *   file://, WebDAV  in an entry, in the attr of its own listing, and in a lookup, unless the
 *                    server answers that with a redirect
 *   WebHDFS, Azure   in a lookup and in an entry; on Azure, if the folder's blob is on that page
 *   a marker "dir/"  in the attr of the page of its own listing that has the marker, in an entry
 *                    of a flat listing, and in a lookup that had to list below the name */
struct ufs_attr {
    /* A source gives the size and the mtime, in whole seconds. It sets `kind` for a directory and
     * for a link, whose bytes are its target. Stored attributes come with their ATTR_HAS bits; see
     * ufs_set_attributes. With an access scope it gives the owner, and the mode as base/file_tag.h
     * describes it. */
    struct attr;
    /* It is opaque, and changes when the bytes do. It also tells ufs whether the name is a link. */
    char tag[UFS_TAG_MAX + 1];
    int64_t uploaded_ns; /* with ATTR_HAS_TIMES, the mtime that it would have without them */
    bool is_described;   /* it is known which attributes are stored, if any */
    bool is_settled;     /* and they cannot change unless the tag or the time of the upload does */
    bool may_have_attributes; /* for ufs_describe: another node has seen some */
    bool is_foreign;          /* private: another tool has stored them */
};

struct ufs_entry {
    char *name; /* as the source gave it: it may be no valid file name */
    struct ufs_attr attr;
};

enum ufs_verb {
    UFS_STAT, /* gives attr; for one name, a directory wins over a file, and that over a link */
    /* Gives attr and data; the range is cut at the end of the object. A link is never followed, and
     * may give -ENOENT unless the request has its tag. */
    UFS_READ,
    /* Gives one page of a directory, in no order; cursor is set if more follow. attr is that of the
     * directory itself. */
    UFS_LIST,
    /* Like UFS_LIST, but gives every object at any depth whose key starts with these bytes. A name
     * is the rest of the key; one that ended in a slash is a directory. See ufs_lists_flat. */
    UFS_LIST_FLAT,
    UFS_WRITE, /* private: one step of a change; see ufs/change.h */
};

/* Private: a lookup may be of the object with that very key, or of a directory's own marker. */
enum ufs_subject { UFS_NAME, UFS_OBJECT, UFS_MARKER };

struct ufs_request {
    enum ufs_verb verb;
    const char *key;
    uint64_t offset, length;
    bool whole; /* the range is known to be all of the object, so its checksum can be asked for */
    bool wants_crc; /* a lookup of the object alone, which also gives crc; see ufs_gives_crcs */
    bool opens; /* nothing is known of the name, so a read gives -ENOENT if a directory hides it */
    const char *tag;    /* read only this version; NULL for any */
    const char *cursor; /* from the page before; NULL for the first */
    const char *after;  /* a first page of UFS_LIST may start at this name; see ufs_lists_ranges */
    const struct ufs_write *write;
    enum ufs_subject subject;
};

struct ufs_result {
    int error;
    char *why;
    bool timed_out;
    struct ufs_attr attr;
    struct crc crc; /* of all the object's bytes, if the store has one */
    void *data;
    size_t size;
    struct ufs_entry *entries;
    size_t entry_count;
    char *cursor;
    bool rules_out_directory; /* a read that `opens` has seen that none has the object's name */
    uint64_t id;              /* private: of the change that made the object */
    bool rules_out_link; /* private: a lookup that gives -ENOENT would have seen a link's object */
};

struct ufs_op;

/* Takes the bytes of a read as they arrive, in place of result.data. The read must name a tag, and
 * its range must be nonempty and lie within the object. Places count from the start of the range,
 * and so do its blocks of UFS_BLOCK_SIZE. If the op succeeds, all of the range has been written. If
 * it fails, the blocks that had landed are still good. */
struct ufs_sink {
    uint64_t object_size; /* any other size gives -ESTALE, as any other tag does */
    /* Gets the next bytes, of a reply whose status, range and version have been checked. They never
     * cross the end of a block. After a failure, `at` goes back to the start of the first block
     * that has not landed. It runs on any thread, one call at a time, and never once `done` has
     * begun. The loop may wait for it to return, so it must not wait for a disk or for the loop. */
    void (*write)(struct ufs_sink *sink, uint64_t at, const void *bytes, size_t count);
    /* Says on the loop thread that the first `blocks` blocks have landed: they are whole, and will
     * not be written again. The last block lands with `done` alone, as any others may. It may be
     * NULL if the range is one block. It may submit ops, but must not close the source. */
    void (*landed)(struct ufs_op *op, unsigned blocks);
};

struct ufs_op {
    struct ufs_request request;
    bool background; /* nobody is waiting, so it queues behind the rest */
    uint64_t job;    /* jobs get equal shares of a source that is busy */
    void (*done)(struct ufs_op *op);
    struct ufs_sink *sink; /* for a read; may be NULL */
    struct ufs_result result;
    struct ufs_task *task; /* these two are private */
    struct ufs_inquiry *inquiry;
};

#define UFS_COUNTERS(X)                                                  \
    X(origin_requests, "Requests sent to the source, retries included.") \
    X(origin_bytes, "Bytes of file data received from the source.")      \
    X(origin_retries, "Requests to the source that were tried again.")   \
    X(origin_hedges, "Slow requests that were sent a second time.")      \
    X(origin_errors, "Requests to the source that failed for good.")

#define UFS_COUNTER_FIELD(name, help) _Atomic uint64_t name;
struct ufs_counters {
    UFS_COUNTERS(UFS_COUNTER_FIELD)
};

struct ufs;

/* Call each once, before and after all other calls. Close every source before ufs_stop. */
void ufs_start(uv_loop_t *loop);
void ufs_stop(void);

/* The endpoint that a source would use: `endpoint`, else the environment's. NULL for none. */
const char *ufs_endpoint(const char *url, const char *endpoint);

/* Adds whatever else distinguishes this source from others with its URL, such as its account. */
void ufs_locate(const struct ufs_config *config, struct text *place);

/* It sends nothing, so a wrong source fails its first op. It may read credential files. */
int ufs_open(const struct ufs_config *config, struct ufs **out, struct error_text *why);

/* Changes the credentials, the region and the other connection settings of an open source.
 * ufs_reconfigure_prepare changes nothing, and fails as ufs_open would. The URL and the endpoint
 * must be those that the source has. Its result goes to exactly one of the other two calls, which
 * cannot fail, before the source closes. After the commit every new attempt uses the new settings,
 * also in ops and changes that began earlier. Attempts under way finish with the old ones. */
struct ufs_reconfiguration;
int ufs_reconfigure_prepare(struct ufs *ufs, const struct ufs_config *config,
                            struct ufs_reconfiguration **out, struct error_text *why);
void ufs_reconfigure_commit(struct ufs_reconfiguration *reconfiguration);
void ufs_reconfigure_discard(struct ufs_reconfiguration *reconfiguration); /* may be NULL */

/* Which stored modes, owners and times the results have. */
enum ufs_attributes { UFS_ATTRIBUTES_OFF, UFS_ATTRIBUTES_OWN, UFS_ATTRIBUTES_ALL };

/* Fills in the stored attributes of an object, if it has the settled ones of the same tag and time.
 * That saves a request. It returns whether it did. */
typedef bool ufs_recall(void *context, const char *key, struct ufs_attr *attr);

struct ufs_attribute_settings {
    enum ufs_attributes shown;
    uint64_t max_age_ms;       /* of what is known about a directory */
    uint64_t new_directory_ms; /* likewise, where a lookup has found a directory that may be new */
    ufs_recall *recall;        /* may be NULL */
    void *context;
};

/* Unless they are off, a lookup, a listing or a read with no tag ends only once the stored
 * attributes of all its names are known, and those of every directory above them. */
void ufs_set_attributes(struct ufs *ufs, const struct ufs_attribute_settings *settings);

/* The attributes of one of those directories, for the `done` of that op or soon after. The result
 * lacks `is_described` if they are not known. */
struct ufs_attr ufs_directory_attr(const struct ufs *ufs, const char *key, size_t length);

/* What is known about the directories at and above a key, or also below it, may be out of date. */
void ufs_outdate(struct ufs *ufs, const char *key, bool is_tree);

/* Says that this key is known to have stored attributes, whatever the source's flags suggest. */
void ufs_expect_attributes(struct ufs *ufs, const char *key);

/* Completes the result of an op that another node has answered, as if it were the source's. `done`
 * runs as for ufs_submit, but perhaps from inside this call. */
void ufs_describe(struct ufs *ufs, struct ufs_op *op);

enum ufs_attributes ufs_attributes_shown(const struct ufs *ufs);

/* Whether any result has had attributes that accel stored, even if they are not shown. */
bool ufs_has_seen_attributes(const struct ufs *ufs);

/* What a store appends to the name in the key of such an entry, and so sorts it by. */
const char *ufs_key_suffix(const struct ufs_attr *attr);

void ufs_set_timeout(struct ufs *ufs, uint64_t timeout_ms);

/* 0 for no limit. With no `ufs`, the limit is for all sources together. */
void ufs_set_bandwidth(struct ufs *ufs, uint64_t bytes_per_second);

/* How many background ops the source currently takes at once. Any more would only queue. */
unsigned ufs_concurrency(const struct ufs *ufs);

/* How many blocks a read with a sink should span at most, just now. It is low for a source whose
 * replies can only be checked once they are whole, and under a limit on bandwidth. */
unsigned ufs_read_blocks(const struct ufs *ufs);

bool ufs_lists_flat(const struct ufs *ufs);
bool ufs_gives_crcs(const struct ufs *ufs);

/* Whether the service promises to list in the order of keys, and to take a request's `after`. A
 * store that only imitates it may do neither. */
bool ufs_lists_ranges(const struct ufs *ufs);

/* Whether a flat listing costs as much as one of the whole directory that its key ends in. Such a
 * source shows one snapshot while it is open, so the pages of a long listing do not age. */
bool ufs_lists_whole_trees(const struct ufs *ufs);

/* Ends every op with -ECANCELED before it returns, those that their callbacks submit included. */
void ufs_close(struct ufs *ufs);

void ufs_submit(struct ufs *ufs, struct ufs_op *op);
void ufs_hurry(struct ufs_op *op); /* somebody now waits for a background op */
void ufs_result_free(struct ufs_result *result);

const struct ufs_counters *ufs_counters(const struct ufs *ufs);
const struct latency *ufs_latency(const struct ufs *ufs); /* of each attempt */

/* Whether its requests have got no answer for some seconds, or until one was given up. The next
 * answer ends that, even a refusal; nothing is sent just to find out. */
bool ufs_is_down(const struct ufs *ufs);

/* Why the latest request failed, if none has been answered since; else NULL. It is never NULL
 * while the source is down, and lasts until the caller returns to the loop. */
const char *ufs_last_cause(const struct ufs *ufs);

/* The identity that requests are sent with, in words and with no secret. */
const char *ufs_identity(const struct ufs *ufs);
