/* daemon/frontends/s3/list.c: ListObjects in both versions, and ListObjectVersions. A directory is
 * a common prefix, and if it is empty or has a marker, an object whose key ends in a slash. */
#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/s3/etag.h"
#include "daemon/frontends/s3/key_walk.h"
#include "daemon/frontends/s3/markers.h"
#include "daemon/frontends/s3/operations.h"
#include "ufs/http/url.h"

#define PAST_ALL "\xff" /* no key that is shown has this byte, which is not UTF-8 */

enum list_kind { LIST_V1, LIST_V2, LIST_VERSIONS };

struct list {
    enum list_kind kind;
    struct place place;
    const char *prefix, *delimiter;
    bool shows_owners, is_continued;
    uint64_t room, count; /* for entries; the count is of those on the page */
    struct xml_writer xml, prefixes;
    char *last; /* the page's last key or common prefix */

    struct key_walk *walk;
    struct walk_step step;
    size_t names_asked;
    char *base; /* the directory that a link in the prefix leads to; or NULL */
    bool is_waiting, is_running, is_over, is_truncated;
};

static struct list *list_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

static void clear_list(void *operation)
{
    struct list *list = operation;
    key_walk_free(list->walk);
    free(list->xml.text.data);
    free(list->prefixes.text.data);
    free(list->last);
    free(list->base);
}

static const char *root_of(const struct list *list)
{
    return list->kind == LIST_VERSIONS ? "ListVersionsResult" : "ListBucketResult";
}

/* A marker within a common prefix stands for all of it. */
static void start_walk(struct list *list, const char *marker)
{
    size_t skipped = list->place.prefix_length, length = 0;
    if (text_after(marker, list->prefix))
        length = s3_common_prefix(marker, strlen(list->prefix), list->delimiter);
    char *after = length ? xformat("%.*s" PAST_ALL, (int)length, marker) : xstrdup(marker);
    int order = strncmp(after, list->prefix, skipped);
    key_walk_free(list->walk);
    list->walk = key_walk_new(list->prefix + skipped, order == 0 ? after + skipped : "");
    list->is_over |= order > 0;
    free(after);
}

/* Returns false if the page is full. */
static bool take_room(struct list *list, const char *key, size_t length)
{
    if (list->count == list->room) {
        list->is_over = list->is_truncated = true;
        return false;
    }
    list->count++;
    free(list->last);
    list->last = xstrndup(key, length);
    return true;
}

static void put_object(struct list *list, const struct walk_entry *entry, bool is_directory)
{
    struct xml_writer *xml = &list->xml;
    const char *element = list->kind == LIST_VERSIONS ? "Version" : "Contents";
    struct etags etags;
    if (!is_directory)
        etags_of(list->place.mount, list->last + list->place.prefix_length, &entry->attr,
                 &entry->facts, ETAG_SHOWN, &etags);
    xml_open(xml, element);
    xml_put_key(xml, "Key", list->last);
    if (list->kind == LIST_VERSIONS)
        xml_put_markup(xml, "<VersionId>null</VersionId><IsLatest>true</IsLatest>");
    xml_put_time(xml, "LastModified", entry->modified);
    xml_put_etag(xml, is_directory ? EMPTY_ETAG : etags.shown);
    xml_put_number(xml, "Size", is_directory ? 0 : entry->size);
    xml_put_markup(xml, "<StorageClass>STANDARD</StorageClass>");
    if (list->shows_owners)
        xml_put_user(xml, "Owner", entry->uid);
    xml_close(xml, element);
}

static void put_prefix(struct list *list)
{
    xml_open(&list->prefixes, "CommonPrefixes");
    xml_put_key(&list->prefixes, "Prefix", list->last);
    xml_close(&list->prefixes, "CommonPrefixes");
}

