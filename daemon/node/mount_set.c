#include "daemon/node/mount_set.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/node/ids.h"
#include "daemon/node/sharing.h"
#include "daemon/node/table.h"

enum { CLOSING_PATIENCE_MS = 5000 };

/* Each array has an item for each mount of the policy, in its order. */
struct layout {
    const struct policy *policy;
    size_t count;
    uint64_t mount_ids[POLICY_MOUNTS_MAX], dataset_ids[POLICY_MOUNTS_MAX];
    struct dataset *datasets[POLICY_MOUNTS_MAX];
    struct mount *mounts[POLICY_MOUNTS_MAX]; /* NULL while a mount moves to another dataset */
};

struct mount_set {
    struct node_context *node;
    struct node_hooks hooks;
    struct layout now, next;
    bool is_stopping;
    struct mount *mounts[POLICY_MOUNTS_MAX + 1]; /* these two end in a NULL */
    struct dataset *datasets[POLICY_MOUNTS_MAX + 1];
    struct closing *closing;
};

/* A mount or a dataset that has stopped, and waits for its work to end. */
struct closing {
    struct mount *mount; /* NULL for a dataset */
    struct dataset *dataset;
    uint64_t since;
    struct closing *prev, *next;
};

struct mount_set *mount_set_new(struct node_context *node, const struct node_hooks *hooks)
{
    struct mount_set *set = NEW(struct mount_set);
    set->node = node;
    set->hooks = *hooks;
    return set;
}

void mount_set_free(struct mount_set *set)
{
    free(set);
}

struct mount *const *mount_set_mounts(const struct mount_set *set)
{
    return set->mounts;
}

struct dataset *const *mount_set_datasets(const struct mount_set *set)
{
    return set->datasets;
}

bool mount_set_is_closing(const struct mount_set *set)
{
    return set->closing &&
           (set->is_stopping || clock_ms() - set->closing->prev->since < CLOSING_PATIENCE_MS);
}

/* These two return layout->count if it is not there. */
static size_t find_mount(const struct layout *layout, uint64_t id)
{
    return id_position(id, layout->mount_ids, layout->count);
}

static size_t find_dataset(const struct layout *layout, uint64_t id)
{
    return id_position(id, layout->dataset_ids, layout->count);
}

static bool has_mount(const struct layout *layout, uint64_t id)
{
    return find_mount(layout, id) < layout->count;
}

static struct mount *mount_in(const struct layout *layout, uint64_t id)
{
    size_t i = find_mount(layout, id);
    return i < layout->count ? layout->mounts[i] : NULL;
}

static struct dataset *dataset_in(const struct layout *layout, uint64_t id)
{
    size_t i = find_dataset(layout, id);
    return i < layout->count ? layout->datasets[i] : NULL;
}

static bool is_first_of_dataset(const struct layout *layout, size_t i)
{
    return find_dataset(layout, layout->dataset_ids[i]) == i;
}

static int name_the_mount(const char *path, int err, struct error_text *why)
{
    return err < 0 ? error_set(why, err, "mount %s: %s", path, why->text) : 0;
}

static void list_what_serves(struct mount_set *set)
{
    size_t mounts = 0, datasets = 0;
    for (size_t i = 0; i < set->now.count; i++) {
        if (set->now.mounts[i])
            set->mounts[mounts++] = set->now.mounts[i];
        if (is_first_of_dataset(&set->now, i))
            set->datasets[datasets++] = set->now.datasets[i];
    }
    set->mounts[mounts] = NULL;
    set->datasets[datasets] = NULL;
}

static void add_closing(struct mount_set *set, struct mount *mount, struct dataset *dataset)
{
    struct closing *closing = NEW(struct closing);
    *closing = (struct closing){ mount, dataset, .since = clock_ms() };
    DL_APPEND(set->closing, closing);
}

static void stop_mount(struct mount_set *set, struct mount *mount, enum mount_state state)
{
    set->hooks.detach(set->hooks.context, mount, state);
    mount_stop(mount, state);
    add_closing(set, mount, NULL);
}

/* Stops the mounts and datasets that `old` has and `kept` does not. */
static void stop_the_rest(struct mount_set *set, const struct layout *old,
                          const struct layout *kept)
{
    for (size_t i = 0; i < old->count; i++) {
        bool stays = has_mount(kept, old->mount_ids[i]);
        if (old->mounts[i] && old->mounts[i] != mount_in(kept, old->mount_ids[i]))
            stop_mount(set, old->mounts[i],
                       stays || set->is_stopping ? MOUNT_STOPPED : MOUNT_REMOVED);
    }
    for (size_t i = 0; i < old->count; i++) {
        struct dataset *dataset = old->datasets[i];
        if (!dataset || !is_first_of_dataset(old, i) || dataset_in(kept, old->dataset_ids[i]))
            continue;
        dataset_stop(dataset);
        add_closing(set, NULL, dataset);
    }
}

