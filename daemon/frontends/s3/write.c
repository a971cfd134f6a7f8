#include "daemon/frontends/s3/write.h"

#include "daemon/frontends/s3/conditions.h"
#include "daemon/store/posix_mount.h"

void write_clear(void *operation)
{
    gateway_drop_file(((struct s3_write *)operation)->file);
}

static void fail_condition(struct gateway_request *request)
{
    s3_fail(request, S3_PreconditionFailed, "the key does not meet the request's condition");
}

static void after_lookup(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_write *write = write_of(request);
    const char *match = gateway_header(request, "If-Match");
    const char *none_match = gateway_header(request, "If-None-Match");
    int err = result->error == 0 && S_ISDIR(result->st.st_mode) ? -EISDIR : result->error;
    struct etags etags;
    if (err == -ENOENT && !match) {
        write->commit.must_be_new = true;
        write->then(request);
        return;
    }
    if (err < 0) {
        (match ? s3_fail_read : s3_fail_write)(request,
                                               &(struct vfs_result){ err, .why = result->why });
        return;
    }
    etags_of(s3_of(request)->object.mount, s3_of(request)->object.key, &result->attr,
             &result->facts, ETAG_COMPARED, &etags);
    write->old = result->attr;
    write->commit.old = &write->old;
    if ((match && !etag_matches(match, &etags)) || (none_match && etag_matches(none_match, &etags)))
        fail_condition(request);
    else
        write->then(request);
}

void write_check_conditions(struct gateway_request *request, s3_operation *then)
{
    const struct s3_request *s3 = s3_of(request);
    const char *none_match = gateway_header(request, "If-None-Match");
    bool has_match = gateway_header(request, "If-Match");
    write_of(request)->then = then;
    write_of(request)->commit.must_be_new = !has_match && text_same(none_match, "*");
    if (has_match || (none_match && !write_of(request)->commit.must_be_new))
        vfs_lookup(s3->vfs, GATEWAY_CALL(request, after_lookup), s3->object.key);
    else
        then(request);
}

static void after_create(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0) {
        s3_fail_write(request, result);
        return;
    }
    write_of(request)->file = result->file;
    write_of(request)->then(request);
}

/* It gets the mode of an object that somebody put straight into the source. */
void write_create(struct gateway_request *request, s3_operation *then)
{
    const struct s3_request *s3 = s3_of(request);
    const struct policy_mount *config = mount_config(s3->object.mount);
    write_of(request)->then = then;
    vfs_create_unnamed(s3->vfs, GATEWAY_CALL(request, after_create), s3->object.key,
                       config ? posix_mount_of(config, 0).file_mode : 0);
}

static void after_body(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_write *write = write_of(request);
    if (result->error < 0) {
        s3_fail_write(request, result);
        return;
    }
    write->size = result->size;
    snprintf(write->etags.own, sizeof write->etags.own, "%s",
             checksum_in_hex(s3_of(request)->payload->md5).text);
    write->then(request);
}

void write_receive(struct gateway_request *request, s3_operation *then)
{
    write_of(request)->then = then;
    gateway_receive_file(request, write_of(request)->file, S3_REQUEST_MAX,
                         &s3_of(request)->payload->filter, after_body);
}

/* The writer of a body is told its MD5, which it may compare with a HEAD's ETag too. */
static bool tells_sources_etag(const struct gateway_request *request)
{
    const struct s3_request *s3 = s3_of(request);
    const struct policy_mount *config = mount_config(s3->object.mount);
    bool is_body = s3->payload && strcmp(request->method, "PUT") == 0;
    return config && config->write == WRITE_THROUGH && !is_body;
}

/* The source has it by now, so its ETag there may be known. */
static void after_finding_again(struct gateway_request *request, const struct vfs_result *result)
{
    const struct s3_object *object = &s3_of(request)->object;
    struct s3_write *write = write_of(request);
    struct etags now = { .own = "" };
    if (result->error == 0)
        etags_of(object->mount, object->key, &result->attr, &result->facts, ETAG_COMPARED, &now);
    if (*now.own && strcmp(now.own, write->etags.own) == 0)
        write->etags = now;
    write->then(request);
}

static void after_release(struct gateway_request *request, const struct vfs_result *result)
{
    const struct s3_request *s3 = s3_of(request);
    if (result->error < 0)
        s3_fail_write(request, result);
    else if (tells_sources_etag(request))
        vfs_lookup(s3->vfs, GATEWAY_CALL(request, after_finding_again), s3->object.key);
    else
        write_of(request)->then(request);
}

/* The object is stored, whatever this call says. */
static void after_getattr(struct gateway_request *request, const struct vfs_result *result)
{
    const struct s3_object *object = &s3_of(request)->object;
    struct s3_write *write = write_of(request);
    struct vfs_file *file = write->file;
    write->file = NULL;
    write->modified = result->error == 0 ? result->st.st_mtime : time(NULL);
    memcpy(write->etags.shown, write->etags.own, sizeof write->etags.own);
    if (result->error == 0) {
        etag_remember(object->mount, object->key, &result->attr, write->etags.own,
                      !tells_sources_etag(request));
        etags_of(object->mount, object->key, &result->attr, &result->facts, ETAG_COMPARED,
                 &write->etags);
    }
    vfs_release(file, GATEWAY_CALL(request, after_release));
}

static void after_commit(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_write *write = write_of(request);
    if (result->error == 0)
        vfs_getattr(write->file, GATEWAY_CALL(request, after_getattr));
    else if ((result->error == -EEXIST || result->error == -ESTALE) &&
             (write->commit.must_be_new || write->commit.old))
        fail_condition(request);
    else
        s3_fail_write(request, result);
}

void write_commit(struct gateway_request *request, s3_operation *then)
{
    struct s3_write *write = write_of(request);
    write->then = then;
    write->commit.makes_parents = true;
    vfs_commit(write->file, GATEWAY_CALL(request, after_commit), s3_of(request)->object.key,
               &write->commit);
}

void write_reply(struct gateway_request *request, const char *etag, const char *copy_root)
{
    const struct payload *payload = s3_of(request)->payload;
    if (copy_root) {
        struct xml_writer xml = { 0 };
        xml_begin(&xml, copy_root);
        xml_put_time(&xml, "LastModified", write_of(request)->modified ?: time(NULL));
        xml_put_etag(&xml, etag);
        s3_reply_xml(request, &xml, copy_root);
        return;
    }
    gateway_add_header(request, "ETag", "\"%s\"", etag);
    if (payload->checksum.kind)
        gateway_add_header(request, checksum_name_of(payload->checksum.kind)->header, "%s",
                           payload->checksum.base64);
    gateway_reply(request, 200, NULL, NULL);
}