/* No request could name a key that is too long or not UTF-8, so such a key is left out. */
static void show(struct list *list, const struct walk_entry *entry)
{
    const struct walk_step *step = &list->step;
    if (step->event == WALK_INSIDE && !step->is_empty &&
        !marker_exists(list->place.mount, step->key, strlen(step->key) - 1))
        return;
    char buffer[S3_KEY_MAX + 1];
    struct text key = TEXT_ON(buffer);
    text_add_bytes(&key, list->prefix, list->place.prefix_length);
    text_add(&key, step->key);
    bool is_shown = !key.overflow && text_is_utf8(buffer);
    size_t common = is_shown ? s3_common_prefix(buffer, strlen(list->prefix), list->delimiter) : 0;
    if (step->event == WALK_DIRECTORY && (!is_shown || common))
        key_walk_skip(list->walk);
    if (!is_shown || (step->event == WALK_DIRECTORY && (!common || step->is_resumed)) ||
        !take_room(list, buffer, common ?: key.length))
        return;
    if (!common) {
        put_object(list, entry, step->event == WALK_INSIDE);
        return;
    }
    put_prefix(list);
    if (strcmp(list->delimiter, "/") != 0) {
        list->is_continued = true;
        start_walk(list, list->last);
    }
}

static void reply(struct gateway_request *request)
{
    struct list *list = list_of(request);
    struct xml_writer *xml = &list->xml;
    if (s3_of(request)->error.code) {
        s3_reply_error(request);
        return;
    }
    xml_put_markup(xml, list->prefixes.text.data ?: "");
    xml_put(xml, "IsTruncated", list->is_truncated ? "true" : "false");
    if (list->kind == LIST_V2)
        xml_put_number(xml, "KeyCount", list->count);
    if (list->is_truncated && list->kind == LIST_V2) {
        char *token = http_encoded(list->last, "");
        xml_put(xml, "NextContinuationToken", token);
        free(token);
    } else if (list->is_truncated) {
        xml_put_key(xml, list->kind == LIST_V1 ? "NextMarker" : "NextKeyMarker", list->last);
        xml_put(xml, "NextVersionIdMarker", list->kind == LIST_VERSIONS ? "null" : NULL);
    }
    s3_reply_xml(request, xml, root_of(list));
}

static void run(struct gateway_request *request);

/* What is gone, or is not for this caller to see, is left out. Any other error fails the page. */
static void go_on(struct gateway_request *request, const struct vfs_result *result)
{
    struct list *list = list_of(request);
    int err = result->error;
    bool is_top = list->step.event == WALK_NEEDS_NAMES &&
                  strlen(list->step.key) <= strlen(list->prefix + list->place.prefix_length);
    bool is_absent = err == -ENOENT || err == -ENOTDIR || err == -ELOOP;
    if (err < 0 && !is_absent && (is_top || (err != -EXDEV && (err != -EACCES || *result->why)))) {
        s3_error_of_read(&s3_of(request)->error, err, result->why);
        list->is_over = true;
    } else if (err < 0 && list->step.event == WALK_NEEDS_NAMES) {
        key_walk_skip(list->walk);
    }
    list->is_waiting = false;
    if (!list->is_running)
        run(request);
}

/* The step's key as the VFS knows it. The caller frees it. */
static char *key_in_mount(const struct list *list)
{
    const char *key = list->step.key;
    const char *prefix = list->prefix + list->place.prefix_length, *slash = strrchr(prefix, '/');
    char *whole = list->base ? http_join(list->base, key + (slash + 1 - prefix)) : xstrdup(key);
    size_t length = strlen(whole);
    if (length > 0 && whole[length - 1] == '/')
        whole[length - 1] = '\0';
    return whole;
}

static void after_resolving_prefix(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error == 0)
        list_of(request)->base = xstrdup(result->key);
    go_on(request, result);
}

static void after_listing(struct gateway_request *request, const struct vfs_result *result)
{
    struct list *list = list_of(request);
    if (result->error == -ENOTDIR && !list->base && *list->step.key &&
        text_after(list->prefix + list->place.prefix_length, list->step.key)) {
        char *key = key_in_mount(list);
        vfs_resolve(s3_of(request)->vfs, GATEWAY_CALL(request, after_resolving_prefix), key, true);
        free(key);
        return;
    }
    if (result->error == 0)
        key_walk_supply(list->walk, result->items, result->size, result->size < list->names_asked);
    go_on(request, result);
}

static void after_finding_target(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error == 0 && S_ISREG(result->st.st_mode)) {
        struct walk_entry entry = walk_entry_of(&result->st, &result->attr, &result->facts);
        show(list_of(request), &entry);
    }
    go_on(request, result);
}

static void after_resolving_link(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        go_on(request, result);
    else
        vfs_lookup(s3_of(request)->vfs, GATEWAY_CALL(request, after_finding_target), result->key);
}

