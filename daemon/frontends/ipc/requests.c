#include "daemon/frontends/ipc/requests.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/inotify/watches.h"
#include "daemon/node/report/notice.h"
#include "daemon/node/report/status.h"

enum {
    /* The library makes one request at a time on a connection. A client that floods the socket must
     * not use up the room of the others. */
    CALLS_OF_CONNECTION_MAX = 64,
    KEEP_ALIVE_MS = 500,
    NAMES_SIZE_MAX = 256 << 10,
};

struct requests {
    struct mount *mount;
    struct counter_files *counter_files;
    struct watches *watches;
    struct call *calls;
};

struct call {
    struct requests *requests; /* NULL once those are closed */
    struct connection *connection;
    struct request request;
    struct mutation mutation;
    uint64_t replied_at, progress;
    char *names; /* of an OP_READDIR, as in its reply */
    size_t names_size;
    struct call *prev, *next;
    char body[]; /* with two NULs after it */
};

struct requests *requests_new(struct mount *mount, struct counter_files *counter_files,
                              uv_loop_t *loop)
{
    struct requests *requests = NEW(struct requests);
    *requests = (struct requests){ mount, counter_files, .watches = watches_new(mount, loop) };
    return requests;
}

static void send_reply(struct call *call, enum reply_kind kind, const struct vfs_result *result)
{
    if (!call->requests || call->request.op == OP_HINT)
        return;
    struct reply reply = {
        .magic = MESSAGE_MAGIC,
        .version = IPC_VERSION,
        .kind = kind,
        .flags = (result->has_fetched ? REPLY_FETCHED : 0) |
                 (result->should_page ? REPLY_PAGE : 0) | (result->is_closed ? REPLY_CLOSED : 0),
        .id = call->request.id,
        .index_id = metadata_index(mount_metadata(call->requests->mount))->header->id,
        .error = result->error,
        .entry = result->attr,
        .progress = call->progress,
    };
    if (call->mutation.op == MUTATION_CLOSE && kind == REPLY_DONE &&
        writer_figures(mount_writer(call->requests->mount)).failed_uploads)
        reply.flags |= REPLY_UPLOADS_FAIL;
    call->replied_at = clock_ms();
    if (kind == REPLY_FAILED)
        connection_send(call->connection, &reply, sizeof reply, result->why, strlen(result->why));
    else
        connection_send(call->connection, &reply, sizeof reply, result->data, result->size);
}

static void finish(void *context, const struct vfs_result *result)
{
    struct call *call = context;
    send_reply(call, result->error < 0 ? REPLY_FAILED : REPLY_DONE, result);
    if (call->requests)
        LIST_TAKE_OUT(call->requests->calls, call);
    connection_release(call->connection);
    free(call->names);
    free(call);
}

static void finish_with_text(struct call *call, char *text)
{
    finish(call, &(struct vfs_result){ .data = text, .size = strlen(text) });
    free(text);
}

static void note_progress(void *call, uint64_t cached_bytes)
{
    ((struct call *)call)->progress = cached_bytes;
}

static struct call *call_new(struct requests *requests, struct connection *from,
                             const char *message, size_t size)
{
    size_t head_size = MIN(size, sizeof(struct request));
    struct call *call = xzalloc(sizeof *call + size - head_size + 2);
    call->requests = requests;
    call->connection = from;
    call->replied_at = clock_ms();
    memcpy(&call->request, message, head_size);
    memcpy(call->body, message + head_size, size - head_size);
    connection_hold(from);
    DL_APPEND(requests->calls, call);
    return call;
}

static struct vfs_call vfs_call_of(struct call *call,
                                   void (*done)(void *, const struct vfs_result *))
{
    mount_note_use(call->requests->mount);
    return (struct vfs_call){ connection_caller(call->connection), call->request.job, done, call,
                              .progress = note_progress };
}

/* Returns false, after failing the call, unless its head is in order. */
static bool check_head(struct call *call, bool is_known)
{
    const struct request *request = &call->request;
    struct error_text why;
    int err = 0;
    if (request->magic == MESSAGE_MAGIC && request->version != IPC_VERSION)
        err = error_set(&why, -EPROTO,
                        "the library speaks version %u and the daemon version %d; use the "
                        "libaccel.so that came with acceld " ACCEL_VERSION,
                        request->version, IPC_VERSION);
    else if (request->magic != MESSAGE_MAGIC || !is_known)
        err = error_set(&why, -EPROTO, "that is not a request that the daemon knows");
    else if (connection_holds(call->connection) > CALLS_OF_CONNECTION_MAX)
        err = error_set(&why, -EIO,
                        "%d requests already wait on this connection; await their replies",
                        CALLS_OF_CONNECTION_MAX);
    if (err < 0)
        finish(call, &(struct vfs_result){ err, .why = why.text });
    return err == 0;
}

