/* daemon/frontends/webhdfs/names.c: makes directories, and renames. */
#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/webhdfs/operations.h"
#include "daemon/frontends/webhdfs/parse.h"

/* ---- MKDIRS ---- */

/* It climbs to the nearest directory that exists, and then makes those below it. */
struct descent {
    size_t goal, length; /* of prefixes of the key: the one that is wanted, and the one in hand */
    mode_t mode;
    bool has_climbed;
};

static exchange_step look_at_prefix;

static void end_descent(struct gateway_request *request, int error, const char *why)
{
    struct exchange *exchange = exchange_of(request);
    free(exchange->descent);
    exchange->descent = NULL;
    if (error < 0)
        reply_error(request, error, why);
    else
        exchange->next(request);
}

static void go_down(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    struct descent *descent = exchange->descent;
    if (descent->length == descent->goal) {
        end_descent(request, 0, NULL);
        return;
    }
    descent->has_climbed = true;
    descent->length += 1 + strcspn(exchange->key + descent->length + 1, "/");
    exchange_yield(request, look_at_prefix);
}

static void on_prefix_again(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    if (result->error < 0)
        end_descent(request, result->error, result->why);
    else if (!S_ISDIR(result->st.st_mode))
        end_descent(request, exchange->key[exchange->descent->length] ? -ENOTDIR : -EEXIST, NULL);
    else
        go_down(request);
}

/* Another task of the same job may have made it meanwhile. */
static void on_made(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    if (result->error == -EEXIST)
        vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_prefix_again), exchange->other_key);
    else if (result->error < 0)
        end_descent(request, result->error, result->why);
    else
        go_down(request);
}

static void on_prefix(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    struct descent *descent = exchange->descent;
    if (result->error != -ENOENT || descent->length == 0) {
        on_prefix_again(request, result);
    } else if (descent->has_climbed) {
        mode_t for_children = descent->length < descent->goal ? S_IWUSR | S_IXUSR : 0;
        vfs_mkdir(exchange->vfs, GATEWAY_CALL(request, on_made), exchange->other_key,
                  descent->mode | for_children);
    } else {
        descent->length = path_parent_length(exchange->key, descent->length);
        exchange_yield(request, look_at_prefix);
    }
}

static void look_at_prefix(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    free(exchange->other_key);
    exchange->other_key = xstrndup(exchange->key, exchange->descent->length);
    vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_prefix), exchange->other_key);
}

void make_directories_then(struct gateway_request *request, size_t length, mode_t mode,
                           exchange_step *next)
{
    struct exchange *exchange = exchange_of(request);
    exchange->descent = NEW(struct descent);
    *exchange->descent = (struct descent){ .goal = length, .length = length, .mode = mode };
    exchange->next = next;
    look_at_prefix(request);
}

static void reply_made(struct gateway_request *request)
{
    reply_boolean(request, true);
}

void make_directory(struct gateway_request *request)
{
    mode_t mode = DIRECTORY_MODE_DEFAULT;
    if (take_mode(request, &mode))
        make_directories_then(request, strlen(exchange_of(request)->key), mode, reply_made);
}

/* ---- RENAME ---- */

/* With options it is FileContext's rename, which is much like POSIX's. Without, it is FileSystem's,
 * which replaces nothing, moves into a directory that exists, and says false where it cannot. */
static const char *rename_options(const struct gateway_request *request)
{
    return exchange_parameter(request, "renameoptions");
}

static void on_renamed(struct gateway_request *request, const struct vfs_result *result)
{
    int err = result->error;
    if (rename_options(request))
        reply_empty(request, result);
    else if (is_missing(err) || err == -EEXIST || err == -EINVAL || err == -EBUSY)
        reply_boolean(request, false);
    else if (!has_failed(request, result))
        reply_boolean(request, true);
}

static void on_same_name(struct gateway_request *request, const struct vfs_result *result)
{
    bool is_refused = result->error == 0 && rename_options(request);
    on_renamed(request, is_refused ? &(struct vfs_result){ .error = -EEXIST } : result);
}

static void move(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    if (text_same(exchange->key, exchange->other_key))
        vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_same_name), exchange->key);
    else
        vfs_rename(exchange->vfs, GATEWAY_CALL(request, on_renamed), exchange->key,
                   exchange->other_key, list_has_word(rename_options(request) ?: "", "overwrite"));
}

static void on_destination(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    if (result->error < 0 && result->error != -ENOENT) {
        on_renamed(request, result);
        return;
    }
    if (result->error == 0 && S_ISDIR(result->st.st_mode)) {
        char *directory = exchange->other_key;
        exchange->other_key = key_join(directory, strrchr(exchange->path, '/') + 1);
        free(directory);
    }
    move(request);
}

static void on_destination_resolved(struct gateway_request *request,
                                    const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    if (result->error < 0) {
        on_renamed(request, result);
        return;
    }
    exchange->other_key = xstrdup(result->key);
    if (rename_options(request))
        move(request);
    else
        vfs_lookup(exchange->vfs, GATEWAY_CALL(request, on_destination), exchange->other_key);
}

void rename_path(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    char *destination = parse_path(exchange_parameter(request, "destination") ?: "");
    const char *key;
    if (!destination)
        reply_exception(request, EXCEPTION_ARGUMENT,
                        "Invalid value for webhdfs parameter \"destination\": it must be an "
                        "absolute path with no \".\" or \"..\"");
    else if (node_find_mount(request->node, destination, &key) != exchange->mount)
        reply_exception(request, EXCEPTION_IO,
                        "Cannot rename %.400s to %.400s, which is outside its mount; copy it",
                        exchange->path, destination);
    else
        vfs_resolve(exchange->vfs, GATEWAY_CALL(request, on_destination_resolved), key, false);
    free(destination);
}
