/* ufs/backends/s3/write.h: the steps of ufs/core/write_step.h, as S3 requests. */
#pragma once

#include "ufs/backends/s3/request.h"

#define S3_METADATA_START "x-amz-meta-"
#define S3_ID_HEADER "x-amz-meta-accel-id"

/* The bits of op->index in a write: how its request differs from what AWS would be sent. */
enum { WITHOUT_TAGS = 1, WITHOUT_ID = 2, WITHOUT_FULL_CRC = 4, TAGS_GO_AFTER = 8 };

/* The request that does what the write step says. The others prepare it or explain it. */
extern const struct http_step s3_main_request;

const struct http_step *s3_first_write_step(struct http_op *op);
struct ufs_write_traits s3_write_traits(void *bucket);

bool s3_is_missing(struct http_op *op); /* the object or the upload is, and not the bucket */
void s3_build_head(struct http_op *op); /* of op->key */
