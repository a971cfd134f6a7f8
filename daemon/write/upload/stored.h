/* daemon/write/upload/stored.h: the modes, owners and times that go to the source.
 *
 * They ride on an object's own upload. Each costs the readers of a bucket a request, so nothing is
 * stored for an entry that shows the mount's defaults, unless a program has set its times. A later
 * change amends the upload if that is still queued, and is otherwise an upload of its own. */
#pragma once

#include "daemon/write/upload/uploads.h"

/* The node's attributes have been set. Returns whether the source is to hear of that. */
bool stored_update(struct overlay_node *node, struct upload_client client, bool sets_times);

/* The ATTR_HAS bits of what the source has, or will have, for a key. */
uint32_t stored_bits(const struct overlay_node *node);

/* The rest is for upload/. */

struct upload;

struct attr stored_for_upload(const struct overlay_node *node,
                              const struct upload_request *request);

/* Whether an upload stores a mode that keeps some user of the mount out. */
bool stored_closes(const struct upload *upload);

bool stored_is_same(const struct attr *a, const struct attr *b);

/* Whether `a` lets nobody do more than `b` does. */
bool stored_is_within(const struct attr *a, const struct attr *b);
