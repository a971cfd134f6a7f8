#include "ufs/backends/webhdfs/request.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "ufs/http/url.h"

enum { SILENT_MS = 3000 }; /* a name node that is abandoned after this long may be hung */

static bool threw(struct http_op *op, const char *exception)
{
    return text_same(hdfs_op_of(op)->exception.name, exception);
}

static void build(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    const struct hdfs_cluster *cluster = cluster_of(op);
    hdfs->name_node = cluster->active;
    hdfs->sent_ms = clock_ms();
    op->http.url = xformat("%s/webhdfs/v1/%s", cluster->name_nodes[hdfs->name_node], hdfs->target);
    op->http.method = hdfs->method;
    op->http.body_limit = hdfs->data_limit ?: HDFS_REPLY_SIZE_MAX;
    if (hdfs->method)
        http_add_header(&op->http, HDFS_CSRF_HEADER);
}

void hdfs_authorize(struct http_op *op)
{
    const char *token = op->credential->secret, *who = token ?: cluster_of(op)->user;
    op->http.negotiate =
        op->credential->kind == HDFS_BY_KERBEROS && (!token || cluster_of(op)->ignores_tokens);
    if (op->http.negotiate || !who)
        return;
    char *url = op->http.url, *encoded = http_encoded(who, "");
    op->http.url = xformat("%s&%s=%s", url, token ? "delegation" : "user.name", encoded);
    free(encoded);
    free(url);
}

/* A 401 is reported as such even if the Kerberos exchange after it broke off. */
static const struct http_step *handle(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    if (!op->result->error && threw(op, "FileNotFoundException"))
        http_op_answer(op, -ENOENT);
    else if (op->http.status == 401 || (!op->result->error && !op->succeeded))
        http_op_refused(op);
    free(hdfs->data.data);
    hdfs->data = (struct http_payload){ 0 };
    hdfs->data_limit = 0;
    return hdfs->handler(op);
}

const struct http_step *hdfs_ask(struct http_op *op, hdfs_handler *handler, const char *method,
                                 const char *key, const char *query, ...)
{
    static const struct http_step step = { build, handle };
    struct hdfs_op *hdfs = hdfs_op_of(op);
    char *operation, *path = http_join(cluster_of(op)->root, key);
    char *encoded = http_encoded(path, "/");
    va_list ap;
    va_start(ap, query);
    if (vasprintf(&operation, query, ap) < 0)
        abort();
    va_end(ap);
    free(hdfs->target);
    hdfs->target = xformat("%s?op=%s", encoded, operation);
    free(operation);
    free(encoded);
    free(path);
    hdfs->method = method;
    hdfs->handler = handler;
    hdfs->name_nodes_tried = 0;
    return &step;
}

const struct http_step *hdfs_ask_status(struct http_op *op, hdfs_handler *handler, const char *key)
{
    return hdfs_ask(op, handler, NULL, key, "GETFILESTATUS");
}

/* For a path that leads through a file, the name node denies access or blames the parent. */
bool hdfs_take_status(struct http_op *op)
{
    int error = op->result->error;
    if (error == -ENOTDIR ||
        (error == -EACCES && strstr(hdfs_op_of(op)->exception.message, "not a directory")))
        http_op_answer(op, -ENOENT);
    else if (!error)
        http_op_unusable(op, hdfs_parse_status(op->http.body, op->http.size, &op->result->attr));
    return !op->result->error;
}

const struct http_step *hdfs_ask_with_path(struct http_op *op, hdfs_handler *handler,
                                           const char *method, const char *key, const char *query,
                                           const char *other)
{
    char *path = http_join(cluster_of(op)->root, other), *encoded = http_encoded(path, "");
    const struct http_step *step = hdfs_ask(op, handler, method, key, "%s=%%2F%s", query, encoded);
    free(encoded);
    free(path);
    return step;
}

const struct http_step *hdfs_set_id(struct http_op *op, hdfs_handler *handler, const char *key,
                                    const char *tag)
{
    char *value = hdfs_make_id_xattr(op->write->id, tag), *encoded = http_encoded(value, "");
    const struct http_step *step =
        hdfs_ask(op, handler, "PUT", key,
                 "SETXATTR&" HDFS_ID_XATTR "&xattr.value=%s&flag=CREATE,REPLACE", encoded);
    free(encoded);
    free(value);
    return step;
}

bool hdfs_lacks_xattr(struct http_op *op)
{
    bool needs_new_token = op->result->error == -EACCES && op->attempt->transient;
    return op->http.status / 100 == 4 && !op->attempt->throttled && !needs_new_token &&
           !hdfs_is_standby(&hdfs_op_of(op)->exception);
}

