/* ufs/backends/webhdfs/webhdfs.c: webhdfs:// and swebhdfs://. HDFS has no conditional read, so a
 * file's status is checked after each range has arrived. op->attr.tag is the version being read. */
#include <inttypes.h>
#include <pwd.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "ufs/auth/secret.h"
#include "ufs/backends/webhdfs/attributes.h"
#include "ufs/backends/webhdfs/login.h"
#include "ufs/backends/webhdfs/write.h"
#include "ufs/http/url.h"

enum { PATH_LENGTH_MAX = 8000 };

/* A range beyond the end fails in many ways, so even a failure is first blamed on a change. */
static const struct http_step *on_status_after(struct http_op *op)
{
    struct ufs_attempt *saved = &hdfs_op_of(op)->saved;
    if (!hdfs_take_status(op))
        return NULL;
    if (strcmp(op->result->attr.tag, op->attr.tag) != 0)
        return http_op_answer(op, -ESTALE);
    saved->result.attr = op->result->attr;
    attempt_take_outcome(op->attempt, saved);
    return NULL;
}

static uint64_t length_wanted(const struct http_op *op)
{
    uint64_t size;
    return hdfs_size_of_tag(op->attr.tag, &size) && op->request->offset < size
               ? MIN(op->request->length, size - op->request->offset)
               : 0;
}

static const struct http_step *on_bytes(struct http_op *op)
{
    struct ufs_result *result = op->result;
    if (result->error && (result->error != -EIO || op->attempt->throttled || !op->http.status))
        return NULL;
    op->attempt->counters->origin_bytes += result->error ? 0 : op->http.size;
    if (!result->error && op->http.size != length_wanted(op)) {
        http_op_garbled(op, "its body is not as long as the range that was asked for");
    } else if (!result->error) {
        *result = (struct ufs_result){ .data = op->http.body, .size = op->http.size };
        op->http.body = NULL;
    }
    attempt_take_outcome(&hdfs_op_of(op)->saved, op->attempt);
    return hdfs_ask_status(op, on_status_after, op->request->key);
}

static const struct http_step *ask_for_bytes(struct http_op *op, const char *tag)
{
    snprintf(op->attr.tag, sizeof op->attr.tag, "%s", tag);
    size_t length = hdfs_op_of(op)->data_limit = length_wanted(op);
    if (length == 0)
        return hdfs_ask_status(op, on_status_after, op->request->key);
    return hdfs_ask(op, on_bytes, NULL, op->request->key, "OPEN&offset=%" PRIu64 "&length=%zu",
                    op->request->offset, length);
}

static const struct http_step *on_status(struct http_op *op)
{
    const struct ufs_attr *attr = &op->result->attr;
    if (!hdfs_take_status(op))
        return NULL;
    if (op->request->verb == UFS_STAT)
        return op->request->subject != UFS_NAME && op->attempt->attributes ? hdfs_ask_attributes(op)
                                                                           : NULL;
    if (attr->kind == ENTRY_DIRECTORY)
        return http_op_answer(op, -ENOENT);
    return attr->size ? ask_for_bytes(op, attr->tag) : NULL;
}

static const struct http_step *on_page(struct http_op *op)
{
    if (op->result->error)
        return NULL;
    return http_op_unusable(
        op, hdfs_parse_listing(op->http.body, op->http.size, op->request->cursor, op->result));
}

/* Hadoop has had LISTSTATUS_BATCH since version 2.8. */
static const struct http_step *on_batch(struct http_op *op)
{
    if (op->http.status != 400 || op->request->cursor ||
        !strstr(hdfs_op_of(op)->exception.message, "LISTSTATUS_BATCH"))
        return on_page(op);
    cluster_of(op)->lacks_batches = true;
    return hdfs_ask(op, on_page, NULL, op->request->key, "LISTSTATUS");
}

static int hdfs_check_key(const void *state, const char *key)
{
    const struct hdfs_cluster *cluster = state;
    uint32_t code;
    for (size_t at = 0, length; key[at]; at += length) {
        bool starts_part = at == 0 || key[at - 1] == '/';
        length = text_decode((const unsigned char *)key + at, &code);
        if (length == 0 || code == ':' || (starts_part && text_after(key + at, HDFS_STAGING)))
            return -EINVAL;
    }
    return strlen(cluster->root) + strlen(key) > PATH_LENGTH_MAX ? -ENAMETOOLONG : 0;
}

