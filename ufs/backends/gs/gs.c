/* ufs/backends/gs/gs.c: gs://, through the JSON API of Google Cloud Storage. A version is a
 * generation. */
#include <ctype.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/settings.h"
#include "ufs/auth/google/chain.h"
#include "ufs/backends/cloud/read.h"
#include "ufs/backends/gs/replies.h"
#include "ufs/backends/gs/write.h"
#include "ufs/http/object.h"

#define GS_OBJECT_FIELDS "size,generation,timeCreated,updated"

struct bucket {
    struct cloud cloud; /* first: it is the back end's state too */
    char *billing_project;
};

static void authorize(struct http_op *op)
{
    const struct bucket *bucket = (const struct bucket *)cloud_of(op);
    http_op_add_parameter(op, "userProject", bucket->billing_project);
    op->http.url = xformat("%s%s", bucket->cloud.endpoint, op->target.data);
    if (op->credential->secret)
        http_add_header(&op->http, "Authorization: Bearer %s", op->credential->secret);
}

static void build_listing(struct http_op *op, const char *prefix, bool flat, unsigned page_size,
                          const char *cursor)
{
    char size[16];
    snprintf(size, sizeof size, "%u", page_size ?: 1000);
    gs_address(op, "", NULL);
    http_op_add_parameter(op, "prefix", prefix);
    http_op_add_parameter(op, "delimiter", flat ? NULL : "/");
    http_op_add_parameter(op, "includeFoldersAsPrefixes", flat ? NULL : "true");
    http_op_add_parameter(op, "maxResults", size);
    http_op_add_parameter(op, "pageToken", cursor);
    http_op_add_parameter(op, "fields",
                          "kind,nextPageToken,prefixes,items(name," GS_OBJECT_FIELDS ",metadata)");
    http_op_add_parameter(op, "prettyPrint", "false");
}

static const char *parse_listing(const char *json, size_t size, const char *prefix,
                                 struct ufs_result *page)
{
    const char *flaw = gs_parse_listing(json, size, prefix, page);
    cloud_hide_parts(prefix, page);
    return flaw;
}

static void build_stat(struct http_op *op)
{
    gs_address(op, "", op->key);
    http_op_add_parameter(op, "fields", GS_OBJECT_FIELDS ",crc32c,metadata");
}

static const struct http_step *handle_stat(struct http_op *op)
{
    return http_op_unusable(op, gs_parse_object(op->http.body, op->http.size, op->result));
}

static void build_read(struct http_op *op)
{
    gs_address(op, "/download", op->key);
    http_op_add_parameter(op, "alt", "media");
    http_op_add_parameter(op, "ifGenerationMatch", gs_generation(op->request->tag));
    http_object_ask_range(op);
    /* Without this, an object stored as gzip would be inflated, and the range ignored. */
    http_add_header(&op->http, "Accept-Encoding: gzip");
}

/* The hashes come in one header or in several. */
static void verify(struct http_op *op)
{
    struct curl_header *header;
    for (size_t i = 0;
         curl_easy_header(op->http.easy, "x-goog-hash", i, CURLH_HEADER, -1, &header) == CURLHE_OK;
         i++) {
        char crc[16];
        const char *found = strstr(header->value, "crc32c=");
        if (found && sscanf(found, "crc32c=%15[^, ]", crc) == 1)
            http_object_verify(op, CHECKSUM_CRC32C, crc);
    }
}

/* Google inflates an object whose type is a compressed one too, whatever the request accepts. */
static bool is_transcoded(const struct http_call *http)
{
    bool sent = text_same(http_header(http, "Content-Encoding"), "gzip");
    const char *stored = http_header(http, "x-goog-stored-content-encoding");
    return stored && sent != text_same(stored, "gzip");
}

static bool is_streamable(struct http_op *op)
{
    return !is_transcoded(&op->http) &&
           http_object_is_version(op, http_header(&op->http, "x-goog-generation"));
}

