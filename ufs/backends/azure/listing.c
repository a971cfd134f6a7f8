#include "ufs/backends/azure/listing.h"

#include "base/alloc.h"
#include "ufs/backends/cloud/entries.h"
#include "ufs/core/stored.h"
#include "ufs/http/date.h"
#include "ufs/http/object.h"
#include "ufs/http/url.h"
#include "ufs/http/xml.h"

struct listing_reader {
    struct xml_reader reader;
    struct ufs_result *result;
    const char *prefix;
    bool is_listing, encoded;
    char *key; /* of the blob or prefix being read, with attr and has_size */
    struct ufs_attr attr;
    bool has_size;
    struct stored_keys metadata;
};

static void on_start(struct xml_reader *reader, const char *path UNUSED, const char **attributes)
{
    struct listing_reader *listing = CONTAINER_OF(reader, struct listing_reader, reader);
    listing->encoded = false;
    for (; *attributes; attributes += 2)
        listing->encoded |= text_same(attributes[0], "Encoded") && text_same(attributes[1], "true");
}

static void end_entry(struct listing_reader *listing, bool is_prefix)
{
    struct ufs_attr *attr = &listing->attr;
    attr->kind = attr_kind(is_prefix || (attr->kind == ENTRY_DIRECTORY && attr->size == 0));
    stored_apply(&listing->metadata, attr);
    const char *flaw = "a blob in it lacks a name, a size or an ETag";
    if (listing->key && (attr->kind == ENTRY_DIRECTORY || (listing->has_size && attr->tag[0])))
        flaw = cloud_add_entry(listing->result, listing->prefix, listing->key, attr);
    if (flaw)
        xml_reject(&listing->reader, flaw);
    free(listing->key);
    listing->key = NULL;
    listing->has_size = false;
    *attr = (struct ufs_attr){ 0 };
}

static void take_field(struct listing_reader *listing, const char *field, const char *value)
{
    struct ufs_attr *attr = &listing->attr;
    if (strcmp(field, "Name") == 0) {
        free(listing->key);
        listing->key = xstrdup(value);
        if (listing->encoded)
            http_decode(listing->key, false);
    } else if (strcmp(field, "Properties/Content-Length") == 0) {
        listing->has_size = text_take_number(&value, &attr->size) && !*value;
    } else if (strcmp(field, "Properties/Last-Modified") == 0) {
        attr->mtime_ns = http_parse_mtime(value);
    } else if (strcmp(field, "Properties/Etag") == 0) {
        http_take_tag(value, attr);
    } else if (strcmp(field, "Properties/ResourceType") == 0) {
        attr->kind = strcmp(value, "directory") == 0 ? ENTRY_DIRECTORY : attr->kind;
    } else if (strcasecmp(field, "Metadata/" AZURE_FOLDER_NAME) == 0) {
        attr->kind = strcasecmp(value, "true") == 0 ? ENTRY_DIRECTORY : attr->kind;
    } else if ((field = text_after(field, "Metadata/"))) {
        stored_take(&listing->metadata, field, value);
    }
}

static void on_element(struct xml_reader *reader, const char *path, const char *value)
{
    struct listing_reader *listing = CONTAINER_OF(reader, struct listing_reader, reader);
    const char *field;
    if (!(path = text_after(path, "/EnumerationResults/")))
        return;
    if ((field = text_after(path, "Blobs/Blob/") ?: text_after(path, "Blobs/BlobPrefix/"))) {
        take_field(listing, field, value);
    } else if (strcmp(path, "Blobs/Blob") == 0 || strcmp(path, "Blobs/BlobPrefix") == 0) {
        end_entry(listing, strcmp(path, "Blobs/Blob") != 0);
    } else if (strcmp(path, "Blobs") == 0) {
        listing->is_listing = true;
    } else if (strcmp(path, "NextMarker") == 0 && *value) {
        free(listing->result->cursor);
        listing->result->cursor = xstrdup(value);
    }
}

const char *azure_parse_listing(const char *xml, size_t size, const char *prefix,
                                struct ufs_result *result)
{
    struct listing_reader listing = {
        .reader = { .element = on_element, .start = on_start },
        .result = result,
        .prefix = prefix,
    };
    const char *flaw = xml_read(&listing.reader, xml, size);
    free(listing.key);
    return flaw || listing.is_listing ? flaw : "it is not a listing";
}
