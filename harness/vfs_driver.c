/* A daemon with one more front end, through which tests call the VFS directly.
 *
 * Usage: vfs_driver -c POLICY. The socket ACCEL_DIR/vfs takes a JSON object with `call`, the name
 * of a vfs_ function, and its arguments: `path` or `file`, and any of `other` (a key), `flags`,
 * `mode`, `offset`, `size`, `time_ns` and the few that one call reads below. With `uid` and `gid`
 * it acts as that user. The bytes to write follow the JSON and a NUL, as those that were read do in
 * the reply. */
#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/daemon.h"
#include "daemon/frontends/zmq/router.h"
#include "daemon/node/report/json.h"

EXPORT const bool accel_leave_alone = true;

enum { MESSAGE_SIZE_MAX = 16 << 20, FILES_MAX = 1024 };

static struct daemon *running;
static struct router *router;
static struct vfs_file *files[FILES_MAX];
static struct vfs_span *spans[FILES_MAX];
static struct vfs_watcher watcher;
static struct vfs *watched;
static json_t *changes;

struct call {
    struct connection *connection;
    struct caller caller;
    json_t *request, *reply;
    char *buffer;
    bool is_read;
};

static uint64_t number(const struct call *call, const char *field)
{
    return json_take_count(call->request, field);
}

static void put_stat(json_t *reply, const struct stat *st)
{
    json_put_count(reply, "st_mode", st->st_mode);
    json_put_count(reply, "st_size", (uint64_t)st->st_size);
    json_put_count(reply, "st_ino", st->st_ino);
    json_put_count(reply, "st_dev", st->st_dev);
    json_put_count(reply, "st_uid", st->st_uid);
    json_put_count(reply, "st_gid", st->st_gid);
    json_put_count(reply, "st_mtime_ns", (uint64_t)time_in_ns(st->st_mtim));
}

static void put_entry(json_t *reply, const struct stat *st, const struct attr *attr,
                      const struct vfs_facts *facts)
{
    put_stat(reply, st);
    json_put_text(reply, "object", PATH_OF("%jx", (uintmax_t)attr->version));
    json_put_text(reply, "tag", facts->tag ? facts->tag : "");
    json_put_flag(reply, "is_staged", facts->is_staged);
}

static void put_items(json_t *reply, const struct vfs_result *result)
{
    json_t *items = json_put_array(reply, "items");
    for (size_t i = 0; result->items && i < result->size; i++) {
        const struct vfs_item *item = &result->items[i];
        json_t *object = json_append_object(items);
        json_put_text(object, "name", item->name);
        put_entry(object, &item->st, &item->attr, &item->facts);
    }
}

static void put_span(json_t *reply, struct vfs_span *span)
{
    size_t slot = 0;
    while (slot < FILES_MAX - 1 && spans[slot])
        slot++;
    spans[slot] = span;
    json_put_count(reply, "span", slot);
    json_put_flag(reply, "is_in_memory", span->data != NULL);
    json_put_flag(reply, "is_in_file", span->fd >= 0);
}

static void on_done(void *context, const struct vfs_result *result)
{
    struct call *call = context;
    json_put_count(call->reply, "errno", (uint64_t)-result->error);
    json_put_count(call->reply, "size", result->size);
    json_put_count(call->reply, "f_blocks", result->statfs.f_blocks);
    put_entry(call->reply, &result->st, &result->attr, &result->facts);
    put_items(call->reply, result);
    if (result->key)
        json_put_text(call->reply, "key", result->key);
    if (result->data && result->attr.kind == ENTRY_LINK)
        json_put_text(call->reply, "target", result->data);
    if (result->span)
        put_span(call->reply, result->span);
    if (result->error == 0 && result->file) {
        size_t slot = 0;
        while (slot < FILES_MAX - 1 && files[slot])
            slot++;
        files[slot] = result->file;
        json_put_count(call->reply, "file", slot);
    }
    char *text = json_finish(call->reply);
    connection_send(call->connection, text, strlen(text) + 1, call->buffer,
                    call->is_read && result->error == 0 ? result->size : 0);
    connection_release(call->connection);
    json_decref(call->request);
    free(text);
    free(call->buffer);
    free(call);
}

