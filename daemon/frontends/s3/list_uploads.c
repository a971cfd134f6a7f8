/* daemon/frontends/s3/list_uploads.c: ListMultipartUploads and ListParts. */
#include "base/alloc.h"
#include "daemon/frontends/s3/multipart.h"
#include "daemon/frontends/s3/operations.h"

static void put_owner(struct xml_writer *xml, const struct multipart *upload)
{
    xml_put_user(xml, "Initiator", upload->uid);
    xml_put_user(xml, "Owner", upload->uid);
    xml_put(xml, "StorageClass", "STANDARD");
}

static void put_part(struct xml_writer *xml, const struct uploaded_part *part)
{
    xml_open(xml, "Part");
    xml_put_number(xml, "PartNumber", part->number);
    xml_put_time(xml, "LastModified", part->modified);
    xml_put_etag(xml, part->etag);
    xml_put_number(xml, "Size", part->size);
    if (part->checksum.kind)
        xml_put(xml, checksum_name_of(part->checksum.kind)->element, part->checksum.base64);
    xml_close(xml, "Part");
}

void s3_list_parts(struct gateway_request *request)
{
    uint64_t most = S3_PAGE_MAX, after = 0;
    if (!s3_number(request, "max-parts", &most) ||
        !s3_number(request, "part-number-marker", &after)) {
        s3_reply_error(request);
        return;
    }
    const struct multipart *upload = multipart_of(request, false);
    if (!upload)
        return;
    size_t first = 0;
    while (first < upload->part_count && upload->parts[first].number <= after)
        first++;
    size_t end = MIN(upload->part_count, first + MIN(most, S3_PAGE_MAX));
    struct xml_writer xml = { 0 };
    xml_begin(&xml, "ListPartsResult");
    xml_put(&xml, "Bucket", upload->bucket);
    xml_put(&xml, "Key", upload->key);
    xml_put(&xml, "UploadId", upload->id);
    put_owner(&xml, upload);
    xml_put_number(&xml, "PartNumberMarker", after);
    xml_put_number(&xml, "NextPartNumberMarker",
                   end > first ? upload->parts[end - 1].number : after);
    xml_put_number(&xml, "MaxParts", most);
    xml_put(&xml, "IsTruncated", end < upload->part_count ? "true" : "false");
    for (size_t i = first; i < end; i++)
        put_part(&xml, &upload->parts[i]);
    s3_reply_xml(request, &xml, "ListPartsResult");
}

/* An upload, or with no upload the common prefix of some. */
struct row {
    char *key;
    const struct multipart *upload;
};

static int compare_rows(const void *a, const void *b)
{
    const struct row *x = a, *y = b;
    return strcmp(x->key, y->key)
               ?: x->upload && y->upload ? strcmp(x->upload->id, y->upload->id)
                                         : 0;
}

static struct row *find_rows(const struct gateway_request *request, const char *prefix,
                             size_t *count)
{
    const char *delimiter = gateway_parameter(request, "delimiter") ?: "";
    const char *after = gateway_parameter(request, "key-marker") ?: "";
    const char *after_id = gateway_parameter(request, "upload-id-marker") ?: "";
    struct row *rows = NULL;
    for (const struct multipart *each = multiparts_first(); each; each = each->hh.next) {
        if (each->uid != request->caller->uid || !text_after(each->key, prefix) ||
            strcmp(each->bucket, s3_of(request)->bucket) != 0)
            continue;
        size_t length = s3_common_prefix(each->key, strlen(prefix), delimiter);
        struct row row = { xstrndup(each->key, length ?: strlen(each->key)), length ? NULL : each };
        int order = strcmp(row.key, after);
        if (order > 0 || (order == 0 && !length && *after_id && strcmp(each->id, after_id) > 0))
            APPEND(rows, *count) = row;
        else
            free(row.key);
    }
    if (rows)
        qsort(rows, *count, sizeof *rows, compare_rows);
    return rows;
}

static void put_row(struct xml_writer *xml, const struct row *row)
{
    xml_open(xml, row->upload ? "Upload" : "CommonPrefixes");
    xml_put_key(xml, row->upload ? "Key" : "Prefix", row->key);
    if (row->upload) {
        xml_put(xml, "UploadId", row->upload->id);
        put_owner(xml, row->upload);
        xml_put_time(xml, "Initiated", row->upload->started);
    }
    xml_close(xml, row->upload ? "Upload" : "CommonPrefixes");
}

void s3_list_uploads(struct gateway_request *request)
{
    const char *prefix = gateway_parameter(request, "prefix") ?: "";
    uint64_t most = S3_PAGE_MAX;
    struct xml_writer xml = { 0 };
    if (!s3_number(request, "max-uploads", &most) ||
        !s3_begin_listing(request, &xml, "ListMultipartUploadsResult")) {
        s3_reply_error(request);
        return;
    }
    size_t count = 0, shown = 0, i;
    struct row *rows = find_rows(request, prefix, &count), *last = NULL;
    xml_put(&xml, "Bucket", s3_of(request)->bucket);
    xml_put_key(&xml, "KeyMarker", gateway_parameter(request, "key-marker") ?: "");
    xml_put(&xml, "UploadIdMarker", gateway_parameter(request, "upload-id-marker") ?: "");
    xml_put_number(&xml, "MaxUploads", most);
    for (i = 0; i < count; i++) {
        if (last && compare_rows(last, &rows[i]) == 0)
            continue;
        if (shown++ == MIN(most, S3_PAGE_MAX))
            break;
        put_row(&xml, last = &rows[i]);
    }
    xml_put(&xml, "IsTruncated", i < count ? "true" : "false");
    if (last && i < count) {
        xml_put_key(&xml, "NextKeyMarker", last->key);
        xml_put(&xml, "NextUploadIdMarker", last->upload ? last->upload->id : "");
    }
    for (i = 0; i < count; i++)
        free(rows[i].key);
    free(rows);
    s3_reply_xml(request, &xml, "ListMultipartUploadsResult");
}
