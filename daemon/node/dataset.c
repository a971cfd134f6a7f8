#include "daemon/node/dataset.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/metadata/closed.h"
#include "daemon/metadata/manifest.h"
#include "daemon/node/half.h"
#include "daemon/node/ids.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/index_binding.h"
#include "daemon/store/posix_mount.h"

struct dataset {
    const struct node_context *node;
    uint64_t id;
    const struct policy_mount *config; /* NULL once it has stopped */
    struct posix_mount posix;
    struct metadata_settings settings;
    struct ufs *ufs;
    struct ufs_reconfiguration *reconfiguration;
    struct half open, closed;
    struct dataset_half shown_closed; /* the closed half, once its index is open */
    unsigned holds;
    uint64_t counter_file_bytes;
    struct dataset_user *users;
    struct dataset_user *payer;
    uint64_t charged[N_SOURCE_COUNTERS];
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_HALF(dataset, half)                                  \
    for (__auto_type half = &(dataset)->open; half && half->metadata; \
         half = half == &(dataset)->open ? &(dataset)->closed : NULL)
// NOLINTEND(bugprone-macro-parentheses)

static bool connects_alike(const struct policy_mount *a, const struct policy_mount *b)
{
    return text_same(a->region, b->region) && settings_same(&a->settings, &b->settings);
}

enum ufs_attributes dataset_attributes(const struct policy_mount *config)
{
    return config->attributes == ATTRIBUTES_OFF   ? UFS_ATTRIBUTES_OFF
           : config->attributes == ATTRIBUTES_ALL ? UFS_ATTRIBUTES_ALL
                                                  : UFS_ATTRIBUTES_OWN;
}

/* Other credentials may have other rights, so they never share bytes. */
bool dataset_may_be_shared(const struct policy_mount *a, const struct policy_mount *b)
{
    return text_same(a->source, b->source) && source_id_of(a) == source_id_of(b) &&
           connects_alike(a, b) && memcmp(&a->access, &b->access, sizeof a->access) == 0 &&
           text_same(a->manifest, b->manifest) && a->bandwidth == b->bandwidth &&
           a->timeout_ms == b->timeout_ms && a->prefetch == b->prefetch && !policy_is_in_place(a) &&
           !policy_is_in_place(b) && dataset_attributes(a) == dataset_attributes(b);
}

static struct ufs_config source_of(const struct policy_mount *config)
{
    return (struct ufs_config){
        config->source,    config->endpoint,
        config->region,    config->timeout_ms,
        &config->settings, .scope = policy_is_in_place(config) ? &config->access : NULL
    };
}

struct rule_effect dataset_user_effect(const struct dataset_user *user, const struct policy *policy,
                                       const char *key)
{
    struct rule_effect effect = { 0 };
    if (policy->rule_count > 0)
        rules_apply(policy->rules, policy->rule_count,
                    PATH_OF("%s%s%s", user->path, *key ? "/" : "", key), &effect);
    effect.pin |= keyset_cover(&user->pins.all, key) != NULL;
    return effect;
}

/* A block is pinned if any mount pins it, and has the shortest ttl and the first quota of any. */
static struct rule_effect effect_of(const struct dataset *dataset, const char *key)
{
    struct rule_effect all = { 0 };
    for (const struct dataset_user *user = dataset->users; user; user = user->next) {
        struct rule_effect one = dataset_user_effect(user, dataset->node->policy, key);
        all.pin |= one.pin;
        all.ttl_ms = MIN(all.ttl_ms - 1, one.ttl_ms - 1) + 1; /* 0, for none, wraps around */
        all.quota = all.quota ? all.quota : one.quota;
        all.replicas = MAX(all.replicas, one.replicas);
    }
    return all;
}

static bool pins_owned_blocks(const struct dataset *dataset, const char *key)
{
    const struct dataset_user *user = dataset->users;
    while (user && !keyset_cover(&user->pins.owned, key))
        user = user->next;
    return user != NULL;
}

enum pin_scope dataset_pin_scope(const struct dataset *dataset, const char *key)
{
    return effect_of(dataset, key).pin       ? PIN_ALL
           : pins_owned_blocks(dataset, key) ? PIN_OWNED
                                             : PIN_NONE;
}

bool dataset_may_have_pins(const struct dataset *dataset)
{
    const struct dataset_user *user = dataset->users;
    while (user && !user->pins.all.members && !user->pins.owned.members)
        user = user->next;
    return user || dataset->node->policy->rule_count > 0;
}

static void cache_policy_of(void *context, const char *key, uint64_t block,
                            struct cache_policy *policy)
{
    const struct dataset *dataset = context;
    struct rule_effect effect = effect_of(dataset, key);
    bool is_foreign =
        !effect.pin && !peer_group_owns(metadata_peers(dataset->open.metadata), key, block);
    bool is_pinned = effect.pin || (!is_foreign && pins_owned_blocks(dataset, key));
    *policy =
        (struct cache_policy){ is_pinned, is_foreign, .ttl_ms = is_pinned ? 0 : effect.ttl_ms };
    if (effect.quota)
        policy->quota = store_quota(dataset->node->store, effect.quota->path, effect.quota->quota);
}

static unsigned replicas_of(void *dataset, const char *key)
{
    return effect_of(dataset, key).replicas;
}

static bool is_closed(void *context, const char *key, size_t length, const struct attr *attr)
{
    const struct dataset *dataset = context;
    struct stat st;
    posix_stat(&dataset->posix, 0, attr, &st);
    const struct dataset_user *user = dataset->users;
    while (user && !user->closes(user, key, length, S_ISDIR(st.st_mode)))
        user = user->next;
    return user || posix_is_closed(&dataset->posix, &st);
}

static void on_withdrawn(void *dataset)
{
    half_withdraw(&((struct dataset *)dataset)->open);
}

static void on_change(void *dataset, const char *key)
{
    for (struct dataset_user *user = ((struct dataset *)dataset)->users; user; user = user->next)
        user->changed(user, key);
}

static int set_access(struct dataset *dataset, const struct access_scope *access,
                      struct error_text *why)
{
    int err = access_dir_check(access, why);
    return err < 0 ? err : half_set_access(&dataset->open, access, why);
}

static void add_closed_half(struct dataset *dataset, const struct policy_mount *config)
{
    if (dataset->closed.metadata || !posix_mount_of(config, 0).is_shared)
        return;
    half_create(&dataset->closed, dataset->node, closed_id_of(dataset->id), dataset->ufs,
                config->path);
    half_configure(&dataset->closed, &dataset->settings, config->prefetch);
}

int dataset_create(const struct node_context *node, uint64_t id, const struct policy_mount *config,
                   struct dataset **out, struct error_text *why)
{
    struct ufs_config source = source_of(config);
    struct ufs *ufs;
    int err = access_dir_check(&config->access, why);
    if (err == 0)
        err = access_dir_make(directory_in_run_dir(node, id).text, &config->access, why);
    if (err < 0 || (err = ufs_open(&source, &ufs, why)) < 0)
        return err;
    struct dataset *dataset = *out = NEW(struct dataset);
    *dataset = (struct dataset){ node, id, config, posix_mount_of(config, id), .ufs = ufs };
    dataset->settings.attributes = dataset_attributes(config);
    half_create(&dataset->open, node, id, ufs, config->path);
    half_configure(&dataset->open, &dataset->settings, config->prefetch);
    metadata_on_change(dataset->open.metadata, on_change, dataset);
    add_closed_half(dataset, config);
    return 0;
}

/* A file:// path may be another disk on each node, and each node pins its own commit on the Hub. So
 * those share blocks, but not listings. */
static void join_cluster(struct dataset *dataset)
{
    const struct policy_mount *config = dataset->config;
    struct peer_group *peers = peer_group_open(&(struct peer_group_config){
        .cluster = dataset->node->cluster,
        .metadata = dataset->open.metadata,
        .source = source_id_of(config),
        .shares_names = !text_after(config->source, "file:") && !text_after(config->source, "hf:"),
        .replicas_of = replicas_of,
        .context = dataset,
    });
    peer_group_set_timeout(peers, config->timeout_ms);
}

static int open_volume(struct dataset *dataset, struct half *half, struct access_scope access,
                       struct error_text *why)
{
    struct volume_config config = { half->id, random_id(), access, cache_policy_of, dataset };
    return volume_open(dataset->node->store, &config, &half->volume, why);
}

int dataset_open_volume(struct dataset *dataset, struct error_text *why)
{
    struct half *closed = &dataset->closed;
    struct access_scope daemon_alone = { geteuid(), getegid(), S_IRWXU };
    int err = 0;
    if (closed->metadata && !closed->volume &&
        (err = half_set_access(closed, &daemon_alone, why)) == 0)
        err = open_volume(dataset, closed, daemon_alone, why);
    if (err < 0 || dataset->open.volume ||
        (err = open_volume(dataset, &dataset->open, dataset->config->access, why)) < 0)
        return err;
    for (const struct dataset_user *user = dataset->users; user; user = user->next)
        volume_add_mount(dataset->open.volume, user->mount_id);
    if (dataset->node->cluster)
        join_cluster(dataset);
    return 0;
}

/* What is cached may have been judged under another access, or by a daemon that died too soon. */
static int apply_closed_rule(struct dataset *dataset, struct error_text *why)
{
    struct metadata *metadata = dataset->open.metadata;
    if (!dataset->closed.has_index)
        return 0;
    metadata_set_closed_rule(metadata, is_closed, dataset);
    metadata_on_withdrawn(metadata, on_withdrawn);
    return metadata_reconsider(metadata, "", why);
}

int dataset_open_index(struct dataset *dataset, struct error_text *why)
{
    struct half *open = &dataset->open, *closed = &dataset->closed;
    if (open->has_index && (closed->has_index || !closed->metadata))
        return 0;
    int err = half_open_index(open, why);
    if (err == 0 && closed->metadata && (err = half_open_index(closed, why)) == 0) {
        dataset->shown_closed = closed->parts;
        fetcher_link_closed(open->fetcher, closed->fetcher);
        err = apply_closed_rule(dataset, why);
    }
    if (err == 0)
        dataset_read_manifest(dataset);
    return err;
}

void dataset_read_manifest(struct dataset *dataset)
{
    struct ufs_config source = source_of(dataset->config);
    source.scope = NULL;
    manifest_open(dataset->open.metadata, dataset->config->manifest, &source);
}

int dataset_prepare(struct dataset *dataset, const struct policy_mount *config,
                    struct error_text *why)
{
    if (policy_is_in_place(dataset->config) != policy_is_in_place(config))
        return error_set(why, -EINVAL,
                         "over its own source, \"write\" and \"manifest\" cannot be added or "
                         "removed while the daemon runs; restart it");
    struct ufs_config source = source_of(config);
    add_closed_half(dataset, config);
    int err = set_access(dataset, &config->access, why);
    return err < 0 || connects_alike(dataset->config, config)
               ? err
               : ufs_reconfigure_prepare(dataset->ufs, &source, &dataset->reconfiguration, why);
}

void dataset_reclassify(struct dataset *dataset)
{
    FOR_EACH_HALF(dataset, half)
    if (half->has_index)
        volume_reclassify(half->volume);
}

void dataset_commit(struct dataset *dataset, const struct policy_mount *config,
                    const struct metadata_settings *settings)
{
    bool has_new_manifest = !text_same(dataset->config->manifest, config->manifest);
    bool has_new_access = memcmp(&dataset->config->access, &config->access, sizeof config->access);
    struct error_text why;
    dataset->config = config;
    dataset->posix = posix_mount_of(config, dataset->id);
    dataset->settings = *settings;
    if (dataset->reconfiguration)
        ufs_reconfigure_commit(dataset->reconfiguration);
    dataset->reconfiguration = NULL;
    ufs_set_timeout(dataset->ufs, config->timeout_ms);
    ufs_set_bandwidth(dataset->ufs, config->bandwidth);
    FOR_EACH_HALF(dataset, half)
    half_configure(half, settings, config->prefetch);
    if (has_new_access && apply_closed_rule(dataset, &why) < 0)
        log_error("mount %s: private names are still in its shared index: %s", config->path,
                  why.text);
    if (metadata_peers(dataset->open.metadata))
        peer_group_set_timeout(metadata_peers(dataset->open.metadata), config->timeout_ms);
    if (has_new_manifest)
        dataset_read_manifest(dataset);
    dataset_reclassify(dataset);
}

void dataset_abort(struct dataset *dataset, const struct policy_mount *old)
{
    ufs_reconfigure_discard(dataset->reconfiguration);
    dataset->reconfiguration = NULL;
    set_access(dataset, &old->access, &(struct error_text){ "" });
}

#define UFS_COUNTER_VALUE(name, help) origin->name,
#define PEER_COUNTER_VALUE(name, help) peers.name,

static void update_counts(struct dataset *dataset)
{
    struct dataset_user *payer = dataset->payer ? dataset->payer : dataset->users;
    if (!dataset->config)
        return;
    const struct ufs_counters *origin = ufs_counters(dataset->ufs);
    struct peer_group_counters peers = peer_group_counters(metadata_peers(dataset->open.metadata));
    const uint64_t counts[] = { UFS_COUNTERS(UFS_COUNTER_VALUE) PEER_COUNTERS(PEER_COUNTER_VALUE) };
    for (size_t i = 0; i < N_SOURCE_COUNTERS; i++) {
        payer->counts[i] += counts[i] - dataset->charged[i];
        dataset->charged[i] = counts[i];
    }
}

void dataset_charge_to(struct dataset *dataset, struct dataset_user *user)
{
    if (!user || user != dataset->payer)
        update_counts(dataset);
    if (user)
        dataset->payer = user;
}

void dataset_add_user(struct dataset *dataset, struct dataset_user *user)
{
    DL_APPEND(dataset->users, user);
    if (dataset->open.volume)
        volume_add_mount(dataset->open.volume, user->mount_id);
}

void dataset_remove_user(struct dataset *dataset, struct dataset_user *user)
{
    update_counts(dataset);
    LIST_TAKE_OUT(dataset->users, user);
    if (dataset->payer == user)
        dataset->payer = NULL;
    if (dataset->open.volume)
        volume_remove_mount(dataset->open.volume, user->mount_id);
    if (dataset->config)
        dataset_reclassify(dataset);
}

void dataset_charge_counter_files(struct dataset *dataset, int64_t bytes)
{
    dataset->counter_file_bytes += (uint64_t)bytes;
    if (bytes != 0)
        volume_charge_counters(dataset->open.volume, dataset->counter_file_bytes);
}

void dataset_tick(struct dataset *dataset)
{
    if (metadata_peers(dataset->open.metadata))
        peer_group_tick(metadata_peers(dataset->open.metadata));
    FOR_EACH_HALF(dataset, half)
    half_tick(half, dataset->holds == 0);
}

void dataset_advance(struct dataset *dataset)
{
    FOR_EACH_HALF(dataset, half)
    prefetcher_advance(half->prefetcher);
}

void dataset_hold(struct dataset *dataset)
{
    dataset->holds++;
}

void dataset_release(struct dataset *dataset)
{
    dataset->holds--;
}

void dataset_stop(struct dataset *dataset)
{
    ufs_reconfigure_discard(dataset->reconfiguration);
    FOR_EACH_HALF(dataset, half)
    metadata_stop(half->metadata);
    if (metadata_peers(dataset->open.metadata))
        peer_group_stop(metadata_peers(dataset->open.metadata));
    ufs_close(dataset->ufs);
    FOR_EACH_HALF(dataset, half)
    half_quiesce(half);
    dataset->config = NULL;
}

bool dataset_is_idle(const struct dataset *dataset)
{
    return dataset->holds == 0 && !dataset->users && half_is_idle(&dataset->open) &&
           half_is_idle(&dataset->closed);
}

void dataset_close(struct dataset *dataset, bool keeps_cache)
{
    fetcher_link_closed(dataset->open.fetcher, NULL);
    if (dataset->closed.metadata)
        half_close(&dataset->closed, keeps_cache);
    half_close(&dataset->open, keeps_cache);
    free(dataset);
}

uint64_t dataset_epoch(const struct dataset *dataset)
{
    return volume_identity(dataset->open.volume).epoch;
}

uint64_t dataset_id(const struct dataset *dataset)
{
    return dataset->id;
}

struct metadata *dataset_metadata(const struct dataset *dataset)
{
    return dataset->open.metadata;
}

struct fetcher *dataset_fetcher(const struct dataset *dataset)
{
    return dataset->open.fetcher;
}

struct prefetcher *dataset_prefetcher(const struct dataset *dataset)
{
    return dataset->open.prefetcher;
}

const struct dataset_half *dataset_open_half(const struct dataset *dataset)
{
    return &dataset->open.parts;
}

const struct dataset_half *dataset_closed_half(const struct dataset *dataset)
{
    return &dataset->shown_closed;
}
