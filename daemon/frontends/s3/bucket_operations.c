/* daemon/frontends/s3/bucket_operations.c: the operations that the policy alone answers. */
#include "daemon/frontends/s3/operations.h"

#define REGION "us-east-1" /* any is accepted in a signature, and this one needs no setting */

void s3_list_buckets(struct gateway_request *request)
{
    const char *prefix = gateway_parameter(request, "prefix") ?: "";
    const char *after = gateway_parameter(request, "continuation-token") ?: "", *last = NULL;
    uint64_t room = UINT64_MAX;
    if (!s3_number(request, "max-buckets", &room)) {
        s3_reply_error(request);
        return;
    }
    size_t count, i;
    char **names = bucket_names(request, &count);
    int64_t started = time(NULL) - (int64_t)(node_uptime_ms(request->node) / 1000);
    struct xml_writer xml = { 0 };
    xml_begin(&xml, "ListAllMyBucketsResult");
    xml_put_user(&xml, "Owner", request->caller->uid);
    xml_open(&xml, "Buckets");
    for (i = 0; i < count; i++) {
        if (!text_after(names[i], prefix) || strcmp(names[i], after) <= 0)
            continue;
        if (room-- == 0)
            break;
        xml_open(&xml, "Bucket");
        xml_put(&xml, "Name", last = names[i]);
        xml_put_time(&xml, "CreationDate", started);
        xml_close(&xml, "Bucket");
    }
    xml_close(&xml, "Buckets");
    xml_put(&xml, "ContinuationToken", i < count ? last : NULL);
    for (i = 0; i < count; i++)
        free(names[i]);
    free(names);
    s3_reply_xml(request, &xml, "ListAllMyBucketsResult");
}

void s3_head_bucket(struct gateway_request *request)
{
    gateway_add_header(request, "x-amz-bucket-region", REGION);
    gateway_reply(request, 200, NULL, NULL);
}

/* It exists, and in this region S3 lets its owner create it again. */
void s3_create_bucket(struct gateway_request *request)
{
    gateway_add_header(request, "Location", "/%s", s3_of(request)->bucket);
    gateway_reply(request, 200, NULL, NULL);
}

void s3_delete_bucket(struct gateway_request *request)
{
    s3_fail(request, S3_AccessDenied, "the bucket is a mount; remove that from accel's policy");
}

static void reply_empty(struct gateway_request *request, const char *root)
{
    struct xml_writer xml = { 0 };
    xml_begin(&xml, root);
    s3_reply_xml(request, &xml, root);
}

void s3_get_location(struct gateway_request *request)
{
    reply_empty(request, "LocationConstraint");
}

void s3_get_versioning(struct gateway_request *request)
{
    reply_empty(request, "VersioningConfiguration");
}

bool s3_serve_directory_above(struct gateway_request *request)
{
    const struct s3_request *s3 = s3_of(request);
    bool is_marker = s3->key[strlen(s3->key) - 1] == '/';
    bool is_head = strcmp(request->method, "HEAD") == 0;
    bool is_put = strcmp(request->method, "PUT") == 0 && is_marker &&
                  !gateway_header(request, "x-amz-copy-source") &&
                  (request->body_length == 0 ||
                   text_same(gateway_header(request, "x-amz-decoded-content-length"), "0"));
    if (!(is_head || is_put) || !bucket_leads_to_mount(request, s3->bucket, s3->key))
        return false;
    if (is_marker)
        s3_reply_marker(request, 0);
    else
        s3_fail_read(request, &(struct vfs_result){ -EISDIR, .why = "" });
    return true;
}