/* Each step does nothing to what has started already. */
static int start_all(const struct mount_set *set, const struct layout *layout,
                     struct error_text *why)
{
    const struct policy_mount *configs = layout->policy->mounts;
    int err = 0;
    for (size_t i = 0; err == 0 && i < layout->count; i++)
        err = name_the_mount(configs[i].path, dataset_open_volume(layout->datasets[i], why), why);
    for (size_t i = 0; err == 0 && i < layout->count; i++) {
        struct mount *mount = layout->mounts[i];
        bool is_known = has_mount(&set->now, layout->mount_ids[i]);
        err = mount ? name_the_mount(configs[i].path, mount_start(mount, is_known, why), why) : 0;
    }
    for (size_t i = 0; err == 0 && i < layout->count; i++)
        err = name_the_mount(configs[i].path, dataset_open_index(layout->datasets[i], why), why);
    return err;
}

static int create_mount(struct mount_set *set, struct layout *layout, size_t i,
                        struct error_text *why)
{
    const struct policy_mount *config = &layout->policy->mounts[i];
    int err = mount_create(set->node, config, layout->datasets[i], &layout->mounts[i], why);
    return err < 0 ? err : set->hooks.attach(set->hooks.context, layout->mounts[i], config, why);
}

static int prepare_dataset(struct mount_set *set, size_t i, struct error_text *why)
{
    struct layout *next = &set->next;
    const struct policy_mount *config = &next->policy->mounts[i];
    uint64_t id = next->dataset_ids[i];
    if (!is_first_of_dataset(next, i)) {
        next->datasets[i] = dataset_in(next, id);
        return 0;
    }
    next->datasets[i] = dataset_in(&set->now, id);
    return next->datasets[i] ? dataset_prepare(next->datasets[i], config, why)
                             : dataset_create(set->node, id, config, &next->datasets[i], why);
}

/* A mount that moves to another dataset is stopped at the commit, and is created anew once it has
 * closed, as if the daemon had restarted. */
static int prepare_mount(struct mount_set *set, size_t i, struct error_text *why)
{
    struct layout *next = &set->next;
    const struct policy_mount *config = &next->policy->mounts[i];
    struct mount *mount = mount_in(&set->now, next->mount_ids[i]);
    if (!mount)
        return create_mount(set, next, i, why);
    next->mounts[i] = mount_dataset(mount) == next->datasets[i] ? mount : NULL;
    if (!next->mounts[i] && writer_figures(mount_writer(mount)).pending_changes > 0)
        return error_set(why, -EBUSY,
                         "with these settings it cannot share its cache any more, and it has "
                         "changes pending; run `accel flush`, and reload again");
    int err = mount_prepare(mount, config, why);
    return err < 0 ? err : set->hooks.attach(set->hooks.context, mount, config, why);
}

static int check_closing(const struct mount_set *set, size_t i, struct error_text *why)
{
    for (const struct closing *closing = set->closing; closing; closing = closing->next)
        if (closing->mount ? mount_id(closing->mount) == set->next.mount_ids[i]
                           : dataset_id(closing->dataset) == set->next.dataset_ids[i])
            return error_set(why, -EBUSY,
                             "work from before the last reload has yet to end; check the cache's "
                             "disks, and reload again");
    return 0;
}

static int check_removals(const struct mount_set *set, struct error_text *why)
{
    for (struct mount *const *mount = set->mounts; *mount; mount++) {
        const struct writer *writer = mount_writer(*mount);
        bool stays = has_mount(&set->next, mount_id(*mount));
        int err = stays || !writer ? 0 : writer_check_policy(writer, NULL, why);
        if (err < 0)
            return name_the_mount(mount_path(*mount), err, why);
    }
    return 0;
}

int mount_set_prepare(struct mount_set *set, const struct policy *policy, struct error_text *why)
{
    struct layout *next = &set->next;
    *next = (struct layout){ policy, .count = policy->mount_count };
    for (size_t i = 0; i < next->count; i++) {
        uint64_t id = next->mount_ids[i] = mount_id_of(&policy->mounts[i]);
        size_t old = find_mount(&set->now, id);
        next->dataset_ids[i] = old < set->now.count ? set->now.dataset_ids[old]
                               : set->node->store   ? 0
                                                    : sharing_recall(set->node, id);
    }
    sharing_assign(policy, next->mount_ids, next->dataset_ids);
    int err = check_removals(set, why);
    for (size_t i = 0; err == 0 && i < next->count; i++) {
        if ((err = check_closing(set, i, why)) == 0 && (err = prepare_dataset(set, i, why)) == 0)
            err = prepare_mount(set, i, why);
        name_the_mount(policy->mounts[i].path, err, why);
    }
    return err < 0 || !set->node->store ? err : start_all(set, next, why);
}

int mount_set_publish(struct mount_set *set, struct error_text *why)
{
    return table_publish(set->node->run_dir, set->next.policy, set->next.dataset_ids, why);
}

