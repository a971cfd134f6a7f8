#include "ufs/backends/s3/write.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/backends/s3/origin.h"
#include "ufs/http/date.h"
#include "ufs/http/object.h"
#include "ufs/http/url.h"
#include "ufs/http/xml.h"
#include "ufs/spill.h"

/* radosgw decodes the source of a copied part twice and ignores the condition on it, so with one of
 * these bytes in the name it would copy another object. */
#define MISREAD_BYTES "%?"

static bool may_misread(const struct bucket *bucket, const char *key)
{
    return !bucket->is_aws && strpbrk(key, MISREAD_BYTES);
}

struct ufs_write_traits s3_write_traits(void *state)
{
    const struct bucket *bucket = state;
    bool copies_parts = !bucket->copies_no_parts && !may_misread(bucket, bucket->cloud.prefix);
    return (struct ufs_write_traits){
        .part_size = 8 * MiB,
        .parts_max = 10000,
        .object_max = 10000 * (5 * GiB),
        /* One request can copy 5 GB, but parts in parallel are much faster. */
        .copy_max = copies_parts ? 128 * MiB : 0,
        .misread_in_parts = bucket->is_aws ? NULL : MISREAD_BYTES,
        .append = bucket->copies_no_parts ? APPEND_NEVER : APPEND_BY_COPYING,
        .append_min = 5 * MiB,
        .checksum = bucket->checksum,
        .append_checksum = CHECKSUM_MD5, /* an upload with a CRC needs one for copied parts too */
        .tests_conditions = bucket->is_aws, /* some compatible stores silently ignore them */
        .takes_early_parts = true,
        .takes_spills = copies_parts && !bucket->zone, /* a directory bucket takes no MD5 */
    };
}

/* A read trusts only the precise code, since a proxy's 404 would hide a file. */
bool s3_is_missing(struct http_op *op)
{
    bool needs_code = !op->write && !op->http.head;
    return op->http.status == 404 &&
           (needs_code ? s3_error_is(op, "NoSuchKey") : !s3_error_is(op, "NoSuchBucket"));
}

void s3_build_head(struct http_op *op)
{
    op->http.head = true;
    http_op_add_path(op, "/", op->key, "/");
}

static void add_upload_id(struct http_op *op)
{
    const struct s3_uploads *orphans = &s3_op_of(op)->orphans;
    http_op_add_parameter(op, "uploadId",
                          orphans->count ? orphans->ids[orphans->count - 1] : op->write->session);
}

static void add_metadata(struct http_op *op)
{
    struct http_call *http = &op->http;
    const struct cloud *cloud = cloud_of(op);
    if (bucket_of(op)->encryption)
        http_add_header(http, "x-amz-server-side-encryption: %s", bucket_of(op)->encryption);
    if (cloud->kms_key)
        http_add_header(http, "x-amz-server-side-encryption-aws-kms-key-id: %s", cloud->kms_key);
    http_object_add_attributes(op, S3_METADATA_START, '-');
    if (op->write->step == WRITE_MAKE_DIRECTORY) {
        for (const struct curl_slist *line = s3_op_of(op)->inherited; line; line = line->next)
            http_add_header(http, "%s", line->data);
        return;
    }
    /* A cold class bills a spilled part for months, and may not let it be copied. */
    if (cloud->storage_class && !ufs_is_part_key(op->key))
        http_add_header(http, "x-amz-storage-class: %s", cloud->storage_class);
    s3_add_inherited(op);
}

static void add_condition(struct http_op *op)
{
    const char *expected = op->write->expected;
    enum condition_style style = s3_op_of(op)->style;
    /* Alibaba OSS and R2 have headers of their own, which other stores ignore. */
    if (!bucket_of(op)->is_aws && !*expected)
        http_add_header(&op->http, "x-oss-forbid-overwrite: true");
    if (!bucket_of(op)->is_aws && op->write->step == WRITE_COPY) {
        if (*expected)
            http_add_header(&op->http, "cf-copy-destination-if-match: \"%s\"", expected);
        else
            http_add_header(&op->http, "cf-copy-destination-if-none-match: *");
    }
    if (style == CONDITIONS_BARE && *expected)
        http_add_header(&op->http, "If-Match: %s", expected);
    else if (style != CONDITIONS_REFUSED)
        http_add_condition(&op->http, expected);
}

static void add_data(struct http_op *op)
{
    const struct checksum *checksum = &op->write->checksum;
    op->http.payload = http_payload_of(op->write);
    if (checksum->kind)
        http_add_header(&op->http, "%s: %s",
                        checksum->kind == CHECKSUM_MD5 ? "content-md5" : "x-amz-checksum-crc32c",
                        checksum->base64);
}

