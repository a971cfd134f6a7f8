/* daemon/write/upload/amend.h: takes a change of attributes to the source. It amends the key's
 * upload if one is still queued, and is otherwise an upload of its own. */
#pragma once

#include "daemon/write/upload/uploads.h"

/* The node's attributes have been set. Returns whether the source is to hear of that. */
bool amend_attributes(struct overlay_node *node, struct upload_client client, bool sets_times);
