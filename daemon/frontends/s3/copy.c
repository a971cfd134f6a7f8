#include "daemon/frontends/s3/copy.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "daemon/frontends/s3/conditions.h"
#include "ufs/http/url.h"

const char *copy_source_of(const struct gateway_request *request)
{
    return gateway_header(request, "x-amz-copy-source")
               ?: gateway_parameter(request, "x-amz-copy-source");
}

void copy_clear(void *operation)
{
    struct s3_copy *copy = operation;
    write_clear(&copy->write);
    gateway_drop_file(copy->from);
    free(copy->buffer);
}

static bool find_range(struct gateway_request *request, uint64_t size, struct s3_error *error)
{
    struct s3_copy *copy = copy_of(request);
    const char *header = copy->is_part ? gateway_header(request, "x-amz-copy-source-range") : NULL;
    struct byte_range range = { .length = size };
    if (header && (!range_parse(header, &range) || range.is_suffix || range.length == UINT64_MAX))
        return s3_error_set(error, S3_InvalidArgument,
                            "x-amz-copy-source-range must have the form bytes=FIRST-LAST");
    copy->offset = range.offset;
    copy->length = range.length;
    return range.offset + range.length <= size ||
           s3_error_set(error, S3_InvalidRange, "the source has only %" PRIu64 " bytes", size);
}

static void after_getattr(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_copy *copy = copy_of(request);
    if (result->error < 0 || S_ISDIR(result->st.st_mode) != copy->source.is_directory) {
        s3_fail_read(request, &(struct vfs_result){ result->error ?: -ENOENT, .why = result->why });
        return;
    }
    etags_of(copy->source.mount, copy->source.key, &result->attr, &result->facts, ETAG_COMPARED,
             &copy->source_etags);
    if (conditions_judge(request, "x-amz-copy-source-", &copy->source_etags, result->st.st_mtime))
        s3_fail(request, S3_PreconditionFailed, "the source does not meet the request's condition");
    else if (!find_range(request, copy->source.is_directory ? 0 : (uint64_t)result->st.st_size,
                         &s3_of(request)->error))
        s3_reply_error(request);
    else
        copy->write.then(request);
}

static void after_open(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        s3_fail_read(request, result);
    else
        vfs_getattr(copy_of(request)->from = result->file, GATEWAY_CALL(request, after_getattr));
}

static void after_resolve(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        s3_fail_read(request, result);
    else
        vfs_open(mount_vfs(copy_of(request)->source.mount), GATEWAY_CALL(request, after_open),
                 result->key, O_RDONLY);
}

/* `text` is BUCKET/KEY, encoded, and perhaps with a version. */
static bool find_source(struct gateway_request *request, char *text, struct s3_error *error)
{
    char *version = strstr(text, "?versionId=");
    if (version && strcmp(version, "?versionId=null") != 0)
        return s3_error_set(error, S3_NoSuchVersion, "only an object's latest version is copied");
    if (version)
        *version = '\0';
    http_decode(text, false);
    char *key = text + (*text == '/'), *bucket = strsep(&key, "/");
    if (!key || !*key)
        return s3_error_set(error, S3_InvalidArgument, "x-amz-copy-source must be BUCKET/KEY");
    return bucket_find_object(request, bucket, key, &copy_of(request)->source, error);
}

void copy_open(struct gateway_request *request, bool is_part, s3_operation *then)
{
    struct s3_copy *copy = copy_of(request);
    char *text = xstrdup(copy_source_of(request));
    bool is_found = find_source(request, text, &s3_of(request)->error);
    free(text);
    copy->is_part = is_part;
    copy->write.then = then;
    if (is_found)
        vfs_resolve(gateway_hold(request, copy->source.mount), GATEWAY_CALL(request, after_resolve),
                    copy->source.key, true);
    else
        s3_reply_error(request);
}

static void copy_next(struct gateway_request *request);

/* A source that ends early is a staged file that a program has cut. */
static void after_writing(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0 || result->size == 0) {
        s3_fail_write(request,
                      &(struct vfs_result){ result->error ?: -ESTALE, .why = result->why });
        return;
    }
    copy_of(request)->write.size += result->size;
    copy_next(request);
}

static void after_reading(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_copy *copy = copy_of(request);
    if (result->error < 0)
        s3_fail_read(request, result);
    else
        vfs_write(copy->write.file, GATEWAY_CALL(request, after_writing), copy->buffer,
                  result->size, copy->write.size);
}

static void copy_next(struct gateway_request *request)
{
    struct s3_copy *copy = copy_of(request);
    uint64_t done = copy->write.size, left = copy->length - done;
    if (left == 0)
        copy->write.then(request);
    else if (copy->buffer)
        vfs_read(copy->from, GATEWAY_CALL(request, after_reading), copy->buffer,
                 MIN(left, BLOCK_SIZE), copy->offset + done);
    else
        vfs_copy_range(copy->write.file, GATEWAY_CALL(request, after_writing), done, copy->from,
                       copy->offset + done, left);
}

void copy_bytes(struct gateway_request *request, s3_operation *then)
{
    struct s3_copy *copy = copy_of(request);
    copy->write.then = then;
    if (copy->source.mount != s3_of(request)->object.mount && copy->length > 0)
        copy->buffer = xmalloc(MIN(copy->length, BLOCK_SIZE));
    s3_keep_client(request);
    copy_next(request);
}
