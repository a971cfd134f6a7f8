/* daemon/frontends/s3/complete.c: CompleteMultipartUpload. The other parts are appended to the
 * first, and each is freed as soon as it has been, so an upload needs little more room than its
 * size. A failure from then on ends the upload. */
#include "base/alloc.h"
#include "daemon/frontends/s3/multipart.h"
#include "daemon/frontends/s3/write.h"

#define PART_MIN (5 * MiB)

struct completion {
    struct s3_write write;
    struct part_list list;
    struct multipart *upload; /* while this request is completing it */
    size_t next;              /* in the list */
    struct checksum checksum; /* of the whole, if the request has one that could be checked */
};

static struct completion *completion_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

static void clear_completion(void *operation)
{
    struct completion *completion = operation;
    write_clear(&completion->write);
    free(completion->list.parts);
    if (completion->upload)
        multiparts_remove(completion->upload);
}

static void reply(struct gateway_request *request, const char *etag)
{
    const struct s3_request *s3 = s3_of(request);
    const struct checksum *sum = &completion_of(request)->checksum;
    struct xml_writer xml = { 0 };
    char *location =
        xformat("http%s://%s%s", request->is_tls ? "s" : "", request->host, request->raw_path);
    xml_begin(&xml, "CompleteMultipartUploadResult");
    xml_put(&xml, "Location", location);
    xml_put(&xml, "Bucket", s3->bucket);
    xml_put(&xml, "Key", s3->key);
    xml_put_etag(&xml, etag);
    if (sum->kind)
        xml_put(&xml, checksum_name_of(sum->kind)->element, sum->base64);
    free(location);
    s3_reply_xml(request, &xml, "CompleteMultipartUploadResult");
}

static void after_commit(struct gateway_request *request)
{
    struct completion *completion = completion_of(request);
    multiparts_complete(completion->upload, completion->write.etags.shown);
    completion->upload = NULL;
    reply(request, completion->write.etags.shown);
}

static struct uploaded_part *next_part(const struct completion *completion)
{
    return multiparts_find_part(completion->upload,
                                completion->list.parts[completion->next].number);
}

static gateway_step after_append;

static void append_next(struct gateway_request *request)
{
    struct completion *completion = completion_of(request);
    if (completion->next == completion->list.count) {
        write_commit(request, after_commit);
        return;
    }
    const struct uploaded_part *part = next_part(completion);
    vfs_copy_range(completion->write.file, GATEWAY_CALL(request, after_append),
                   completion->write.size, part->file, 0, part->size);
}

static void after_append(struct gateway_request *request, const struct vfs_result *result)
{
    struct completion *completion = completion_of(request);
    struct uploaded_part *part = next_part(completion);
    if (result->error < 0 || result->size != part->size) {
        s3_fail_write(request, &(struct vfs_result){ result->error ?: -EIO, .why = result->why });
        return;
    }
    gateway_drop_file(part->file);
    part->file = NULL;
    completion->write.size += part->size;
    completion->next++;
    append_next(request);
}

static bool check_parts(const struct multipart *upload, const struct part_list *list,
                        struct s3_error *error)
{
    for (size_t i = 1; i < list->count; i++)
        if (list->parts[i].number <= list->parts[i - 1].number)
            return s3_error_set(error, S3_InvalidPartOrder, "the parts must be in rising order");
    for (size_t i = 0; i < list->count; i++) {
        const struct listed_part *listed = &list->parts[i];
        const struct uploaded_part *part = multiparts_find_part(upload, listed->number);
        if (!part || strcasecmp(part->etag, listed->etag) != 0 ||
            (listed->checksum.kind && listed->checksum.kind == part->checksum.kind &&
             strcmp(listed->checksum.base64, part->checksum.base64) != 0))
            return s3_error_set(error, S3_InvalidPart,
                                "no part %u with that ETag and checksum was uploaded",
                                listed->number);
        if (i + 1 < list->count && part->size < PART_MIN)
            return s3_error_set(error, S3_EntityTooSmall,
                                "part %u has under 5 MiB, which only the last may", listed->number);
    }
    return true;
}

