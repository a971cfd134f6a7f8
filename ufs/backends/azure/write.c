#include "ufs/backends/azure/write.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/files.h"
#include "ufs/backends/azure/account.h"
#include "ufs/backends/azure/blocks.h"
#include "ufs/backends/azure/listing.h"
#include "ufs/backends/azure/origin.h"
#include "ufs/backends/cloud/read.h"
#include "ufs/http/date.h"
#include "ufs/http/object.h"
#include "ufs/http/url.h"
#include "ufs/http/xml.h"

#define COPY_MAX (256 * MiB) /* of Copy Blob From URL */
#define PUT_MAX (5000 * MiB) /* of Put Blob, also from a URL */

enum { BLOCK_LIST_SIZE_MAX = 16 << 20, SOURCE_URL_MAX = 8192, SAS_LIFETIME_S = 3600 };

struct ufs_write_traits azure_write_traits(void *state UNUSED)
{
    return (struct ufs_write_traits){ .part_size = 16 * MiB,
                                      .parts_max = BLOCKS_MAX,
                                      .object_max = 4000 * MiB * BLOCKS_MAX,
                                      .copy_max = COPY_MAX,
                                      .append = APPEND_BY_JOINING,
                                      .append_min = 256 * KiB,
                                      .checksum = CHECKSUM_MD5,
                                      .append_checksum = CHECKSUM_MD5,
                                      .tests_conditions = true,
                                      .sets_attributes = true };
}

/* The id must be base64, and a string of digits already is. */
static struct block_id block_id(const struct ufs_write *write, unsigned part)
{
    struct block_id id;
    snprintf(id.text, sizeof id.text, "%.16s%032u", write->session, part);
    return id;
}

static void start_put(struct http_op *op)
{
    op->http.method = "PUT";
    azure_address(op, op->key);
    if (cloud_of(op)->kms_key)
        http_add_header(&op->http, "x-ms-encryption-scope: %s", cloud_of(op)->kms_key);
}

/* Copy Blob From URL takes the source's properties, and no others. */
static bool is_plain_copy(struct http_op *op)
{
    return op->write->step == WRITE_COPY && op->write->size <= COPY_MAX &&
           !azure_op_of(op)->puts_from_url;
}

/* Starts any request that creates the blob. */
static void start_blob(struct http_op *op)
{
    start_put(op);
    http_add_condition(&op->http, op->write->expected);
    azure_add_metadata_and_tags(op);
    if (!is_plain_copy(op))
        azure_add_properties(op);
    if (cloud_of(op)->storage_class)
        http_add_header(&op->http, "x-ms-access-tier: %s", cloud_of(op)->storage_class);
}

static void add_checksum(struct http_op *op, const struct checksum *checksum)
{
    if (checksum->kind == CHECKSUM_MD5)
        http_add_header(&op->http, "Content-MD5: %s", checksum->base64);
}

/* A service SAS that reads one blob for an hour. */
static void add_sas_for(struct text *url, const struct http_op *op, const char *key)
{
    char expiry[32];
    struct tm then;
    strftime(expiry, sizeof expiry, "%Y-%m-%dT%H:%M:%SZ",
             gmtime_r(&(time_t){ time(NULL) + SAS_LIFETIME_S }, &then));
    char *message = xformat("r\n\n%s\n/blob/%s/%s/%s\n\n\n\n" AZURE_VERSION "\nb\n\n\n\n\n\n\n",
                            expiry, op->credential->key_id, cloud_of(op)->bucket, key);
    text_add(url, "?sv=" AZURE_VERSION "&sr=b&sp=r&se=");
    http_add_encoded(url, expiry, "");
    text_add(url, "&sig=");
    http_add_encoded(url, azure_sign(op->credential->secret, message).base64, "");
    free(message);
}

/* Copy Blob would expose a half-made target. The atomic requests read their source as a separate
 * client, which needs its own credentials. */
static void add_source(struct http_op *op)
{
    const struct credential *credential = op->credential;
    char buffer[SOURCE_URL_MAX], *from = xformat("%s%s", cloud_of(op)->prefix, op->write->from);
    struct text url = TEXT_ON(buffer);
    text_add(&url, cloud_of(op)->endpoint);
    text_add(&url, "/");
    text_add(&url, cloud_of(op)->bucket);
    text_add(&url, "/");
    http_add_encoded(&url, from, "/");
    if (credential->kind == AZURE_KEY) {
        add_sas_for(&url, op, from);
    } else if (credential->kind == AZURE_SAS) {
        text_add(&url, "?");
        text_add(&url, credential->secret);
    } else if (credential->secret) {
        http_add_header(&op->http, "x-ms-copy-source-authorization: Bearer %s", credential->secret);
    }
    http_add_header(&op->http, "x-ms-copy-source: %s", buffer);
    if (op->write->from_tag)
        http_add_header(&op->http, "x-ms-source-if-match: \"%s\"", op->write->from_tag);
    free(from);
}

