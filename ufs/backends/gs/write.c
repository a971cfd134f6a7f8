#include "ufs/backends/gs/write.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/backends/cloud/read.h"
#include "ufs/backends/gs/origin.h"
#include "ufs/backends/gs/replies.h"
#include "ufs/http/json.h"
#include "ufs/spill.h"

enum { COMPOSE_MAX = 32, SESSION_DIGITS = 16, DELETES_AT_ONCE = 32, DELETE_ROUNDS_MAX = 200 };

#define PART_SIZE (16 * MiB)
#define APPEND_MIN (256 * KiB)
#define REWRITE_STEP "268435456" /* so that each reply comes well within a timeout */

struct ufs_write_traits gs_write_traits(void *state)
{
    const struct cloud *cloud = state;
    /* The parts would have the object's class, and a colder one bills each for a month or more. */
    bool is_cold = cloud->storage_class && strcmp(cloud->storage_class, "STANDARD") != 0;
    return (struct ufs_write_traits){ .part_size = is_cold ? 0 : PART_SIZE,
                                      .parts_max = (COMPOSE_MAX - 1) * COMPOSE_MAX,
                                      .object_max = 5120 * GiB,
                                      .append = APPEND_BY_JOINING,
                                      .append_min = APPEND_MIN,
                                      .checksum = CHECKSUM_CRC32C,
                                      .append_checksum = CHECKSUM_CRC32C,
                                      .tests_conditions = true,
                                      .parts_outlive_commit = true,
                                      .sets_attributes = true };
}

static struct path_text part_key(const struct http_op *op, unsigned number)
{
    return format_path("%s" UFS_PART_START "%s-%u", cloud_of(op)->prefix, op->write->session,
                       number);
}

static void add_condition(struct http_op *op, const char *expected)
{
    http_op_add_parameter(op, "ifGenerationMatch",
                          expected && !*expected ? "0" : gs_generation(expected));
}

/* It frees the document. */
static void post_json(struct http_op *op, json_t *document)
{
    op->http.method = "POST";
    http_set_body(&op->http, "application/json", json_dumps(document, JSON_COMPACT));
    json_decref(document);
}

/* Only a multipart body can carry the metadata together with the bytes. */
static void build_upload(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    bool has_bytes = write->step != WRITE_MAKE_DIRECTORY;
    struct path_text key = write->step == WRITE_PART
                               ? part_key(op, write->part)
                               : format_path("%s%s", op->key, has_bytes ? "" : "/");
    gs_address(op, "/upload", NULL);
    http_op_add_parameter(op, "uploadType", "multipart");
    http_op_add_parameter(op, "name", key.text);
    http_op_add_parameter(op, "kmsKeyName", cloud_of(op)->kms_key);
    add_condition(op, has_bytes || write->sets_attributes ? write->expected : "");

    json_auto_t *object =
        gs_describe(op, write->step == WRITE_PUT || (!has_bytes && write->sets_attributes));
    json_object_set_new(object, "name", json_string(key.text));
    if (has_bytes && write->checksum.kind == CHECKSUM_CRC32C)
        json_object_set_new(object, "crc32c", json_string(write->checksum.base64));
    char *json = json_dumps(object, JSON_COMPACT), boundary[2 * SESSION_DIGITS + 1];
    snprintf(boundary, sizeof boundary, "%016" PRIx64 "%016" PRIx64, random_id(), random_id());
    char *before = xformat("--%s\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n%s\r\n"
                           "--%s\r\nContent-Type: %s\r\n\r\n",
                           boundary, json, boundary, string_in(object, "contentType"));
    char *framing = xformat("%s\r\n--%s--\r\n", before, boundary);
    op->http.method = "POST";
    op->http.payload = (struct http_payload){ .data = framing,
                                              .size = strlen(framing),
                                              .file_at = strlen(before),
                                              .fd = write->fd,
                                              .offset = write->offset,
                                              .length = has_bytes ? write->size : 0 };
    http_add_header(&op->http, "Content-Type: multipart/related; boundary=%s", boundary);
    free(before);
    free(json);
}

static const struct http_step *handle_object(struct http_op *op)
{
    if (op->http.status == 412 && op->write->expected)
        return http_op_answer(op, -EEXIST);
    if (!op->succeeded)
        return http_op_refused(op);
    return http_op_unusable(op, gs_parse_object(op->http.body, op->http.size, op->result));
}

/* If there are more parts than one request takes, they are first composed in groups, whose numbers
 * follow those of the parts. op->index counts the finished groups. In an append, the object itself
 * is a source of the last request. */
