/* ufs/backends/azure/azure.c: az://, abfs:// and abfss://, through the Blob service, which also
 * serves an account with a hierarchical namespace. A version is an ETag. */
#include <ctype.h>

#include "base/alloc.h"
#include "ufs/backends/azure/account.h"
#include "ufs/backends/azure/listing.h"
#include "ufs/backends/azure/origin.h"
#include "ufs/backends/azure/write.h"
#include "ufs/backends/cloud/read.h"
#include "ufs/http/object.h"

#define HASHED_RANGE_MAX (4 * MiB)

enum { SEGMENTS_MAX = 254 };

static void sign(struct http_op *op)
{
    struct http_call *http = &op->http;
    const char *host = strstr(cloud_of(op)->endpoint, "://") + 3, *account = op->credential->key_id;
    char *target = xformat("%s%s", strchrnul(host, '/'), op->target.data);
    char *message = azure_string_to_sign(account, http_method_of(http), target, http->headers,
                                         http->payload.size + http->payload.length);
    http_add_header(http, "Authorization: SharedKey %s:%s", account,
                    azure_sign(op->credential->secret, message).base64);
    free(target);
    secret_free(message);
}

static void authorize(struct http_op *op)
{
    const struct credential *credential = op->credential;
    char date[40];
    struct tm now;
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT",
             gmtime_r(&(time_t){ time(NULL) }, &now));
    http_add_header(&op->http, "x-ms-date: %s", date);
    http_add_header(&op->http, "x-ms-version: " AZURE_VERSION);
    if (credential->kind == AZURE_KEY) {
        sign(op);
    } else if (credential->kind == AZURE_SAS) {
        text_add(&op->target, strchr(op->target.data, '?') ? "&" : "?");
        text_add(&op->target, credential->secret);
    } else if (credential->secret) {
        http_add_header(&op->http, "Authorization: Bearer %s", credential->secret);
    }
    op->http.url = xformat("%s%s", cloud_of(op)->endpoint, op->target.data);
}

static void build_listing(struct http_op *op, const char *prefix, bool flat, unsigned page_size,
                          const char *cursor)
{
    char size[16];
    snprintf(size, sizeof size, "%u", page_size ?: 5000);
    azure_address(op, NULL);
    text_add(&op->target, "?restype=container&comp=list&include=metadata");
    http_op_add_parameter(op, "prefix", *prefix ? prefix : NULL);
    http_op_add_parameter(op, "delimiter", flat ? NULL : "/");
    http_op_add_parameter(op, "maxresults", size);
    http_op_add_parameter(op, "marker", cursor);
}

static void build_read(struct http_op *op)
{
    struct ufs_request *request = &op->attempt->request;
    request->whole = false; /* Azure gives a checksum only with a range */
    azure_address(op, op->key);
    http_object_ask(op);
    if (request->length <= HASHED_RANGE_MAX)
        http_add_header(&op->http, "x-ms-range-get-content-md5: true");
}

static const struct http_step *handle_read(struct http_op *op)
{
    struct http_call *http = &op->http;
    struct ufs_result *result = op->result;
    if (http->size == 0 && azure_is_folder(op))
        return &cloud_stat;
    http_object_take(op);
    http_object_take_attributes(op, AZURE_METADATA_START);
    /* With any other status, Content-MD5 is only what the blob's writer claimed. */
    if (result->data && http->status == 206 &&
        checksum_contradicts(CHECKSUM_MD5, http_header(http, "Content-MD5"), result->data,
                             result->size))
        ufs_attempt_fail_for_now(
            op->attempt, "its bytes were damaged on the way; check any proxy before the store");
    return NULL;
}

/* Azure takes a backslash for a slash. */
static bool can_name(const char *key)
{
    return text_is_utf8(key) && !strchr(key, '\\');
}

static const struct cloud_dialect dialect = {
    .http = { .expectation = "is an endpoint of Azure Blob Storage",
              .op_size = sizeof(struct azure_op),
              .retries_unusable = true,
              .first_step = cloud_first_step,
              .authorize = authorize,
              .refuse = azure_refuse,
              .clear = azure_clear_origin },
    .name = "Azure Blob Storage",
    .has_folders = true,
    .has_folder_blobs = true,
    .can_name = can_name,
    .is_missing = azure_is_missing,
    .build_listing = build_listing,
    .parse_listing = azure_parse_listing,
    .read = { build_read, handle_read },
    .stat = { azure_build_stat, azure_handle_stat },
    .first_write_step = azure_first_write_step,
};

/* Azure refuses control characters, and drops a dot from the end of a name. */
static int azure_check_key(const void *state, const char *key)
{
    const struct cloud *cloud = state;
    size_t segments = 1;
    for (const char *c = cloud->prefix; *c; c++)
        segments += *c == '/';
    for (const char *c = key; *c; c++) {
        segments += *c == '/';
        if (iscntrl((unsigned char)*c) || (*c == '.' && (!c[1] || c[1] == '/')))
            return -EINVAL;
    }
    if (strlen(cloud->prefix) + strlen(key) > CLOUD_KEY_MAX || segments > SEGMENTS_MAX)
        return -ENAMETOOLONG;
    return can_name(key) ? 0 : -EINVAL;
}

static int azure_open(const struct ufs_config *config, void **state, struct error_text *why)
{
    struct cloud *cloud = NEW(struct cloud);
    struct azure_account account;
    int err = azure_account_find(config, &account, why);
    if (err == 0)
        err = cloud_open(cloud, &dialect, config, NULL, why);
    if (err == 0)
        err = cloud_set_endpoint(cloud, account.endpoint, "the endpoint (or BlobEndpoint)", why);
    if (err == 0 && !(cloud->source.credentials = azure_account_credentials(
                          &account, config->settings, &cloud->source.tls, why)))
        err = -EINVAL;
    azure_account_clear(&account);
    if (err < 0) {
        cloud_close(cloud);
        return err;
    }
    for (char *c = cloud->storage_class; c && *c; c++)
        *c = (char)(c == cloud->storage_class ? toupper : tolower)((unsigned char)*c);
    *state = cloud;
    return 0;
}

static void azure_locate(const struct ufs_config *config, struct text *place)
{
    struct azure_account account;
    struct error_text why;
    if (azure_account_find(config, &account, &why) == 0)
        text_add(place, account.endpoint);
    azure_account_clear(&account);
}

const struct ufs_backend ufs_azure = {
    .takes_endpoint = true,
    .lists_flat = true,
    .hedges = true,
    .requests_per_second = 18000, /* an account takes 20,000 or more */
    .open = azure_open,
    .start = http_source_start,
    .close = cloud_close,
    .identity = http_source_identity,
    .locate = azure_locate,
    .write_traits = azure_write_traits,
    .check_key = azure_check_key,
};
