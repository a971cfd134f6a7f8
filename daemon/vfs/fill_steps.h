/* daemon/vfs/fill_steps.h: what each kind of fill does at each of its steps. */
#pragma once

#include "daemon/vfs/fill.h"

int fill_step(struct fill *fill); /* -EINPROGRESS, or the fill's result */

/* Keeps what is cached of a mapping from eviction while the rest is fetched. */
void fill_renew_holds(struct fill *fill);

/* Answers a fill of names with what the index has, however old. -EAGAIN if that is nothing. */
int fill_answer_stale(struct fill *fill);

/* Moves a fill that has met something closed to the closed half, if it may go there. */
bool fill_turn_to_closed(struct fill *fill);