/* The CRC of the whole follows from those of the parts. Any other checksum of a whole is made from
 * the parts' own, which were checked as they came. */
static bool check_whole(struct gateway_request *request, const struct multipart *upload,
                        struct s3_error *error)
{
    struct completion *completion = completion_of(request);
    const char *length = gateway_header(request, "x-amz-mp-object-size");
    enum checksum_kind kind =
        multiparts_find_part(upload, completion->list.parts[0].number)->checksum.kind;
    const char *claimed = kind ? gateway_header(request, checksum_name_of(kind)->header) : NULL;
    struct crc expected, crc;
    bool is_known = checksum_parse_crc(kind, claimed, &expected);
    uint64_t whole = 0, size = 0;
    for (size_t i = completion->list.count; i-- > 0;) {
        const struct uploaded_part *part =
            multiparts_find_part(upload, completion->list.parts[i].number);
        is_known = is_known && part->checksum.kind == kind &&
                   checksum_parse_crc(kind, part->checksum.base64, &crc);
        whole ^= is_known ? crc_share(crc, size) : 0;
        size += part->size;
    }
    if (length && strtoull(length, NULL, 10) != size)
        return s3_error_set(error, S3_InvalidRequest, "the parts do not have x-amz-mp-object-size");
    if (!is_known)
        return true;
    completion->checksum.kind = kind;
    snprintf(completion->checksum.base64, sizeof completion->checksum.base64, "%s", claimed);
    return whole == expected.value ||
           s3_error_set(error, S3_BadDigest, "the parts do not have the %s of the request",
                        checksum_name_of(kind)->header);
}

/* As S3 makes it: the MD5 of the parts' MD5s, and their number. */
static void make_etag(const struct part_list *list, struct etags *etags)
{
    struct checksum_state *md5 = checksum_open(CHECKSUM_MD5);
    for (size_t i = 0; i < list->count; i++)
        for (const char *hex = list->parts[i].etag; *hex; hex += 2)
            checksum_add(md5, &(uint8_t){ strtoul((char[]){ hex[0], hex[1], '\0' }, NULL, 16) }, 1);
    struct checksum sum = checksum_close(md5);
    if (sum.kind)
        snprintf(etags->own, sizeof etags->own, "%s-%zu", checksum_in_hex(sum).text, list->count);
}

static void assemble(struct gateway_request *request)
{
    struct completion *completion = completion_of(request);
    struct s3_error *error = &s3_of(request)->error;
    struct multipart *upload = multipart_of(request, false);
    if (!upload)
        return;
    if (!bucket_check_writable(request, upload->mount, error) ||
        !check_parts(upload, &completion->list, error) || !check_whole(request, upload, error)) {
        s3_reply_error(request);
        return;
    }
    make_etag(&completion->list, &completion->write.etags);
    upload->state = MULTIPART_COMPLETING;
    completion->upload = upload;
    struct uploaded_part *first = next_part(completion);
    completion->write.file = first->file;
    completion->write.size = first->size;
    first->file = NULL;
    completion->next = 1;
    s3_keep_client(request);
    append_next(request);
}

static void with_list(struct gateway_request *request, const struct vfs_result *body)
{
    const struct multipart *upload = multipart_of(request, true);
    if (!upload)
        return;
    if (!part_list_parse(body->data, body->size, &completion_of(request)->list,
                         &s3_of(request)->error))
        s3_reply_error(request);
    else if (upload->state == MULTIPART_COMPLETE)
        reply(request, upload->etag);
    else
        write_check_conditions(request, assemble);
}

void s3_complete_upload(struct gateway_request *request)
{
    s3_begin(request, sizeof(struct completion), clear_completion);
    if (multipart_of(request, true))
        s3_receive_document(request, PAYLOAD_PART_LIST, PARTS_XML_MAX, with_list);
}
