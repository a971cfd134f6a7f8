#include "cli/client.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cli/mounts.h"
#include "cli/output.h"
#include "ipc/control.h"
#include "ipc/zmtp.h"

enum { SILENCE_MAX_MS = 60000 }; /* a busy daemon still replies every CONTROL_WORKING_MS */

static int explain(int err, struct error_text *why)
{
    const char *run_dir = layout_run_dir();
    switch (-err) {
    case ENOENT:
    case ECONNREFUSED:
        return error_set(why, -ECONNREFUSED,
                         "no daemon is running in %s; start one with `acceld -c FILE`, or set %s",
                         run_dir, RUN_DIR_VARIABLE);
    case EACCES:
        return error_set(why, err,
                         "%s/%s: permission denied; only the daemon's user and root may do this",
                         run_dir, CONTROL_SOCKET);
    case EAGAIN:
    case ETIMEDOUT:
        return error_set(why, -ETIMEDOUT,
                         "the daemon in %s does not answer; see whether it is stopped or still "
                         "starting",
                         run_dir);
    case ECONNRESET:
        return error_set(why, err, "the daemon in %s went away; see its log, and start it again",
                         run_dir);
    case EPROTO:
        return error_set(why, err,
                         "the daemon in %s speaks another protocol; use the accel that came with "
                         "it",
                         run_dir);
    default:
        return error_set(why, err, "cannot reach the daemon in %s: %s; check %s", run_dir,
                         strerror(-err), RUN_DIR_VARIABLE);
    }
}

static struct path_text control_path(void)
{
    return format_path("%s/%s", layout_run_dir(), CONTROL_SOCKET);
}

static struct path_text mount_socket_path(const struct table_mount *mount, bool for_writers)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    layout_mount_file(&text, layout_run_dir(), mount->id, for_writers ? MUTATION_SOCKET : "socket");
    return path;
}

/* The caller closes *fd unless it is negative, also after an error. */
static int connect_to(const char *path, int *fd, uint64_t deadline)
{
    *fd = zmtp_connect(path);
    return *fd < 0 ? *fd : zmtp_greet(*fd, deadline);
}

/* Reads a frame: `head_size` bytes, and then a body that the caller frees, also after an error. */
static int receive(int fd, void *head, size_t head_size, char **body, uint64_t silence_ms)
{
    uint64_t deadline = clock_ms() + silence_ms;
    int64_t frame = zmtp_next_frame(fd, deadline);
    if (frame < 0)
        return (int)frame;
    if ((size_t)frame < head_size || (size_t)frame - head_size > COMMAND_SIZE_MAX)
        return -EPROTO;
    size_t size = (size_t)frame - head_size;
    *body = xrealloc(*body, size + 1);
    (*body)[size] = '\0';
    int err = zmtp_read(fd, head, head_size, deadline);
    return err < 0 ? err : zmtp_read(fd, *body, size, deadline);
}

struct control_call {
    uint64_t connect_ms, silence_ms;
    client_progress *progress;
    void *context;
};

static int await_reply(int fd, const struct control_call *call, json_t **out,
                       struct error_text *why)
{
    for (;;) {
        char *body = NULL;
        int err = receive(fd, NULL, 0, &body, call->silence_ms);
        json_t *reply = err < 0 ? NULL : json_loads(body, 0, NULL);
        free(body);
        const char *kind = get_string(reply, "reply");
        if (strcmp(kind, "failed") == 0) {
            err = error_set(why, -EREMOTEIO, "%s", SHOW_FIELD(reply, "reason"));
        } else if (err < 0 || get_number(reply, "version") != CONTROL_VERSION) {
            err = explain(err < 0 ? err : -EPROTO, why);
        } else if (strcmp(kind, "done") == 0) {
            json_object_del(reply, "reply");
            json_object_del(reply, "version");
            *out = reply;
            return 0;
        } else if (call->progress) {
            call->progress(reply, call->context);
        }
        json_decref(reply);
        if (err < 0)
            return err;
    }
}

static int ask(const char *command, json_t *request, const struct control_call *call,
               json_t **reply, struct error_text *why)
{
    json_object_set_new(request, "version", json_integer(CONTROL_VERSION));
    json_object_set_new(request, "command", json_string(command));
    char *text = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    int fd = -1, err = mounts_check_run_dir(why);
    if (err == 0) {
        uint64_t deadline = clock_ms() + call->connect_ms;
        err = connect_to(control_path().text, &fd, deadline)
                  ?: zmtp_send(fd, text, strlen(text), NULL, 0, deadline);
        err = err < 0 ? explain(err, why) : await_reply(fd, call, reply, why);
    }
    if (fd >= 0)
        close(fd);
    free(text);
    return err;
}

int client_ask(const char *command, json_t *request, client_progress *progress, void *context,
               json_t **reply, struct error_text *why)
{
    struct control_call call = { CLIENT_PATIENCE_MS, SILENCE_MAX_MS, progress, context };
    return ask(command, request, &call, reply, why);
}

