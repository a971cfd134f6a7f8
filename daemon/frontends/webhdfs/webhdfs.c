/* daemon/frontends/webhdfs/webhdfs.c: takes a request to its operation and its mount. */
#include "daemon/frontends/webhdfs/webhdfs.h"

#include "base/alloc.h"
#include "daemon/frontends/webhdfs/authenticate.h"
#include "daemon/frontends/webhdfs/operations.h"
#include "daemon/frontends/webhdfs/parse.h"

#define PREFIX "/webhdfs/"

/* As a name node with no Kerberos answers. */
static void get_delegation_token(struct gateway_request *request)
{
    reply_json(request, json_pack("{sn}", "Token"));
}

/* The client asks for these before a removal, and with no trash interval removes at once. */
static void get_server_defaults(struct gateway_request *request)
{
    reply_json(request,
               json_pack("{s{sI si si si si sb si si ss si}}", "FsServerDefaults", "blockSize",
                         (json_int_t)hadoop_block_size(0), "bytesPerChecksum", 512,
                         "writePacketSize", 64 << 10, "replication", 1, "fileBufferSize", 64 << 10,
                         "encryptDataTransfer", false, "trashInterval", 0, "checksumType", 0,
                         "keyProviderUri", "", "defaultStoragePolicyId", 0));
}

enum scope {
    ON_TARGET,        /* a path in a mount, or what it leads to if it is a link */
    ON_NAME,          /* a path in a mount, even if it is a link */
    ON_ANY_DIRECTORY, /* as the first, or a directory above the mounts */
    ON_NO_PATH,
};

static const struct operation {
    const char *method, *name;
    exchange_step *run;
    enum scope scope;
} operations[] = {
    { "GET", "OPEN", open_file, ON_TARGET },
    { "GET", "GETFILESTATUS", get_file_status, ON_ANY_DIRECTORY },
    { "GET", "LISTSTATUS", list_status, ON_ANY_DIRECTORY },
    { "GET", "LISTSTATUS_BATCH", list_status_batch, ON_ANY_DIRECTORY },
    { "GET", "GETFILEBLOCKLOCATIONS", get_file_block_locations, ON_TARGET },
    { "GET", "GET_BLOCK_LOCATIONS", get_located_blocks, ON_TARGET },
    { "GET", "GETCONTENTSUMMARY", get_content_summary, ON_TARGET },
    { "GET", "CHECKACCESS", check_access, ON_TARGET },
    { "GET", "GETSTATUS", get_capacity, ON_TARGET },
    { "GET", "GETHOMEDIRECTORY", get_home_directory, ON_NO_PATH },
    { "GET", "GETSERVERDEFAULTS", get_server_defaults, ON_NO_PATH },
    { "GET", "GETDELEGATIONTOKEN", get_delegation_token, ON_NO_PATH },
    { "PUT", "CREATE", create_file, ON_TARGET },
    { "PUT", "MKDIRS", make_directory, ON_TARGET },
    { "PUT", "RENAME", rename_path, ON_NAME },
    { "PUT", "SETPERMISSION", set_permission, ON_TARGET },
    { "PUT", "SETOWNER", set_owner, ON_TARGET },
    { "PUT", "SETTIMES", set_times, ON_TARGET },
    { "PUT", "SETREPLICATION", set_replication, ON_TARGET },
    { "POST", "APPEND", append_to_file, ON_TARGET },
    { "POST", "TRUNCATE", truncate_file, ON_TARGET },
    { "DELETE", "DELETE", delete_path, ON_NAME },
};

static const struct operation *operation_named(const char *method, const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(operations); i++)
        if (strcasecmp(operations[i].name, name) == 0 && text_same(operations[i].method, method))
            return &operations[i];
    return NULL;
}

/* The operation finds a path below a file for itself, and knows what that means to Hadoop. */
static void on_resolved(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    if (result->error == 0) {
        free(exchange->key);
        exchange->key = xstrdup(result->key);
    }
    if (is_missing(result->error) || !has_failed(request, result))
        exchange->next(request);
}

static void run_operation(struct gateway_request *request, const struct operation *operation)
{
    struct exchange *exchange = exchange_of(request);
    const char *key;
    struct mount *mount = node_find_mount(request->node, exchange->path, &key);
    if (operation->scope == ON_NO_PATH || (!mount && operation->scope == ON_ANY_DIRECTORY)) {
        operation->run(request);
    } else if (!mount) {
        reply_outside_mounts(request);
    } else {
        exchange->mount = mount;
        exchange->vfs = gateway_hold(request, mount);
        exchange->key = xstrdup(key);
        exchange->next = operation->run;
        vfs_resolve(exchange->vfs, GATEWAY_CALL(request, on_resolved), key,
                    operation->scope != ON_NAME);
    }
}

static void serve(struct gateway_request *request)
{
    if (text_same(request->path, PREFIX "token")) {
        grant_token(request);
        return;
    }
    if (!authenticate(request))
        return;
    const char *path = text_after(request->path, PREFIX "v1");
    const char *name = exchange_parameter(request, "op") ?: "";
    const struct operation *operation = operation_named(request->method, name);
    if (!path || !(exchange_of(request)->path = parse_path(*path ? path : "/")))
        reply_exception(request, EXCEPTION_ARGUMENT,
                        "Invalid path name %.512s: give " PREFIX "v1/ and then at most %d bytes, "
                        "with no \".\" or \"..\" and no name of over %d bytes",
                        request->path, PATH_MAX - 2, NAME_MAX);
    else if (!operation)
        reply_exception(request, EXCEPTION_UNSUPPORTED,
                        "accel does not support %s with op=%.64s; see docs/hadoop.md",
                        request->method, name);
    else
        run_operation(request, operation);
}

static void release(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    free(exchange->path);
    free(exchange->key);
    free(exchange->other_key);
    free(exchange->work);
}

const struct gateway_protocol webhdfs_protocol = {
    .prefix = PREFIX,
    .state_size = sizeof(struct exchange),
    .serve = serve,
    .refuse = reply_refusal,
    .release = release,
};

void webhdfs_start(struct control *control)
{
    locations_start(control);
}
