#include "daemon/frontends/s3/documents.h"

#include "base/alloc.h"
#include "daemon/frontends/s3/payload.h"
#include "ufs/http/xml.h"

struct reader {
    struct xml_reader xml;
    struct delete_list *deletes;
    struct part_list *parts;
};

static bool read_document(struct reader *reader, const char *xml, size_t size, const size_t *count,
                          struct s3_error *error)
{
    const char *flaw = xml_read(&reader->xml, xml, size);
    return (!flaw && *count > 0) || s3_error_set(error, S3_MalformedXML, "the body is refused: %s",
                                                 flaw ?: "it lists nothing");
}

static void start_in_delete(struct xml_reader *xml, const char *path,
                            const char **attributes UNUSED)
{
    struct delete_list *list = CONTAINER_OF(xml, struct reader, xml)->deletes;
    if (strcmp(path, "/Delete/Object") != 0)
        return;
    if (list->count == DELETE_KEYS_MAX)
        xml_reject(xml, "it has over 1,000 keys");
    else
        APPEND(list->items, list->count) = (struct delete_item){ 0 };
}

static void end_in_delete(struct xml_reader *xml, const char *path, const char *value)
{
    struct delete_list *list = CONTAINER_OF(xml, struct reader, xml)->deletes;
    const char *name = text_after(path, "/Delete/Object");
    if (strcmp(path, "/Delete/Quiet") == 0)
        list->is_quiet = strcasecmp(value, "true") == 0;
    if (!name || (*name && *name != '/') || !list->items)
        return;
    struct delete_item *item = &list->items[list->count - 1];
    char **field = strcmp(name, "/Key") == 0                ? &item->key
                   : strcmp(name, "/VersionId") == 0        ? &item->version
                   : strcmp(name, "/ETag") == 0             ? &item->etag
                   : strcmp(name, "/Size") == 0             ? &item->size
                   : strcmp(name, "/LastModifiedTime") == 0 ? &item->modified
                                                            : NULL;
    if (field && !*field)
        *field = xstrdup(value);
    else if (*name)
        xml_reject(xml, "an Object has an element twice, or one that is not known");
    else if (!item->key)
        xml_reject(xml, "an Object has no Key");
}

bool delete_list_parse(const char *xml, size_t size, struct delete_list *out,
                       struct s3_error *error)
{
    struct reader reader = { { end_in_delete, .start = start_in_delete }, .deletes = out };
    return read_document(&reader, xml, size, &out->count, error);
}

void delete_list_free(struct delete_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].key);
        free(list->items[i].version);
        free(list->items[i].etag);
        free(list->items[i].size);
        free(list->items[i].modified);
    }
    free(list->items);
}

#define PART_PATH "/CompleteMultipartUpload/Part"

static void start_in_parts(struct xml_reader *xml, const char *path, const char **attributes UNUSED)
{
    struct part_list *list = CONTAINER_OF(xml, struct reader, xml)->parts;
    if (strcmp(path, PART_PATH) != 0)
        return;
    if (list->count == PARTS_MAX)
        xml_reject(xml, "it has over 10,000 parts");
    else
        APPEND(list->parts, list->count) = (struct listed_part){ 0 };
}

static void end_in_parts(struct xml_reader *xml, const char *path, const char *value)
{
    struct part_list *list = CONTAINER_OF(xml, struct reader, xml)->parts;
    const char *name = text_after(path, PART_PATH "/");
    if (!name || list->count == 0)
        return;
    struct listed_part *part = &list->parts[list->count - 1];
    uint64_t number;
    value += strspn(value, "\" \t\r\n");
    int length = (int)strcspn(value, "\" \t\r\n");
    if (strcmp(name, "ETag") == 0 && length < (int)sizeof part->etag)
        snprintf(part->etag, sizeof part->etag, "%.*s", length, value);
    if (strcmp(name, "PartNumber") == 0 && text_take_number(&value, &number))
        part->number = (unsigned)MIN(number, PARTS_MAX + 1);
    for (const struct checksum_name *each = checksum_names; each->kind; each++)
        if (strcmp(name, each->element) == 0 && length > 0) {
            part->checksum.kind = each->kind;
            snprintf(part->checksum.base64, sizeof part->checksum.base64, "%.*s", length, value);
        }
}

bool part_list_parse(const char *xml, size_t size, struct part_list *out, struct s3_error *error)
{
    struct reader reader = { { end_in_parts, .start = start_in_parts }, .parts = out };
    return read_document(&reader, xml, size, &out->count, error);
}
