/* daemon/frontends/s3/delete.c: DeleteObject and DeleteObjects. Files go first, many at once. Then
 * the directories that were named, and those that were left empty, go from the deepest up. */
#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/s3/conditions.h"
#include "daemon/frontends/s3/documents.h"
#include "daemon/frontends/s3/markers.h"
#include "daemon/frontends/s3/operations.h"
#include "ufs/http/date.h"

enum { AT_ONCE = 64 };

struct target {
    struct gateway_request *request;
    struct mount *mount; /* held; NULL if the key was refused at once */
    char *key;           /* in the mount; later that of the directory to be removed */
    const struct delete_item *item;
    bool is_directory; /* and it is the one that the request names */
    enum s3_code code;
    char *why;
};

struct deletion {
    struct delete_list list;
    struct target *targets;
    struct target **directories; /* sorted, and taken from the end */
    size_t started, running, directory_count;
    bool is_batch, is_advancing, are_sorted;
};

static struct deletion *deletion_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

static void clear_deletion(void *operation)
{
    struct deletion *deletion = operation;
    for (size_t i = 0; deletion->targets && i < deletion->list.count; i++) {
        if (deletion->targets[i].mount)
            mount_release(deletion->targets[i].mount);
        free(deletion->targets[i].key);
        free(deletion->targets[i].why);
    }
    free(deletion->targets);
    free(deletion->directories);
    delete_list_free(&deletion->list);
}

static void reply(struct gateway_request *request)
{
    const struct deletion *deletion = deletion_of(request);
    const struct target *target = deletion->targets;
    if (!deletion->is_batch && target->code) {
        s3_fail(request, target->code, "%s", target->why);
        return;
    }
    if (!deletion->is_batch) {
        gateway_reply(request, 204, NULL, NULL);
        return;
    }
    struct xml_writer xml = { 0 };
    xml_begin(&xml, "DeleteResult");
    for (size_t i = 0; i < deletion->list.count; i++, target++) {
        if (!target->code && deletion->list.is_quiet)
            continue;
        xml_open(&xml, target->code ? "Error" : "Deleted");
        xml_put(&xml, "Key", deletion->list.items[i].key);
        xml_put(&xml, "VersionId", deletion->list.items[i].version);
        xml_put(&xml, "Code", target->code ? s3_code_name(target->code) : NULL);
        xml_put(&xml, "Message", target->why);
        xml_close(&xml, target->code ? "Error" : "Deleted");
    }
    s3_reply_xml(request, &xml, "DeleteResult");
}

static void advance(struct gateway_request *request);

static void refuse(struct target *target, const struct s3_error *error)
{
    target->code = error->code;
    target->why = xstrdup(error->why.text);
}

static struct vfs_call call_for(struct target *target,
                                void (*done)(void *target, const struct vfs_result *result))
{
    mount_note_use(target->mount);
    return (struct vfs_call){ target->request->caller, target->request->job, done,
                              .context = target };
}

/* S3 reports success for a key that is not there. */
static void finish(void *context, const struct vfs_result *result)
{
    struct target *target = context;
    int err = result->error;
    if (err < 0 && err != -ENOENT && err != -ENOTDIR && err != -EISDIR && err != -ENOTEMPTY) {
        struct s3_error error;
        s3_error_of_write(&error, err, result->why);
        refuse(target, &error);
    }
    deletion_of(target->request)->running--;
    advance(target->request);
}

static void end_quietly(struct target *target)
{
    finish(target, &(struct vfs_result){ .why = "" });
}

/* Returns false if the directory above is one that stays. */
static bool move_to_parent(struct target *target)
{
    size_t length = path_parent_length(target->key, strlen(target->key));
    target->key[length] = '\0';
    target->is_directory = false;
    return length > 0 && !marker_exists(target->mount, target->key, length);
}

static void after_unlink(void *context, const struct vfs_result *result)
{
    struct target *target = context;
    struct deletion *deletion = deletion_of(target->request);
    if (result->error == 0 && move_to_parent(target))
        APPEND(deletion->directories, deletion->directory_count) = target;
    finish(target, result);
}

static void unlink_file(struct target *target)
{
    struct vfs_call call = call_for(target, after_unlink);
    vfs_unlink_object(mount_vfs(target->mount), &call, target->key);
}

static bool meets_conditions(const struct delete_item *item, const struct etags *etags,
                             const struct stat *st)
{
    const char *digits = item->size;
    uint64_t size;
    return (!item->etag || etag_matches(item->etag, etags)) &&
           (!digits ||
            (text_take_number(&digits, &size) && !*digits && size == (uint64_t)st->st_size)) &&
           (!item->modified || http_parse_date(item->modified) == st->st_mtime);
}

static void after_lookup(void *context, const struct vfs_result *result)
{
    struct target *target = context;
    struct etags etags;
    if (result->error < 0) {
        finish(target, result);
        return;
    }
    etags_of(target->mount, target->key, &result->attr, &result->facts, ETAG_COMPARED, &etags);
    if (meets_conditions(target->item, &etags, &result->st)) {
        unlink_file(target);
        return;
    }
    refuse(target, &(struct s3_error){ S3_PreconditionFailed,
                                       { "the object has another ETag, size or time" } });
    end_quietly(target);
}

