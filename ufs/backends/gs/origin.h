/* ufs/backends/gs/origin.h: the description of an object that is about to be made, with what it
 * inherits from write->origin. Google takes none of that over by itself: a compose never does, and
 * a rewrite does not once it is given an id to keep. */
#pragma once

#include "ufs/backends/gs/request.h"

/* Reads the origin's description, if there is an origin, and continues with `then`. */
const struct http_step *gs_inherit(struct http_op *op, const struct http_step *then);

/* The resource for op->key, or if not `is_target`, for a part or a directory's marker. */
json_t *gs_describe(struct http_op *op, bool is_target);

/* Changes an origin's metadata to what the write's object gets. A patch names what is to go. */
void gs_set_attributes(const struct ufs_write *write, json_t *metadata, bool is_patch);
