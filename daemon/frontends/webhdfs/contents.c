/* daemon/frontends/webhdfs/contents.c: reads and writes the bytes of files.
 * A client asks a name node first, and then the data node to which that redirects it. The gateway
 * is both, and tells the second request by its `data=true`. */
#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/frontends/webhdfs/operations.h"
#include "daemon/frontends/webhdfs/parse.h"
#include "ufs/http/url.h"

/* Hadoop keeps a stream open and silent while its task computes, and never resumes one. */
enum { STREAM_IDLE_S = 3600 };

struct transfer {
    bool has_data, wants_location; /* the parameters `data` and `noredirect` */
    bool may_replace, makes_parents;
    mode_t mode;
    uint64_t offset, length;
    struct vfs_file *file;
    int error; /* the first, kept while the file is released */
    struct error_text why;
    exchange_step *succeed;
    struct gateway_request *request;
    struct transfer *prev, *next; /* among the appenders */
};

static struct transfer *appenders;

static struct transfer *transfer_of(struct gateway_request *request)
{
    return exchange_of(request)->work;
}

/* NULL if it has replied. */
static struct transfer *start_transfer(struct gateway_request *request, exchange_step *succeed)
{
    struct transfer *transfer = exchange_of(request)->work = NEW(struct transfer);
    transfer->request = request;
    transfer->succeed = succeed;
    return take_flag(request, "data", &transfer->has_data) &&
                   take_flag(request, "noredirect", &transfer->wants_location)
               ? transfer
               : NULL;
}

static char *data_url(const struct gateway_request *request)
{
    char *url, *path = http_encoded(request->path, "/");
    size_t size;
    FILE *out = open_memstream(&url, &size);
    if (!out)
        abort();
    fprintf(out, "%s://%s%s?data=true", request->is_tls ? "https" : "http", request->host, path);
    for (size_t i = 0; i < request->parameter_count; i++) {
        char *name = http_encoded(request->parameters[i].name, "");
        char *value = http_encoded(request->parameters[i].value, "");
        if (strcasecmp(name, "data") != 0 && strcasecmp(name, "noredirect") != 0)
            fprintf(out, "&%s=%s", name, value);
        free(name);
        free(value);
    }
    free(path);
    if (fclose(out) != 0)
        abort();
    return url;
}

static void redirect(struct gateway_request *request)
{
    if (!*request->host || !text_is_utf8(request->host)) {
        reply_exception(request, EXCEPTION_ARGUMENT, "a redirect needs the request's Host header");
        return;
    }
    char *url = data_url(request);
    if (transfer_of(request)->wants_location) {
        reply_json(request, json_pack("{ss}", "Location", url));
    } else {
        gateway_add_header(request, "Location", "%s", url);
        gateway_reply(request, 307, NULL, NULL);
    }
    free(url);
}

static void keep_error(struct transfer *transfer, const struct vfs_result *result)
{
    if (transfer->error == 0 && result->error < 0)
        transfer->error = error_set(&transfer->why, result->error, "%s", result->why ?: "");
}

static void conclude(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    keep_error(transfer, result);
    if (transfer->prev)
        LIST_TAKE_OUT(appenders, transfer);
    if (transfer->error < 0)
        reply_error(request, transfer->error, transfer->why.text);
    else
        transfer->succeed(request);
}

static void release_file(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    keep_error(transfer, result);
    vfs_release(transfer->file, GATEWAY_CALL(request, conclude));
}

/* If the open has failed, it replies and returns NULL. */
static struct vfs_file *take_file(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error >= 0)
        return transfer_of(request)->file = result->file;
    conclude(request, result);
    return NULL;
}

/* ---- OPEN ---- */

static void on_read_failure(struct gateway_request *request, const struct vfs_result *result)
{
    reply_error(request, result->error, result->why);
}