static void start_file(struct target *target)
{
    struct vfs_call call = call_for(target, after_lookup);
    if (target->item->etag || target->item->size || target->item->modified)
        vfs_lookup(mount_vfs(target->mount), &call, target->key);
    else
        unlink_file(target);
}

static void start_directory(struct target *target);

static void after_rmdir(void *context, const struct vfs_result *result)
{
    struct target *target = context;
    if (result->error < 0 && result->error != -ENOENT)
        finish(target, target->is_directory ? result : &(struct vfs_result){ .why = "" });
    else if (move_to_parent(target))
        start_directory(target);
    else
        end_quietly(target);
}

static void after_listing(void *context, const struct vfs_result *result)
{
    struct target *target = context;
    struct vfs_call call = call_for(target, after_rmdir);
    if (result->error < 0)
        after_rmdir(target, result);
    else if (result->size > 0)
        end_quietly(target);
    else
        vfs_rmdir(mount_vfs(target->mount), &call, target->key);
}

/* Most are not empty, and a listing that the index has says so with no request. */
static void start_directory(struct target *target)
{
    struct vfs_call call = call_for(target, after_listing);
    vfs_list(mount_vfs(target->mount), &call, target->key, "", 1, false);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp((*(struct target *const *)a)->key, (*(struct target *const *)b)->key);
}

static void start_next(struct deletion *deletion)
{
    struct target *target = &deletion->targets[deletion->started++];
    if (target->code || !*target->key)
        return;
    if (target->is_directory) {
        marker_note(target->mount, target->key, false);
        APPEND(deletion->directories, deletion->directory_count) = target;
        return;
    }
    deletion->running++;
    start_file(target);
}

/* Calls may end before they return, so only the outermost of these does anything. */
static void advance(struct gateway_request *request)
{
    struct deletion *deletion = deletion_of(request);
    if (deletion->is_advancing)
        return;
    deletion->is_advancing = true;
    while (deletion->started < deletion->list.count && deletion->running < AT_ONCE)
        start_next(deletion);
    if (deletion->running == 0 && !deletion->are_sorted && deletion->directories) {
        qsort(deletion->directories, deletion->directory_count, sizeof(struct target *),
              compare_keys);
        deletion->are_sorted = true;
    }
    while (deletion->running == 0 && deletion->directories && deletion->directory_count > 0) {
        deletion->running++;
        start_directory(deletion->directories[--deletion->directory_count]);
    }
    deletion->is_advancing = false;
    if (deletion->running == 0)
        reply(request);
}

static void find_target(struct gateway_request *request, const struct delete_item *item,
                        struct target *target)
{
    struct s3_object object;
    struct s3_error error;
    target->request = request;
    if (item->version && *item->version && strcmp(item->version, "null") != 0) {
        refuse(target,
               &(struct s3_error){ S3_NoSuchVersion, { "only the latest version is here" } });
    } else if (!bucket_find_object(request, s3_of(request)->bucket, item->key, &object, &error) ||
               !bucket_check_writable(request, object.mount, &error)) {
        refuse(target, &error);
    } else {
        mount_hold(target->mount = object.mount);
        target->key = xstrdup(object.key);
        target->is_directory = object.is_directory;
        target->item = item;
    }
}

static void start(struct gateway_request *request)
{
    struct deletion *deletion = deletion_of(request);
    deletion->targets = xzalloc(deletion->list.count * sizeof *deletion->targets);
    for (size_t i = 0; i < deletion->list.count; i++)
        find_target(request, &deletion->list.items[i], &deletion->targets[i]);
    advance(request);
}

void s3_delete_object(struct gateway_request *request)
{
    struct deletion *deletion = s3_begin(request, sizeof *deletion, clear_deletion);
    APPEND(deletion->list.items, deletion->list.count) = (struct delete_item){
        xstrdup(s3_of(request)->key),
        .etag = xstrdup_or_null(gateway_header(request, "If-Match")),
        .size = xstrdup_or_null(gateway_header(request, "x-amz-if-match-size")),
        .modified = xstrdup_or_null(gateway_header(request, "x-amz-if-match-last-modified-time")),
    };
    start(request);
}

static void with_list(struct gateway_request *request, const struct vfs_result *body)
{
    if (!delete_list_parse(body->data, body->size, &deletion_of(request)->list,
                           &s3_of(request)->error)) {
        s3_reply_error(request);
        return;
    }
    s3_keep_client(request);
    start(request);
}

void s3_delete_objects(struct gateway_request *request)
{
    struct deletion *deletion = s3_begin(request, sizeof *deletion, clear_deletion);
    deletion->is_batch = true;
    s3_receive_document(request, PAYLOAD_DOCUMENT, DELETE_XML_MAX, with_list);
}
