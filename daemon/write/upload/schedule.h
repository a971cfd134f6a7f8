/* daemon/write/upload/schedule.h: takes each upload from the moment that it is queued to its start.
 *
 * Besides its job's order (order.h), an upload waits for each earlier one that touches its key, its
 * source, or a key above or below. It lies on one list at a time, and is examined again only when
 * what it waits for has happened, so the work is linear in the number of uploads. */
#pragma once

#include "daemon/write/upload/uploads.h"

void schedule_advance(struct writer *writer); /* for a slice of time */
void schedule_tick(struct writer *writer);

/* These five may also be called between turns. */
void uploads_add_figures(const struct writer *writer, struct write_figures *figures);
void uploads_expedite(struct writer *writer); /* all that is queued by now starts without delay */
bool uploads_are_running(const struct writer *writer);
bool uploads_are_idle(const struct writer *writer); /* nor is any check */

/* Whether waiting for them makes sense: none has been refused since that time, and the source has
 * taken bytes within the timeout. */
bool uploads_make_progress(const struct writer *writer, uint64_t since);

/* The rest is for upload/. */

void schedule_examine(struct upload *upload);         /* soon; NULL is fine */
void schedule_examine_if_idle(struct upload *upload); /* if it waits for other uploads */
void schedule_wake_waiters(struct upload *upload);
void schedule_stop_running(struct upload *upload);
void schedule_leave(struct upload *upload);
void schedule_retry(struct upload *upload);             /* at once, if it waits to be tried again */
bool schedule_has_decided(const struct writer *writer); /* about every upload, for the moment */

/* What it waits for in the end, or itself. */
struct upload *schedule_root_of(struct upload *upload);