static void send_range(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    uint64_t size = (uint64_t)result->st.st_size;
    if (has_failed(request, result))
        return;
    if (S_ISDIR(result->st.st_mode)) {
        reply_error(request, -EISDIR, NULL);
    } else if (transfer->offset > size) {
        reply_exception(request, EXCEPTION_IO, "The offset %" PRIu64 " is past the end of %s",
                        transfer->offset, exchange_of(request)->path);
    } else {
        gateway_allow_idle(request, STREAM_IDLE_S);
        gateway_add_header(request, "Content-Type", "application/octet-stream");
        gateway_reply_file(request, 200, transfer->file, transfer->offset,
                           MIN(transfer->length, size - transfer->offset), on_read_failure);
    }
}

static void on_first_bytes(struct gateway_request *request, const struct vfs_result *result)
{
    if (!has_failed(request, result))
        vfs_getattr(transfer_of(request)->file, GATEWAY_CALL(request, send_range));
}

/* From here on the gateway releases the file. */
static void on_opened(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    if (take_file(request, result))
        gateway_start_reading(request, result->file, transfer->offset, transfer->length,
                              on_first_bytes);
}

static void redirect_to_file(struct gateway_request *request, const struct vfs_result *result)
{
    if (has_failed(request, result))
        return;
    if (S_ISDIR(result->st.st_mode))
        reply_error(request, -EISDIR, NULL);
    else
        redirect(request);
}

/* Hadoop opens with no length, and then mostly seeks at once. The redirect keeps that first request
 * from fetching the start of the file. A client that names a length gets its bytes in one step. */
void open_file(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct transfer *transfer = start_transfer(request, NULL);
    if (!transfer)
        return;
    transfer->length = UINT64_MAX;
    if (!take_count(request, "offset", &transfer->offset) ||
        !take_count(request, "length", &transfer->length))
        return;
    if (!transfer->has_data && (transfer->length == UINT64_MAX || transfer->wants_location))
        vfs_access(exchange->vfs, GATEWAY_CALL(request, redirect_to_file), exchange->key, R_OK);
    else
        vfs_open(exchange->vfs, GATEWAY_CALL(request, on_opened), exchange->key, O_RDONLY);
}

/* ---- CREATE ---- */

static void reply_created(struct gateway_request *request)
{
    char *path = http_encoded(exchange_of(request)->path, "/");
    gateway_add_header(request, "Location", "%s://%s%s", request->is_tls ? "swebhdfs" : "webhdfs",
                       request->host, path);
    free(path);
    gateway_reply(request, 201, NULL, NULL);
}

static void commit(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    struct vfs_commit how = { .must_be_new = !transfer->may_replace };
    if (result->error < 0)
        release_file(request, result);
    else
        vfs_commit(transfer->file, GATEWAY_CALL(request, release_file), exchange_of(request)->key,
                   &how);
}

static void receive(struct gateway_request *request, const struct vfs_result *opened,
                    gateway_step *done)
{
    if (!take_file(request, opened))
        return;
    gateway_allow_idle(request, STREAM_IDLE_S);
    gateway_receive_file(request, opened->file, INT64_MAX, NULL, done);
}

static void receive_new_file(struct gateway_request *request, const struct vfs_result *result)
{
    receive(request, result, commit);
}

static void on_may_create(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct transfer *transfer = exchange->work;
    if (has_failed(request, result))
        return;
    if (transfer->has_data)
        vfs_create_unnamed(exchange->vfs, GATEWAY_CALL(request, receive_new_file), exchange->key,
                           transfer->mode);
    else
        redirect(request);
}

static void check_parent(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    char *parent =
        xstrndup(exchange->key, path_parent_length(exchange->key, strlen(exchange->key)));
    vfs_access(exchange->vfs, GATEWAY_CALL(request, on_may_create), parent, W_OK | X_OK);
    free(parent);
}