/* A later page goes on in the listings that the first one checked against the source. */
static void call_vfs(struct gateway_request *request)
{
    struct list *list = list_of(request);
    const struct walk_step *step = &list->step;
    char *key = key_in_mount(list);
    list->is_waiting = true;
    list->names_asked = step->is_probe ? 1 : list->room - list->count + 1;
    if (step->event == WALK_NEEDS_NAMES)
        vfs_list(s3_of(request)->vfs, GATEWAY_CALL(request, after_listing), key, step->after,
                 list->names_asked, step->is_first && !(step->is_resumed && list->is_continued));
    else
        vfs_resolve(s3_of(request)->vfs, GATEWAY_CALL(request, after_resolving_link), key, true);
    free(key);
}

/* Most calls end before they return, so this is a loop and not a chain of callbacks. */
static void run(struct gateway_request *request)
{
    struct list *list = list_of(request);
    list->is_running = true;
    while (!list->is_over && !list->is_waiting) {
        list->step = key_walk_next(list->walk);
        if (list->step.event == WALK_END)
            list->is_over = true;
        else if (list->step.event == WALK_NEEDS_NAMES ||
                 (list->step.event == WALK_FILE && S_ISLNK(list->step.entry->mode)))
            call_vfs(request);
        else
            show(list, list->step.entry);
    }
    list->is_running = false;
    if (!list->is_waiting)
        reply(request);
}

/* Returns the key after which the page starts, for the caller to free. */
static char *read_marker(struct gateway_request *request, struct list *list)
{
    static const struct gateway_field markers[] = {
        [LIST_V1] = { "marker", "Marker" },
        [LIST_V2] = { "start-after", "StartAfter" },
        [LIST_VERSIONS] = { "key-marker", "KeyMarker" },
    };
    const char *marker = gateway_parameter(request, markers[list->kind].name);
    const char *token =
        list->kind == LIST_V2 ? gateway_parameter(request, "continuation-token") : NULL;
    xml_put_key(&list->xml, markers[list->kind].value, marker ?: list->kind == LIST_V2 ? NULL : "");
    xml_put(&list->xml, "ContinuationToken", token);
    list->is_continued = list->kind != LIST_V2 || (token && *token);
    if (!token || !*token)
        return xstrdup(marker ?: "");
    char *decoded = xstrdup(token);
    http_decode(decoded, false);
    return decoded;
}

static bool may_have_keys(const char *prefix)
{
    const char *slash = strrchr(prefix, '/');
    return strlen(prefix) <= S3_KEY_MAX &&
           (!slash || (slash > prefix && path_is_key(prefix, (size_t)(slash - prefix))));
}

static void begin(struct gateway_request *request, enum list_kind kind)
{
    struct s3_request *s3 = s3_of(request);
    struct list *list = s3_begin(request, sizeof *list, clear_list);
    uint64_t most = S3_PAGE_MAX;
    list->kind = kind;
    list->prefix = gateway_parameter(request, "prefix") ?: "";
    list->delimiter = gateway_parameter(request, "delimiter") ?: "";
    list->shows_owners =
        kind != LIST_V2 || text_same(gateway_parameter(request, "fetch-owner"), "true");
    if (!s3_number(request, "max-keys", &most) ||
        !bucket_route(request, s3->bucket, list->prefix, &list->place, &s3->error) ||
        !s3_begin_listing(request, &list->xml, root_of(list))) {
        s3_reply_error(request);
        return;
    }
    s3->vfs = gateway_hold(request, list->place.mount);
    list->prefixes.encodes_keys = list->xml.encodes_keys;
    list->room = MIN(most, S3_PAGE_MAX);
    list->is_over = most == 0 || !may_have_keys(list->prefix + list->place.prefix_length);
    xml_put(&list->xml, "Name", s3->bucket);
    xml_put_number(&list->xml, "MaxKeys", most);
    char *marker = read_marker(request, list);
    start_walk(list, marker);
    free(marker);
    run(request);
}

void s3_list_objects(struct gateway_request *request)
{
    begin(request, text_same(gateway_parameter(request, "list-type"), "2") ? LIST_V2 : LIST_V1);
}

void s3_list_versions(struct gateway_request *request)
{
    begin(request, LIST_VERSIONS);
}