static const struct http_step *first_step(struct http_op *op)
{
    const struct ufs_request *request = op->request;
    if (op->write)
        return hdfs_first_write_step(op);
    if (hdfs_check_key(op->source, request->key) < 0)
        return http_op_answer(op, -ENOENT);
    if (request->verb == UFS_READ && request->tag)
        return ask_for_bytes(op, request->tag);
    if (request->verb == UFS_READ || request->verb == UFS_STAT)
        return hdfs_ask_status(op, on_status, request->key);
    if (cluster_of(op)->lacks_batches)
        return hdfs_ask(op, on_page, NULL, request->key, "LISTSTATUS");
    op->cursor = http_encoded(hdfs_name_of_cursor(request->cursor ?: ""), "");
    return hdfs_ask(op, on_batch, NULL, request->key, "LISTSTATUS_BATCH%s%s",
                    *op->cursor ? "&startAfter=" : "", op->cursor);
}

static const struct http_dialect dialect = {
    .expectation = "serves WebHDFS",
    .op_size = sizeof(struct hdfs_op),
    .handles_failures = true,
    .redirected_suffix = " (a data node)",
    .first_step = first_step,
    .authorize = hdfs_authorize,
    .refuse = hdfs_refuse,
    .recover = hdfs_recover,
    .redirect = hdfs_redirect,
    .clear = hdfs_clear,
};

static void add_name_nodes(struct hdfs_cluster *cluster, const char *hosts, bool is_secure)
{
    for (bool more = true; more;) {
        size_t length = strcspn(hosts, ",/");
        const char *colon = memrchr(hosts, ':', length);
        bool has_port = colon && hosts[length - 1] != ']';
        APPEND(cluster->name_nodes, cluster->count) =
            xformat("%s://%.*s%s", is_secure ? "https" : "http", (int)length, hosts,
                    has_port    ? ""
                    : is_secure ? ":9871"
                                : ":9870");
        more = hosts[length] == ',';
        hosts += length + 1;
    }
}

/* Finds the user name in the way that Hadoop's own client does. */
static char *find_user(const struct settings *settings)
{
    const char *name = settings_get(settings, "credentials.user");
    name = name ? name : environment_get("HADOOP_USER_NAME");
    const struct passwd *account = name ? NULL : getpwuid(geteuid());
    return account ? xstrdup(account->pw_name) : xstrdup_or_null(name);
}

static int hdfs_open(const struct ufs_config *config, void **out, struct error_text *why)
{
    struct tls_proxy_config tls;
    int err = tls_proxy_config_open(&tls, config->settings, NULL, why);
    if (err < 0)
        return err;
    const char *hosts = strstr(config->url, "://") + strlen("://"), *path = strchrnul(hosts, '/');
    struct hdfs_cluster *cluster = *out = NEW(struct hdfs_cluster);
    *cluster = (struct hdfs_cluster){
        .root = xstrdup(path + (*path == '/')),
        .source = { &dialect, tls, credentials_of_setting(config->settings, "token") },
    };
    if (config->endpoint)
        APPEND(cluster->name_nodes, cluster->count) = xstrdup(config->endpoint);
    else
        add_name_nodes(cluster, hosts, config->url[0] == 's');
    if (!cluster->source.credentials) {
        cluster->user = find_user(config->settings);
        hdfs_open_login(cluster, settings_is_true(config->settings, "credentials.kerberos"));
    }
    return 0;
}

static void hdfs_close(void *state)
{
    struct hdfs_cluster *cluster = state;
    for (size_t i = 0; i < cluster->count; i++)
        free(cluster->name_nodes[i]);
    free(cluster->name_nodes);
    free(cluster->root);
    free(cluster->user);
    http_source_close(&cluster->source);
    free(cluster);
}

/* A file goes up as one stream. A large one counts as a single part, so that it can be withdrawn,
 * and is not sent again if only its rename fails. Each append costs the name node a block, so a
 * small file is replaced instead. */
static struct ufs_write_traits hdfs_write_traits(void *state UNUSED)
{
    return (struct ufs_write_traits){ .part_size = 4 * MiB,
                                      .parts_max = 1,
                                      .append = APPEND_BY_JOINING,
                                      .append_min = 512 * KiB,
                                      .tests_conditions = true,
                                      .parts_outlive_commit = true,
                                      .uses_temporary = true,
                                      .sets_attributes = true };
}

const struct ufs_backend ufs_webhdfs = {
    .takes_endpoint = true,
    .keeps_time = true,
    .hedges = true,
    .open = hdfs_open,
    .start = http_source_start,
    .close = hdfs_close,
    .identity = http_source_identity,
    .write_traits = hdfs_write_traits,
    .check_key = hdfs_check_key,
};
