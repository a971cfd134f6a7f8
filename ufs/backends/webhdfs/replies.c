#include "ufs/backends/webhdfs/replies.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "ufs/core/backend.h"
#include "ufs/http/json.h"

void hdfs_parse_exception(const char *json, size_t size, struct hdfs_exception *exception)
{
    json_auto_t *reply = parse_json(json, size);
    json_t *remote = json_object_get(reply, "RemoteException");
    const char *name = string_in(remote, "exception");
    const char *message = string_in(remote, "message");
    message = message ? message : "";
    snprintf(exception->name, sizeof exception->name, "%s", name ? name : "");
    snprintf(exception->message, sizeof exception->message, "%.*s", /* a stack trace may follow */
             (int)MIN(strcspn(message, "\n"), sizeof exception->message - 1), message);
}

/* A standby that is shown a token wraps its refusal in another exception. */
bool hdfs_is_standby(const struct hdfs_exception *exception)
{
    return text_same(exception->name, "StandbyException") ||
           strstr(exception->message, "StandbyException");
}

static const char *take_status(json_t *status, struct ufs_attr *attr)
{
    const char *type;
    json_int_t length, modified, id = 0;
    if (json_unpack(status, "{s:s, s:I, s:I, s?I}", "type", &type, "length", &length,
                    "modificationTime", &modified, "fileId", &id) < 0 ||
        length < 0)
        return "a FileStatus in it lacks a type, a length or a time";
    *attr = (struct ufs_attr){ .mtime_ns = attr_time(modified / 1000),
                               .kind = attr_kind(strcmp(type, "DIRECTORY") == 0) };
    if (attr->kind == ENTRY_DIRECTORY)
        return NULL;
    attr->size = (uint64_t)length;
    snprintf(attr->tag, sizeof attr->tag, "%lld-%lld-%lld", id, modified, length);
    return NULL;
}

const char *hdfs_parse_status(const char *json, size_t size, struct ufs_attr *attr)
{
    json_auto_t *reply = parse_json(json, size);
    json_t *status = json_object_get(reply, "FileStatus");
    return status ? take_status(status, attr) : "it is not a FileStatus";
}

bool hdfs_size_of_tag(const char *tag, uint64_t *size)
{
    const char *last = strrchr(tag, '-');
    return last && (last++, text_take_number(&last, size)) && !*last;
}

bool hdfs_has_mode(const char *json, size_t size, mode_t mode)
{
    json_auto_t *reply = parse_json(json, size);
    const char *octal = string_in(json_object_get(reply, "FileStatus"), "permission");
    return octal && (strtoul(octal, NULL, 8) & 0777) == (mode & 0777);
}

bool hdfs_has_flag(const char *json, size_t size, const char *flag)
{
    json_auto_t *reply = parse_json(json, size);
    return json_is_true(json_object_get(json_object_get(reply, "FileStatus"), flag));
}

struct hdfs_grown_tag hdfs_grown_tag(const char *tag, uint64_t size)
{
    struct hdfs_grown_tag grown;
    snprintf(grown.text, sizeof grown.text, "%.*s-*-%" PRIu64, (int)strcspn(tag, "-"), tag, size);
    return grown;
}

/* A symbolic link has no length of its own, so it would look like an empty file. */
static bool is_shown(json_t *status, const char *name)
{
    return !text_after(name, HDFS_STAGING) && !text_same(string_in(status, "type"), "SYMLINK");
}

static const char *take_page(json_t *page, bool has_more, const char *after,
                             struct ufs_result *result)
{
    json_t *statuses = json_object_get(json_object_get(page, "FileStatuses"), "FileStatus");
    if (!json_is_array(statuses))
        return "it is not a list of FileStatus";
    const char *name = NULL;
    for (size_t i = 0; i < json_array_size(statuses); i++) {
        json_t *status = json_array_get(statuses, i);
        struct ufs_attr attr;
        name = string_in(status, "pathSuffix");
        const char *flaw = take_status(status, &attr);
        if (flaw || !name || strlen(name) >= UFS_CURSOR_MAX)
            return flaw ? flaw : "a name in it is missing or too long";
        if (!*name)
            return NULL;
        if (is_shown(status, name))
            ufs_result_add_entry(result, name, strlen(name), &attr);
    }
    result->attr.kind = ENTRY_DIRECTORY;
    if (has_more)
        result->cursor = name ? xstrdup(name) : xformat("/%s", after ? after : "");
    return NULL;
}

const char *hdfs_parse_listing(const char *json, size_t size, const char *after,
                               struct ufs_result *result)
{
    json_auto_t *reply = parse_json(json, size);
    json_t *batch = json_object_get(reply, "DirectoryListing");
    json_t *remaining = json_object_get(batch, "remainingEntries");
    return !batch ? take_page(reply, false, after, result)
           : !json_is_integer(remaining)
               ? "it does not say whether more names follow"
               : take_page(json_object_get(batch, "partialListing"),
                           json_integer_value(remaining) > 0, after, result);
}

bool hdfs_returned_false(const char *json, size_t size)
{
    json_auto_t *reply = parse_json(json, size);
    return json_is_false(json_object_get(reply, "boolean"));
}

/* The quotes tell HDFS that the value is text. */
char *hdfs_make_id_xattr(uint64_t id, const char *tag)
{
    return xformat("\"%016" PRIx64 ":%s\"", id, tag);
}

uint64_t hdfs_parse_id_xattr(const char *json, size_t size, const char *tag)
{
    json_auto_t *reply = parse_json(json, size);
    json_t *first = json_array_get(json_object_get(reply, "XAttrs"), 0);
    const char *value = string_in(first, "value");
    const char *digits = value ? text_after(value, "\"") : NULL;
    uint64_t id = 0;
    char *wanted = digits && text_take_hex(&digits, &id) ? hdfs_make_id_xattr(id, tag) : NULL;
    id = wanted && strcmp(wanted, value) == 0 ? id : 0;
    free(wanted);
    return id;
}

void hdfs_parse_xattr(const char *json, size_t size, struct text *text)
{
    json_auto_t *reply = parse_json(json, size);
    const char *value = string_in(json_array_get(json_object_get(reply, "XAttrs"), 0), "value");
    if (value && (value = text_after(value, "\"")))
        text_add_bytes(text, value, strcspn(value, "\""));
}