static unsigned groups_of(const struct ufs_write *write)
{
    unsigned sources = write->part_count + (write->kept > 0);
    return sources > COMPOSE_MAX ? DIV_UP(write->part_count, COMPOSE_MAX) : 0;
}

static void build_compose(struct http_op *op)
{
    unsigned parts = op->write->part_count, groups = groups_of(op->write);
    bool is_last = op->index == groups;
    unsigned first = groups && is_last ? parts : op->index * COMPOSE_MAX;
    unsigned end = is_last ? parts + groups : MIN(first + COMPOSE_MAX, parts);
    gs_address(op, "", is_last ? op->key : part_key(op, parts + op->index).text);
    text_add(&op->target, "/compose");
    http_op_add_parameter(op, "kmsKeyName", cloud_of(op)->kms_key);
    add_condition(op, is_last ? op->write->expected : NULL);

    json_t *sources = json_array();
    bool appends = is_last && op->write->kept;
    if (appends)
        json_array_append_new(sources, json_pack("{ssss}", "name", op->key, "generation",
                                                 gs_generation(op->write->expected)));
    for (unsigned number = first; number < end; number++)
        json_array_append_new(sources, json_pack("{ss}", "name", part_key(op, number).text));
    /* Parts that are deleted in any other way are billed for as long as soft delete keeps them. But
     * the option covers every source, so it must be off if the object is one of them. */
    post_json(op, json_pack("{sososb}", "sourceObjects", sources, "destination",
                            gs_describe(op, is_last), "deleteSourceObjects", !appends));
}

/* If a group's parts are gone, an earlier try has made it. If not, the last request will fail. */
static const struct http_step *handle_compose(struct http_op *op)
{
    bool is_last = op->index++ == groups_of(op->write);
    if (gs_is_missing(op))
        return is_last ? http_op_answer(op, -ENOENT) : op->step;
    handle_object(op);
    return op->result->error || is_last ? NULL : op->step;
}

/* Naming the source's generation makes its loss a 404, so that a 412 is always the target's. */
static void build_copy(struct http_op *op)
{
    gs_address(op, "", PATH_OF("%s%s", cloud_of(op)->prefix, op->write->from));
    http_op_add_path(op, "/rewriteTo/b/", cloud_of(op)->bucket, "");
    http_op_add_path(op, "/o/", op->key, "");
    http_op_add_parameter(op, "sourceGeneration", gs_generation(op->write->from_tag));
    http_op_add_parameter(op, "destinationKmsKeyName", cloud_of(op)->kms_key);
    http_op_add_parameter(op, "maxBytesRewrittenPerCall", REWRITE_STEP);
    http_op_add_parameter(op, "rewriteToken", op->cursor);
    add_condition(op, op->write->expected);
    post_json(op, gs_describe(op, true));
}

static const struct http_step *handle_copy(struct http_op *op)
{
    if (!op->succeeded)
        return gs_is_missing(op) ? http_op_answer(op, -ESTALE) : handle_object(op);
    const char *flaw = gs_parse_rewrite(op->http.body, op->http.size, op->result);
    if (flaw || !op->result->cursor)
        return http_op_unusable(op, flaw);
    free(op->cursor);
    op->cursor = xstrdup(op->result->cursor);
    return op->step;
}

/* The generation stays, and with it whatever is cached. */
static void build_patch(struct http_op *op)
{
    json_t *metadata = json_deep_copy(json_object_get(gs_op_of(op)->origin, "metadata"));
    metadata = metadata ?: json_object();
    gs_set_attributes(op->write, metadata, true);
    gs_address(op, "", op->key);
    add_condition(op, op->write->expected);
    post_json(op, json_pack("{so}", "metadata", metadata));
    op->http.method = "PATCH";
}

static const struct http_step *handle_patch(struct http_op *op)
{
    return gs_is_missing(op) ? http_op_answer(op, -EEXIST) : handle_object(op);
}

/* Deletes the object, or a directory's marker. */
static void build_delete(struct http_op *op)
{
    op->http.method = "DELETE";
    gs_address(op, "", PATH_OF("%s%s", op->key, op->write->step == WRITE_REMOVE ? "" : "/"));
    add_condition(op, op->write->expected);
}

static const struct http_step *handle_remove(struct http_op *op)
{
    if (op->http.status == 412 && op->write->expected)
        return http_op_answer(op, -EEXIST);
    return op->succeeded || gs_is_missing(op) ? NULL : http_op_refused(op);
}

/* An abort lists a page of the parts, deletes them in parallel, and lists again. In it, op->key is
 * what the keys of the parts start with, and op->attr.tag is the first name of the page before. */