static bool add_name(void *context, const struct dir_entry *entry)
{
    const struct call *call = context;
    json_t *names = json_object_get(call->reply, "names");
    json_array_append_new(names, json_pack("[s% b I]", entry->name, (size_t)entry->length,
                                           entry->type == DT_DIR, (json_int_t)entry->inode));
    return json_array_size(names) < number(call, "size");
}

static const char *text_of(const struct call *call, const char *field)
{
    return json_string_value(json_object_get(call->request, field));
}

/* It reads a span only as it gives it back, so that a test sees whether the bytes have stayed. */
static void give_back(struct call *call)
{
    struct vfs_span **slot = &spans[number(call, "span") % FILES_MAX], *span = *slot;
    struct vfs_result result = { .size = span->size };
    call->buffer = xrealloc(call->buffer, span->size);
    call->is_read = true;
    if (span->data)
        memcpy(call->buffer, span->data, span->size);
    else
        result.error = pread_fully(span->fd, call->buffer, span->size, span->position);
    *slot = NULL;
    vfs_give_back(span);
    on_done(call, &result);
}

static void note_change(struct vfs_watcher *self UNUSED, const struct vfs_change *change)
{
    json_array_append_new(changes,
                          json_pack("[i s s]", change->kind, change->key, change->new_key));
}

/* The first call starts to watch. */
static void take_changes(struct call *call, struct vfs *vfs)
{
    watcher.changed = note_change;
    if (!watched)
        vfs_watch(watched = vfs, &watcher);
    json_object_set_new(call->reply, "changes", changes ? changes : json_array());
    changes = json_array();
    on_done(call, &(struct vfs_result){ 0 });
}

static void commit(const struct call *call, const struct vfs_call *vfs_call, struct vfs_file *file)
{
    const char *version = text_of(call, "object");
    struct attr old = { number(call, "size"),
                        .version = version ? strtoull(version, NULL, 16) : 0 };
    vfs_commit(file, vfs_call, text_of(call, "other"),
               &(struct vfs_commit){ number(call, "flags") & O_EXCL, version ? &old : NULL, true });
}

static void call_on_file(struct call *call, const struct vfs_call *vfs_call, const char *name)
{
    struct vfs_file **slot = &files[number(call, "file") % FILES_MAX], *file = *slot;
    uint64_t size = number(call, "size"), offset = number(call, "offset");
    call->is_read = text_same(name, "read");
    if (call->is_read) {
        vfs_read(file, vfs_call, call->buffer = xrealloc(call->buffer, size + 1), size, offset);
    } else if (text_same(name, "write")) {
        vfs_write(file, vfs_call, call->buffer, size, offset);
    } else if (text_same(name, "borrow")) {
        vfs_borrow(file, vfs_call, offset, size, number(call, "flags"));
    } else if (text_same(name, "give_back")) {
        give_back(call);
    } else if (text_same(name, "copy_range")) {
        vfs_copy_range(file, vfs_call, offset, files[number(call, "source") % FILES_MAX],
                       number(call, "source_offset"), size);
    } else if (text_same(name, "commit")) {
        commit(call, vfs_call, file);
    } else if (text_same(name, "truncate")) {
        vfs_truncate(file, vfs_call, size);
    } else if (text_same(name, "fsync")) {
        vfs_fsync(file, vfs_call);
    } else if (text_same(name, "getattr")) {
        vfs_getattr(file, vfs_call);
    } else {
        *slot = NULL;
        vfs_release(file, vfs_call);
    }
}

