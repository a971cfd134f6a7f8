/* daemon/write/upload/early.h: uploads that start while their file is still being written.
 *
 * An *early upload* is a draft (ufs/draft.h) and a journal record that says how to abandon it. It
 * is not in the queue, so it changes nothing of the order or of what is skipped. When the file is
 * published, its upload takes the draft over at its first try. In every other case the draft is
 * *dropped*: it is stopped and its parts are discarded, if need be by the next daemon. */
#pragma once

#include "daemon/write/journal/codec.h"
#include "daemon/write/upload/uploads.h"

/* For each open file at a review. Returns whether another should follow, to see if it grows. */
bool early_consider(struct staged_file *file);

void early_note_open(const struct staged_file *file);
void early_advance(struct writer *writer);
void early_drop_unpublished(struct writer *writer); /* and starts no more: the daemon will stop */

/* Whether each dropped one is gone, or has failed to go since that time. It hurries the others. */
bool early_await_dropped(struct writer *writer, uint64_t since);

/* These may also be called between turns. The first gives how soon another turn should measure a
 * file that is growing, or 0. */
uint64_t early_poll_ms(const struct writer *writer);
bool early_is_idle(const struct writer *writer); /* no request is under way */
bool early_exists(const struct writer *writer);

void restore_early(struct writer *writer, struct record_reader *reader);

/* The rest is for upload/. */

struct upload;

void early_attach(struct upload *upload); /* a new one, if it publishes the file of an early one */

/* The draft for a store that is being prepared, which then has the draft's id; or NULL. */
struct ufs_draft *early_draft_for(struct upload *upload);
struct attr early_attributes(const struct upload *upload); /* with which that draft began */

/* Drops the early upload that is attached, if any, with what a store has left of its draft. */
void early_detach(struct upload *upload);

void early_record_all(const struct writer *writer); /* for a batch that rewrites the journal */
void early_free_all(struct writer *writer);