static int send_and_await(struct mount_call *call, int *fd, struct reply *reply, char **body)
{
    bool is_write = call->request.op == OP_MUTATE;
    struct path_text path = mount_socket_path(call->mount, is_write);
    uint64_t deadline = MIN(clock_ms() + call->patience_ms, call->deadline ?: UINT64_MAX);
    call->request.magic = MESSAGE_MAGIC;
    call->request.version = IPC_VERSION;
    int err = *fd < 0 ? connect_to(path.text, fd, deadline) : 0;
    if (err == 0)
        err =
            zmtp_send(*fd, &call->request, sizeof call->request, call->body, call->size, deadline);
    for (reply->kind = REPLY_WORKING; err == 0 && reply->kind == REPLY_WORKING;) {
        if (call->should_stop && call->should_stop(call))
            return -EINTR;
        uint64_t silence_ms = is_write ? SILENCE_MAX_MS : call->patience_ms, now = clock_ms();
        if (call->deadline)
            silence_ms = MIN(silence_ms, call->deadline - MIN(call->deadline, now));
        err = receive(*fd, reply, sizeof *reply, body, silence_ms);
        if (err == 0 && (reply->magic != MESSAGE_MAGIC || reply->version != IPC_VERSION))
            err = -EPROTO;
    }
    return err == -ETIMEDOUT && call->deadline && clock_ms() >= call->deadline ? -ETIME : err;
}

int client_ask_mount(struct mount_call *call, json_t **out, struct error_text *why)
{
    struct reply reply;
    char *body = NULL;
    int own_fd = -1, err = send_and_await(call, call->socket ?: &own_fd, &reply, &body);
    if (err == -EACCES)
        error_set(why, err, "permission denied; %s",
                  call->request.op == OP_MUTATE ? "its `access` does not let you write"
                                                : "ask the operator to change its `access`");
    else if (err == -ETIME)
        error_set(why, err,
                  "the time is up, and the daemon goes on; `accel status` shows what is left");
    else if (err == -EINTR)
        error_set(why, err, "interrupted; `accel status` shows what is left");
    else if (err < 0)
        err = explain(err, why);
    else if (reply.kind != REPLY_DONE)
        err = error_set(why, -EREMOTEIO, "%s", *body ? body : strerror((int)-reply.error));
    else if (out && !(*out = json_loads(body, 0, NULL)))
        err = explain(-EPROTO, why);
    call->progress = err == 0 ? reply.progress : 0;
    call->refusal = err == -EREMOTEIO ? (int)reply.error : 0;
    if (own_fd >= 0)
        close(own_fd);
    free(body);
    return err;
}

static int no_mount_is_ours(struct error_text *why)
{
    return error_set(why, -EACCES,
                     "permission denied: no mount of the daemon in %s is open to user %u; ask "
                     "its operator to change a mount's `access`",
                     layout_run_dir(), geteuid());
}

/* Other users cannot open the control socket, so they ask each mount that admits them. */
static int status_by_mounts(uint64_t job, uint64_t patience_ms, json_t **out,
                            struct error_text *why)
{
    struct table *table = NULL;
    int err = mounts_load(&table, why);
    if (err < 0)
        return err;
    json_t *status = NULL;
    for (size_t i = 0; err == 0 && i < table->count; i++) {
        json_t *part = NULL;
        struct mount_call call = { &table->mounts[i],
                                   { .op = OP_STATUS, .id = 1, .job = job },
                                   .patience_ms = patience_ms };
        err = client_ask_mount(&call, &part, why);
        if (err == 0 && !status)
            status = json_incref(part);
        else if (err == 0)
            json_array_extend(json_object_get(status, "mounts"), json_object_get(part, "mounts"));
        else if (err == -EACCES)
            err = 0;
        json_decref(part);
    }
    free(table);
    if (err < 0 || !status) {
        json_decref(status);
        return err < 0 ? err : no_mount_is_ours(why);
    }
    json_object_del(status, "version");
    *out = status;
    return 0;
}

int client_status(uint64_t job, uint64_t patience_ms, json_t **reply, struct error_text *why)
{
    json_t *request = json_object();
    if (job)
        json_object_set_new(request, "job", json_sprintf("%016" PRIx64, job));
    struct control_call call = { .connect_ms = patience_ms, .silence_ms = patience_ms };
    int err = ask("status", request, &call, reply, why);
    return err == -EACCES ? status_by_mounts(job, patience_ms, reply, why) : err;
}

int client_cluster_status(uint64_t patience_ms, json_t **reply, struct error_text *why)
{
    struct control_call call = { .connect_ms = patience_ms, .silence_ms = patience_ms };
    return ask("status", json_pack("{sb}", "cluster", true), &call, reply, why);
}

int client_find_daemon(struct error_text *why)
{
    struct table *table = NULL;
    int err = mounts_load(&table, why);
    if (err < 0)
        return err;
    int fd = zmtp_connect(control_path().text);
    for (size_t i = 0; fd == -EACCES && i < table->count; i++)
        fd = zmtp_connect(mount_socket_path(&table->mounts[i], false).text);
    free(table);
    if (fd < 0)
        return fd == -EACCES ? no_mount_is_ours(why) : explain(fd, why);
    close(fd);
    return 0;
}
