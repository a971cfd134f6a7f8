/* daemon/frontends/s3/put.c: PutObject and CopyObject. */
#include "base/alloc.h"
#include "daemon/frontends/s3/copy.h"
#include "daemon/frontends/s3/markers.h"
#include "daemon/store/posix_mount.h"

struct put {
    struct s3_copy copy;
    size_t directory_length; /* so much of the key is the directory that is being made */
    bool makes_parents;
};

static struct put *put_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

/* Clients compare the ETag of a PUT with the MD5 of what they sent. */
static void reply_to_put(struct gateway_request *request)
{
    write_reply(request, write_of(request)->etags.own, NULL);
}

static void commit_body(struct gateway_request *request)
{
    write_commit(request, reply_to_put);
}

static void receive_body(struct gateway_request *request)
{
    write_receive(request, commit_body);
}

static void create_for_body(struct gateway_request *request)
{
    write_create(request, receive_body);
}

static void reply_to_copy(struct gateway_request *request)
{
    write_reply(request, write_of(request)->etags.shown, "CopyObjectResult");
}

static void commit_copy(struct gateway_request *request)
{
    struct s3_copy *copy = copy_of(request);
    memcpy(copy->write.etags.own, copy->source_etags.shown, sizeof copy->write.etags.own);
    write_commit(request, reply_to_copy);
}

static void fill_copy(struct gateway_request *request)
{
    copy_bytes(request, commit_copy);
}

static void create_for_copy(struct gateway_request *request)
{
    write_create(request, fill_copy);
}

static gateway_step after_mkdir;

static void make_directory(struct gateway_request *request, size_t length)
{
    const struct s3_request *s3 = s3_of(request);
    const struct policy_mount *config = mount_config(s3->object.mount);
    struct posix_mount mount = config ? posix_mount_of(config, 0) : (struct posix_mount){ 0 };
    put_of(request)->directory_length = length;
    char *key = xstrndup(s3->object.key, length);
    vfs_mkdir(s3->vfs, GATEWAY_CALL(request, after_mkdir), key, posix_directory_mode(&mount));
    free(key);
}

static void after_finding_name(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0 || !S_ISDIR(result->st.st_mode)) {
        s3_fail_write(request,
                      &(struct vfs_result){ result->error ?: -ENOTDIR, .why = result->why });
        return;
    }
    marker_note(s3_of(request)->object.mount, s3_of(request)->object.key, true);
    write_reply(request, EMPTY_ETAG, copy_source_of(request) ? "CopyObjectResult" : NULL);
}

/* If the directory lacks its parent, those above it are made first, from the top. */
static void after_mkdir(struct gateway_request *request, const struct vfs_result *result)
{
    struct put *put = put_of(request);
    const char *key = s3_of(request)->object.key, *end = key + put->directory_length;
    if (result->error == -ENOENT && !put->makes_parents) {
        put->makes_parents = true;
        make_directory(request, strcspn(key, "/"));
    } else if (result->error < 0 && result->error != -EEXIST) {
        s3_fail_write(request, result);
    } else if (*end) {
        make_directory(request, (size_t)(strchrnul(end + 1, '/') - key));
    } else if (result->error < 0 && text_same(gateway_header(request, "If-None-Match"), "*")) {
        s3_fail(request, S3_PreconditionFailed, "the directory exists");
    } else {
        vfs_lookup(s3_of(request)->vfs, GATEWAY_CALL(request, after_finding_name), key);
    }
}

static void refuse_bytes_in_directory(struct gateway_request *request)
{
    s3_fail(request, S3_InvalidArgument,
            "a key that ends in a slash is a directory, and must be empty");
}

static void after_empty_body(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error == -EFBIG)
        refuse_bytes_in_directory(request);
    else if (result->error < 0)
        s3_fail_write(request, result);
    else
        make_directory(request, strlen(s3_of(request)->object.key));
}

/* A copy onto itself only replaces metadata, which a mount does not keep. */
static void after_opening_source(struct gateway_request *request)
{
    struct s3_copy *copy = copy_of(request);
    const struct s3_object *target = &s3_of(request)->object;
    bool is_same = copy->source.mount == target->mount && !strcmp(copy->source.key, target->key);
    if (is_same && !text_same(gateway_header(request, "x-amz-metadata-directive"), "REPLACE"))
        s3_fail(request, S3_InvalidRequest, "a copy of an object onto itself changes nothing");
    else if (is_same)
        write_reply(request, copy->source_etags.shown, "CopyObjectResult");
    else if (!target->is_directory)
        write_check_conditions(request, create_for_copy);
    else if (copy->length > 0)
        refuse_bytes_in_directory(request);
    else
        make_directory(request, strlen(s3_of(request)->object.key));
}

void s3_put_object(struct gateway_request *request)
{
    struct s3_request *s3 = s3_of(request);
    s3_begin(request, sizeof(struct put), copy_clear);
    if (!bucket_check_writable(request, s3->object.mount, &s3->error) ||
        (!copy_source_of(request) && !s3_expect_body(request, PAYLOAD_OBJECT, S3_REQUEST_MAX)))
        s3_reply_error(request);
    else if (copy_source_of(request))
        copy_open(request, false, after_opening_source);
    else if (s3->object.is_directory)
        gateway_receive(request, 0, &s3->payload->filter, after_empty_body);
    else
        write_check_conditions(request, create_for_body);
}