static const struct http_step *handle_read(struct http_op *op)
{
    struct http_call *http = &op->http;
    if (is_transcoded(http)) {
        ufs_attempt_fail(op->attempt, -EIO,
                         "it is not sent as it is stored; set the object's Cache-Control to "
                         "no-transform");
        return NULL;
    }
    const char *generation = http_header(http, "x-goog-generation");
    if (!generation)
        return http_op_unusable(op, "it has no x-goog-generation");
    /* In a zonal bucket, an object grows while its generation stays. */
    uint64_t size;
    const char *length = http_header(http, "x-goog-stored-content-length");
    if (op->request->whole && length && text_take_number(&length, &size) &&
        size > op->request->length)
        return http_op_answer(op, -ESTALE);
    http_object_take_as(op, generation);
    verify(op);
    return NULL;
}

static bool can_name(const char *key)
{
    return text_is_utf8(key) && !strpbrk(key, "\r\n");
}

static void clear(struct http_op *op)
{
    json_decref(gs_op_of(op)->origin);
}

static const struct cloud_dialect dialect = {
    .http = { .expectation = "is an endpoint of Google Cloud Storage",
              .op_size = sizeof(struct gs_op),
              .retries_unusable = true,
              .first_step = cloud_first_step,
              .is_streamable = is_streamable,
              .authorize = authorize,
              .refuse = gs_refuse,
              .clear = clear },
    .name = "Google Cloud Storage",
    .has_folders = true,
    .can_name = can_name,
    .is_missing = gs_is_missing,
    .build_listing = build_listing,
    .after_parameter = "startOffset",
    .parse_listing = parse_listing,
    .read = { build_read, handle_read },
    .stat = { build_stat, handle_stat },
    .first_write_step = gs_first_write_step,
};

static int gs_check_key(const void *state, const char *key)
{
    const struct cloud *cloud = state;
    if (strlen(cloud->prefix) + strlen(key) >= CLOUD_KEY_MAX) /* a directory adds a slash */
        return -ENAMETOOLONG;
    bool reserved = !*cloud->prefix && text_after(key, ".well-known/acme-challenge/");
    return can_name(key) && !reserved ? 0 : -EINVAL;
}

static const char *gs_default_endpoint(void)
{
    return environment_get("STORAGE_EMULATOR_HOST");
}

static int take_endpoint(struct cloud *cloud, const char *endpoint, struct error_text *why)
{
    const char *emulator = gs_default_endpoint();
    if (endpoint || !emulator)
        return cloud_set_endpoint(cloud, endpoint ?: "https://storage.googleapis.com",
                                  "the endpoint", why);
    /* Google's libraries differ on whether it has a scheme. */
    char *url = xformat("%s%s", strstr(emulator, "://") ? "" : "http://", emulator);
    int err = cloud_set_endpoint(cloud, url, "STORAGE_EMULATOR_HOST", why);
    free(url);
    return err;
}

static void gs_close(void *state)
{
    free(((struct bucket *)state)->billing_project);
    cloud_close(state);
}

static int gs_open(const struct ufs_config *config, void **state, struct error_text *why)
{
    struct bucket *bucket = NEW(struct bucket);
    struct cloud *cloud = &bucket->cloud;
    int err = cloud_open(cloud, &dialect, config, NULL, why)
                  ?: take_endpoint(cloud, config->endpoint, why);
    if (err < 0) {
        gs_close(bucket);
        return err;
    }
    bucket->billing_project = xstrdup_or_null(settings_get(config->settings, "billing_project"));
    for (char *c = cloud->storage_class; c && *c; c++)
        *c = (char)toupper((unsigned char)*c);
    enum google_endpoint endpoint = google_is_own_endpoint(cloud->endpoint) ? GOOGLE_OWN
                                    : config->endpoint                      ? GOOGLE_CUSTOM
                                                                            : GOOGLE_EMULATOR;
    cloud->source.credentials = google_credentials(config->settings, &cloud->source.tls, endpoint);
    *state = bucket;
    return 0;
}

const struct ufs_backend ufs_gs = {
    .lists_flat = true,
    .lists_ranges = true,
    .keeps_time = true,
    .gives_crcs = true,
    .hedges = true,
    .streams = true,
    .requests_per_second = 4500, /* a bucket starts at about 5,000 */
    .copy_wait_ms = 30000,       /* what Google asks of a client for each request of a rewrite */
    .open = gs_open,
    .start = http_source_start,
    .close = gs_close,
    .identity = http_source_identity,
    .default_endpoint = gs_default_endpoint,
    .write_traits = gs_write_traits,
    .check_key = gs_check_key,
};