static void call_on_path(struct call *call, const struct vfs_call *vfs_call, const char *name,
                         const char *path)
{
    const char *key, *other = text_of(call, "other");
    struct vfs *vfs = mount_vfs(node_find_mount(daemon_node(running), path, &key));
    int flags = (int)number(call, "flags");
    int64_t time = (int64_t)number(call, "time_ns");
    struct attr attr = { .mtime_ns = time,
                         .mode = (uint32_t)number(call, "mode"),
                         (uint32_t)number(call, "owner"),
                         (uint32_t)number(call, "group"),
                         time };
    json_put_array(call->reply, "names");
    if (text_same(name, "lookup"))
        vfs_lookup(vfs, vfs_call, key);
    else if (text_same(name, "readdir"))
        vfs_readdir(vfs, vfs_call, key, other, add_name);
    else if (text_same(name, "list"))
        vfs_list(vfs, vfs_call, key, other, number(call, "size"), !*other);
    else if (text_same(name, "access"))
        vfs_access(vfs, vfs_call, key, (int)attr.mode);
    else if (text_same(name, "resolve"))
        vfs_resolve(vfs, vfs_call, key, !(flags & O_NOFOLLOW));
    else if (text_same(name, "create_unnamed"))
        vfs_create_unnamed(vfs, vfs_call, key, attr.mode);
    else if (text_same(name, "changes"))
        take_changes(call, vfs);
    else if (text_same(name, "chown"))
        vfs_setattr(vfs, vfs_call, key, &attr, MUTATION_SET_UID | MUTATION_SET_GID);
    else if (text_same(name, "open"))
        vfs_open(vfs, vfs_call, key, flags);
    else if (text_same(name, "create"))
        vfs_create(vfs, vfs_call, key, flags, attr.mode);
    else if (text_same(name, "mkdir"))
        vfs_mkdir(vfs, vfs_call, key, attr.mode);
    else if (text_same(name, "unlink"))
        vfs_unlink(vfs, vfs_call, key);
    else if (text_same(name, "rmdir"))
        vfs_rmdir(vfs, vfs_call, key);
    else if (text_same(name, "rename"))
        vfs_rename(vfs, vfs_call, key, other, true);
    else if (text_same(name, "chmod"))
        vfs_setattr(vfs, vfs_call, key, &attr, MUTATION_SET_MODE);
    else if (text_same(name, "utime"))
        vfs_setattr(vfs, vfs_call, key, &attr, MUTATION_SET_ATIME | MUTATION_SET_MTIME);
    else if (text_same(name, "symlink"))
        vfs_symlink(vfs, vfs_call, key, other);
    else if (text_same(name, "readlink"))
        vfs_readlink(vfs, vfs_call, key);
    else
        vfs_statfs(vfs, vfs_call);
}

static void receive(void *context UNUSED, struct connection *from, const void *message, size_t size)
{
    size_t length = strnlen(message, size), data_size = size - length - 1;
    struct call *call = NEW(struct call);
    *call = (struct call){ from, *connection_caller(from), json_loadb(message, length, 0, NULL),
                           json_object(), .buffer = xmalloc(data_size + 1) };
    memcpy(call->buffer, (const char *)message + length + 1, data_size);
    if (json_object_get(call->request, "uid"))
        call->caller =
            (struct caller){ (uid_t)number(call, "uid"), .gid = (gid_t)number(call, "gid") };
    connection_hold(from);
    struct vfs_call vfs_call = { &call->caller, 1, on_done, .context = call };
    const char *name = text_of(call, "call");
    const char *path = text_of(call, "path");
    if (path)
        call_on_path(call, &vfs_call, name, path);
    else
        call_on_file(call, &vfs_call, name);
}

static void ignore(void *context UNUSED, const struct vfs_result *result UNUSED)
{
}

static void on_signal(uv_signal_t *handle, int number UNUSED)
{
    static const struct caller root;
    uv_close((uv_handle_t *)handle, NULL);
    router_close(router);
    for (size_t i = 0; i < FILES_MAX; i++)
        if (files[i])
            vfs_release(files[i], &(struct vfs_call){ &root, .done = ignore });
    for (size_t i = 0; i < FILES_MAX; i++)
        if (spans[i])
            vfs_give_back(spans[i]);
    if (watched)
        vfs_unwatch(watched, &watcher);
    json_decref(changes);
    daemon_drain(running);
}

int main(int argc, char **argv)
{
    uv_loop_t *loop = uv_default_loop();
    uv_signal_t terminate;
    struct error_text why;
    umask(022);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGIO, SIG_IGN);
    uv_signal_init(loop, &terminate);
    uv_signal_start(&terminate, on_signal, SIGTERM);
    struct policy_source options = { .file = argv[argc - 1] };
    struct path_text path = format_path("%s/vfs", layout_run_dir());
    struct router_config config = { path.text, 0600, MESSAGE_SIZE_MAX, .receive = receive };
    if (daemon_start(loop, &options, &running, &why) < 0 ||
        router_open(loop, &config, &router, &why) < 0) {
        log_error("%s", why.text);
        return EXIT_FAILURE;
    }
    uv_run(loop, UV_RUN_DEFAULT);
    return daemon_free(running) ? EXIT_FAILURE : EXIT_SUCCESS;
}
