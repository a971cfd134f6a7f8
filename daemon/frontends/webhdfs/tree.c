/* daemon/frontends/webhdfs/tree.c: the operations on all that lies below a path. The walk keeps
 * only the key and the name that it has come to, and follows no link. */
#include "base/alloc.h"
#include "base/path.h"
#include "daemon/frontends/webhdfs/operations.h"

/* So many files are removed at once, since with `write: through` each waits for the source. */
enum { PAGE = 64 };

struct tree_walk {
    bool removes;
    char *directory, *after;
    uint64_t files, directories, bytes;
    unsigned pending; /* calls that must end before the next page */
    bool is_done;
    int error;
    struct error_text why;
};

static struct tree_walk *walk_of(struct gateway_request *request)
{
    return exchange_of(request)->work;
}

static void reply_summary(struct gateway_request *request, const struct tree_walk *walk)
{
    json_int_t bytes = (json_int_t)MIN(walk->bytes, INT64_MAX);
    reply_json(request,
               json_pack("{s{sI sI sI sI si si}}", "ContentSummary", "directoryCount",
                         (json_int_t)walk->directories, "fileCount", (json_int_t)walk->files,
                         "length", bytes, "spaceConsumed", bytes, "quota", -1, "spaceQuota", -1));
}

static gateway_step on_page;

static void advance(struct gateway_request *request)
{
    struct tree_walk *walk = walk_of(request);
    if (walk->error == 0 && !walk->is_done) {
        vfs_list(exchange_of(request)->vfs, GATEWAY_CALL(request, on_page), walk->directory,
                 walk->after, PAGE, !*walk->after);
        return;
    }
    free(walk->directory);
    free(walk->after);
    if (walk->error < 0)
        reply_error(request, walk->error, walk->why.text);
    else if (walk->removes)
        reply_boolean(request, true);
    else
        reply_summary(request, walk);
}

/* A name may be gone already: a directory of a store goes with its last file. */
static void on_call_done(void *request, const struct vfs_result *result)
{
    struct tree_walk *walk = walk_of(request);
    if (walk->error == 0 && result->error < 0 && result->error != -ENOENT)
        walk->error = error_set(&walk->why, result->error, "%s", result->why ?: "");
    if (--walk->pending == 0)
        exchange_yield(request, advance);
}

static void remove_name(struct gateway_request *request, const char *key, bool is_directory)
{
    struct vfs_call call = { request->caller, request->job, on_call_done, .context = request };
    walk_of(request)->pending++;
    (is_directory ? vfs_rmdir : vfs_unlink)(exchange_of(request)->vfs, &call, key);
}

/* Takes over the directory. */
static void move_to(struct tree_walk *walk, char *directory, const char *after)
{
    char *name = xstrdup(after);
    free(walk->directory);
    free(walk->after);
    walk->directory = directory;
    walk->after = name;
}

static void take_items(struct gateway_request *request, const struct vfs_item *items, size_t count)
{
    struct tree_walk *walk = walk_of(request);
    for (const struct vfs_item *item = items; item < items + count; item++) {
        char *key = key_join(walk->directory, item->name);
        if (S_ISDIR(item->st.st_mode)) {
            move_to(walk, key, "");
            return;
        }
        walk->files++;
        walk->bytes += (uint64_t)item->st.st_size;
        if (walk->removes)
            remove_name(request, key, false);
        free(key);
    }
    move_to(walk, xstrdup(walk->directory), items[count - 1].name);
}

static void leave_directory(struct gateway_request *request)
{
    struct tree_walk *walk = walk_of(request);
    const char *key = walk->directory;
    size_t parent = path_parent_length(key, strlen(key));
    walk->directories++;
    if (walk->removes)
        remove_name(request, key, true);
    walk->is_done = text_same(key, exchange_of(request)->key);
    move_to(walk, xstrndup(key, parent), key + parent + (parent > 0));
}

static void on_page(struct gateway_request *request, const struct vfs_result *result)
{
    walk_of(request)->pending = 1;
    if (result->error == 0 && result->size > 0)
        take_items(request, result->items, result->size);
    else if (result->error == 0 || result->error == -ENOENT)
        leave_directory(request);
    on_call_done(request, result);
}

static void start_walk(struct gateway_request *request, bool removes)
{
    struct exchange *exchange = exchange_of(request);
    struct tree_walk *walk = exchange->work = NEW(struct tree_walk);
    walk->removes = removes;
    move_to(walk, xstrdup(exchange->key), "");
    advance(request);
}

static void summarize(struct gateway_request *request, const struct vfs_result *result)
{
    if (has_failed(request, result))
        return;
    if (S_ISDIR(result->st.st_mode))
        start_walk(request, false);
    else
        reply_summary(request,
                      &(struct tree_walk){ .files = 1, .bytes = (uint64_t)result->st.st_size });
}

void get_content_summary(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    vfs_lookup(exchange->vfs, GATEWAY_CALL(request, summarize), exchange->key);
}

static void on_removed(struct gateway_request *request, const struct vfs_result *result)
{
    if (is_missing(result->error) || !has_failed(request, result))
        reply_boolean(request, result->error == 0);
}

static void remove_found(struct gateway_request *request, const struct vfs_result *result)
{
    struct exchange *exchange = exchange_of(request);
    bool is_recursive = false;
    if (!take_flag(request, "recursive", &is_recursive))
        return;
    if (result->error < 0)
        on_removed(request, result);
    else if (!*exchange->key)
        reply_error(request, -EPERM, "it is the top of a mount; remove the names in it");
    else if (!S_ISDIR(result->st.st_mode))
        vfs_unlink(exchange->vfs, GATEWAY_CALL(request, on_removed), exchange->key);
    else if (is_recursive)
        start_walk(request, true);
    else
        vfs_rmdir(exchange->vfs, GATEWAY_CALL(request, on_removed), exchange->key);
}

void delete_path(struct gateway_request *request)
{
    struct exchange *exchange = exchange_of(request);
    vfs_lookup(exchange->vfs, GATEWAY_CALL(request, remove_found), exchange->key);
}
