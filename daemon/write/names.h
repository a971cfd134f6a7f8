/* daemon/write/names.h: makes and removes names. */
#pragma once

#include "daemon/write/write_op.h"

write_step op_mkdir, op_unlink, op_rmdir, op_enter, op_link, op_symlink;

/* Each changes the node and queues what the source must do. See upload_request for `rename_began`.
 */
void name_remove(struct upload_client client, struct overlay_node *node, uint64_t rename_began);
void name_make_directory(struct upload_client client, struct overlay_node *node,
                         const struct attr *attributes, bool has_times);

/* After a removal. In a bucket, a directory without a marker would go with its last name. */
void name_keep_directory(struct upload_client client, struct overlay_node *directory);

int name_check_empty(struct write_op *op, const char *key);

/* Whether a whole file may be put where a lookup has `found` that. Like O_TRUNC, it needs the right
 * to write to a file that is there, and then gets its mode and its owner in `attributes`. */
int name_permit_put(struct write_op *op, const char *key, int found, struct attr *attributes);