static const struct http_step list_parts;

static void build_delete_part(struct http_op *op)
{
    const struct http_op *lister = op->parent ?: op;
    op->http.method = "DELETE";
    gs_address(op, "",
               PATH_OF("%s%s", lister->key,
                       op->parent ? lister->result->entries[op->index].name : op->attr.tag));
}

static const struct http_step *handle_delete_part(struct http_op *op)
{
    handle_remove(op);
    return op->result->error || op->parent ? NULL : &list_parts;
}

static void build_list_parts(struct http_op *op)
{
    uint64_t number;
    const char *session = op->write->session, *rest = session;
    if (!text_take_hex(&rest, &number) || *rest)
        return;
    free(op->key);
    op->key = xformat("%s" UFS_PART_START "%s-", cloud_of(op)->prefix, session);
    cloud_dialect_of(op)->build_listing(op, op->key, true, DELETES_AT_ONCE, NULL);
}

/* The errors of children are lost, so a part that survives is deleted once more, to learn why. */
static const struct http_step *handle_list_parts(struct http_op *op)
{
    static const struct http_step delete_part = { build_delete_part, handle_delete_part };
    struct ufs_result *page = op->result;
    if (!op->succeeded)
        return http_op_refused(op);
    const char *flaw = gs_parse_listing(op->http.body, op->http.size, op->key, page);
    if (flaw || page->entry_count > DELETES_AT_ONCE || ++op->index > DELETE_ROUNDS_MAX)
        return http_op_unusable(op, flaw ?: "the parts of an upload do not go away");
    if (page->entry_count == 0)
        return page->cursor ? &list_parts : NULL;
    if (text_same(page->entries[0].name, op->attr.tag))
        return &delete_part;
    snprintf(op->attr.tag, sizeof op->attr.tag, "%s", page->entries[0].name);
    return http_op_fork(op, (unsigned)page->entry_count, &delete_part, &list_parts);
}

static const struct http_step list_parts = { build_list_parts, handle_list_parts };

static const struct http_step *handle_make_marker(struct http_op *op)
{
    return op->succeeded || op->http.status == 412 ? NULL : http_op_refused(op);
}

static void build_delete_folder(struct http_op *op)
{
    op->http.method = "DELETE";
    http_op_add_path(op, "/storage/v1/b/", cloud_of(op)->bucket, "");
    http_op_add_path(op, "/folders/", op->key, "");
    text_add(&op->target, "%2F");
}

/* The folder may be gone or not empty, and a bucket or an emulator may have no folders at all. */
static const struct http_step *handle_delete_folder(struct http_op *op)
{
    long status = op->http.status;
    bool is_no_error = status == 400 || status == 404 || status == 405 || status == 409 ||
                       status == 412 || status == 501;
    return op->succeeded || is_no_error ? NULL : http_op_refused(op);
}

/* In a hierarchical bucket, a folder outlives its marker. */
static const struct http_step *handle_what_is_left(struct http_op *op)
{
    static const struct http_step delete_folder = { build_delete_folder, handle_delete_folder };
    if (!cloud_parse_listing(op))
        return NULL;
    return cloud_may_be_directory(op) ? &delete_folder : http_op_answer(op, 0);
}

static const struct http_step *handle_delete_marker(struct http_op *op)
{
    static const struct http_step what_is_left = { cloud_build_name_listing, handle_what_is_left };
    return op->succeeded || gs_is_missing(op) ? &what_is_left : http_op_refused(op);
}

const struct http_step *gs_first_write_step(struct http_op *op)
{
    static const struct http_step steps[] = {
        [WRITE_PUT] = { build_upload, handle_object },
        [WRITE_COPY] = { build_copy, handle_copy },
        [WRITE_BEGIN] = { cloud_name_session, NULL },
        [WRITE_PART] = { build_upload, handle_object },
        [WRITE_COMMIT] = { build_compose, handle_compose },
        [WRITE_ABORT] = { build_list_parts, handle_list_parts },
        [WRITE_REMOVE] = { build_delete, handle_remove },
        [WRITE_MAKE_DIRECTORY] = { build_upload, handle_make_marker },
        [WRITE_REMOVE_DIRECTORY] = { build_delete, handle_delete_marker },
        [WRITE_SET_ATTRIBUTES] = { build_patch, handle_patch },
    };
    enum ufs_write_step step = op->write->step;
    bool inherits = write_commits(op->write) || step == WRITE_MAKE_DIRECTORY;
    return inherits ? gs_inherit(op, &steps[step]) : &steps[step];
}
