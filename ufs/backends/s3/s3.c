/* ufs/backends/s3/s3.c: s3://, for AWS and the stores that speak its protocol. A tag is an ETag. */
#include <string.h>

#include "ufs/backends/s3/session.h"
#include "ufs/backends/s3/versioned.h"
#include "ufs/backends/s3/write.h"
#include "ufs/http/object.h"

/* The signature needs the parameters in sorted order. */
static void build_listing(struct http_op *op, const char *prefix, bool flat, unsigned page_size,
                          const char *cursor)
{
    text_add(&op->target, "/");
    http_op_add_parameter(op, "continuation-token", cursor);
    http_op_add_parameter(op, "delimiter", flat ? NULL : "/");
    http_op_add_parameter(op, "encoding-type", "url");
    text_add(&op->target, "&list-type=2&max-keys=");
    text_add_number(&op->target, page_size ?: 1000);
    http_op_add_parameter(op, "prefix", prefix);
}

static void build_read(struct http_op *op)
{
    http_op_add_path(op, "/", op->key, "/");
    http_object_ask(op);
    if (op->request->offset == 0)
        http_add_header(&op->http, "x-amz-checksum-mode: ENABLED");
}

static const struct http_step *handle_object(struct http_op *op)
{
    static const struct {
        const char *header;
        enum checksum_kind kind;
    } sums[] = {
        { "x-amz-checksum-crc32c", CHECKSUM_CRC32C },
        { "x-amz-checksum-crc32", CHECKSUM_CRC32 },
        { "x-amz-checksum-crc64nvme", CHECKSUM_CRC64NVME },
        { "x-amz-checksum-sha256", CHECKSUM_SHA256 },
        { "x-amz-checksum-sha1", CHECKSUM_SHA1 },
    };
    http_object_take(op);
    http_object_take_attributes(op, S3_METADATA_START);
    op->result->id = http_parse_id(http_header(&op->http, S3_ID_HEADER));
    /* Unless it says otherwise, an object that was uploaded in parts has a hash of their hashes. */
    const char *type = http_header(&op->http, "x-amz-checksum-type");
    bool is_of_bytes = type ? text_same(type, "FULL_OBJECT") : !strchr(op->result->attr.tag, '-');
    for (size_t i = 0; is_of_bytes && i < ARRAY_LEN(sums); i++)
        http_object_verify(op, sums[i].kind, http_header(&op->http, sums[i].header));
    return NULL;
}

static bool is_streamable(struct http_op *op)
{
    return http_object_is_version(op, http_header(&op->http, "ETag"));
}

static void build_stat(struct http_op *op)
{
    s3_build_head(op);
    if (op->request->wants_crc)
        http_add_header(&op->http, "x-amz-checksum-mode: ENABLED");
}

static bool can_name(const char *key UNUSED)
{
    return true;
}

/* A wrong key is a 403 too, and the reply to a HEAD would not say so. */
static bool is_denied(struct http_op *op)
{
    return s3_error_is(op, "AccessDenied");
}

static const struct cloud_dialect dialect = {
    .http = { .expectation = "is an S3 endpoint",
              .op_size = sizeof(struct s3_op),
              .retries_unusable = true,
              .first_step = s3_first_step,
              .authorize = s3_authorize,
              .refuse = s3_refuse,
              .recover = s3_recover,
              .is_streamable = is_streamable,
              .clear = s3_clear },
    .name = "S3",
    .hides_parts = true,
    .can_name = can_name,
    .is_missing = s3_is_missing,
    .is_denied = is_denied,
    .build_listing = build_listing,
    .after_parameter = "start-after",
    .parse_listing = s3_parse_listing,
    .confirm_directories = s3_confirm_directories,
    .read = { build_read, handle_object },
    .stat = { build_stat, handle_object },
    .first_write_step = s3_first_write_step,
};

static int s3_open(const struct ufs_config *config, void **state, struct error_text *why)
{
    return bucket_open(config, &dialect, (struct bucket **)state, why);
}

static bool s3_refuses_flat(const void *cloud)
{
    return ((const struct cloud *)cloud)->lists_only_directories;
}

static int s3_check_key(const void *cloud, const char *key)
{
    if (strlen(((const struct cloud *)cloud)->prefix) + strlen(key) > CLOUD_KEY_MAX)
        return -ENAMETOOLONG;
    return text_is_utf8(key) ? 0 : -EINVAL;
}

const struct ufs_backend ufs_s3 = {
    .lists_flat = true,
    .lists_ranges = true,
    .lists_no_metadata = true,
    .gives_crcs = true,
    .hedges = true,
    .streams = true,
    .requests_per_second = 5000, /* S3 promises 5,500 for each prefix */
    .open = s3_open,
    .start = http_source_start,
    .close = bucket_close,
    .identity = http_source_identity,
    .default_endpoint = bucket_default_endpoint,
    .refuses_flat = s3_refuses_flat,
    .write_traits = s3_write_traits,
    .check_key = s3_check_key,
};
