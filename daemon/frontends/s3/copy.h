/* daemon/frontends/s3/copy.h: copies the object that x-amz-copy-source names, through the cache.
 * The steps are like those of write.h. */
#pragma once

#include "daemon/frontends/s3/write.h"

/* The state of an operation that may copy starts with this. */
struct s3_copy {
    struct s3_write write;
    struct s3_object source;
    struct etags source_etags;

    struct vfs_file *from; /* private */
    uint64_t offset, length;
    char *buffer;
    bool is_part;
};

static inline struct s3_copy *copy_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

const char *copy_source_of(const struct gateway_request *request); /* NULL unless it is a copy */
void copy_clear(void *operation);

/* Opens the source, and checks its conditions and the range of a part. */
void copy_open(struct gateway_request *request, bool is_part, s3_operation *then);
void copy_bytes(struct gateway_request *request, s3_operation *then); /* into write.file */
