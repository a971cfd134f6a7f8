#include "daemon/frontends/webhdfs/exchange.h"

#include "base/alloc.h"
#include "daemon/frontends/webhdfs/parse.h"
#include "daemon/node/report/json.h"

struct turn {
    uv_idle_t idle;
    struct gateway_request *request;
    exchange_step *step;
};

static void free_turn(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct turn, idle));
}

static void on_turn(uv_idle_t *idle)
{
    struct turn *turn = CONTAINER_OF(idle, struct turn, idle);
    uv_close((uv_handle_t *)idle, free_turn);
    turn->step(turn->request);
}

void exchange_yield(struct gateway_request *request, exchange_step *step)
{
    struct turn *turn = NEW(struct turn);
    *turn = (struct turn){ .request = request, .step = step };
    uv_idle_init(node_context(request->node)->loop, &turn->idle);
    uv_idle_start(&turn->idle, on_turn);
}

const char *exchange_parameter(const struct gateway_request *request, const char *name)
{
    for (size_t i = 0; i < request->parameter_count; i++)
        if (strcasecmp(request->parameters[i].name, name) == 0)
            return *request->parameters[i].value ? request->parameters[i].value : NULL;
    return NULL;
}

static bool refuse_value(struct gateway_request *request, const char *name, const char *form)
{
    reply_exception(request, EXCEPTION_ARGUMENT,
                    "Invalid value for webhdfs parameter \"%s\": it must be %s", name, form);
    return false;
}

bool take_flag(struct gateway_request *request, const char *name, bool *out)
{
    const char *text = exchange_parameter(request, name);
    return !text || parse_flag(text, out) || refuse_value(request, name, "true or false");
}

bool take_count(struct gateway_request *request, const char *name, uint64_t *out)
{
    const char *text = exchange_parameter(request, name);
    return !text || parse_count(text, out) ||
           refuse_value(request, name, "a whole number from 0 to 2^63 - 1");
}

bool take_mode(struct gateway_request *request, mode_t *out)
{
    const char *text = exchange_parameter(request, "permission");
    return !text || parse_mode(text, out) ||
           refuse_value(request, "permission", "an octal number from 0 to 1777");
}

static void send_json(struct gateway_request *request, unsigned status, json_t *body)
{
    char *text = json_dumps(body, JSON_COMPACT);
    if (!text)
        abort();
    json_decref(body);
    gateway_reply(request, status, JSON_TYPE, text);
}

void reply_json(struct gateway_request *request, json_t *body)
{
    send_json(request, 200, body);
}

void reply_boolean(struct gateway_request *request, bool value)
{
    reply_json(request, json_pack("{sb}", "boolean", value));
}

void reply_empty(struct gateway_request *request, const struct vfs_result *result)
{
    if (!has_failed(request, result))
        gateway_reply(request, 200, NULL, NULL);
}

/* Hadoop's client drops the body of a 401, so a request with no identity gets a 403 too. */
static const struct {
    unsigned status;
    const char *class;
} exceptions[] = {
    [EXCEPTION_ACCESS] = { 403, "org.apache.hadoop.security.AccessControlException" },
    [EXCEPTION_ARGUMENT] = { 400, "java.lang.IllegalArgumentException" },
    [EXCEPTION_BEING_WRITTEN] = { 403,
                                  "org.apache.hadoop.hdfs.protocol.AlreadyBeingCreatedException" },
    [EXCEPTION_EXISTS] = { 403, "org.apache.hadoop.fs.FileAlreadyExistsException" },
    [EXCEPTION_IO] = { 403, "java.io.IOException" },
    [EXCEPTION_NO_SPACE] = { 403, "org.apache.hadoop.hdfs.protocol.DSQuotaExceededException" },
    [EXCEPTION_NOT_EMPTY] = { 403, "org.apache.hadoop.fs.PathIsNotEmptyDirectoryException" },
    [EXCEPTION_NOT_FOUND] = { 404, "java.io.FileNotFoundException" },
    [EXCEPTION_PARENT_IS_FILE] = { 403, "org.apache.hadoop.fs.ParentNotDirectoryException" },
    [EXCEPTION_UNSUPPORTED] = { 400, "java.lang.UnsupportedOperationException" },
};

static void send_exception(struct gateway_request *request, unsigned status, enum exception kind,
                           const char *message)
{
    const char *class = exceptions[kind].class;
    send_json(request, status,
              json_pack("{s{ss ss so}}", "RemoteException", "exception", strrchr(class, '.') + 1,
                        "javaClassName", class, "message", json_new_text(message)));
}

void reply_exception(struct gateway_request *request, enum exception kind, const char *format, ...)
{
    struct error_text why;
    va_list arguments;
    va_start(arguments, format);
    error_vset(&why, format, arguments);
    va_end(arguments);
    send_exception(request, exceptions[kind].status, kind, why.text);
}

void reply_refusal(struct gateway_request *request, unsigned status, const char *why)
{
    send_exception(request, status, EXCEPTION_IO, why);
}

void reply_error(struct gateway_request *request, int error, const char *why)
{
    static const struct {
        int error;
        enum exception kind;
        const char *words; /* or NULL for the errno's own */
    } known[] = {
        { ENOENT, EXCEPTION_NOT_FOUND, "File does not exist" },
        { EISDIR, EXCEPTION_NOT_FOUND, "Path is not a file" },
        { ENOTDIR, EXCEPTION_PARENT_IS_FILE, "Parent path is not a directory" },
        { EEXIST, EXCEPTION_EXISTS, "File already exists" },
        { ENOTEMPTY, EXCEPTION_NOT_EMPTY, "Directory is not empty" },
        { EACCES, EXCEPTION_ACCESS, NULL },
        { EPERM, EXCEPTION_ACCESS, NULL },
        { EROFS, EXCEPTION_ACCESS, "The mount is read-only; set its `write` in accel's policy" },
        { EXDEV, EXCEPTION_ACCESS, "A link leads out of the mount, and is not followed" },
        { ENOSPC, EXCEPTION_NO_SPACE, NULL },
        { EDQUOT, EXCEPTION_NO_SPACE, NULL },
        { ECANCELED, EXCEPTION_IO, "The mount has stopped; try again once it is back" },
    };
    /* To a reader, a path below a file is one more that does not exist. */
    if (error == -ENOTDIR && strcmp(request->method, "GET") == 0)
        error = -ENOENT;
    enum exception kind = EXCEPTION_IO;
    const char *words = strerror(-error);
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (known[i].error == -error) {
            kind = known[i].kind;
            words = known[i].words ?: words;
        }
    bool has_cause = why && *why;
    reply_exception(request, kind, "%s: %s%s%s", words, exchange_of(request)->path,
                    has_cause ? ": " : "", has_cause ? why : "");
}

bool has_failed(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error >= 0)
        return false;
    reply_error(request, result->error, result->why);
    return true;
}

char *key_join(const char *directory, const char *name)
{
    return xformat("%s%s%s", directory, *directory && *name ? "/" : "", name);
}

void reply_outside_mounts(struct gateway_request *request)
{
    reply_exception(request,
                    strcmp(request->method, "GET") == 0 ? EXCEPTION_NOT_FOUND : EXCEPTION_ACCESS,
                    "%s is in no mount; use a path that `accel status` lists, or add a mount to "
                    "accel's policy",
                    exchange_of(request)->path);
}