static void take_plan(struct call *call, size_t size)
{
    const struct request *request = &call->request;
    struct plan_part part = { .job = request->job,
                              .name = request->object_version,
                              .upload = request->id,
                              .is_first = request->flags & REQUEST_FIRST_PART,
                              .is_last = request->flags & REQUEST_LAST_PART,
                              .has_ranges = request->flags & REQUEST_RANGES,
                              .items = call->body,
                              .size = size };
    struct error_text why;
    mount_note_use(call->requests->mount);
    int err = vfs_plan(mount_vfs(call->requests->mount), connection_caller(call->connection), &part,
                       &why);
    call->progress = (uint64_t)MAX(err, 0);
    finish(call, &(struct vfs_result){ MIN(err, 0), .why = why.text });
}

static struct vfs_fill fill_of(const struct request *request)
{
    static const enum vfs_fill_kind kinds[] = {
        [OP_LOOKUP] = VFS_FILL_ENTRY,     [OP_OPEN] = VFS_FILL_OPEN,   [OP_LIST] = VFS_FILL_LISTING,
        [OP_READ] = VFS_FILL_RANGE,       [OP_MAP] = VFS_FILL_MAPPING, [OP_HINT] = VFS_FILL_HINT,
        [OP_READ_BYTES] = VFS_FILL_BYTES, [OP_COPY] = VFS_FILL_COPY,
    };
    enum vfs_fill_kind kind = kinds[request->op];
    if (kind == VFS_FILL_ENTRY && request->flags & REQUEST_DIRECTORY_TIME)
        kind = VFS_FILL_DIRECTORY_TIME;
    if (kind == VFS_FILL_HINT && request->flags & REQUEST_ANEW)
        kind = VFS_FILL_CHANGED;
    return (struct vfs_fill){ kind,
                              request->object_version,
                              request->offset,
                              request->length,
                              request->whole_start,
                              request->whole_end,
                              routers_reply_budget,
                              .is_exact = request->flags & REQUEST_EXACT_BLOCK,
                              .waited_us = request->waited_us };
}

static void finish_stat(void *call, const struct vfs_result *result)
{
    if (result->error < 0) {
        finish(call, result);
        return;
    }
    struct {
        struct overlay_entry entry;
        char text[PATH_MAX];
    } body = { .entry = *result->entry };
    const char *text = result->data ? result->data : result->key ? result->key : "";
    size_t length = strnlen(text, PATH_MAX);
    memcpy(body.text, text, length);
    /* The library cannot find the time of a closed directory in the index. */
    if (body.entry.kind == OVERLAY_NOTHING && S_ISDIR(result->st.st_mode)) {
        body.entry.attr.mode |= ATTR_HAS_TIMES;
        body.entry.attr.atime_ns = body.entry.attr.mtime_ns = time_in_ns(result->st.st_mtim);
    }
    struct vfs_result reply = *result;
    reply.data = &body;
    reply.size = sizeof body.entry + length;
    finish(call, &reply);
}

static void after_access(void *context, const struct vfs_result *result)
{
    struct call *call = context;
    if (result->error < 0 || !call->requests || result->attr.kind != ENTRY_LINK) {
        finish_stat(call, result);
        return;
    }
    struct vfs_call vfs_call = vfs_call_of(call, finish_stat);
    vfs_readlink(mount_vfs(call->requests->mount), &vfs_call, call->body);
}

static bool add_name(void *context, const struct dir_entry *entry)
{
    struct call *call = context;
    struct listed_name head = { entry->inode, entry->type, entry->length };
    size_t size = sizeof head + entry->length;
    if (call->names_size + size > call->request.length)
        return false;
    memcpy(mempcpy(call->names + call->names_size, &head, sizeof head), entry->name, entry->length);
    call->names_size += size;
    return true;
}

static void finish_readdir(void *context, const struct vfs_result *result)
{
    const struct call *call = context;
    finish(context, &(struct vfs_result){ result->error, result->why, .data = call->names,
                                          .size = call->names_size });
}

static void start_posix_call(struct call *call)
{
    struct request *request = &call->request;
    struct vfs *vfs = mount_vfs(call->requests->mount);
    struct vfs_call vfs_call =
        vfs_call_of(call, request->op == OP_STAT ? after_access : finish_readdir);
    if (request->op == OP_STAT) {
        vfs_access(vfs, &vfs_call, call->body, (int)request->length);
        return;
    }
    request->length = MIN(request->length, NAMES_SIZE_MAX);
    call->names = xmalloc(request->length + 1);
    vfs_readdir(vfs, &vfs_call, call->body, call->body + strlen(call->body) + 1, add_name);
}