static struct metadata_settings settings_of(const struct layout *layout, size_t first)
{
    struct metadata_settings settings = { TTL_NEVER, TTL_NEVER,
                                          layout->policy->mounts[first].prefetch,
                                          dataset_attributes(&layout->policy->mounts[first]) };
    for (size_t i = first; i < layout->count; i++) {
        const struct policy_mount *config = &layout->policy->mounts[i];
        if (layout->datasets[i] != layout->datasets[first])
            continue;
        settings.ttl = MIN(settings.ttl, ttl_in_seconds(config, config->metadata_ttl_ms));
        settings.listing_ttl =
            MIN(settings.listing_ttl, ttl_in_seconds(config, config->listing_ttl_ms));
    }
    return settings;
}

void mount_set_commit(struct mount_set *set)
{
    const struct layout *next = &set->next;
    stop_the_rest(set, &set->now, next);
    for (size_t i = 0; i < next->count; i++) {
        if (is_first_of_dataset(next, i)) {
            struct metadata_settings settings = settings_of(next, i);
            dataset_commit(next->datasets[i], &next->policy->mounts[i], &settings);
        }
        if (next->mounts[i])
            mount_configure(next->mounts[i], &next->policy->mounts[i]);
    }
    set->now = *next;
    set->next.count = 0;
    list_what_serves(set);
}

/* A dataset that was made for a moving mount has changed the access of that mount's directories. */
void mount_set_abort(struct mount_set *set)
{
    for (struct mount *const *mount = set->mounts; *mount; mount++) {
        struct dataset *own = dataset_in(&set->next, mount_id(*mount));
        if (own && own != mount_dataset(*mount))
            dataset_abort(own, mount_config(*mount));
        dataset_abort(mount_dataset(*mount), mount_config(*mount));
    }
    stop_the_rest(set, &set->next, &set->now);
    set->next.count = 0;
    for (struct mount *const *mount = set->mounts; *mount; mount++) {
        struct error_text ignored;
        const struct policy_mount *config = mount_config(*mount);
        if (mount_prepare(*mount, config, &ignored) == 0)
            mount_configure(*mount, config);
        set->hooks.attach(set->hooks.context, *mount, config, &ignored);
    }
}

static void remove_unused_directories(const struct mount_set *set)
{
    store_remove_unused(set->node->store, set->now.mount_ids, set->now.count);
}

int mount_set_start(struct mount_set *set, struct error_text *why)
{
    int err = start_all(set, &set->now, why);
    if (err == 0)
        remove_unused_directories(set);
    return err;
}

void mount_set_stop(struct mount_set *set)
{
    set->is_stopping = true;
    stop_the_rest(set, &set->now, &set->next);
    set->now.count = 0;
    list_what_serves(set);
}

static void restart_if_moved(struct mount_set *set, uint64_t id)
{
    struct layout *now = &set->now;
    struct error_text why;
    size_t i = find_mount(now, id);
    if (i == now->count || now->mounts[i])
        return;
    if (create_mount(set, now, i, &why) < 0 || mount_start(now->mounts[i], true, &why) < 0) {
        log_error("mount %s: %s; it is not served until the next reload",
                  now->policy->mounts[i].path, why.text);
        if (now->mounts[i])
            stop_mount(set, now->mounts[i], MOUNT_FAILED);
        now->mounts[i] = NULL;
    }
    list_what_serves(set);
}

static void close_mount(struct mount_set *set, struct mount *mount)
{
    uint64_t id = mount_id(mount);
    bool has_successor = mount_state(mount) == MOUNT_STOPPED;
    mount_close(mount);
    if (has_successor)
        restart_if_moved(set, id);
}

/* A stop copies the memory tier to the disks, for which all datasets must be idle and open. */
static bool may_close_datasets(struct mount_set *set)
{
    if (!set->is_stopping)
        return true;
    for (const struct closing *closing = set->closing; closing; closing = closing->next)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see that a freed item is unlinked
        if (closing->mount || !dataset_is_idle(closing->dataset))
            return false;
    if (set->closing && set->node->store)
        store_flush_to_disk(set->node->store);
    return true;
}

static struct closing take_closing(struct mount_set *set, struct closing *closing)
{
    struct closing item = *closing;
    LIST_TAKE_OUT(set->closing, closing);
    free(closing);
    return item;
}

/* Mounts go first, since closing one may give its dataset more work. */
void mount_set_advance(struct mount_set *set)
{
    bool has_closed = false;
    struct closing *closing, *next;
    DL_FOREACH_SAFE(set->closing, closing, next) {
        if (closing->mount && mount_writer(closing->mount))
            writer_advance(mount_writer(closing->mount));
        if (closing->mount && mount_is_idle(closing->mount)) {
            close_mount(set, take_closing(set, closing).mount);
            has_closed = true;
        }
    }
    bool closes_datasets = may_close_datasets(set);
    DL_FOREACH_SAFE(set->closing, closing, next)
        if (closes_datasets && !closing->mount && dataset_is_idle(closing->dataset)) {
            dataset_close(take_closing(set, closing).dataset, set->is_stopping);
            has_closed = true;
        }
    if (has_closed && !set->is_stopping && set->node->store)
        remove_unused_directories(set);
}
