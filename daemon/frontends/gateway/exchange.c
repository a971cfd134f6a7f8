#include "daemon/frontends/gateway/exchange.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/vfs/activity.h"

enum { SPAN_KEPT_MS = 2000 };

struct exchange *exchange_new(struct gateway_context *context, const char *target)
{
    size_t size = strlen(target) + 1;
    struct exchange *exchange = xzalloc(sizeof *exchange + size);
    exchange->context = context;
    pthread_mutex_init(&exchange->file.lock, NULL);
    memcpy(exchange->target, target, size);
    return exchange;
}

static void ignore_result(void *context UNUSED, const struct vfs_result *result UNUSED)
{
}

void gateway_drop_file(struct vfs_file *file)
{
    static const struct caller nobody = { (uid_t)-1, .gid = (gid_t)-1 };
    if (file)
        vfs_release(file, &(struct vfs_call){ &nobody, .done = ignore_result });
}

static uint64_t heap_bytes_of(const struct vfs_span *span)
{
    return span && span->fd < 0 ? span->size : 0;
}

void exchange_keep_span(struct exchange *exchange, struct vfs_span *span)
{
    exchange->context->heap_bytes += heap_bytes_of(span);
    exchange->file.span = span;
    exchange->file.borrowed_at = clock_ms();
}

void exchange_give_back_span(struct exchange *exchange)
{
    exchange->context->heap_bytes -= heap_bytes_of(exchange->file.span);
    if (exchange->file.span)
        vfs_give_back(exchange->file.span);
    exchange->file.span = NULL;
}

static void free_exchange(struct exchange *exchange)
{
    if (exchange->protocol) {
        if (exchange->protocol->release)
            exchange->protocol->release(&exchange->request);
        struct gateway_context *context = exchange->context;
        assert(exchange->next || exchange->prev == exchange || context->exchanges != exchange);
        DL_DELETE(context->exchanges, exchange);
    }
    exchange_give_back_span(exchange);
    gateway_drop_file(exchange->file.file);
    for (size_t i = 0; i < HELD_MOUNTS_MAX && exchange->mounts[i]; i++) {
        if (exchange->is_client[i])
            activity_remove_client(mount_vfs(exchange->mounts[i]), exchange->request.job);
        mount_release(exchange->mounts[i]);
    }
    pthread_mutex_destroy(&exchange->file.lock);
    user_clear(&exchange->user);
    free(exchange->request.state);
    free(exchange->fields);
    free(exchange->body.buffer);
    free(exchange->reply.body);
    free(exchange->slow.rest);
    free(exchange->reply.headers);
    free(exchange);
}

void exchange_end_body(struct exchange *exchange, const struct vfs_result *result)
{
    gateway_step *done = exchange->body.done;
    exchange->body.done = NULL;
    done(&exchange->request, result);
}

/* The HTTP thread is done with it. A protocol that waits for the body has yet to reply. */
static void wind_up(struct exchange *exchange)
{
    if (exchange->body.done)
        exchange_end_body(exchange, &(struct vfs_result){ -ECONNRESET, .why = "" });
    else if (exchange->has_replied || !exchange->protocol)
        free_exchange(exchange);
}

void exchange_hand_back(struct exchange *exchange)
{
    bool is_suspended = exchange->is_on_loop;
    exchange->is_on_loop = false;
    if (is_suspended)
        MHD_resume_connection(exchange->connection);
    if (exchange->is_completed)
        wind_up(exchange);
}

static void on_handed_over(struct mail *mail)
{
    struct exchange *exchange = CONTAINER_OF(mail, struct exchange, handed_over);
    exchange->is_on_loop = true;
    exchange->on_loop(exchange);
}

void exchange_hand_over(struct exchange *exchange, exchange_step *on_loop)
{
    MHD_suspend_connection(exchange->connection);
    exchange->on_loop = on_loop;
    exchange->handed_over.run = on_handed_over;
    mail_post(&exchange->context->mailbox, &exchange->handed_over);
}

static void on_completed(struct mail *mail)
{
    struct exchange *exchange = CONTAINER_OF(mail, struct exchange, completed);
    exchange->is_completed = true;
    if (!exchange->is_on_loop)
        wind_up(exchange);
}

/* Nobody waits for the end of a reply that was sent, so the loop is spared a wake-up. */
void exchange_complete(struct exchange *exchange, bool is_whole)
{
    exchange->completed.run = on_completed;
    (is_whole ? mail_post_unhurried : mail_post)(&exchange->context->mailbox, &exchange->completed);
}

void exchange_serve(struct exchange *exchange)
{
    struct gateway_context *context = exchange->context;
    struct gateway_request *request = &exchange->request;
    const struct gateway_protocol *const *protocol = context->protocols;
    while (protocol[1] && !text_after(request->path, protocol[0]->prefix))
        protocol++;
    exchange->protocol = *protocol;
    DL_APPEND(context->exchanges, exchange);
    request->node = context->node;
    request->state = xzalloc(exchange->protocol->state_size ?: 1);
    if (node_is_stopping(context->node))
        exchange->protocol->refuse(request, MHD_HTTP_SERVICE_UNAVAILABLE,
                                   "the daemon is stopping; try again");
    else if (exchange->refusal)
        exchange->protocol->refuse(request, exchange->refusal, exchange->refusal_why);
    else
        exchange->protocol->serve(request);
}

struct vfs *gateway_hold(struct gateway_request *request, struct mount *mount)
{
    struct exchange *exchange = exchange_of(request);
    size_t i = exchange->mounts[0] && exchange->mounts[0] != mount;
    assert(!exchange->mounts[i] || exchange->mounts[i] == mount);
    if (!exchange->mounts[i]) {
        exchange->mounts[i] = mount;
        mount_hold(mount);
        exchange->is_client[i] =
            activity_add_client(mount_vfs(mount), request->job, exchange->user.job_name);
    }
    mount_note_use(mount);
    return mount_vfs(mount);
}

void gateway_allow_idle(struct gateway_request *request, unsigned seconds)
{
    exchange_of(request)->idle_s = seconds;
}

static void on_call_done(void *request, const struct vfs_result *result)
{
    exchange_of(request)->step(request, result);
}

struct vfs_call gateway_call(struct gateway_request *request, gateway_step *done)
{
    exchange_of(request)->step = done;
    return (struct vfs_call){ request->caller, request->job, on_call_done, .context = request };
}

/* A borrowed block cannot be evicted. The client's next bytes are borrowed again. */
static void take_back_old_span(struct exchange *exchange, uint64_t now)
{
    struct file_reply *reply = &exchange->file;
    if (exchange->is_on_loop || !reply->span || now - reply->borrowed_at < SPAN_KEPT_MS ||
        pthread_mutex_trylock(&reply->lock) != 0)
        return;
    if (!reply->is_span_fixed && reply->disk_move == DISK_MOVE_NONE)
        exchange_give_back_span(exchange);
    pthread_mutex_unlock(&reply->lock);
}

void exchange_tick(struct exchange *exchange, uint64_t now)
{
    take_back_old_span(exchange, now);
    for (size_t i = 0; i < HELD_MOUNTS_MAX && exchange->mounts[i]; i++)
        if (mount_state(exchange->mounts[i]) != MOUNT_SERVING)
            exchange->is_cut = true;
}
