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
