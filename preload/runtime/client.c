#include "preload/runtime/client.h"

#include "ipc/mutation.h"
#include "ipc/zmtp.h"
#include "preload/runtime/counters.h"
#include "preload/runtime/credentials.h"
#include "preload/runtime/report.h"
#include "preload/runtime/scout_hooks.h"
#include "preload/runtime/view.h"

enum {
    CONNECTIONS_MAX = 64,
    OPTIONAL_WAIT_MS = 1000,
    GRACE_MS = 1500, /* lets a live daemon give its own, better reason first */
    PAUSE_MAX_MS = 100,
};

/* A connection carries one call at a time, so no thread ever reads another's reply. The daemon
 * takes its user to be the one who made it, so a process that changes its ids makes another. */
struct connection {
    _Atomic long user; /* the id of the process that is using it; a parent's counts as free */
    long opened_by;
    uint64_t credentials; /* their hash when it was made */
    struct mount *_Atomic mount;
    bool for_mutations; /* it leads to MUTATION_SOCKET */
    struct internal_fd socket;
};

static struct connection connections[CONNECTIONS_MAX];

struct channel {
    struct connection *connection; /* NULL if the socket is for this call alone */
    int fd;
};

void client_in_child(void)
{
    for (size_t i = 0; i < CONNECTIONS_MAX && connections[i].mount; i++)
        internal_fd_close(&connections[i].socket);
}

/* With `is_earlier`, it looks for one that was made with other credentials than the present. */
static struct connection *claim(struct mount *mount, bool for_mutations, bool is_earlier)
{
    long self = sys(getpid);
    uint64_t credentials = credentials_hash();
    for (struct connection *c = connections; c < connections + CONNECTIONS_MAX; c++) {
        long user = c->user;
        if (user == self ||
            (c->mount && (c->mount != mount || c->for_mutations != for_mutations) &&
             !c->mount->removed) ||
            !atomic_compare_exchange_strong(&c->user, &user, self))
            continue;
        if (c->opened_by != self || c->mount != mount || c->for_mutations != for_mutations)
            internal_fd_close(&c->socket);
        if (is_earlier != (c->socket.fd && c->credentials != credentials)) {
            c->user = 0;
            continue;
        }
        c->credentials = is_earlier ? c->credentials : credentials;
        c->opened_by = self;
        c->for_mutations = for_mutations;
        c->mount = mount;
        return c;
    }
    return NULL;
}

static int connect_to(const struct mount *mount, bool for_mutations)
{
    SCRATCH_OR_RETURN(path, -ENOMEM);
    layout_mount_file(&path, process.run_dir, mount->id,
                      for_mutations ? MUTATION_SOCKET : "socket");
    int fd;
    do
        fd = zmtp_connect(path.data);
    while (fd_reserve_spend(fd));
    return fd;
}

/* The caller ends with channel_close, whatever the result. */
static int channel_open(struct channel *channel, struct mount *mount, bool for_mutations,
                        bool is_earlier, uint64_t deadline)
{
    channel->connection = in_vfork() ? NULL : claim(mount, for_mutations, is_earlier);
    if (channel->connection && (channel->fd = channel->connection->socket.fd))
        return 0;
    channel->fd = is_earlier ? -EACCES : connect_to(mount, for_mutations);
    if (channel->connection)
        channel->fd = internal_fd_keep(&channel->connection->socket, channel->fd);
    return channel->fd < 0 ? channel->fd : zmtp_greet(channel->fd, deadline);
}

static void channel_close(struct channel *channel, bool broken)
{
    if (!channel->connection) {
        temp_close(channel->fd);
        return;
    }
    if (broken)
        internal_fd_close(&channel->connection->socket);
    channel->connection->user = 0;
}

static int send_request(int fd, const struct name *name, struct request *request,
                        const struct text *body, uint64_t deadline)
{
    static _Atomic uint64_t last_id;
    request->magic = MESSAGE_MAGIC;
    request->version = IPC_VERSION;
    request->id = request->op == OP_PLAN ? request->id : ++last_id; /* a plan's parts share one */
    request->job = request->job ? request->job : process_job();
    return zmtp_send(fd, request, sizeof *request, body ? body->data : name->key,
                     body ? body->length : name->length, deadline);
}

