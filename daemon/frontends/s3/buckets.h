/* daemon/frontends/s3/buckets.h: which mount serves a key of a bucket. A mount is in the bucket
 * that its `bucket` names, and, if its source is s3://BUCKET/PREFIX, below that prefix of that one.
 */
#pragma once

#include "daemon/frontends/gateway/request.h"
#include "daemon/frontends/s3/errors.h"

enum { S3_KEY_MAX = 1024 };

struct place {
    struct mount *mount;
    size_t prefix_length; /* so much of the bucket's key leads to the mount, with its slash */
};

/* `key` may be the prefix of a listing. It is not checked. */
bool bucket_route(const struct gateway_request *request, const char *bucket, const char *key,
                  struct place *out, struct s3_error *error);

/* Whether the caller may use some part of it. */
bool bucket_check(const struct gateway_request *request, const char *bucket,
                  struct s3_error *error);

/* Whether the key, with or without its last slash, is a directory in which the caller has a mount,
 * or is that mount's root. */
bool bucket_leads_to_mount(const struct gateway_request *request, const char *bucket,
                           const char *key);

/* The sorted names of those that the caller may use. The caller frees them and the array. */
char **bucket_names(const struct gateway_request *request, size_t *count);

struct s3_object {
    struct mount *mount;
    bool is_directory;        /* its key in the bucket ends in a slash */
    char key[S3_KEY_MAX + 1]; /* in the mount, without that slash */
};

bool bucket_find_object(const struct gateway_request *request, const char *bucket, const char *key,
                        struct s3_object *out, struct s3_error *error);

/* Whether the mount and its `access` let the caller write. Modes may still forbid it. */
bool bucket_check_writable(const struct gateway_request *request, const struct mount *mount,
                           struct s3_error *error);
