#include "daemon/frontends/ipc/ipc.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/frontends/ipc/counter_files.h"
#include "daemon/frontends/ipc/requests.h"
#include "daemon/store/access_dir.h"

enum { TICKS_PER_POLL = 2, FAST_POLL_MS = 10, FAST_POLL_REST = 10 };

struct attachment {
    struct mount *mount;
    struct router *readers, *writers; /* the second is NULL until the mount is first writable */
    struct requests *requests;
    struct counter_files *counter_files;
    struct attachment *prev, *next;
};

struct ipc_frontend {
    struct attachment *attachments;
    uint64_t ticks;
    uv_timer_t fast_poll; /* of the counter files, while prefetch follows a reader */
    uint64_t fast_poll_ms;
};

/* The socket is open to all, behind a directory that only the mount's writers can enter. */
static int listen_for_writers(struct ipc_frontend *frontend, struct attachment *attachment,
                              struct access_scope access, struct error_text *why)
{
    access.mode = (access.mode & 0222) << 1; /* the bits for reading decide who enters */
    if (!(access.mode & S_IRUSR))
        access.owner = geteuid();
    struct path_text path = format_path("%s/" MUTATION_SOCKET, mount_directory(attachment->mount));
    int length = (int)path_parent_length(path.text, strlen(path.text));
    int err = access_dir_make(PATH_OF("%.*s", length, path.text), &access, why);
    struct router_config router = { path.text, 0666, MUTATION_SIZE_MAX, requests_take_mutation,
                                    attachment->requests };
    return err < 0 || attachment->writers
               ? err
               : router_open(frontend->fast_poll.loop, &router, &attachment->writers, why);
}

static int attach(void *context, struct mount *mount, const struct policy_mount *config,
                  struct error_text *why)
{
    struct ipc_frontend *frontend = context;
    struct attachment *attachment;
    DL_SEARCH_SCALAR(frontend->attachments, attachment, mount, mount);
    if (!attachment) {
        attachment = NEW(struct attachment);
        attachment->mount = mount;
        attachment->counter_files = counter_files_new(mount);
        attachment->requests =
            requests_new(mount, attachment->counter_files, frontend->fast_poll.loop);
        DL_APPEND(frontend->attachments, attachment);
        struct path_text path = format_path("%s/socket", mount_directory(mount));
        struct router_config router = { path.text, 0666, REQUEST_SIZE_MAX, requests_take,
                                        attachment->requests };
        int err = router_open(frontend->fast_poll.loop, &router, &attachment->readers, why);
        if (err < 0)
            return err;
    }
    return config->write == WRITE_OFF && !attachment->writers
               ? 0
               : listen_for_writers(frontend, attachment, config->access, why);
}

/* The clients of a mount that only stops get no reply, and ask its successor. */
static void detach(void *context, struct mount *mount, enum mount_state state)
{
    struct ipc_frontend *frontend = context;
    struct attachment *attachment;
    DL_SEARCH_SCALAR(frontend->attachments, attachment, mount, mount);
    if (!attachment)
        return;
    requests_close(attachment->requests,
                   state == MOUNT_REMOVED ? "its mount was removed from the policy" : NULL);
    router_close(attachment->readers);
    router_close(attachment->writers);
    counter_files_free(attachment->counter_files);
    LIST_TAKE_OUT(frontend->attachments, attachment);
    free(attachment);
}

static void collect_counters(void *context, struct mount *mount)
{
    const struct ipc_frontend *frontend = context;
    for (struct attachment *each = frontend->attachments; each; each = each->next)
        if (!mount || each->mount == mount)
            counter_files_poll(each->counter_files);
}

struct ipc_frontend *ipc_frontend_new(uv_loop_t *loop)
{
    struct ipc_frontend *frontend = NEW(struct ipc_frontend);
    uv_timer_init(loop, &frontend->fast_poll);
    return frontend;
}

static void on_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct ipc_frontend, fast_poll));
}

void ipc_frontend_close(struct ipc_frontend *frontend)
{
    uv_close((uv_handle_t *)&frontend->fast_poll, on_closed);
}

struct node_hooks ipc_frontend_hooks(struct ipc_frontend *frontend)
{
    return (struct node_hooks){ attach, detach, collect_counters, frontend };
}

void ipc_frontend_tick(struct ipc_frontend *frontend)
{
    if (++frontend->ticks % TICKS_PER_POLL == 0)
        collect_counters(frontend, NULL);
    for (struct attachment *each = frontend->attachments; each; each = each->next)
        requests_tick(each->requests);
}

static bool follows_readers(const struct attachment *attachment)
{
    return prefetcher_follows_readers(dataset_prefetcher(mount_dataset(attachment->mount)));
}

/* With very many clients a poll is slow, and then gets a tenth of the loop's time. */
static void poll_fast(uv_timer_t *timer)
{
    struct ipc_frontend *frontend = CONTAINER_OF(timer, struct ipc_frontend, fast_poll);
    uint64_t started = clock_ms();
    for (struct attachment *each = frontend->attachments; each; each = each->next)
        if (follows_readers(each))
            counter_files_poll(each->counter_files);
    frontend->fast_poll_ms = MAX(FAST_POLL_MS, FAST_POLL_REST * (clock_ms() - started));
}

void ipc_frontend_advance(struct ipc_frontend *frontend)
{
    for (struct attachment *each = frontend->attachments; each; each = each->next) {
        counter_files_tell_prefetch(each->counter_files);
        if (!uv_is_active((uv_handle_t *)&frontend->fast_poll) && follows_readers(each))
            uv_timer_start(&frontend->fast_poll, poll_fast, frontend->fast_poll_ms, 0);
    }
}
