/* daemon/write/upload/stored.h: the modes, owners and times that go to the source.
 *
 * They ride on an object's own upload. Each costs the readers of a bucket a request, so nothing is
 * stored for an entry that shows the mount's defaults, unless a program has set its times. */
#pragma once

#include "daemon/write/upload/uploads.h"

/* The ATTR_HAS bits of what the source has, or will have, for a key. */
uint32_t stored_bits(const struct overlay_node *node);

/* The rest is for upload/. */

struct upload;

/* The last one that changes the key, if only its attributes; or NULL. */
struct upload *stored_latest_upload(const struct overlay_node *node);

/* What the node shows, with these ATTR_HAS bits and those that it needs. */
struct attr stored_of_node(const struct overlay_node *node, uint32_t bits);
struct attr stored_for_upload(const struct overlay_node *node,
                              const struct upload_request *request);

/* Whether an upload stores a mode that keeps some user of the mount out. */
bool stored_closes(const struct upload *upload);

bool stored_is_same(const struct attr *a, const struct attr *b);

/* Whether `a` lets nobody do more than `b` does. */
bool stored_is_within(const struct attr *a, const struct attr *b);
