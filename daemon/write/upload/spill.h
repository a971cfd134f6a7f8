/* daemon/write/upload/spill.h: the parts that a staged file keeps in the source (ufs/spill.h).
 *
 * A *spill* is a set of such parts and a journal record that says where they are. The record is
 * synced before a part is sent. The file and its copies name the spill by its id. Once the journal
 * has no such file, the parts are removed, if need be by the next daemon. */
#pragma once

#include "daemon/write/journal/codec.h"
#include "daemon/write/upload/uploads.h"
#include "ufs/spill.h"

uint64_t spill_part_size(const struct writer *writer);

/* The largest size that this file can reach by spilling; 0 if its source cannot take parts. */
uint64_t spill_size_max(const struct staged_file *file);

void spill_begin(struct staged_file *file); /* it has a name, and no spill yet */

/* Sends the parts from the file's `spilled.end` up to `end`, which must stay as they are until the
 * second gives something other than -EINPROGRESS. */
void spill_send(struct staged_file *file, uint64_t end);
int spill_outcome(const struct staged_file *file, struct error_text *why);

/* For a store of the file. The second needs a spill that the journal has not lost. */
bool spill_is_lost(const struct staged_file *file);
struct ufs_spill spill_describe(const struct staged_file *file);

void spills_advance(struct writer *writer);

/* Whether some file that has spilled is in the source, so that only its retirement keeps its parts
 * there and its readers waiting. One that has been found open since that time does not count. */
bool spills_await_retirement(const struct writer *writer, uint64_t since);

/* Whether the parts that are no longer needed are gone, or have failed to go since that time. It
 * hurries the others. */
bool spills_await_removed(struct writer *writer, uint64_t since);

/* These may also be called between turns. */
bool spills_are_idle(const struct writer *writer); /* no request is under way */
bool spills_exist(const struct writer *writer);

void restore_spill(struct writer *writer, struct record_reader *reader);
void spills_record_all(const struct writer *writer); /* for a batch that rewrites the journal */
void spills_free(struct writer *writer);
