/* daemon/frontends/s3/write.h: the steps that every write of an object shares. A step that fails
 * replies with its error, and `then` does not run. */
#pragma once

#include "daemon/frontends/s3/etag.h"
#include "daemon/frontends/s3/operations.h"

#define S3_REQUEST_MAX (5 * GiB) /* for one PUT or part, as in S3 */

/* The state of such an operation starts with this. */
struct s3_write {
    struct vfs_file *file; /* it has no name yet; it is dropped with the request */
    struct etags etags;    /* `own` is set before the commit, and the rest by it */
    uint64_t size;
    time_t modified;

    struct vfs_commit commit; /* private */
    struct attr old;
    s3_operation *then;
};

void write_clear(void *operation);

static inline struct s3_write *write_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

/* Checks If-Match and If-None-Match, and has write_commit hold to what it found. */
void write_check_conditions(struct gateway_request *request, s3_operation *then);
void write_create(struct gateway_request *request, s3_operation *then); /* sets `file` */

/* Fills `file` with the body, after s3_expect_body, and sets etags.own. */
void write_receive(struct gateway_request *request, s3_operation *then);
void write_commit(struct gateway_request *request, s3_operation *then);

/* The reply to a body that was received, or to a copy if `copy_root` names its XML. */
void write_reply(struct gateway_request *request, const char *etag, const char *copy_root);
