#include "kubernetes/node/tenants.h"

#include <errno.h>
#include <openssl/hmac.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/text.h"
#include "kubernetes/node/links.h"
#include "kubernetes/node/process.h"
#include "kubernetes/tenant/tenant.h"

#define CLUSTER_SECRET ROOT_ONLY_DIR "/cluster/secret"
#define KEY_FILE "cluster-key"

/* The idle time spares a namespace that is making Datasets a new daemon for each. */
enum { RESTART_MS = 1000, IDLE_MS = 30000, SHARE_MIN = 8 << 20 };

struct tenant {
    char *space;
    uid_t user;
    pid_t pid;
    uint64_t started_at, needed_at;
    enum { SERVING, EMPTYING, ENDING } state;
    bool has_share;
    json_t *told, *linked,
        *served; /* its wanted file, and the configs and report behind its links */
    UT_hash_handle hh;
};

static struct tenant *tenants;
static bool is_stopping;

static struct path_text file_of(const struct tenant *tenant, const char *name)
{
    return format_path("%s/%s", directory_of("run", tenant->space).text, name);
}

/* It outlasts a reboot, since a share that was too small for a moment would evict. */
static struct path_text share_mark(const struct tenant *tenant)
{
    return format_path("%s/has-share", directory_of("datasets", tenant->space).text);
}

static struct tenant *add(const char *space, uid_t user)
{
    struct tenant *tenant = NEW(struct tenant);
    *tenant = (struct tenant){ xstrdup(space), user, .needed_at = clock_ms() };
    tenant->has_share = access(share_mark(tenant).text, F_OK) == 0;
    HASH_ADD_STR(tenants, space, tenant);
    return tenant;
}

static void need(const char *space)
{
    struct tenant *tenant;
    HASH_FIND_STR(tenants, space, tenant);
    uid_t user = (uid_t)number_at(chart, "firstUser");
    for (const struct tenant *other = tenant ? NULL : tenants; other;)
        other = other->user == user ? (user++, tenants) : other->hh.next;
    (tenant ?: add(space, user))->needed_at = clock_ms();
}

/* Each tenant's daemons make a cluster of their own, with a key that opens no other's. */
static int write_cluster_key(const struct tenant *tenant)
{
    char *secret, text[2 * EVP_MAX_MD_SIZE];
    unsigned char key[EVP_MAX_MD_SIZE];
    unsigned key_size = 0;
    size_t size;
    int err = read_whole_file(CLUSTER_SECRET, 4096, &secret, &size);
    if (err < 0)
        return err;
    HMAC(EVP_sha256(), secret, (int)size, (unsigned char *)tenant->space, strlen(tenant->space),
         key, &key_size);
    free(secret);
    size = (size_t)EVP_EncodeBlock((unsigned char *)text, key, (int)key_size);
    return replace_file(file_of(tenant, KEY_FILE).text, text, size, 0644);
}

static void start(struct tenant *tenant)
{
    struct error_text why;
    tenant->started_at = clock_ms();
    int err = directories_make(tenant->space, tenant->user, &why);
    if (err == 0 && at(chart, "cluster") && (err = write_cluster_key(tenant)) < 0)
        error_set(&why, err, "cannot make a key from " CLUSTER_SECRET ": %s; check cluster.secret",
                  strerror(-err));
    if (err == 0 && (err = process_start(tenant->space, tenant->user)) < 0)
        error_set(&why, err, "cannot start a process: %s; check the pod's limits", strerror(-err));
    tenant->pid = MAX(err, 0);
    if (err < 0)
        log_error("%s", why.text);
}

void tenants_adopt(void)
{
    json_auto_t *users = directories_find();
    EACH_PAIR(users, space, user)
        start(add(space, (uid_t)json_integer_value(user)));
}

static void put_share(json_t *object, const char *key, const json_t *size, unsigned shares)
{
    uint64_t bytes = (uint64_t)json_number_value(size);
    if (json_is_string(size))
        parse_size(json_string_value(size), &bytes);
    put_number(object, key, bytes ? (json_int_t)MAX(bytes / MAX(shares, 1), SHARE_MIN) : 0);
}

static json_t *base_policy(const struct tenant *tenant, unsigned shares, json_int_t port)
{
    json_t *base =
        json_pack("{s{sOs[]}}", "cache", "eviction", at(chart, "cache.eviction"), "disks");
    json_t *disks = at(base, "cache.disks");
    put_share(at(base, "cache"), "memory", at(chart, "cache.memory"), shares);
    EACH_ITEM(at(chart, "cache.disks"), given) {
        json_t *disk =
            json_pack("{ss}", "path", tier_directory(json_array_size(disks), tenant->space).text);
        put_share(disk, "size", at(given, "size"), shares);
        json_array_append_new(disks, disk);
    }
    if (!at(chart, "cluster") || !port)
        return base;
    json_t *cluster = child(base, "cluster");
    put_text(cluster, "name", "${NODE_NAME}");
    put_text(cluster, "listen", "[${POD_IP}]:%lld", port);
    put_text(cluster, "dns", "%s", text_at(chart, "cluster.dns"));
    put_text(cluster, "grace", "%s", text_at(chart, "cluster.grace"));
    put_text(cluster, "secret_file", "%s", file_of(tenant, KEY_FILE).text);
    return base;
}

/* A quota also limits what may be written, so a source that is written to is cached anywhere. */
static void keep_out_of_cache(json_t *config)
{
    json_t *rules = json_copy(at(config, "rules"));
    json_object_set_new(config, "rules", rules);
    EACH_PAIR(at(config, "mounts"), path, mount)
        if (text_same(text_at(mount, "write"), "off"))
            json_array_append_new(rules, json_pack("{ss si sb sb}", "path", path, "quota", 0, "pin",
                                                   false, "warm", false));
}

