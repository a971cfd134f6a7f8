#include "ufs/backends/gs/replies.h"

#include "base/alloc.h"
#include "ufs/backends/cloud/entries.h"
#include "ufs/core/stored.h"
#include "ufs/http/date.h"
#include "ufs/http/json.h"
#include "ufs/http/object.h"

static const char *take_attr(const json_t *object, struct ufs_attr *attr)
{
    *attr = (struct ufs_attr){ 0 };
    const json_t *generation = json_object_get(object, "generation");
    if (json_is_integer(generation))
        snprintf(attr->tag, sizeof attr->tag, "%lld", json_integer_value(generation));
    else if (!http_take_tag(json_string_value(generation), attr))
        return "an object in it has no generation";
    /* `updated` also moves with the metadata, while the generation stays. */
    attr->mtime_ns =
        iso_parse_mtime(string_in(object, "timeCreated") ?: string_in(object, "updated"));
    if (!read_number_in(object, "size", &attr->size))
        return "an object in it has no size";
    struct stored_keys keys = { 0 };
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(object, "metadata"), name, value)
        stored_take(&keys, name, json_string_value(value));
    stored_apply(&keys, attr);
    return NULL;
}

static const char *take_token(const json_t *root, const char *name, struct ufs_result *result)
{
    const json_t *value = json_object_get(root, name);
    const char *token = json_string_value(value);
    if (token ? strlen(token) >= UFS_CURSOR_MAX : value && !json_is_null(value))
        return "its token is too long, or is no text";
    result->cursor = token && *token ? xstrdup(token) : NULL;
    return NULL;
}

static bool is_list(const json_t *value)
{
    return !value || json_is_null(value) || json_is_array(value);
}

/* An empty page has only its kind. Mistaking any other JSON for one would hide files. */
static const char *take_listing(const json_t *root, const char *prefix, struct ufs_result *result)
{
    const json_t *items = json_object_get(root, "items"), *item;
    const json_t *prefixes = json_object_get(root, "prefixes");
    bool is_listing = items || prefixes || json_object_get(root, "nextPageToken") ||
                      text_same(string_in(root, "kind"), "storage#objects") ||
                      (json_is_object(root) && json_object_size(root) == 0);
    if (!is_listing || !is_list(items) || !is_list(prefixes))
        return "it is not a listing";
    const char *flaw;
    size_t i;
    json_array_foreach(items, i, item) {
        struct ufs_attr attr;
        const char *key = string_in(item, "name");
        if (!key)
            return "an object in it has no name";
        if ((flaw = take_attr(item, &attr)) || (flaw = cloud_add_entry(result, prefix, key, &attr)))
            return flaw;
    }
    json_array_foreach(prefixes, i, item) {
        const char *key = json_string_value(item);
        if (!key)
            return "a prefix in it is no text";
        if (strcmp(key, prefix) != 0 &&
            (flaw = cloud_add_entry(result, prefix, key,
                                    &(struct ufs_attr){ .kind = ENTRY_DIRECTORY })))
            return flaw;
    }
    return take_token(root, "nextPageToken", result);
}

const char *gs_parse_listing(const char *json, size_t size, const char *prefix,
                             struct ufs_result *result)
{
    json_auto_t *root = parse_json(json, size);
    return root ? take_listing(root, prefix, result) : "it is not JSON";
}

static const char *take_object(const json_t *object, struct ufs_result *result)
{
    result->id = http_parse_id(string_in(json_object_get(object, "metadata"), GS_ID_NAME));
    checksum_parse_crc(CHECKSUM_CRC32C, string_in(object, "crc32c"), &result->crc);
    return take_attr(object, &result->attr);
}

const char *gs_parse_object(const char *json, size_t size, struct ufs_result *result)
{
    json_auto_t *root = parse_json(json, size);
    return root ? take_object(root, result) : "it is not JSON";
}

const char *gs_parse_rewrite(const char *json, size_t size, struct ufs_result *result)
{
    json_auto_t *root = parse_json(json, size);
    const char *flaw;
    if (json_is_true(json_object_get(root, "done")))
        flaw = take_object(json_object_get(root, "resource"), result);
    else if (!(flaw = take_token(root, "rewriteToken", result)) && !result->cursor)
        flaw = "it has neither the object nor a token to go on with";
    return flaw;
}

void gs_parse_error(const char *json, size_t size, struct gs_error *error)
{
    json_auto_t *root = parse_json(json, size);
    const json_t *whole = json_object_get(root, "error");
    const json_t *first = json_array_get(json_object_get(whole, "errors"), 0);
    snprintf(error->reason, sizeof error->reason, "%s", string_in(first, "reason") ?: "");
    if (root || size == 0 || json[0] == '<')
        snprintf(error->message, sizeof error->message, "%s", string_in(whole, "message") ?: "");
    else
        snprintf(error->message, sizeof error->message, "%.*s",
                 (int)MIN(size, sizeof error->message), json);
}