static void start_fill(void *context)
{
    struct call *call = context;
    if (!call->requests) {
        finish(call, &(struct vfs_result){ .error = -ECANCELED });
        return;
    }
    if (call->request.op > OP_COPY) {
        start_posix_call(call);
        return;
    }
    struct vfs_call vfs_call = vfs_call_of(call, finish);
    struct vfs_fill fill = fill_of(&call->request);
    if (call->request.flags & REQUEST_MAY_PAGE) {
        struct rule_effect effect = mount_effect(call->requests->mount, call->body);
        fill.may_page = !effect.maps_eagerly;
        fill.quota = effect.quota ? effect.quota->quota : 0;
    }
    if ((fill.is_own = fill.kind == VFS_FILL_COPY && call->request.flags & REQUEST_OWN_COPY))
        call->progress = vfs_call.caller->uid;
    if (vfs_fill(mount_vfs(call->requests->mount), &vfs_call, call->body, &fill) &&
        call->request.flags & REQUEST_ACKNOWLEDGE)
        send_reply(call, REPLY_WORKING, &(struct vfs_result){ 0 });
}

/* The library lays the upper tree over the reply, so that must hide what the caller has renamed. */
static void take_fill(struct call *call)
{
    struct writer *writer = mount_writer(call->requests->mount);
    enum request_op op = call->request.op;
    if (writer &&
        (op == OP_LOOKUP || op == OP_OPEN || op == OP_LIST || op == OP_STAT || op == OP_READDIR))
        writer_await_bare_renames(writer, call->body, start_fill, call);
    else
        start_fill(call);
}

void requests_take(void *context, struct connection *from, const void *message, size_t size)
{
    struct requests *requests = context;
    struct call *call = call_new(requests, from, message, size);
    const struct request *request = &call->request;
    if (!check_head(call, size >= sizeof *request && request->op >= OP_LOOKUP &&
                              request->op <= OP_NOTICE && request->op != OP_MUTATE))
        return;
    size_t body_size = size - sizeof *request;
    if (request->op == OP_PLAN) {
        take_plan(call, body_size);
    } else if (request->op != OP_READDIR && strlen(call->body) != body_size) {
        finish(call,
               &(struct vfs_result){ -EINVAL, .why = "that is not a clean path within the mount" });
    } else if (request->op == OP_STATUS) {
        counter_files_poll(requests->counter_files);
        finish_with_text(call,
                         status_for_user(requests->mount, request->job, connection_caller(from)));
    } else if (request->op == OP_NOTICE) {
        struct error_text why = { "" };
        int err = notice_for_job(requests->mount, request->job, connection_caller(from), &why);
        finish(call, &(struct vfs_result){ err, .why = why.text });
    } else if (request->op == OP_WATCH) {
        struct vfs_call vfs_call = vfs_call_of(call, finish);
        watches_add(requests->watches, &vfs_call, call->body);
    } else {
        take_fill(call);
    }
}

static void finish_mutation(void *context, const struct vfs_result *result)
{
    struct call *call = context;
    const struct mutation_outcome *outcome = result->mutation;
    if (result->error < 0 || !call->requests) {
        finish(call, result);
    } else if (call->mutation.op == MUTATION_FLUSH) {
        struct mutation_request flush = { call->mutation, call->body + sizeof call->mutation, "",
                                          .job = call->request.job,
                                          .caller = connection_caller(call->connection) };
        finish_with_text(call,
                         status_of_flush(call->requests->mount, &flush, outcome->last_change));
    } else {
        struct {
            struct mutation_result result;
            char key[PATH_MAX];
        } body = { outcome->result, "" };
        size_t length = call->mutation.op == MUTATION_JOIN ? strnlen(outcome->key, PATH_MAX) : 0;
        memcpy(body.key, outcome->key, length);
        finish(call, &(struct vfs_result){ .data = &body, .size = sizeof body.result + length });
    }
}

void requests_take_mutation(void *context, struct connection *from, const void *message,
                            size_t size)
{
    struct requests *requests = context;
    struct call *call = call_new(requests, from, message, size);
    struct mutation *mutation = &call->mutation;
    if (size > sizeof call->request + sizeof *mutation)
        memcpy(mutation, call->body, sizeof *mutation);
    if (!check_head(call, call->request.op == OP_MUTATE && mutation->op >= MUTATION_OPEN &&
                              mutation->op < N_MUTATION_OPS))
        return;
    const char *key = call->body + sizeof *mutation;
    struct vfs_call vfs_call = vfs_call_of(call, finish_mutation);
    vfs_mutate(mount_vfs(requests->mount), &vfs_call, key, key + strlen(key) + 1, mutation);
}

/* A client gives up after the mount's timeout of silence. */
void requests_tick(struct requests *requests)
{
    watches_tick(requests->watches);
    uint64_t now = clock_ms();
    uint64_t every = MIN(KEEP_ALIVE_MS, mount_config(requests->mount)->timeout_ms / 8);
    for (struct call *call = requests->calls; call; call = call->next)
        if (call->replied_at + every <= now)
            send_reply(call, REPLY_WORKING, &(struct vfs_result){ 0 });
}

void requests_close(struct requests *requests, const char *reason)
{
    for (struct call *call = requests->calls; call; call = call->next) {
        if (reason && call->request.op != OP_MUTATE)
            send_reply(call, REPLY_FAILED, &(struct vfs_result){ -EIO, .why = reason });
        call->requests = NULL;
    }
    watches_close(requests->watches);
    free(requests);
}