static bool lost_condition(struct http_op *op)
{
    return azure_error_is(op, "ConditionNotMet") || azure_error_is(op, "BlobAlreadyExists") ||
           azure_error_is(op, "TargetConditionNotMet") || azure_is_missing(op);
}

/* A file that was made through the Data Lake API can be replaced only by Put Blob. */
static bool needs_put_blob(struct http_op *op)
{
    return azure_error_is(op, "BlobOperationNotSupported");
}

static const struct http_step *refuse_blocks(struct http_op *op)
{
    return needs_put_blob(op) && op->write->step != WRITE_PUT && op->write->step != WRITE_COPY
               ? http_op_answer(op, -ENOTSUP)
               : http_op_refused(op);
}

static const struct http_step *handle_blob(struct http_op *op)
{
    struct ufs_attr *attr = &op->result->attr;
    if (op->write->expected && lost_condition(op))
        return http_op_answer(op, -EEXIST);
    if (azure_error_is(op, "InvalidBlockList")) /* another writer's commit discarded ours */
        return http_op_answer(op, -ENOENT);
    if (!op->succeeded)
        return azure_drop_tags(op) ? op->step : refuse_blocks(op);
    if (!http_take_tag(http_header(&op->http, "ETag"), attr))
        return http_op_unusable(op, "it has no usable ETag");
    attr->mtime_ns = http_parse_mtime(http_header(&op->http, "Last-Modified"));
    return NULL;
}

/* Puts a whole blob or one block, with bytes from the file or from another blob. */
static void build_put(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    if (write_commits(write)) {
        start_blob(op);
    } else {
        start_put(op);
        http_op_add_parameter(op, "comp", "block");
        http_op_add_parameter(op, "blockid", block_id(write, write->part).text);
    }
    if (write_sends_data(write)) {
        op->http.payload = http_payload_of(write);
        add_checksum(op, &write->checksum);
    } else {
        add_source(op);
    }
    if (is_plain_copy(op))
        http_add_header(&op->http, "x-ms-requires-sync: true");
    else if (write_commits(write))
        http_add_header(&op->http, "x-ms-blob-type: BlockBlob");
    else if (write->step == WRITE_COPY_PART)
        http_add_header(&op->http, "x-ms-source-range: bytes=%" PRIu64 "-%" PRIu64, write->offset,
                        write->offset + write->size - 1);
}

static const struct http_step *handle_block(struct http_op *op)
{
    if (!op->succeeded)
        return refuse_blocks(op);
    struct ufs_attr *attr = &op->result->attr;
    snprintf(attr->tag, sizeof attr->tag, "%s", block_id(op->write, op->write->part).text);
    return NULL;
}

