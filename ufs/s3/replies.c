#include "ufs/s3/replies.h"

#include <ctype.h>
#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "ufs/http/object.h"

enum { DEPTH_MAX = 16 };

/* Calls `element` at each end tag, with the path to it ("/Error/Code") and the text in it. */
struct reader {
    void (*element)(struct reader *reader, const char *path, const char *value);
    const char *flaw;
    XML_Parser parser;
    struct text path, value;
    size_t starts[DEPTH_MAX], depth;
};

static void reject(struct reader *reader, const char *flaw)
{
    reader->flaw = flaw;
    XML_StopParser(reader->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes UNUSED)
{
    struct reader *reader = context;
    if (reader->depth == DEPTH_MAX)
        reject(reader, "it is nested too deeply");
    if (reader->flaw)
        return;
    reader->starts[reader->depth++] = reader->path.length;
    text_add(&reader->path, "/");
    text_add(&reader->path, name);
    text_cut(&reader->value, 0);
}

static void on_text(void *context, const char *text, int length)
{
    struct reader *reader = context;
    text_add_bytes(&reader->value, text, (size_t)length);
    if (reader->value.overflow)
        reject(reader, "a value in it is too long");
}

static void on_end(void *context, const char *name UNUSED)
{
    struct reader *reader = context;
    if (reader->flaw)
        return;
    reader->element(reader, reader->path.data, reader->value.data);
    text_cut(&reader->path, reader->starts[--reader->depth]);
    text_cut(&reader->value, 0);
}

static void on_doctype(void *context, const char *name UNUSED, const char *system_id UNUSED,
                       const char *public_id UNUSED, int has_subset UNUSED)
{
    reject(context, "it is a web page or has a DOCTYPE");
}

static void read_xml(struct reader *reader, const char *xml, size_t size)
{
    char path[256], value[UFS_CURSOR_MAX];
    reader->path = TEXT_ON(path);
    reader->value = TEXT_ON(value);
    reader->parser = XML_ParserCreate(NULL);
    XML_SetUserData(reader->parser, reader);
    XML_SetElementHandler(reader->parser, on_start, on_end);
    XML_SetCharacterDataHandler(reader->parser, on_text);
    XML_SetStartDoctypeDeclHandler(reader->parser, on_doctype);
    if (XML_Parse(reader->parser, xml, (int)size, XML_TRUE) != XML_STATUS_OK && !reader->flaw)
        reader->flaw = "it is not well-formed XML";
    XML_ParserFree(reader->parser);
    reader->path = reader->value = (struct text){ 0 };
}

struct error_reader {
    struct reader reader;
    struct s3_error *error;
};

static void error_element(struct reader *reader, const char *path, const char *value)
{
    struct s3_error *error = CONTAINER_OF(reader, struct error_reader, reader)->error;
    if (strcmp(path, "/Error/Code") == 0)
        snprintf(error->code, sizeof error->code, "%s", value);
    else if (strcmp(path, "/Error/Message") == 0)
        snprintf(error->message, sizeof error->message, "%s", value);
    else if (strcmp(path, "/Error/Region") == 0)
        snprintf(error->region, sizeof error->region, "%s", value);
}

void s3_parse_error(const char *xml, size_t size, struct s3_error *error)
{
    *error = (struct s3_error){ 0 };
    struct error_reader reader = { { .element = error_element }, error };
    read_xml(&reader.reader, xml, size);
}

struct listing_reader {
    struct reader reader;
    struct ufs_result *result;
    bool is_listing, truncated, url_encoded;
    char *key; /* of the object being read, with attr and has_size */
    struct ufs_attr attr;
    bool has_size;
};

static int64_t parse_time(const char *text)
{
    struct tm parts = { 0 };
    return strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) ? timegm(&parts) : 0;
}

static void add_entry(struct listing_reader *listing, const char *key, const struct ufs_attr *attr)
{
    if (listing->result->entry_count == S3_PAGE_ENTRIES_MAX)
        reject(&listing->reader, "it has too many names for one page");
    else
        ufs_result_add_entry(listing->result, key, strlen(key), attr);
}

