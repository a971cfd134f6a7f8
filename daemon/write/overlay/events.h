/* daemon/write/overlay/events.h: tells the writer's observer what has changed. An event waits for
 * the commit that shows its change, so whoever hears of it finds that in the upper tree too. */
#pragma once

#include "daemon/write/overlay/node.h"

struct events *events_new(void);
void events_free(struct events *events);

/* It copies the keys, and the second may be NULL. */
void events_add(struct writer *writer, struct write_event event);

/* For a change that no request has asked for. NULL is fine. */
void events_add_own(const struct overlay_node *node, enum write_event_kind kind);

void events_deliver(struct writer *writer); /* when all that has changed so far is shown */