/* The first request makes every check, so that a refusal comes before the client has written. */
static void on_old_file(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct transfer *transfer = exchange->work;
    if (result->error == -ENOENT && transfer->makes_parents)
        make_directories_then(request, path_parent_length(exchange->key, strlen(exchange->key)),
                              DIRECTORY_MODE_DEFAULT, check_parent);
    else if (result->error == -ENOENT)
        check_parent(request);
    else if (result->error < 0)
        reply_error(request, result->error, result->why);
    else if (!transfer->may_replace || S_ISDIR(result->st.st_mode))
        reply_error(request, -EEXIST, S_ISDIR(result->st.st_mode) ? "it is a directory" : NULL);
    else
        vfs_access(exchange->vfs, GATEWAY_CALL(request, on_may_create), exchange->key, W_OK);
}

void create_file(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    const char *flags = exchange_parameter(request, "createflag") ?: "";
    struct transfer *transfer = start_transfer(request, reply_created);
    if (!transfer)
        return;
    transfer->mode = FILE_MODE_DEFAULT;
    transfer->makes_parents = true;
    if (!take_mode(request, &transfer->mode) ||
        !take_flag(request, "overwrite", &transfer->may_replace) ||
        !take_flag(request, "createparent", &transfer->makes_parents))
        return;
    transfer->may_replace |= list_has_word(flags, "overwrite");
    if (list_has_word(flags, "append"))
        reply_exception(request, EXCEPTION_UNSUPPORTED, "CREATE does not append; use APPEND");
    else
        vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_old_file), exchange->key);
}

/* ---- APPEND and TRUNCATE ---- */

/* As under a lease of HDFS, two bodies are never mixed. Returns false if it has replied. */
static bool check_no_appender(struct gateway_request *request)
{
    const struct exchange *exchange = exchange_of(request);
    const struct transfer *other;
    DL_FOREACH(appenders, other)
        if (exchange_of(other->request)->mount == exchange->mount &&
            text_same(exchange_of(other->request)->key, exchange->key)) {
            reply_exception(request, EXCEPTION_BEING_WRITTEN,
                            "Another client is appending to %s; try again once it has closed it",
                            exchange->path);
            return false;
        }
    return true;
}

static void reply_appended(struct gateway_request *request)
{
    gateway_reply(request, 200, NULL, NULL);
}

static void receive_more(struct gateway_request *request, const struct vfs_result *result)
{
    receive(request, result, release_file);
}

void append_to_file(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct transfer *transfer = start_transfer(request, reply_appended);
    if (!transfer || !check_no_appender(request))
        return;
    if (transfer->has_data) {
        DL_APPEND(appenders, transfer);
        vfs_open(exchange->vfs, GATEWAY_CALL(request, receive_more), exchange->key,
                 O_WRONLY | O_APPEND);
    } else {
        vfs_access(exchange->vfs, GATEWAY_CALL(request, redirect_to_file), exchange->key, W_OK);
    }
}

static void reply_truncated(struct gateway_request *request)
{
    reply_boolean(request, true);
}

static void cut_file(struct gateway_request *request, const struct vfs_result *result)
{
    struct transfer *transfer = transfer_of(request);
    if (result->error < 0)
        release_file(request, result);
    else if (transfer->length > (uint64_t)result->st.st_size)
        release_file(request,
                     &(struct vfs_result){ -EINVAL, .why = "newlength is larger than the file" });
    else
        vfs_truncate(transfer->file, GATEWAY_CALL(request, release_file), transfer->length);
}

static void on_opened_to_cut(struct gateway_request *request, const struct vfs_result *result)
{
    if (take_file(request, result))
        vfs_getattr(result->file, GATEWAY_CALL(request, cut_file));
}

void truncate_file(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct transfer *transfer = start_transfer(request, reply_truncated);
    if (!transfer || !take_count(request, "newlength", &transfer->length))
        return;
    if (!exchange_parameter(request, "newlength"))
        reply_exception(request, EXCEPTION_ARGUMENT, "TRUNCATE needs a newlength");
    else if (check_no_appender(request))
        vfs_open(exchange->vfs, GATEWAY_CALL(request, on_opened_to_cut), exchange->key, O_WRONLY);
}