static json_t *make_wanted(const struct tenant *tenant, unsigned shares)
{
    const json_t *work = json_object_get(agent.work, tenant->space);
    json_t *wanted = json_pack("{s{} sO* sO* so*}", "datasets", "survey", at(work, "survey"),
                               "loads", at(work, "loads"), "flushes",
                               json_copy(json_object_get(agent.flushes, tenant->space)));
    json_int_t port = 0; /* a namespace that has no config has given up its port */
    EACH_PAIR(json_object_get(agent.configs, tenant->space), name, given) {
        port = number_at(given, "port");
        if (tenant->state != SERVING)
            continue;
        json_t *config = json_copy(given);
        json_object_set_new(at(wanted, "datasets"), name, config);
        if (flag_at(config, "deleting"))
            child(child(wanted, "deleting"), name);
        json_object_del(config, "deleting");
        if (json_object_get(at(work, "uncached"), name))
            keep_out_of_cache(config);
    }
    EACH_PAIR(json_object_get(agent.volumes, tenant->space), target, names)
        json_object_update(child(wanted, "held"), names);
    json_object_set_new(wanted, "base", base_policy(tenant, shares + !tenant->has_share, port));
    return wanted;
}

/* A Dataset keeps its links for as long as the daemon serves it. */
static void update_links(struct tenant *tenant, const json_t *report)
{
    json_t *configs = json_copy(at(tenant->told, "datasets"));
    EACH_PAIR(tenant->linked, name, config)
        if (!json_object_get(configs, name) && json_object_get(at(report, "datasets"), name))
            json_object_set(configs, name, config);
    EACH_PAIR(at(tenant->told, "deleting"), name, mark)
        if (!json_object_get(at(report, "datasets"), name))
            json_object_del(configs, name);
    if (!same_json(configs, tenant->linked) || !same_json(at(report, "datasets"), tenant->served))
        links_update(tenant->space, configs);
    replace_json(&tenant->linked, configs);
    replace_json(&tenant->served, json_incref(at(report, "datasets")));
}

static void tell(struct tenant *tenant, unsigned shares)
{
    json_auto_t *wanted = make_wanted(tenant, shares);
    if (!same_json(wanted, tenant->told)) {
        int err = save_json(file_of(tenant, WANTED_FILE).text, wanted, 0644);
        if (err < 0) {
            log_error("namespace %s: cannot write " WANTED_FILE ": %s; free some space in runDir",
                      tenant->space, strerror(-err));
            return;
        }
        replace_json(&tenant->told, json_incref(wanted));
    }
    update_links(tenant, json_object_get(agent.reports, tenant->space));
}

static bool has_readers(const char *space)
{
    return json_object_size(json_object_get(agent.volumes, space)) ||
           json_object_size(at(json_object_get(agent.work, space), "loads"));
}

static void judge(struct tenant *tenant)
{
    const json_t *report = json_object_get(agent.reports, tenant->space);
    bool has_share = has_readers(tenant->space) || (tenant->has_share && !at(report, "usage"));
    EACH_PAIR(at(report, "usage"), name, usage)
        has_share |= number_at(usage, "cachedBytes") || number_at(usage, "pendingChanges") ||
                     (tenant->has_share && flag_at(usage, "isLocal"));
    if (has_share && !tenant->has_share)
        has_share = replace_file(share_mark(tenant).text, "", 0, 0600) == 0;
    else if (!has_share && tenant->has_share)
        unlink(share_mark(tenant).text);
    tenant->has_share = has_share;

    bool is_idle = !has_share && at(report, "usage") && clock_ms() > tenant->needed_at + IDLE_MS;
    if (tenant->state != ENDING)
        tenant->state = is_idle ? EMPTYING : SERVING;
    if (tenant->state == EMPTYING && flag_at(report, "isEmpty") && tenant->pid) {
        tenant->state = ENDING;
        json_object_del(agent.reports, tenant->space);
        kill(tenant->pid, SIGTERM);
    }
}

/* As the container's first process, the agent also gets the orphans. */
static void reap(void)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        for (struct tenant *tenant = tenants; tenant; tenant = tenant->hh.next)
            tenant->pid = tenant->pid == pid ? 0 : tenant->pid;
}

static void remove_tenant(struct tenant *tenant)
{
    directories_remove(tenant->space);
    TABLE_REMOVE(tenants, tenant);
    json_decref(tenant->told);
    json_decref(tenant->linked);
    json_decref(tenant->served);
    free(tenant->space);
    free(tenant);
}

void tenants_reconcile(void)
{
    struct tenant *tenant, *next;
    unsigned shares = 0;
    if (is_stopping)
        return;
    reap();
    HASH_ITER(hh, tenants, tenant, next)
        if (tenant->state == ENDING && !tenant->pid)
            remove_tenant(tenant);
    EACH_PAIR(agent.configs, space, configs)
        if (has_readers(space) ||
            json_object_size(at(json_object_get(agent.work, space), "survey")))
            need(space);
    HASH_ITER(hh, tenants, tenant, next) {
        if (!tenant->pid && clock_ms() >= tenant->started_at + RESTART_MS)
            start(tenant);
        judge(tenant);
        shares += tenant->has_share;
    }
    HASH_ITER(hh, tenants, tenant, next)
        tell(tenant, shares);
}

void tenants_stop(void)
{
    pthread_mutex_lock(&agent.lock);
    is_stopping = true;
    for (const struct tenant *tenant = tenants; tenant; tenant = tenant->hh.next)
        if (tenant->pid)
            kill(tenant->pid, SIGTERM);
    pthread_mutex_unlock(&agent.lock);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
}