/* op->cursor has the XML elements for the blocks that an append keeps. */
static void build_block_list(struct http_op *op)
{
    const char *kept = op->cursor ?: "";
    size_t capacity =
        strlen(kept) + (op->write->part_count + 2) * (BLOCK_ID_LENGTH + sizeof "<Latest></Latest>");
    struct text xml = text_over(xmalloc(capacity), capacity);
    text_add(&xml, "<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
    text_add(&xml, kept);
    for (unsigned part = 0; part < op->write->part_count; part++)
        xml_add_element(&xml, "Latest", block_id(op->write, part).text);
    text_add(&xml, "</BlockList>");
    start_blob(op);
    http_op_add_parameter(op, "comp", "blocklist");
    op->http.payload = (struct http_payload){ .data = xml.data, .size = xml.length };
    struct checksum checksum = checksum_of(CHECKSUM_MD5, xml.data, xml.length);
    add_checksum(op, &checksum);
}

static const struct http_step put_block_list = { build_block_list, handle_blob };

static void build_committed(struct http_op *op)
{
    azure_address(op, op->key);
    text_add(&op->target, "?comp=blocklist&blocklisttype=committed");
    op->http.body_limit = BLOCK_LIST_SIZE_MAX;
}

/* The begin of an append decides which blocks to keep, and its commit lists them. They may by then
 * be those of a later version, but the commit's condition fails in that case. */
static const struct http_step *handle_committed(struct http_op *op)
{
    const struct ufs_write *write = op->write;
    struct azure_blocks blocks = { 0 };
    if (!op->succeeded)
        return azure_is_missing(op) ? http_op_answer(op, -ENOENT) : http_op_refused(op);
    const char *flaw = azure_parse_blocks(op->http.body, op->http.size, &blocks);
    if (flaw) {
        http_op_unusable(op, flaw);
    } else if (write->step == WRITE_BEGIN) {
        cloud_name_session(op);
        op->result->attr.size =
            write->kept - azure_bytes_to_keep(&blocks, write->kept, write->part_count);
    } else if (!(op->cursor = azure_list_kept(&blocks, write->kept))) {
        http_op_answer(op, -EEXIST);
    }
    free(blocks.items);
    return op->cursor ? azure_inherit(op, &put_block_list) : NULL;
}

static void build_source(struct http_op *op)
{
    op->http.head = true;
    azure_address(op, PATH_OF("%s%s", cloud_of(op)->prefix, op->write->from));
}

static const struct http_step *handle_source(struct http_op *op)
{
    struct ufs_attr attr;
    const struct ufs_write *write = op->write;
    if (!op->succeeded)
        return azure_is_missing(op) ? http_op_answer(op, -ESTALE) : http_op_refused(op);
    bool moved = write->from_tag && !(http_take_tag(http_header(&op->http, "ETag"), &attr) &&
                                      strcmp(attr.tag, write->from_tag) == 0);
    if (moved || (write->expected && write->step == WRITE_COPY))
        return http_op_answer(op, moved ? -ESTALE : -EEXIST);
    return http_op_unusable(op, "it refuses a copy whose conditions hold");
}

static void build_set_type(struct http_op *op)
{
    op->http.method = "PUT";
    azure_address(op, op->key);
    text_add(&op->target, "?comp=properties");
    http_add_condition(&op->http, op->attr.tag);
    azure_add_properties(op);
}

/* The copy stands even if it must keep the old type. */
static const struct http_step *handle_set_type(struct http_op *op)
{
    bool is_refused = !op->succeeded && !http_status_may_pass(op->http.status);
    return is_refused ? http_op_give(op, op->attr) : handle_blob(op);
}

static const struct http_step *handle_whole_copy(struct http_op *op)
{
    static const struct http_step set_type = { build_set_type, handle_set_type };
    if (needs_put_blob(op) && is_plain_copy(op)) {
        azure_op_of(op)->puts_from_url = true;
        return op->step;
    }
    const struct http_step *next = handle_blob(op);
    if (next || op->result->error || !is_plain_copy(op) || !azure_op_of(op)->changes_type)
        return next;
    op->attr = op->result->attr;
    return &set_type;
}

/* Some error codes may be about either blob, so the source is then checked. */
static const struct http_step *handle_copy(struct http_op *op)
{
    static const struct http_step source = { build_source, handle_source };
    long status = op->http.status;
    if (azure_error_is(op, "SourceConditionNotMet") ||
        (azure_error_is(op, "CannotVerifyCopySource") && (status == 404 || status == 412)))
        return http_op_answer(op, -ESTALE);
    if (lost_condition(op))
        return &source;
    if (text_same(http_header(&op->http, "x-ms-copy-status"), "pending"))
        return http_op_unusable(op, "it does not make the copy at once");
    return op->write->step == WRITE_COPY ? handle_whole_copy(op) : handle_block(op);
}

static void start_delete(struct http_op *op, const char *expected)
{
    op->http.method = "DELETE";
    azure_address(op, op->key);
    http_add_condition(&op->http, expected);
}

/* A delete does not honour "If-None-Match: *", so a blob that must not exist is only checked
 * for. */
static bool expects_nothing(const struct ufs_write *write)
{
    return text_same(write->expected, "");
}

static void build_remove(struct http_op *op)
{
    if (expects_nothing(op->write))
        azure_build_stat(op);
    else
        start_delete(op, op->write->expected);
}

static const struct http_step *handle_remove(struct http_op *op)
{
    if (azure_is_missing(op))
        return NULL;
    if (lost_condition(op) || (op->succeeded && expects_nothing(op->write)))
        return http_op_answer(op, -EEXIST);
    return op->succeeded ? NULL : http_op_refused(op);
}

/* This makes a real folder in a hierarchical namespace, and otherwise the marker that tools
 * know. */
static void build_make_folder(struct http_op *op)
{
    start_put(op);
    http_add_condition(&op->http, "");
    http_add_header(&op->http, "x-ms-blob-type: BlockBlob");
    http_add_header(&op->http, "x-ms-meta-" AZURE_FOLDER_NAME ": true");
    http_object_add_attributes(op, AZURE_METADATA_START, '_');
}

/* It replaces all of the metadata, and changes the ETag. */
static void build_set_metadata(struct http_op *op)
{
    start_put(op);
    http_op_add_parameter(op, "comp", "metadata");
    http_add_condition(&op->http, op->write->expected ?: *op->attr.tag ? op->attr.tag : NULL);
    azure_add_metadata(op);
    if (op->write->step == WRITE_MAKE_DIRECTORY)
        http_add_header(&op->http, AZURE_METADATA_START AZURE_FOLDER_NAME ": true");
}

/* It is no error if the directory is already as wanted, or has gained something that must stay. */
static const struct http_step *handle_directory(struct http_op *op)
{
    bool is_no_error = lost_condition(op) || azure_error_is(op, "PathAlreadyExists") ||
                       azure_error_is(op, "DirectoryIsNotEmpty");
    return op->succeeded || is_no_error ? NULL : http_op_refused(op);
}

static const struct http_step *handle_folder_metadata(struct http_op *op)
{
    if (lost_condition(op))
        return http_op_garbled(op, "the folder keeps changing");
    return op->succeeded ? NULL : http_op_refused(op);
}

static const struct http_step *handle_existing_folder(struct http_op *op)
{
    static const struct http_step set_metadata = { build_set_metadata, handle_folder_metadata };
    if (!op->succeeded)
        return azure_is_missing(op) ? http_op_garbled(op, "the folder comes and goes")
                                    : http_op_refused(op);
    azure_handle_stat(op);
    if (!op->result->error && op->result->attr.kind != ENTRY_DIRECTORY)
        ufs_attempt_fail(op->attempt, -ENOTDIR,
                         "a blob has the directory's name, and so the place of its attributes; "
                         "move it");
    op->attr = op->result->attr;
    return op->result->error ? NULL : &set_metadata;
}

static const struct http_step *handle_make_folder(struct http_op *op)
{
    static const struct http_step existing = { azure_build_stat, handle_existing_folder };
    handle_directory(op);
    return !op->succeeded && !op->result->error && op->write->sets_attributes ? &existing : NULL;
}

static void build_delete_folder(struct http_op *op)
{
    start_delete(op, op->attr.tag);
}

static const struct http_step *handle_folder(struct http_op *op)
{
    static const struct http_step delete_folder = { build_delete_folder, handle_directory };
    if (!op->succeeded)
        return handle_directory(op);
    azure_handle_stat(op);
    if (op->result->error || op->result->attr.kind != ENTRY_DIRECTORY)
        return NULL;
    op->attr = op->result->attr;
    return &delete_folder;
}

static const struct http_step stat_folder = { azure_build_stat, handle_folder };

static void build_delete_marker(struct http_op *op)
{
    start_delete(op, NULL);
    text_add(&op->target, "/");
}

static const struct http_step *handle_delete_marker(struct http_op *op)
{
    handle_directory(op);
    return op->result->error ? NULL : &stat_folder;
}

static void build_contents(struct http_op *op)
{
    cloud_build_listing(op, "/", 2);
}

/* Other tools mark a directory with a blob whose name ends in a slash. */
static const struct http_step *handle_contents(struct http_op *op)
{
    static const struct http_step delete_marker = { build_delete_marker, handle_delete_marker };
    const struct ufs_result *page = op->result;
    if (!cloud_parse_listing(op))
        return NULL;
    if (page->entry_count == 0)
        return &stat_folder;
    bool only_marker = page->entry_count == 1 && !page->entries[0].name[0];
    return only_marker ? &delete_marker : http_op_answer(op, 0);
}

const struct http_step *azure_first_write_step(struct http_op *op)
{
    static const struct http_step steps[] = {
        [WRITE_PUT] = { build_put, handle_blob },
        [WRITE_COPY] = { build_put, handle_copy },
        [WRITE_BEGIN] = { cloud_name_session, NULL },
        [WRITE_PART] = { build_put, handle_block },
        [WRITE_COPY_PART] = { build_put, handle_copy },
        [WRITE_COMMIT] = { build_block_list, handle_blob },
        [WRITE_REMOVE] = { build_remove, handle_remove },
        [WRITE_MAKE_DIRECTORY] = { build_make_folder, handle_make_folder },
        [WRITE_REMOVE_DIRECTORY] = { build_contents, handle_contents },
        [WRITE_SET_ATTRIBUTES] = { build_set_metadata, handle_blob },
    };
    static const struct http_step get_committed = { build_committed, handle_committed };
    enum ufs_write_step step = op->write->step;
    if (op->write->kept && (step == WRITE_BEGIN || step == WRITE_COMMIT))
        return &get_committed;
    if ((step == WRITE_PUT || step == WRITE_COPY) && op->write->size > PUT_MAX) {
        ufs_attempt_fail(op->attempt, -EFBIG,
                         "it was made through the Data Lake API, so at most 5,000 MiB can replace "
                         "it; remove it first");
        return NULL;
    }
    if (write_commits(op->write))
        return azure_inherit(op, &steps[step]);
    return step == WRITE_ABORT ? NULL : &steps[step];
}
