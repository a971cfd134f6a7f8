/* ufs/core/source.c: opens, reconfigures and closes sources. */
#include "ufs/core/source.h"

#include <sys/resource.h>

#include "base/alloc.h"
#include "ufs/change.h"
#include "ufs/core/attempt.h"
#include "ufs/core/core.h"
#include "ufs/core/directories.h"
#include "ufs/core/directory_table.h"
#include "ufs/core/link.h"
#include "ufs/core/queue.h"
#include "ufs/spill.h"

enum {
    HEDGES_INITIAL = 4,
    WRITES_INITIAL = 16,
    WRITES_MAX = 256,
    READS_MAX_LEAST = 256,
    DESCRIPTORS_PER_READ = 16, /* the rest are for other sources, clients and files */
    CHECKSUM_THREADS_MAX = 8,
    PERFORM_THREADS_MAX = 32,
};

struct ufs_reconfiguration {
    struct backend_instance instance; /* first, so that instance_release frees the whole */
};

int ufs_reconfigure_prepare(struct ufs *ufs, const struct ufs_config *config,
                            struct ufs_reconfiguration **out, struct error_text *why)
{
    if (ufs->url && !text_same(config->url, ufs->url))
        return error_set(why, -EINVAL, "the source %s cannot become another one", ufs->url);
    void *state;
    int err = ufs->backend->open(config, &state, why);
    if (err < 0)
        return err;
    *out = NEW(struct ufs_reconfiguration);
    (*out)->instance = (struct backend_instance){ .ufs = ufs, .state = state, .references = 1 };
    ufs->instance_count++;
    return 0;
}

void instance_release(struct backend_instance *instance)
{
    struct ufs *ufs = instance->ufs;
    if (--instance->references > 0)
        return;
    ufs->backend->close(instance->state);
    free(instance);
    if (--ufs->instance_count > 0)
        return;
    directories_free(ufs);
    free(ufs->url);
    free(ufs->last_cause);
    free(ufs);
}

static unsigned reads_max(void)
{
    struct rlimit files = { RLIM_INFINITY, RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &files);
    return MIN(MAX(files.rlim_cur / DESCRIPTORS_PER_READ, READS_MAX_LEAST), CONCURRENCY_MAX);
}

int core_open(const struct ufs_backend *backend, const struct ufs_config *config,
              unsigned background_rate, struct ufs **out, struct error_text *why)
{
    struct ufs *ufs = NEW(struct ufs);
    *ufs = (struct ufs){ .backend = backend,
                         .timeout_ms = config->timeout_ms,
                         .is_in_place = config->scope != NULL,
                         .hedges_allowed = HEDGES_INITIAL,
                         .background_requests.per_second = background_rate };
    struct ufs_reconfiguration *first;
    int err = ufs_reconfigure_prepare(ufs, config, &first, why);
    if (err < 0) {
        free(ufs);
        return err;
    }
    ufs->instance = &first->instance;
    ufs->url = xstrdup(config->url);
    ufs->lanes[READS].concurrency = ufs->lanes[WRITES].concurrency = CONCURRENCY_START;
    ufs->lanes[WRITES].concurrency.limit = WRITES_INITIAL;
    ufs->lanes[WRITES].concurrency.max = WRITES_MAX;
    ufs->lanes[READS].concurrency.max = reads_max();
    ufs->checksum_pool =
        thread_pool_open(ufs_loop(), MIN(CHECKSUM_THREADS_MAX, uv_available_parallelism()));
    ufs->perform_pool = thread_pool_open(ufs_loop(), PERFORM_THREADS_MAX);
    queues_join(ufs);
    uv_timer_init(ufs_loop(), &ufs->timer);
    *out = ufs;
    return 0;
}

void ufs_reconfigure_commit(struct ufs_reconfiguration *reconfiguration)
{
    struct backend_instance *instance = &reconfiguration->instance, *old = instance->ufs->instance;
    if (instance->ufs->backend->inherit)
        instance->ufs->backend->inherit(instance->state, old->state);
    instance->ufs->instance = instance;
    instance_release(old);
}

void ufs_reconfigure_discard(struct ufs_reconfiguration *reconfiguration)
{
    if (reconfiguration)
        instance_release(&reconfiguration->instance);
}

void ufs_set_timeout(struct ufs *ufs, uint64_t timeout_ms)
{
    ufs->timeout_ms = timeout_ms;
}

static void on_timer_closed(uv_handle_t *timer)
{
    instance_release(CONTAINER_OF(timer, struct ufs, timer)->instance);
}

void ufs_close(struct ufs *ufs)
{
    queues_leave(ufs);
    tasks_cancel(ufs);
    thread_pool_close(ufs->checksum_pool);
    thread_pool_close(ufs->perform_pool);
    uv_close((uv_handle_t *)&ufs->timer, on_timer_closed);
}

const struct ufs_counters *ufs_counters(const struct ufs *ufs)
{
    return &ufs->counters;
}

const struct latency *ufs_latency(const struct ufs *ufs)
{
    return &ufs->latency;
}

unsigned ufs_concurrency(const struct ufs *ufs)
{
    return concurrency_allowed(&ufs->lanes[READS].concurrency, false, 0);
}

bool ufs_is_down(const struct ufs *ufs)
{
    return ufs->down;
}

const char *ufs_last_cause(const struct ufs *ufs)
{
    return ufs->last_cause;
}

bool ufs_lists_flat(const struct ufs *ufs)
{
    const struct ufs_backend *backend = ufs->backend;
    return backend->lists_flat &&
           !(backend->refuses_flat && backend->refuses_flat(ufs->instance->state));
}

bool ufs_lists_whole_trees(const struct ufs *ufs)
{
    return ufs->backend->lists_whole_trees;
}

bool ufs_lists_ranges(const struct ufs *ufs)
{
    return ufs->backend->lists_ranges && ufs_lists_flat(ufs);
}

bool ufs_gives_crcs(const struct ufs *ufs)
{
    return ufs->backend->gives_crcs;
}

const char *ufs_identity(const struct ufs *ufs)
{
    return ufs->backend->identity(ufs->instance->state);
}

bool ufs_is_writable(const struct ufs *ufs)
{
    return ufs->backend->write_traits != NULL;
}

struct ufs_write_traits source_write_traits(const struct ufs *ufs)
{
    return ufs_is_writable(ufs) ? ufs->backend->write_traits(ufs->instance->state)
                                : (struct ufs_write_traits){ 0 };
}

int source_check_key(const struct ufs *ufs, const char *key)
{
    return ufs->backend->check_key ? ufs->backend->check_key(ufs->instance->state, key) : 0;
}

int ufs_check_key(const struct ufs *ufs, const char *key)
{
    bool is_flag = source_has_link_objects(ufs) && strcmp(basename(key), FLAG_NAME) == 0;
    return is_flag || ufs_is_part_key(key) ? -EINVAL : source_check_key(ufs, key);
}

int ufs_check_name(const struct ufs *ufs, const char *key, uint32_t kind)
{
    int err = ufs_check_key(ufs, key);
    if (err < 0 || !source_has_link_objects(ufs) || kind == ENTRY_DIRECTORY)
        return err;
    if (kind == ENTRY_LINK)
        return source_check_key(ufs, PATH_OF("%s" LINK_SUFFIX, key));
    return link_is_key(key) ? -EINVAL : 0;
}

void core_start(uv_loop_t *loop)
{
    attempts_start(loop);
    queues_start(loop);
}

void core_stop(void)
{
    attempts_stop();
    queues_stop();
}
