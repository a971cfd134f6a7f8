/* daemon/frontends/s3/operations.h: S3's operations. Each gets an authenticated request, and
 * replies to it. One on a bucket may count on bucket_check, and one on an object has
 * s3_request.object. */
#pragma once

#include "daemon/frontends/s3/request.h"

s3_operation s3_list_buckets, s3_head_bucket, s3_create_bucket, s3_delete_bucket;
s3_operation s3_get_location, s3_get_versioning;
s3_operation s3_list_objects, s3_list_versions;
s3_operation s3_get_object, s3_head_object, s3_get_tags;
s3_operation s3_put_object, s3_delete_object, s3_delete_objects;
s3_operation s3_create_upload, s3_put_part, s3_complete_upload, s3_abort_upload;
s3_operation s3_list_parts, s3_list_uploads;

/* For a key that lies above the mounts of its bucket. Clients make and probe each such directory
 * before they write below it. Returns false, and does not reply, unless the request is of that
 * sort. */
bool s3_serve_directory_above(struct gateway_request *request);