static int read_reason(int fd, const struct name *name, bool is_quiet, size_t size,
                       uint64_t deadline)
{
    SCRATCH_OR_RETURN(why, -EPROTO);
    int err = size < PATH_MAX ? zmtp_read(fd, why.data, size, deadline) : -EPROTO;
    if (err == 0 && !is_quiet) {
        text_cut(&why, size);
        report_failure(name, "%s", why.data);
    }
    return err;
}

/* Returns the size of the body that follows. */
static int64_t read_header(int fd, struct reply *reply, uint64_t deadline)
{
    int64_t size = zmtp_next_frame(fd, deadline);
    if (size < 0)
        return size;
    *reply = (struct reply){ 0 };
    int err = zmtp_read(fd, reply, MIN((size_t)size, sizeof *reply), deadline);
    if (err < 0)
        return err;
    if (reply->magic == MESSAGE_MAGIC && reply->version != IPC_VERSION)
        return -EPROTONOSUPPORT;
    size -= (int64_t)sizeof *reply;
    return reply->magic != MESSAGE_MAGIC || size < 0 ? -EPROTO : size;
}

static uint64_t full_deadline(const struct mount *mount)
{
    return clock_ms() + mount->timeout_ms + GRACE_MS;
}

/* A long wait is counted as it goes on, so that `accel top` shows it. */
static void count_wait(struct mount *mount, struct client_call *call)
{
    if (!call->counted_ns)
        return;
    enum request_op op = call->request.op;
    bool for_names = (op <= OP_LIST || op > OP_MUTATE) && !(call->reply.flags & REPLY_FETCHED);
    uint64_t us = (clock_ns() - call->counted_ns) / 1000;
    call->counted_ns += us * 1000;
    counters_add(mount,
                 op == OP_MUTATE ? COUNTER_write_wait_us
                 : for_names     ? COUNTER_metadata_wait_us
                                 : COUNTER_data_wait_us,
                 us);
}

/* Returns how many bytes came with the reply, or an error of the connection. */
static int64_t exchange(int fd, const struct name *name, struct client_call *call,
                        uint64_t *deadline)
{
    int64_t size = send_request(fd, name, &call->request, call->body, *deadline);
    if (size < 0)
        return size;
    for (;;) {
        if ((size = read_header(fd, &call->reply, *deadline)) < 0)
            return size;
        *deadline = full_deadline(name->mount);
        if (call->explain_at && clock_ms() >= *call->explain_at &&
            call->reply.kind != REPLY_FAILED) {
            *call->explain_at = UINT64_MAX;
            report_failure(name,
                           "mmap waits until its whole range is cached, and has %ld of %ld MiB so "
                           "far; `accel top` shows the progress",
                           (long)(call->reply.progress / MiB),
                           (long)DIV_UP(call->request.whole_end - call->request.whole_start, MiB));
        }
        if (call->reply.id == call->request.id && call->reply.kind != REPLY_WORKING)
            break;
        if (size > 0)
            return -EPROTO;
        if (call->request.op != OP_OPEN) /* only its last reply tells what it has waited for */
            count_wait(name->mount, call);
    }
    if (size == 0)
        return 0;
    if (call->reply.kind == REPLY_FAILED)
        return read_reason(fd, name, call->is_quiet || name->mount->is_passthrough, (size_t)size,
                           *deadline);
    if (!call->bytes || (uint64_t)size > (call->room ?: call->request.length))
        return -EPROTO;
    int err = zmtp_read(fd, call->bytes, (size_t)size, *deadline);
    return err < 0 ? err : size;
}

static int give_up(const struct name *name, bool connected)
{
    report_failure(name, "the daemon in %s %s for the mount's timeout of %lds; %s", process.run_dir,
                   connected ? "did not answer" : "was not running",
                   (long)DIV_UP(name->mount->timeout_ms, 1000),
                   connected ? "see whether acceld is stopped or stuck" : "start acceld");
    return -EIO;
}

