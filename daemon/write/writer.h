/* daemon/write/writer.h: all that is written to one mount: the overlay that programs see
 * (ipc/overlay.h), its journal, and the uploads on their way to the source. This is the only header
 * of daemon/write/ that other modules use; context.h tells how the inside works.
 * Threading: the loop thread only. writer_open and writer_close block on the staging disk, and
 *            nothing else does.
 * Ownership: its life is writer_open, writer_stop and, once it is idle, writer_close.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/fetch/fetch.h"
#include "ipc/mutation.h"

struct writer;
struct caller; /* these three are in ipc/posix.h */
struct dir_entry;
struct overlay_entry;

struct write_rules {
    struct quota *quota;    /* or NULL */
    uint64_t sync_every_ms; /* 0 for never */
};

enum write_event_kind {
    WRITE_CREATED, /* the name is new, or a link or a whole file has been put in its place */
    WRITE_REMOVED,
    WRITE_RENAMED,    /* to `new_key`, with all that is below it */
    WRITE_ATTRIBUTES, /* its mode, owner or times were set */
    WRITE_OPENED,     /* for writing, so that its bytes may change unannounced until WRITE_CLOSED */
    WRITE_MODIFIED,   /* it was truncated or synced, or a review has found it changed */
    WRITE_CLOSED,     /* by an owner */
    WRITE_REVERTED,   /* it shows something else, as after a conflict or an interrupted save */
};

struct write_event {
    enum write_event_kind kind;
    const char *key, *new_key; /* the second is empty unless it is a rename */
    bool is_directory;
    const void *origin; /* of the request that caused it; or NULL */
};

struct writer_config {
    uint64_t mount_id;
    struct store *store;
    struct fetcher *fetcher; /* its metadata need not be open yet */
    void (*rules_of)(void *context, const char *key, struct write_rules *rules);
    void *context;
    uint64_t epoch; /* of the dataset's index; see ipc/arena.h */
};

/* Carries on from whatever an earlier daemon left. */
int writer_open(const struct writer_config *config, const struct policy_mount *policy,
                struct writer **out, struct error_text *why);

/* Whether nothing would be stranded under a new policy, which is NULL if the mount is to go. */
int writer_check_policy(const struct writer *writer, const struct policy_mount *policy,
                        struct error_text *why);
void writer_configure(struct writer *writer, const struct policy_mount *policy);

/* `observe` hears of each change that is made on this node, in order, once every program can see it
 * and before its request is answered. It may look keys up, and must not change the writer. A NULL
 * one ends that. */
void writer_observe(struct writer *writer,
                    void (*observe)(void *context, const struct write_event *event), void *context);

void writer_tick(struct writer *writer);    /* a few times a second */
void writer_advance(struct writer *writer); /* at each turn of the loop, until it is closed */

void writer_stop(struct writer *writer); /* before ufs_close */
bool writer_is_idle(const struct writer *writer);
void writer_close(struct writer *writer);

/* Warns of each journal on the disk that holds something and that no writer has open. */
void writers_report_strays(const struct store *store);

struct mutation_outcome {
    int error; /* -ECANCELED: the writer stopped, and the next one should be asked */
    const char *why;
    struct mutation_result result;
    const char *key;
    uint64_t last_change; /* that it waited for */
};

/* The keys are clean, and are copied. `done` runs once, perhaps before this returns. */
struct mutation_request {
    struct mutation mutation;
    const char *key, *other_key;
    uint64_t job;
    void (*done)(void *context, const struct mutation_outcome *outcome);
    void *context;
    const struct caller *caller; /* NULL for the daemon itself; it need not outlive the call */
    const void *origin;          /* only comes back in its events */
};
void writer_take(struct writer *writer, const struct mutation_request *request);

/* What the overlay has for a key, from memory; overlay_merge adds the index's answer.
 *
 * - For OVERLAY_STAGED, attr.version is the file's id. Programs write to that file directly, so its
 *   size, times and blocks may be out of date here. Take those from a stat of writer_staged_path.
 * - For OVERLAY_REDIRECT, *source is the key that has the bytes, and for OVERLAY_LINK the target.
 *   It is valid until the caller returns to the loop. `source` may be NULL.
 * - OVERLAY_DIRECTORY exists even if the index lacks it.
 *
 * -EAGAIN means that a change is half made. Ask again after writer_await. */
int writer_lookup(const struct writer *writer, const char *key, struct overlay_entry *out,
                  const char **source);

/* The overlay's names in a directory, as a dir_cursor takes them. The caller frees *out, which also
 * holds the names. -EAGAIN as above. */
int writer_list(const struct writer *writer, const char *key, struct dir_entry **out,
                size_t *count);

/* Calls `done` once the invalidations so far, and any change that is half made, show to every
 * program, or the writer has stopped. That may be before this returns. */
void writer_await(struct writer *writer, void (*done)(void *context), void *context);

