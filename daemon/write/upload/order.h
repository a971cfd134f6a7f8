/* daemon/write/upload/order.h: the order in which a job's uploads reach the source.
 *
 * A total order would cost a round trip a file, so only what readers rely on is kept:
 *
 * - A *commit point* waits for all that its job did before. It is a removal, a symbolic link, or a
 *   file that was renamed into place, synced, is empty, or is the last before its process paused,
 *   moved to another directory or ended. Removals in a row go together, once the first has landed,
 *   and so do links, and the empty files of a series.
 * - A directory waits for the commit points before it. So does a large file, which gives the link
 *   to the oldest save.
 * - A file waits for earlier ones with its stem.
 *
 * Where a save was skipped, some commit points are held back until a later one has landed. */
#pragma once

#include "daemon/write/upload/queue.h"

/* Sets the flags and the save of an upload that is about to be queued. */
void order_classify(struct overlay_node *node, struct upload_state *state, uint64_t opened_at);
void order_join(struct upload *upload);
void order_take_out(struct upload *upload); /* it becomes unordered */
void order_leave(struct upload *upload);
void order_note_landing(const struct upload *upload);
void order_advance(struct writer *writer); /* takes one step in a sequence that has changed */

bool order_lets_start(const struct upload *upload);
struct upload *order_awaited_by(const struct upload *upload); /* if it does not */
struct upload *order_previous(const struct upload *upload);

void order_add_skipped(struct upload *upload, struct skipped_range skipped); /* NULL is fine */
bool order_is_held(const struct upload *upload);
void order_release(struct upload *upload); /* puts it first in its sequence */
