/* daemon/write/upload/uploads.h: the queue of what is yet to be done to the source. An *upload* is
 * one such change: a store, a removal, the making or removal of a directory, or new attributes.
 *
 *   queue.c         the list of uploads, and how each is tied to its node and its staged file
 *   stored.c        which modes, owners and times go to the source
 *   amend.c         how a later change of those gets there
 *   order.c         which uploads of a job must wait for which
 *   skip.c          which need not be made, because a later one undoes them
 *   schedule.c      when each starts
 *   attempt.c       one try at the source, and what follows from its outcome
 *   early.c         sends parts of a file before it is published
 *   spill.c         keeps parts of a file in the source, so that their room can be freed
 *   precondition.c  what the source must have for an upload to go through
 *   barrier.c       waits for uploads to land
 *   announce.c      tells the other nodes of a cluster
 *   problems.c      conflicts, partial files and failures, for `status`
 *
 * Each upload has a number, and they count up. A store also has a *content id*: of two stores with
 * the same one, the shorter has the first bytes of the longer. */
#pragma once

#include "daemon/write/overlay/node.h"
#include "ufs/change.h"

#define CONFLICT_SUFFIX ".conflict-"

/* These are part of the journal's format. */
enum {
    UPLOAD_IN_DOUBT = 2,       /* a try may have landed */
    UPLOAD_SYNCED = 4,         /* its staged file outlives a power cut */
    UPLOAD_COMMITS = 8,        /* a commit point: it waits for all that its job did before */
    UPLOAD_IS_LAST = 1 << 4,   /* likewise, unless its process goes straight on to another file */
    UPLOAD_UNORDERED = 1 << 5, /* it neither waits for its job nor holds that up */
    UPLOAD_OF_RENAME = 1 << 6,
    UPLOAD_IN_A_ROW = 1 << 7,      /* a commit point that may go together with the one before */
    UPLOAD_PAIRED = 1 << 8,        /* its name has the same number as the file before it */
    UPLOAD_OVERTAKEN = 1 << 9,     /* its job stored another file before this key changed again */
    UPLOAD_FOLLOWS_SKIP = 1 << 10, /* an earlier file of its save was skipped */
    UPLOAD_INHERITS = 1 << 11,    /* it keeps the metadata of the object at `from`, or at its key */
    UPLOAD_AMENDED = 1 << 12,     /* the object may land with other attributes than it now has */
    UPLOAD_CONDITIONAL = 1 << 13, /* after a conflict it is dropped, and its caller is told */
};

struct upload_client {
    uint64_t job, process_id; /* the second is 0 if it is not known */
};

struct upload_request {
    enum ufs_change_kind kind; /* never UFS_COPY: a store with `from` becomes one if it can */
    uint32_t flags;
    struct staged_file *file; /* a store has this, `from`, or both */
    struct overlay_node *from;
    uint64_t size, content;
    uint64_t oldest;       /* the number of an upload that it stands for too; or 0 */
    uint64_t opened_at;    /* when a save's file was opened; or 0 */
    uint64_t rename_began; /* for the removal of an old name, the rename's first number; or 0 */
    const struct attr *attributes; /* to store; NULL for those that the node shows */
    bool has_times;                /* a program has set the times, so they are stored too */
};

struct upload_queue *uploads_new(void);
void uploads_free(struct writer *writer);

void uploads_add(struct overlay_node *node, struct upload_client client,
                 struct upload_request request);

/* Queues under a file's new name what was acknowledged under its old one. That may be less than the
 * name shows, or nothing. */
void uploads_add_renamed(struct overlay_node *from, struct overlay_node *to,
                         struct upload_client client, uint32_t flags);

uint64_t uploads_last_number(const struct writer *writer);

/* The latest upload that is queued for a key. */
struct last_upload {
    uint64_t number; /* 0 if there is none */
    bool is_store;
    uint64_t size;
    struct staged_file *file;
    struct overlay_node *origin; /* where the source has the bytes of a store with no file */
    struct attr attributes;      /* the mode has only the permissions */
};
struct last_upload uploads_last_of(const struct overlay_node *node);

/* For copy on write: how many of a file's bytes its uploads need, and moving those that a copy of
 * so many bytes can serve. */
uint64_t uploads_size_needed(const struct staged_file *file);
void uploads_move_to_copy(struct staged_file *file, struct staged_file *copy, uint64_t size);

void uploads_mark_synced(struct writer *writer); /* every staged file is on the disk by now */