/* A rename that bypasses libc takes a name out of the upper tree, and only later does the writer
 * put a whiteout there. This waits for that, if the key or a name below it may have been moved. */
void writer_await_bare_renames(struct writer *writer, const char *key, void (*done)(void *context),
                               void *context);

/* Threads of the daemon may open these two as any writer process does (ipc/overlay.h). Open a
 * staged file without O_NONBLOCK, since the writer may hold a lease on it for a moment, and close
 * it before MUTATION_CLOSE. Lock the second with F_OFD_SETLK, on a descriptor that stays open. */
struct path_text writer_staged_path(const struct writer *writer, uint64_t file);
struct path_text writer_lock_path(const struct writer *writer);

/* Hands all that has reached the source over to the index and the cache now, as is otherwise done
 * after a while. The second says whether that is still going on. */
void writer_retire(struct writer *writer);
bool writer_is_retiring(const struct writer *writer);

/* Another node has changed the source; see metadata_invalidate, and writer_await. */
void writer_invalidate(struct writer *writer, const char *key, enum invalidation invalidation);

/* Whether the key is a directory that this node has just made and is filling, or is in one. */
bool writer_owns_directory(const struct writer *writer, const char *key);

/* The source's tag of a staged file that has been uploaded and not opened for writing since; or
 * NULL. It is valid until the caller returns to the loop. */
const char *writer_uploaded_tag(const struct writer *writer, const char *key);

/* The key under which the mount shows an object, which differs while a rename is on its way. */
const char *writer_shown_key(const struct writer *writer, const char *source_key);

/* Whether the overlay closes that name, or a directory above it. It reads no index, and
 * holds while a change is half made. */
bool writer_closes(const struct writer *writer, const char *source_key, size_t length);

bool writer_file_is_open(const struct writer *writer, uint64_t file); /* for writing */
bool writer_file_is_stream(const struct writer *writer, uint64_t id); /* it is open, as a log is */

/* Whether modes do not bind a caller: the only user of a mount, in another user namespace, where
 * the ids that show are not those of the kernel. It reads /proc, so ask only after a refusal. */
bool writer_exempts(const struct writer *writer, const struct caller *caller);

bool writer_knows(const struct writer *writer, const char *key); /* it has been written to */

/* For `accel free`: forgets the chosen conflicts and partial files, with any bytes that only they
 * hold. With `write: local` it also removes all that was written there and is not open. `done` runs
 * later, also at a stop, and `chosen` may be called until then. */
void writer_discard(struct writer *writer, volume_filter *chosen,
                    void (*done)(void *context, uint64_t bytes), void *context);

#define WRITE_COUNTERS(X)                                                               \
    X(uploads, "Files that were stored in the source, or copied within it.")            \
    X(uploaded_bytes, "Bytes that were sent to store files in the source.")             \
    X(upload_errors, "Tries to change the source that failed, after their retries.")    \
    X(write_conflicts, "Changes that found that somebody else had changed the object.") \
    X(upload_us, "Microseconds in which at least one upload was under way.")            \
    X(room_wait_us, "Microseconds that writes waited for uploads to free room.")

#define WRITE_COUNTER_FIELD(name, help) uint64_t name;
struct write_figures {
    WRITE_COUNTERS(WRITE_COUNTER_FIELD)
    uint64_t dirty_bytes;     /* that only this node has */
    uint64_t pending_changes; /* acknowledged or about to be, and not yet in the source */
    uint64_t failed_uploads;  /* those of them whose last try failed */
    uint64_t open_files;
    uint64_t oldest_pending_ms; /* how long the oldest change has been queued in this daemon */
    uint64_t uploading_bytes;   /* that the source has taken of the uploads under way */
};

/* Zeros for NULL. Files that are open count with their size at the last tick. */
struct write_figures writer_figures(struct writer *writer);

enum write_problem_kind {
    WRITE_PROBLEM_FAILED,   /* a change that the source has not taken; it is tried again */
    WRITE_PROBLEM_WAITING,  /* a change that is not in the source yet */
    WRITE_PROBLEM_CONFLICT, /* somebody else changed the object meanwhile */
    WRITE_PROBLEM_PARTIAL,  /* what a save had written when it was interrupted */
};

struct write_problem {
    enum write_problem_kind kind;
    const char *key, *reason;
    const char *file; /* where the bytes are kept; or NULL */
    uint64_t size, job;
};

typedef void write_problem_visitor(void *context, const struct write_problem *problem);

/* All but the changes that merely wait. */
void writer_each_problem(struct writer *writer, write_problem_visitor *visit, void *context);

/* From the `done` of a MUTATION_FLUSH: the uploads that it left, failures first, and the conflicts
 * that no flush has reported yet. */
void writer_each_leftover(struct writer *writer, const struct mutation_request *flush,
                          uint64_t last_change, write_problem_visitor *visit, void *context);