static const struct http_error errors[] = {
    { "AccessControlException", EACCES, ERROR_PERMANENT,
      "access denied; check the path's permissions" },
    { "RetriableException", EIO, ERROR_THROTTLED,
      "the name node is busy or starting; check its load" },
    { "SafeModeException", EIO, ERROR_TRANSIENT,
      "the cluster is in safe mode; check the name node" },
    { "DSQuotaExceededException", EDQUOT, ERROR_PERMANENT, "free some space, or raise the quota" },
    { "NSQuotaExceededException", EDQUOT, ERROR_PERMANENT,
      "remove some files, or raise the quota" },
    { "PathComponentTooLongException", ENAMETOOLONG, ERROR_PERMANENT, "choose a shorter name" },
    { "ParentNotDirectoryException", ENOTDIR, ERROR_PERMANENT, "a file is in the way; remove it" },
    { "FileAlreadyExistsException", ENOTDIR, ERROR_PERMANENT, "a file is in the way; remove it" },
    { "InvalidPathException", EINVAL, ERROR_PERMANENT,
      "HDFS cannot hold that name; choose another" },
    { "BlockMissingException", EIO, ERROR_TRANSIENT,
      "no data node has a block of it; run hdfs fsck" },
    { "IOException", EIO, ERROR_TRANSIENT, "check the cluster's health" },
    { 0 },
};

static bool asks_for_ticket(const struct http_call *http)
{
    return http->status == 401 && !http->negotiate && http->redirects == 0 &&
           text_after(http_header(http, "WWW-Authenticate") ?: "", "Negotiate");
}

void hdfs_refuse(struct http_op *op)
{
    const struct hdfs_exception *exception = &hdfs_op_of(op)->exception;
    const struct http_error *known = http_error_apply(op, errors, exception->name);
    const char *token = op->credential->secret;
    long status = op->http.status;
    bool denied = status == 401 || (status == 403 && !exception->name[0]);
    bool is_token_refused =
        token && !op->http.negotiate &&
        (status == 401 || threw(op, "InvalidToken") || threw(op, "SecurityException"));
    int error = known ? known->error : denied ? EACCES : EIO;
    const char *advice = known    ? known->advice
                         : denied ? "access denied; check the mount's credentials"
                                  : "check that the mount names the name node's HTTP port";
    if (hdfs_is_standby(exception)) {
        advice = HDFS_NONE_ACTIVE;
        op->attempt->transient = true;
    } else if (is_token_refused) {
        error = EACCES;
        advice = op->credential->kind == HDFS_BY_KERBEROS
                     ? "the cluster refuses a delegation token that it has just given; see its log"
                     : "the delegation token is refused; renew it, or give the mount a new one";
        http_op_reject_credential(op);
    } else if (asks_for_ticket(&op->http) && cluster_of(op)->wants_kerberos) {
        advice = HDFS_NO_TICKET; /* for the user only if no token can be had */
        *cluster_of(op)->wants_kerberos = true;
        http_op_reject_credential(op);
    } else if (status == 401 && op->http.negotiate) {
        advice = HDFS_NO_TICKET;
    } else if (threw(op, "SecurityException") || threw(op, "AuthorizationException")) {
        error = EACCES;
        advice = "access denied; give the mount a user under credentials";
    }
    /* The name node puts a token of its own in each redirect, and a message may quote the URL. */
    const char *said = exception->message;
    bool quote = *said && !is_token_refused && !strcasestr(said, "token") &&
                 !strcasestr(said, "delegation") && !(token && strstr(said, token));
    ufs_attempt_fail(op->attempt, -error, "%ld %s from %s%s%s: %s", status,
                     exception->name[0] ? exception->name : "error",
                     http_origin_of(op->http.url).text, quote ? ": " : "", quote ? said : "",
                     advice);
}

/* Sends the ticket to a gateway that wants it despite a token, or fails over from a name node that
 * is standby or down. */
const struct http_step *hdfs_recover(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    struct hdfs_cluster *cluster = cluster_of(op);
    const struct http_call *http = &op->http;
    hdfs_parse_exception(http->status >= 400 ? http->body : NULL, http->size, &hdfs->exception);
    if (http->redirects > 0)
        return NULL;
    if (op->credential->kind == HDFS_BY_KERBEROS && asks_for_ticket(http)) {
        cluster->ignores_tokens = true;
        return op->step;
    }
    bool is_silent =
        http->status == 0 && (!op->attempt->abandoned || hdfs->sent_ms + SILENT_MS <= clock_ms());
    if (!hdfs_is_standby(&hdfs->exception) && !is_silent)
        return NULL;
    size_t failed = hdfs->name_node;
    atomic_compare_exchange_strong(&cluster->active, &failed, (failed + 1) % cluster->count);
    return ++hdfs->name_nodes_tried < cluster->count ? op->step : NULL;
}

/* The name node puts whatever the data node needs to know of us in the URL. A gateway redirects to
 * itself, so Kerberos stays on for it. The file's bytes go only to the redirect's target. */
bool hdfs_redirect(struct http_op *op, const char *previous_url UNUSED)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    bool is_first = op->http.redirects == 1;
    if (hdfs->method && (is_first || op->http.left_origin)) {
        http_add_header(&op->http, "Content-Type: application/octet-stream");
        http_add_header(&op->http, HDFS_CSRF_HEADER);
    }
    if (is_first)
        op->http.payload = hdfs->data;
    hdfs->data.data = NULL;
    return true;
}

void hdfs_clear(struct http_op *op)
{
    struct hdfs_op *hdfs = hdfs_op_of(op);
    ufs_result_free(&hdfs->saved.result);
    free(hdfs->data.data);
    free(hdfs->staging);
    free(hdfs->staged);
    free(hdfs->piece);
    free(hdfs->target);
}
