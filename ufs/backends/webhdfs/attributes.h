/* ufs/backends/webhdfs/attributes.h: stored attributes on HDFS. Its owners are names and it has no
 * setuid bit, so they lie in an extended attribute. The permissions are also set for real. */
#pragma once

#include "ufs/backends/webhdfs/request.h"

/* Adds them to the result of a lookup. */
const struct http_step *hdfs_ask_attributes(struct http_op *op);

/* Stores those of the write with `key`, unless it sets none, and continues with `then`. That must
 * look at the result. */
const struct http_step *hdfs_store_attributes(struct http_op *op, hdfs_handler *then,
                                              const char *key);

/* Does that for the write's own key, which exists, and sets its permissions. It gives op->attr. */
const struct http_step *hdfs_change_attributes(struct http_op *op);