static int64_t call_with_retries(const struct name *name, struct client_call *call, bool is_earlier)
{
    struct mount *mount = name->mount;
    uint64_t deadline = call->is_optional ? clock_ms() + OPTIONAL_WAIT_MS : full_deadline(mount);
    for (long pause_ms = 0;; pause_ms = MIN(2 * pause_ms + 1, PAUSE_MAX_MS)) {
        struct channel channel;
        int64_t result =
            channel_open(&channel, mount, call->request.op == OP_MUTATE, is_earlier, deadline);
        if (result == 0)
            result = exchange(channel.fd, name, call, &deadline);
        channel_close(&channel, result < 0);

        if (result >= 0 || result == -EFAULT || result == -EACCES || result == -EMFILE)
            return result;
        if (result == -EUSERS && call->is_optional)
            return NO_DAEMON;
        if (result == -EUSERS) {
            report_failure(name,
                           "the daemon takes no more clients; use fewer readers, or raise its "
                           "limit on open files");
            return -EIO;
        }
        if (result == -EPROTONOSUPPORT) {
            report_other_version(call->reply.version);
            return -EIO;
        }
        mounts_reload();
        if (mount->removed)
            return -ESTALE;
        bool late = clock_ms() >= deadline;
        if (call->is_optional && (late || channel.fd < 0))
            return NO_DAEMON;
        if (late)
            return give_up(name, result == -ETIMEDOUT);
        sys(nanosleep, (&(struct timespec){ .tv_nsec = pause_ms * 1000000 }), NULL);
    }
}

static int64_t outcome_of(const struct client_call *call, int64_t result)
{
    if (result < 0 || call->reply.kind == REPLY_DONE)
        return result;
    return sys_failed(call->reply.error) ? call->reply.error : -EIO;
}

int64_t client_call_uncounted(struct mount *mount, struct client_call *call)
{
    struct name root = root_of(mount);
    call->is_quiet = true;
    call->is_optional = !process.scout;
    return outcome_of(call, call_with_retries(&root, call, false));
}

int64_t client_call(const struct name *name, struct client_call *call)
{
    int refusal = process.scout ? process.scout->admit(name, &call->request) : 0;
    if (refusal < 0)
        return refusal;
    struct mount *mount = name->mount;
    call->counted_ns = clock_ns();
    thread.waits++;
    counters_slot(mount); /* the daemon shows a job once it has a counter file */
    call->is_optional |= mount->is_passthrough; /* the kernel can serve it */
    call->request.flags |= call->is_optional ? REQUEST_ACKNOWLEDGE : 0;
    call->request.flags |= thread.wants_exact_block ? REQUEST_EXACT_BLOCK : 0;
    int64_t result = call_with_retries(name, call, false);
    enum request_op op = call->request.op;
    if (outcome_of(call, result) == -EACCES &&
        (call->is_on_open_file || op == OP_READ || op == OP_READ_BYTES || op == OP_MAP))
        result = call_with_retries(name, call, true);
    /* An index that was deleted without being retired still looks live. */
    struct view *view = mount->view;
    if (result >= 0 && view && call->reply.index_id && view->id != call->reply.index_id)
        view_renew(mount, view);
    count_wait(mount, call);
    return outcome_of(call, result);
}

int client_wait_for_daemon(struct mount *mount)
{
    struct name root = root_of(mount);
    return (int)client_call(&root, &(struct client_call){ .request.op = OP_LOOKUP });
}

void client_notify(const struct name *name, struct request *request)
{
    enum { GREETING_MS = 20 };
    if (process.scout)
        return;
    struct channel channel;
    int err = channel_open(&channel, name->mount, false, false, clock_ms() + GREETING_MS);
    if (err == 0)
        err = send_request(channel.fd, name, request, NULL, 0);
    channel_close(&channel, err < 0);
}
