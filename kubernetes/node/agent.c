#include "kubernetes/node/agent.h"

#include <signal.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "cli/output.h"
#include "kubernetes/api/watch.h"
#include "kubernetes/node/tenants.h"
#include "kubernetes/node/volumes.h"

/* The least time between two writes: of news, and of the progress of loads. */
enum { NEWS_MS = 500, PROGRESS_MS = 5000, TICK_MS = 500, PAUSE_MS = 20, PRUNE_MS = 30000 };

struct agent agent = { .lock = PTHREAD_MUTEX_INITIALIZER };

static const char *node;
static struct watch *caches;

static void take_configs(json_t *secrets)
{
    static json_t *last, *decoded; /* both by the Secret's name */
    json_t *now = json_object();
    replace_json(&agent.configs, json_object());
    EACH_PAIR(secrets, name, secret) {
        json_t *config = secret == json_object_get(last, name)
                             ? json_incref(json_object_get(decoded, name))
                             : config_in_secret(secret);
        if (!config)
            continue;
        json_object_set_new(now, name, config);
        json_t *tenant = child(agent.configs, text_at(config, "namespace"));
        if (!flag_at(config, "deleting") || !json_object_get(tenant, text_at(config, "name")))
            json_object_set(tenant, text_at(config, "name"), config);
    }
    replace_json(&decoded, now);
    replace_json(&last, json_incref(secrets));
}

/* A tenant that has not reported since the agent started keeps its old report. */
static json_t *make_status(const json_t *old)
{
    json_t *status = json_pack("{s{}}", "tenants");
    pthread_mutex_lock(&agent.lock);
    EACH_PAIR(agent.reports, space, report) {
        json_t *shown = json_copy(
            json_object_size(report) ? report : json_object_get(at(old, "tenants"), space));
        json_object_del(shown, "flushes");
        json_object_del(shown, "isEmpty");
        json_object_set_new(at(status, "tenants"), space, shown);
    }
    pthread_mutex_unlock(&agent.lock);
    return status;
}

/* All but the figures, and the words of errors, which may hold a count or a time. */
static json_t *news_in(const json_t *status, bool *is_loading)
{
    json_t *news = json_object();
    EACH_PAIR(at(status, "tenants"), space, report) {
        json_t *part = json_deep_copy(at(report, "datasets"));
        EACH_PAIR(part, name, state)
            json_object_set_new(state, "error", json_boolean(at(state, "error")));
        json_object_set_new(news, space, json_pack("[o?O?]", part, at(report, "loads")));
        *is_loading |= at(report, "progress") != NULL;
    }
    return news;
}

/* It has a thread of its own, so that a slow API server holds up no pod. */
static void *send_reports(void *context UNUSED)
{
    for (uint64_t sent_at = 0;; usleep(NEWS_MS * 1000 / 4)) {
        json_auto_t *objects = watch_objects(caches);
        const json_t *cache = json_object_get(objects, node), *old = at(cache, "status");
        if (!cache || clock_ms() < sent_at + NEWS_MS)
            continue;
        json_auto_t *status = make_status(old);
        if (same_json(status, old))
            continue;
        bool is_loading = false;
        json_auto_t *news = news_in(status, &is_loading), *old_news = news_in(old, &is_loading);
        uint64_t pause_ms = is_loading ? PROGRESS_MS : get_number(chart, "reportSeconds") * 1000;
        if (same_json(news, old_news) && clock_ms() < sent_at + pause_ms)
            continue;
        if (watch_set(caches, node, "status", status) < 0)
            usleep(PROGRESS_MS * 1000);
        sent_at = clock_ms();
    }
    return NULL;
}

static void *await_stop(void *signals)
{
    sigwait(signals, &(int){ 0 });
    tenants_stop();
    _exit(EXIT_SUCCESS);
}

static void reconcile(struct watch *configs)
{
    static uint64_t prune_at;
    json_auto_t *secrets = watch_objects(configs), *objects = watch_objects(caches);
    pthread_mutex_lock(&agent.lock);
    take_configs(secrets);
    replace_json(&agent.work, json_incref(at(json_object_get(objects, node), "spec.tenants")));
    if (clock_ms() >= prune_at) {
        volumes_prune();
        prune_at = clock_ms() + PRUNE_MS;
    }
    tenants_reconcile();
    pthread_mutex_unlock(&agent.lock);
}

int agent_run(void)
{
    static sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    struct error_text why;
    if (directories_check(&why) < 0)
        return fail_with(&why);
    node = getenv("NODE_NAME") ?: "";
    agent.flushes = json_object();
    agent.reports = json_object();
    volumes_restore();
    pthread_mutex_lock(&agent.lock);
    tenants_adopt(); /* running pods get their daemons back even while the API server is away */
    pthread_mutex_unlock(&agent.lock);

    struct watch *configs =
        watch_start(&(struct watch_config){ CORE_API, "secrets", .is_in_own_namespace = true,
                                            .selector = "labelSelector=" CONFIG_LABEL });
    caches = watch_start(
        &(struct watch_config){ ACCEL_API, "nodecaches", .is_in_own_namespace = true,
                                .selector = PATH_OF("fieldSelector=metadata.name%%3D%s", node) });
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_stop, &signals) != 0 ||
        pthread_create(&thread, NULL, send_reports, NULL) != 0)
        abort();
    reconcile(configs);
    if (plugin_start(text_at(chart, "socket"), node, &volume_hooks, &why) < 0)
        return fail_with(&why);
    for (;; usleep(PAUSE_MS * 1000)) {
        await_change(TICK_MS);
        reconcile(configs);
        log_tick();
    }
}
