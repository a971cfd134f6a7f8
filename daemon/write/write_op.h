/* daemon/write/write_op.h: a mutation on its way, or work of the daemon's own.
 *
 * An operation is a chain of *steps*. Its step runs in every turn until it returns something other
 * than -EINPROGRESS, which is then the result. So a step must be safe to repeat up to the point
 * where it waits, and must not mark anything unsaved each time. An operation keeps no pointer to a
 * node, since that may be freed between turns. */
#pragma once

#include "base/keyset.h"
#include "daemon/metadata/revalidate.h"
#include "daemon/write/staging/file_copy.h"
#include "daemon/write/upload/barrier.h"

typedef int write_step(struct write_op *op);

/* What an operation waits for, besides its commit, before it replies. */
enum await {
    AWAIT_NOTHING,
    AWAIT_SOURCE, /* with `through` */
    AWAIT_SAFETY, /* likewise, and otherwise a sync of the journal */
};

struct write_op {
    struct writer *writer;
    struct mutation mutation;
    uint64_t job;
    struct caller caller; /* root for the daemon; the operation owns the groups */
    bool is_stranger;     /* see permission.h */
    bool is_exempt;       /* from modes, whatever its caller's ids */
    char *key, *other_key;
    /* NULL for the daemon's own work, and once it has replied. */
    void (*done)(void *context, const struct mutation_outcome *outcome);
    void (*at_end)(struct write_op *op, int error); /* or NULL */
    void *context;
    const void *origin; /* see struct mutation_request */

    write_step *step;
    uint64_t started_at;
    uint64_t after_batch;    /* only a probe by a later batch can tell what its caller has done */
    uint64_t awaited_commit; /* these two, and `is_asleep`, keep the step from running */
    uint64_t resumes_at;
    uint64_t waits_after; /* the last batch before that commit */
    struct waiter waiter; /* ends its sleep */
    int woken_with;
    uint64_t gives_up_at; /* so does this time, unless it is 0 */

    struct staged_file *file, *copy; /* it holds a reference to each */

    /* lookup.c */
    struct revalidation revalidation;
    uint64_t asked_about;
    struct keyset listed; /* the directories that it has asked for */
    const struct keyset_member *listing;

    struct opening {
        char *source; /* the key whose bytes it is fetching into `copy`; or NULL */
        int fd;
        uint64_t version, size; /* of those bytes */
        uint64_t asked_for;     /* a version that the index lacked */
        unsigned replacements;
        bool was_active, has_empty_file, was_closed;
        bool concerns_readers; /* it has staged an object that they may have open */
    } open;

    /* publish.c */
    struct file_copy file_copy;
    write_step *after_copy, *after_copy_on_write;
    struct stamp stamp;

    /* spilling.c */
    struct spilling {
        write_step *then;
        uint64_t bytes, start, end, began_at;
        unsigned tries;
        bool has_too_little; /* so it must wait for others to make room */
    } spill;

    struct renaming *renaming;
    enum invalidation invalidation;
    uint64_t review, no_space_since;

    enum await await;
    uint64_t journal_mark, announcement;
    struct upload_barrier barrier;
    int failure; /* what it replies in the end */
    struct mutation_result result;
    struct error_text why;

    bool must_know_target; /* a rename that may not replace what it has not seen */
    bool is_asleep;
    bool outlasts_stop; /* it has been acknowledged, or will be, so a stop must not cancel it */
    bool is_lazy;       /* nobody waits for it, so it keeps out of the way of the others */
    bool has_given_up;
    bool has_locked_file;
    bool has_asked;
    bool is_check; /* of the daemon's own, whether a file is still the source's */
    bool has_writers, is_in_journal;
    bool is_interim; /* it publishes under the file's interim name */
    bool has_scanned;

    struct write_op *prev, *next;
};

/* It first runs in the next turn. This may be called between turns. */
struct write_op *write_op_new(struct writer *writer, write_step *step, const char *key,
                              const char *other_key);
void write_op_run(struct write_op *op);        /* may free it */
void op_reply(struct write_op *op, int error); /* before its end, which then tells nobody */

/* A step returns what these return. */
int op_go_on(struct write_op *op, write_step *step);
int op_sleep(struct write_op *op);
int op_after_commit(struct write_op *op, write_step *step); /* of all that has changed so far */
int op_conclude(struct write_op *op, enum await await);
int op_repeat_reply(
    struct write_op *op); /* a daemon has made the mutation, but died before it replied */
int op_fail_on_disk(struct write_op *op, int error);
int op_commit_error(struct write_op *op); /* in the step after op_after_commit */

/* Has the writer's observer told of a change to that key; see overlay/events.h. NULL is fine. */
void op_tell(const struct write_op *op, enum write_event_kind kind, const char *key,
             bool is_directory);

/* Waits for the uploads in op->barrier, and then for the other nodes to hear of them. */
int op_await_source(struct write_op *op);

/* Takes the mutation's file, once no other operation has locked it. */
int op_take_file(struct write_op *op);
void op_use_file(struct write_op *op, struct staged_file *file);
void op_lock_file(struct write_op *op, bool locks);

/* Whether file->probe answers these questions for this operation. If not, it will after a batch. */
bool op_probe(const struct write_op *op, struct staged_file *file, unsigned questions);

/* Makes op->copy, an empty file that exists after the next commit. */
void op_create_copy(struct write_op *op, const struct attr *attributes);

static inline struct upload_client op_client(const struct write_op *op)
{
    return (struct upload_client){ op->job, op->mutation.process_id };
}
