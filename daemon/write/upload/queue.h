/* daemon/write/upload/queue.h: the private state of upload/, and the functions that tie an upload
 * to the rest. */
#pragma once

#include "daemon/write/upload/uploads.h"

#define MARKER_SIZE_MAX MiB /* a larger file is taken to be data, and no commit marker */

/* With `back`, a temporary file has this long to be renamed or removed before it goes up. */
enum { GRACE_MS = 1000 };

/* What an upload has to know about the stores that were skipped before it. Until the upload
 * numbered `until`, the source lacks a file that the job had at that point. The last of those files
 * had the number `from`, and the one that the job kept longest had a key of the shape `series`. */
struct skipped_range {
    uint64_t from, until, series;
    uint64_t marker; /* the upload that writes a skipped marker again; or 0 */
};

/* The uploads of one sequence that share their process, their stem, or the shape of their keys. */
struct group {
    uint64_t id;
    unsigned references;
    struct upload *uploads;            /* of a stem, oldest first */
    struct upload *last;               /* of a process, if its latest upload is a store */
    uint64_t last_queued, last_landed; /* numbers, of a shape */
    bool has_skipped_range;            /* one refers to it, so it stays as long as the sequence */
    UT_hash_handle hh;
};

/* The uploads that keep their order: those of a job, or with `through` those of a process. */
struct sequence {
    uint64_t id;
    unsigned references;
    struct upload *uploads;
    struct upload *held_markers, *held_removals; /* held back because stores were skipped */
    struct upload *next_turn;                    /* the first that lacks `has_turn` */
    struct upload *first_commit;                 /* no commit point comes before this one */
    struct group *groups;
    struct upload *ready; /* they wait only for a free slot */

    uint64_t save, last_store, queued_at; /* as of its latest upload */
    uint64_t last_series, last_number;    /* of its latest store */
    uint64_t row;     /* the same for uploads that may go together; 0 for none */
    bool has_removed; /* since that save began */

    bool needs_advance;
    struct sequence *prev_to_advance, *next_to_advance, *prev_ready, *next_ready;
    UT_hash_handle hh;
};

struct upload {
    struct upload_state {
        uint64_t number, oldest; /* the second counts those that it took the place of */
        uint64_t id, content;
        uint64_t process_id, job, size;
        uint64_t save; /* the number of the first upload of its save, or of a removal's rename */
        struct skipped_range skipped;
        uint32_t kind, flags;   /* the kind is a ufs_change_kind, never UFS_COPY */
        struct attr attributes; /* as in struct ufs_change, with the permissions in any case */
    } saved;
    struct overlay_node *node, *from;
    struct staged_file *file;
    char *session; /* of a multipart upload that must be abandoned; or NULL */

    /* order.c */
    struct sequence *sequence;
    struct upload *
        *order_list; /* the list of its sequence that it is on; NULL if it is unordered */
    struct group *process, *stem, *series;
    bool has_turn; /* all that it must follow as a commit point has landed */
    bool is_clear; /* no commit point is before it */
    bool was_held;
    uint64_t queued_at;

    /* schedule.c */
    struct upload *
        *list; /* of the queue, its sequence or its blocker; NULL while the order holds it */
    struct upload *blocker, *waiters;
    uint64_t due, journal_mark; /* it starts no earlier than either */
    uint64_t removed_at;        /* when its name was removed */
    bool is_running;

    struct early_upload *early; /* until its first try; or NULL */

    /* attempt.c */
    struct attempt *attempt; /* or NULL */
    bool is_withdrawn, was_in_doubt, must_upload, timed_out;
    uint64_t reads; /* the id of the staged file that it is reading */
    uint64_t tried_at, failed_at;
    unsigned failures;
    int error;
    char *why; /* its last try failed; or NULL */

    struct upload *prev, *next, *prev_of_key, *next_of_key, *prev_of_file, *next_of_file;
    struct upload *prev_reader, *next_reader, *prev_of_stem, *next_of_stem;
    struct upload *prev_in_sequence, *next_in_sequence, *prev_queued, *next_queued;
    bool is_watched; /* a barrier may point to it */
};

/* A conflict, or a partial file. */
struct problem {
    struct problem_state {
        uint64_t id, job, last_upload, size;
        uint32_t kind, at, is_told; /* the kind is a write_problem_kind */
    } saved;
    char *key, *reason;
    char *partial_key;        /* where the bytes are in the mount; or empty */
    struct staged_file *file; /* bytes that have no name and exist nowhere else; or NULL */
    struct problem *prev, *next;
};

struct upload_queue {
    struct upload *all; /* by number */
    uint64_t last_upload;
    struct sequence *sequences, *to_advance, *ready_sequences;

    /* schedule.c: those that wait for a decision, for their time to come, for more removals, for
     * the source, and for another try. */
    struct upload *to_examine, *delayed, *deferred, *running, *retrying;
    uint64_t expedited_until;        /* uploads up to this number are not delayed */
    uint64_t removed_at, refused_at; /* of the latest removal, and of the latest refusal */
    uint64_t progress_at, sent;
    unsigned load;

    struct attempt *prepared, *reported;
    struct check *answered;
    unsigned checking;
    bool may_stat; /* the source has answered a check, so the keys may read */

    struct spill *spills;
    uint64_t spilled_bytes; /* that the figures have yet to count */
    struct early_upload *early;
    uint64_t youngest;          /* the id of the file that was opened last; or 0 */
    uint64_t wasteful_jobs[64]; /* the latest that get no more early uploads */
    size_t wasteful_count;
    bool starts_no_early;

    struct upload_barrier *barriers;
    uint64_t last_announcement; /* see peer_group_notify */
    struct waiter for_peers;
    struct writer *waiting_writer; /* NULL unless that waiter is in use */

    struct problem *problems;
    size_t problem_count;
};

struct upload *upload_insert(struct overlay_node *node, const struct upload_state *state,
                             struct staged_file *file, struct overlay_node *from);
void upload_set_file(struct upload *upload, struct staged_file *file);
void upload_set_from(struct upload *upload, struct overlay_node *from);
void upload_move(struct upload *upload, struct overlay_node *node);
void upload_remove(struct upload *upload);

static inline struct upload_queue *queue_of(const struct upload *upload)
{
    return upload->node->writer->queue;
}

/* An upload that only abandons parts or sets attributes does not count. */
static inline struct upload *last_upload_of(const struct overlay_node *node)
{
    struct upload *last = node->uploads ? node->uploads->prev_of_key : NULL;
    while (last && last->saved.kind >= UFS_ABANDON)
        last = last == node->uploads ? NULL : last->prev_of_key;
    return last;
}

/* The tag that the key must have: "" for no object, and NULL for no condition. */
static inline const char *expected_of(const struct overlay_node *node)
{
    bool has_base = node->saved.base.kind != BASE_UNKNOWN || node->saved.flags & NODE_BASE_IS_GUESS;
    return has_base && !(node->saved.flags & NODE_IN_DOUBT) ? node->tag : NULL;
}

static inline bool is_removal(enum ufs_change_kind kind)
{
    return kind == UFS_REMOVE || kind == UFS_REMOVE_DIRECTORY;
}
