/* daemon/frontends/s3/multipart.c: starts and aborts multipart uploads, and takes their parts. */
#include "daemon/frontends/s3/multipart.h"

#include "base/alloc.h"
#include "daemon/frontends/s3/copy.h"

struct put_part {
    struct s3_copy copy;
    uint64_t number;
};

/* Only its own user may go on with an upload, since its parts are that user's files. */
struct multipart *multipart_of(struct gateway_request *request, bool may_be_complete)
{
    const struct s3_request *s3 = s3_of(request);
    struct multipart *upload = multiparts_find(gateway_parameter(request, "uploadId"));
    if (!upload || upload->uid != request->caller->uid || strcmp(upload->bucket, s3->bucket) != 0 ||
        strcmp(upload->key, s3->key) != 0 ||
        (upload->mount ? upload->mount != s3->object.mount : !may_be_complete)) {
        s3_fail(request, S3_NoSuchUpload,
                "this user has no such upload here; it has ended or expired, or the daemon has "
                "restarted, so begin again");
        return NULL;
    }
    if (upload->state == MULTIPART_COMPLETING) {
        s3_fail(request, S3_SlowDown, "the upload is being completed; try again");
        return NULL;
    }
    upload->used_at = clock_ms();
    return upload;
}

void s3_create_upload(struct gateway_request *request)
{
    struct s3_request *s3 = s3_of(request);
    struct multipart *upload;
    if (!bucket_check_writable(request, s3->object.mount, &s3->error)) {
        s3_reply_error(request);
    } else if (s3->object.is_directory) {
        s3_fail(request, S3_InvalidArgument, "a key that ends in a slash is a directory");
    } else if (!(upload =
                     multiparts_add(s3->object.mount, s3->bucket, s3->key, request->caller->uid))) {
        s3_fail(request, S3_SlowDown, "%d uploads are unfinished; complete or abort some",
                UPLOADS_MAX);
    } else {
        struct xml_writer xml = { 0 };
        xml_begin(&xml, "InitiateMultipartUploadResult");
        xml_put(&xml, "Bucket", s3->bucket);
        xml_put(&xml, "Key", s3->key);
        xml_put(&xml, "UploadId", upload->id);
        s3_reply_xml(request, &xml, "InitiateMultipartUploadResult");
    }
}

void s3_abort_upload(struct gateway_request *request)
{
    struct multipart *upload = multipart_of(request, false);
    if (!upload)
        return;
    multiparts_remove(upload);
    gateway_reply(request, 204, NULL, NULL);
}

/* The upload may have ended while the bytes came. Those of a copy were not summed. */
static void keep_part(struct gateway_request *request)
{
    const struct payload *payload = s3_of(request)->payload;
    struct s3_write *write = write_of(request);
    struct multipart *upload = multipart_of(request, false);
    if (!upload)
        return;
    struct uploaded_part part = { .file = write->file, write->size, time(NULL) };
    struct text etag = TEXT_ON(part.etag);
    part.number = (unsigned)((struct put_part *)write)->number;
    text_add(&etag, write->etags.own);
    while (etag.length < sizeof part.etag - 1)
        text_add_hex(&etag, random_id());
    if (payload)
        part.checksum = payload->checksum;
    if (!multiparts_put_part(upload, &part)) {
        s3_fail(request, S3_SlowDown,
                "the unfinished uploads have too many parts; complete or abort some, or use larger "
                "parts");
        return;
    }
    write->file = NULL;
    write_reply(request, part.etag, payload ? NULL : "CopyPartResult");
}

static void fill_part(struct gateway_request *request)
{
    (copy_source_of(request) ? copy_bytes : write_receive)(request, keep_part);
}

static void create_part(struct gateway_request *request)
{
    write_create(request, fill_part);
}

void s3_put_part(struct gateway_request *request)
{
    struct put_part *put = s3_begin(request, sizeof *put, copy_clear);
    if (!s3_number(request, "partNumber", &put->number) || put->number < 1 ||
        put->number > PARTS_MAX)
        s3_fail(request, S3_InvalidArgument, "partNumber must be from 1 to %d", PARTS_MAX);
    else if (!multipart_of(request, false))
        return;
    else if (copy_source_of(request))
        copy_open(request, true, create_part);
    else if (s3_expect_body(request, PAYLOAD_OBJECT, S3_REQUEST_MAX))
        create_part(request);
    else
        s3_reply_error(request);
}