static void object_element(struct listing_reader *listing, const char *field, const char *value)
{
    if (strcmp(field, "/Key") == 0) {
        free(listing->key);
        listing->key = xstrdup(value);
    } else if (strcmp(field, "/Size") == 0) {
        listing->has_size = http_take_number(&value, &listing->attr.size) && !*value;
    } else if (strcmp(field, "/LastModified") == 0) {
        listing->attr.mtime = parse_time(value);
    } else if (strcmp(field, "/ETag") == 0 && !http_take_tag(value, &listing->attr)) {
        listing->attr.tag[0] = '\0';
    } else if (!*field) {
        if (listing->key && listing->has_size && (listing->attr.tag[0] || listing->attr.size == 0))
            add_entry(listing, listing->key, &listing->attr);
        else
            reject(&listing->reader, "an object in it lacks a key, a size or an ETag");
        free(listing->key);
        listing->key = NULL;
        listing->has_size = false;
        listing->attr = (struct ufs_attr){ 0 };
    }
}

static void listing_element(struct reader *reader, const char *path, const char *value)
{
    struct listing_reader *listing = CONTAINER_OF(reader, struct listing_reader, reader);
    const char *field;
    if (!(path = text_after(path, "/ListBucketResult")))
        return;
    if (!*path) {
        listing->is_listing = true;
    } else if ((field = text_after(path, "/Contents"))) {
        object_element(listing, field, value);
    } else if (strcmp(path, "/CommonPrefixes/Prefix") == 0) {
        add_entry(listing, value, &(struct ufs_attr){ .is_directory = true });
    } else if (strcmp(path, "/IsTruncated") == 0) {
        listing->truncated = strcmp(value, "true") == 0;
    } else if (strcmp(path, "/EncodingType") == 0) {
        listing->url_encoded = strcmp(value, "url") == 0;
    } else if (strcmp(path, "/NextContinuationToken") == 0 && *value) {
        free(listing->result->cursor);
        listing->result->cursor = xstrdup(value);
    }
}

/* A NUL becomes two slashes, which no valid key holds either. */
static void decode(char *text)
{
    char *out = text;
    for (; *text; text++) {
        if (text[0] == '%' && isxdigit((unsigned char)text[1]) &&
            isxdigit((unsigned char)text[2])) {
            long byte = strtol((char[]){ text[1], text[2], '\0' }, NULL, 16);
            if (byte == 0)
                *out++ = '/';
            *out++ = (char)(byte ? byte : '/');
            text += 2;
        } else {
            *out++ = (char)(*text == '+' ? ' ' : *text);
        }
    }
    *out = '\0';
}

/* Only after the whole page: EncodingType may come last. */
static const char *keys_to_names(struct ufs_result *result, const char *prefix, bool url_encoded)
{
    for (size_t i = 0; i < result->entry_count; i++) {
        struct ufs_entry *entry = &result->entries[i];
        if (url_encoded)
            decode(entry->name);
        const char *name = text_after(entry->name, prefix);
        if (!name)
            return "it has a key outside the prefix that was asked for";
        size_t length = strlen(name);
        if (length > 0 && name[length - 1] == '/') {
            entry->attr = (struct ufs_attr){ .is_directory = true };
            length--;
        }
        memmove(entry->name, name, length);
        entry->name[length] = '\0';
    }
    return NULL;
}

const char *s3_parse_listing(const char *xml, size_t size, const char *prefix,
                             struct ufs_result *result)
{
    struct listing_reader listing = { .reader.element = listing_element, .result = result };
    read_xml(&listing.reader, xml, size);
    free(listing.key);
    if (listing.reader.flaw || !listing.is_listing)
        return listing.reader.flaw ? listing.reader.flaw : "it is not a listing";
    if (listing.truncated && !result->cursor)
        return "it says that there is more but gives no token";
    if (!listing.truncated) {
        free(result->cursor);
        result->cursor = NULL;
    }
    return keys_to_names(result, prefix, listing.url_encoded);
}