static void add_original(struct http_op *op, const char *tag)
{
    char *key = http_encoded(PATH_OF("%s%s", cloud_of(op)->prefix, op->write->from), "/");
    http_add_header(&op->http, "x-amz-copy-source: %s%s", bucket_of(op)->copy_source, key);
    if (tag)
        http_add_header(&op->http, "x-amz-copy-source-if-match: \"%s\"", tag);
    free(key);
}

static void add_part_list(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    size_t capacity = 256;
    for (unsigned i = 0; i < write->part_count; i++)
        capacity += 256 + 5 * strlen(write->parts[i].tag);
    struct text xml = text_over(xmalloc(capacity), capacity);
    text_add(&xml, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (unsigned i = 0; i < write->part_count; i++) {
        text_add(&xml, "<Part><PartNumber>");
        text_add_number(&xml, i + 1);
        text_add(&xml, "</PartNumber><ETag>\"");
        xml_add_escaped(&xml, write->parts[i].tag);
        text_add(&xml, "\"</ETag>");
        if (write->parts[i].checksum.kind == CHECKSUM_CRC32C)
            xml_add_element(&xml, "ChecksumCRC32C", write->parts[i].checksum.base64);
        text_add(&xml, "</Part>");
    }
    text_add(&xml, "</CompleteMultipartUpload>");
    http_set_body(&op->http, "application/xml", xml.data);
}

/* The store then joins the parts' CRCs into one that a reader can check. */
static bool asks_for_full_crc(const struct http_op *op)
{
    return op->write->step == WRITE_BEGIN && op->write->checksum.kind == CHECKSUM_CRC32C &&
           !(op->index & WITHOUT_FULL_CRC);
}

static void build_main(struct http_op *op)
{
    struct http_call *http = &op->http;
    const struct ufs_write *write = op->write;
    enum ufs_write_step step = write->step;
    http_op_add_path(op, "/", op->key, "/");
    if (step == WRITE_MAKE_DIRECTORY || step == WRITE_REMOVE_DIRECTORY)
        text_add(&op->target, "/");
    if (step == WRITE_PART || step == WRITE_COPY_PART)
        http_op_add_parameter(op, "partNumber", PATH_OF("%u", write->part + 1));
    if (step >= WRITE_PART && step <= WRITE_ABORT)
        add_upload_id(op);
    if (step <= WRITE_BEGIN || step == WRITE_MAKE_DIRECTORY)
        add_metadata(op);
    if (write->expected)
        add_condition(op);
    http->method = "PUT";
    if (write_sends_data(write)) {
        add_data(op);
    } else if (step == WRITE_COPY) {
        add_original(op, op->attr.tag);
        http_add_header(http, "x-amz-metadata-directive: REPLACE");
    } else if (step == WRITE_COPY_PART) {
        add_original(op, s3_op_of(op)->copies_any_version ? NULL : write->from_tag);
        http_add_header(http, "x-amz-copy-source-range: bytes=%" PRIu64 "-%" PRIu64, write->offset,
                        write->offset + write->size - 1);
    } else if (step == WRITE_BEGIN) {
        http->method = "POST";
        http_op_add_parameter(op, "uploads", "");
        if (write->checksum.kind == CHECKSUM_CRC32C)
            http_add_header(http, "x-amz-checksum-algorithm: CRC32C");
        if (asks_for_full_crc(op))
            http_add_header(http, "x-amz-checksum-type: FULL_OBJECT");
    } else if (step == WRITE_COMMIT) {
        http->method = "POST";
        add_part_list(op);
    } else if (step == WRITE_MAKE_DIRECTORY) {
        /* A bucket with object locks needs a checksum, and a directory bucket takes no MD5. */
        http_add_header(http, bucket_of(op)->zone ? "x-amz-checksum-crc32c: AAAAAA=="
                                                  : "content-md5: 1B2M2Y8AsgTpgAmY7PhCfg==");
    } else {
        http->method = "DELETE";
    }
}

/* Tells whether the condition was false, or the store does not take it in this style. */
static const struct http_step *handle_recheck(struct http_op *op)
{
    struct s3_op *s3 = s3_op_of(op);
    struct ufs_attr there = { 0 };
    /* Credentials that may not read can still try the bare style, which is a condition too. */
    bool cannot_check = op->http.status == 403 && s3->next_style == CONDITIONS_BARE;
    if (!op->succeeded && !cannot_check && !s3_is_missing(op))
        return http_op_refused(op);
    if (op->succeeded && !http_take_tag(http_header(&op->http, "ETag"), &there))
        return http_op_unusable(op, "it has no usable ETag");
    if (!cannot_check && !text_same(there.tag, op->write->expected))
        return http_op_answer(op, -EEXIST);
    s3->style = s3->next_style;
    return &s3_main_request;
}

static const struct http_step *recheck(struct http_op *op, enum condition_style next_style)
{
    static const struct http_step step = { s3_build_head, handle_recheck };
    s3_op_of(op)->next_style = next_style;
    return &step;
}

/* An abort with no session lists the uploads to the key, and aborts those that have no part. */
static const struct http_step list_parts;

static const struct http_step *next_orphan(struct http_op *op)
{
    struct s3_uploads *orphans = &s3_op_of(op)->orphans;
    if (orphans->count > 0)
        free(orphans->ids[--orphans->count]);
    return orphans->count ? &list_parts : NULL;
}

/* An upload with no part costs nothing, so it is left if we may not look for it. */
static const struct http_step *skip_orphan(struct http_op *op)
{
    bool is_harmless =
        s3_is_missing(op) || s3_error_is(op, "AccessDenied") || op->http.status == 501;
    return is_harmless ? next_orphan(op) : http_op_refused(op);
}

static void build_list_parts(struct http_op *op)
{
    http_op_add_path(op, "/", op->key, "/");
    http_op_add_parameter(op, "max-parts", "1");
    add_upload_id(op);
}

static const struct http_step *handle_list_parts(struct http_op *op)
{
    struct s3_outcome outcome;
    if (!op->succeeded)
        return skip_orphan(op);
    const char *flaw = s3_parse_outcome(op->http.body, op->http.size, "/ListPartsResult", &outcome);
    return flaw                ? http_op_unusable(op, flaw)
           : outcome.has_parts ? next_orphan(op)
                               : &s3_main_request;
}

static const struct http_step list_parts = { build_list_parts, handle_list_parts };

static void build_list_uploads(struct http_op *op)
{
    int length = cloud_of(op)->lists_only_directories ? (int)(basename(op->key) - op->key) : -1;
    text_add(&op->target, "/?encoding-type=url");
    http_op_add_parameter(op, "prefix", PATH_OF("%.*s", length, op->key));
    http_op_add_parameter(op, "uploads", "");
}

static const struct http_step *handle_list_uploads(struct http_op *op)
{
    struct s3_uploads *orphans = &s3_op_of(op)->orphans;
    if (!op->succeeded)
        return skip_orphan(op);
    const char *flaw = s3_parse_uploads(op->http.body, op->http.size, op->key, orphans);
    return flaw || !orphans->count ? http_op_unusable(op, flaw) : &list_parts;
}

/* A copy's 412 or 404 may be about either object. The stat that follows, or the HEAD of the
 * original in the next round, tells which. */
static const struct http_step *handle_refusal(struct http_op *op)
{
    struct s3_op *s3 = s3_op_of(op);
    const struct ufs_write *write = op->write;
    enum ufs_write_step step = write->step;
    const char *expected = write->expected;
    bool lost = op->http.status == 412 || s3_error_is(op, "PreconditionFailed");
    bool unknown = op->http.status == 501 || s3_error_is(op, "NotImplemented");
    if (lost && expected && *expected && s3->style == CONDITIONS_QUOTED && !bucket_of(op)->is_aws)
        return recheck(op, CONDITIONS_BARE);
    if (unknown && expected && s3->style != CONDITIONS_REFUSED)
        return recheck(op, CONDITIONS_REFUSED);
    /* R2 takes no condition on a copied part, so the tag is tested again before the commit. */
    if (unknown && step == WRITE_COPY_PART && !s3->copies_any_version) {
        s3->copies_any_version = true;
        return &s3_main_request;
    }
    /* Google Cloud Storage copies only whole objects, of any size. */
    if (unknown && step == WRITE_COPY_PART) {
        bucket_of(op)->copies_no_parts = true;
        return http_op_answer(op, -EAGAIN);
    }
    if (s3_leave_out_refused(op))
        return &s3_main_request;
    if (step == WRITE_COPY_PART && (lost || s3_error_is(op, "NoSuchKey")))
        return http_op_answer(op, -ESTALE);
    if (lost || s3_error_is(op, "FileAlreadyExists"))
        return http_op_answer(op, -EEXIST);
    if (step == WRITE_COMMIT &&
        (s3_error_is(op, "ConditionalRequestConflict") || s3_error_is(op, "InvalidPart")))
        return http_op_answer(op, -EAGAIN);

    bool of_checksum = (s3_error_is(op, "InvalidArgument") || s3_error_is(op, "InvalidRequest")) &&
                       strcasestr(s3->error.message, "checksum");
    if (asks_for_full_crc(op) && (unknown || op->http.status == 400)) {
        op->index |= WITHOUT_FULL_CRC;
        return &s3_main_request;
    }
    if ((write_sends_data(write) || step == WRITE_BEGIN) &&
        write->checksum.kind == CHECKSUM_CRC32C && (unknown || of_checksum)) {
        bucket_of(op)->checksum = CHECKSUM_MD5;
        return http_op_answer(op, -EAGAIN);
    }
    if (step == WRITE_REMOVE_DIRECTORY && s3_error_is(op, "DirectoryNotEmpty"))
        return NULL;
    bool can_be_missing =
        step != WRITE_BEGIN && step != WRITE_MAKE_DIRECTORY && (step != WRITE_PUT || expected);
    if (!(can_be_missing && s3_is_missing(op)) && !s3_error_is(op, "NoSuchUpload"))
        return http_op_refused(op);
    return text_same(op->http.method, "DELETE") ? next_orphan(op) : http_op_answer(op, -ENOENT);
}

static const struct http_step *handle_document(struct http_op *op, const char *root)
{
    struct s3_outcome outcome;
    const char *flaw = s3_parse_outcome(op->http.body, op->http.size, root, &outcome);
    if (!flaw && op->write->step == WRITE_COPY_PART && !outcome.attr.tag[0])
        flaw = "it has no usable ETag";
    op->result->attr = outcome.attr;
    op->result->cursor = outcome.session[0] ? xstrdup(outcome.session) : NULL;
    return http_op_unusable(op, flaw);
}

/* A 200 alone proves nothing, since a captive proxy says that too. */
static const struct http_step *handle_stored(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    if (!http_take_tag(http_header(&op->http, "ETag"), &op->result->attr))
        return http_op_unusable(op, "it has no usable ETag");
    op->result->attr.mtime_ns = http_parse_mtime(http_header(&op->http, "Date"));
    /* A store that checks a CRC says so. Every store checks MD5, which costs far more to make. */
    if (write_sends_data(write) && write->size > 0 && write->checksum.kind == CHECKSUM_CRC32C &&
        !http_header(&op->http, "x-amz-checksum-crc32c"))
        bucket_of(op)->checksum = CHECKSUM_MD5;
    return NULL;
}

static const struct http_step *handle_main(struct http_op *op)
{
    static const char *const documents[WRITE_REMOVE_DIRECTORY + 1] = {
        [WRITE_COPY] = "/CopyObjectResult",
        [WRITE_COPY_PART] = "/CopyPartResult",
        [WRITE_BEGIN] = "/InitiateMultipartUploadResult",
        [WRITE_COMMIT] = "/CompleteMultipartUploadResult",
    };
    enum ufs_write_step step = op->write->step;
    if (!op->succeeded)
        return handle_refusal(op);
    if (op->write->expected && s3_op_of(op)->style > bucket_of(op)->conditions[step])
        bucket_of(op)->conditions[step] = s3_op_of(op)->style;
    if (step == WRITE_REMOVE && http_header(&op->http, "x-amz-delete-marker"))
        bucket_of(op)->is_versioned = true;
    if (documents[step])
        return handle_document(op, documents[step]) ?: s3_restore_tags(op);
    if (text_same(op->http.method, "PUT"))
        return handle_stored(op);
    return op->http.size ? http_op_unusable(op, "it should be empty") : next_orphan(op);
}

const struct http_step s3_main_request = { build_main, handle_main };

const struct http_step *s3_first_write_step(struct http_op *op)
{
    static const struct http_step list_uploads = { build_list_uploads, handle_list_uploads };
    const struct ufs_write *write = op->write;
    if (write->kept && write->step == WRITE_BEGIN && may_misread(bucket_of(op), op->key))
        return http_op_answer(op, -EAGAIN);
    if (write->expected)
        s3_op_of(op)->style = bucket_of(op)->conditions[write->step];
    if (write->origin && (write->step <= WRITE_BEGIN || write->step == WRITE_MAKE_DIRECTORY ||
                          (write->step == WRITE_COMMIT && !bucket_of(op)->is_aws)))
        return &s3_ask_for_origin;
    return write->step == WRITE_ABORT && !*write->session ? &list_uploads : &s3_main_request;
}
