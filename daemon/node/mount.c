#include "daemon/node/mount.h"

#include <unistd.h>

#include "base/alloc.h"
#include "daemon/node/ids.h"
#include "daemon/node/sharing.h"
#include "daemon/store/access_dir.h"

struct mount {
    const struct node_context *node;
    enum mount_state state;
    const struct policy_mount *config;
    char *directory;
    struct dataset *dataset;
    struct dataset_user user;
    struct vfs *vfs;
    struct writer *writer;
    unsigned holds;

    struct pin_change {
        struct pins pins;
        struct path_text path;
        void (*done)(void *context, const char *failure); /* NULL unless it is being saved */
        void *context;
        int error;
        struct error_text why;
        struct work work;
    } pin_change;
};

/* They outlive the daemon, since clients hold locks in them. */
static int make_shared_files(const char *directory, struct error_text *why)
{
    static const char *const lock_files[] = { "locks", "record-locks" };
    int err = make_directories(PATH_OF("%s/clients", directory), 01777);
    for (size_t i = 0; err == 0 && i < ARRAY_LEN(lock_files); i++) {
        int fd = open(PATH_OF("%s/%s", directory, lock_files[i]),
                      O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        err = fd < 0 || fchmod(fd, 0666) < 0 ? -errno : 0;
        if (fd >= 0)
            close(fd);
    }
    return err == 0 ? 0
                    : error_set(why, err, "cannot write in %s: %s; free some space there",
                                directory, strerror(-err));
}

static bool closes(const struct dataset_user *user, const char *key, size_t length,
                   bool is_directory)
{
    return vfs_closes(CONTAINER_OF(user, struct mount, user)->vfs, key, length, is_directory);
}

static void on_source_change(struct dataset_user *user, const char *key)
{
    vfs_note_change(CONTAINER_OF(user, struct mount, user)->vfs, key);
}

int mount_create(const struct node_context *node, const struct policy_mount *config,
                 struct dataset *dataset, struct mount **out, struct error_text *why)
{
    uint64_t id = mount_id_of(config);
    struct path_text directory = directory_in_run_dir(node, id);
    int err = access_dir_make(directory.text, &config->access, why);
    if (err < 0 || (err = make_shared_files(directory.text, why)) < 0)
        return err;
    struct mount *mount = *out = NEW(struct mount);
    mount->node = node;
    mount->directory = xstrdup(directory.text);
    mount->dataset = dataset;
    mount->user =
        (struct dataset_user){ id, xstrdup(config->path), .closes = closes, on_source_change };
    mount->vfs = vfs_new(
        &(struct vfs_config){ id, dataset_open_half(dataset), dataset_closed_half(dataset) });
    dataset_add_user(dataset, &mount->user);
    mount_configure(mount, config);
    return 0;
}

static void write_rules_of(void *context, const char *key, struct write_rules *rules)
{
    const struct mount *mount = context;
    struct rule_effect effect = mount_effect(mount, key);
    *rules = (struct write_rules){ .sync_every_ms = effect.sync_every_ms };
    if (effect.quota)
        rules->quota = store_quota(mount->node->store, effect.quota->path, effect.quota->quota);
}

/* A writer stays if the mount becomes read-only, since it may have uploads to finish. */
static int open_writer(struct mount *mount, const struct policy_mount *config,
                       struct error_text *why)
{
    struct writer_config writer = { mount_id(mount),
                                    mount->node->store,
                                    dataset_fetcher(mount->dataset),
                                    write_rules_of,
                                    mount,
                                    dataset_epoch(mount->dataset) };
    return config->write == WRITE_OFF || mount->writer
               ? 0
               : writer_open(&writer, config, &mount->writer, why);
}

static struct path_text pins_path(const struct mount *mount)
{
    return format_path("%s/pins", lasting_directory(mount->node, mount_id(mount)).text);
}

/* The pins may lie in the run directory, if the last daemon had no disk. */
static int load_pins(struct mount *mount, struct error_text *why)
{
    struct path_text path = pins_path(mount);
    if (access(path.text, F_OK) < 0)
        path = format_path("%s/pins", mount->directory);
    return pins_load(path.text, &mount->user.pins, why);
}

int mount_start(struct mount *mount, bool may_have_pins, struct error_text *why)
{
    if (mount->state != MOUNT_CREATED)
        return 0;
    int err = may_have_pins ? load_pins(mount, why) : 0;
    if (err < 0 || (err = open_writer(mount, mount->config, why)) < 0)
        return err;
    mount->state = MOUNT_SERVING;
    sharing_remember(mount->node, mount_id(mount), dataset_id(mount->dataset));
    vfs_configure(mount->vfs, mount->config, mount->writer);
    return 0;
}

int mount_prepare(struct mount *mount, const struct policy_mount *config, struct error_text *why)
{
    int err = mount->writer ? writer_check_policy(mount->writer, config, why) : 0;
    if (err == 0)
        err = access_dir_make(mount->directory, &config->access, why);
    return err < 0 ? err : open_writer(mount, config, why);
}

void mount_configure(struct mount *mount, const struct policy_mount *config)
{
    mount->config = config;
    if (mount->writer)
        writer_configure(mount->writer, config);
    vfs_configure(mount->vfs, config, mount->writer);
}

void mount_tick(struct mount *mount)
{
    vfs_tick(mount->vfs);
    if (mount->writer)
        writer_tick(mount->writer);
}

static void ignore_failure(void *context UNUSED, const char *failure UNUSED)
{
}

/* The directory of a removed mount stays while its dataset does, so its pins are emptied. */
void mount_stop(struct mount *mount, enum mount_state state)
{
    const struct pins *pins = mount_pins(mount);
    if (state == MOUNT_REMOVED && (pins->all.members || pins->owned.members) &&
        !mount_is_saving_pins(mount))
        mount_replace_pins(mount, (struct pins){ 0 }, ignore_failure, NULL);
    mount->state = state;
    mount->config = NULL;
    vfs_stop(mount->vfs);
    if (mount->writer)
        writer_stop(mount->writer);
}

bool mount_is_idle(const struct mount *mount)
{
    return mount->holds == 0 && !mount_is_saving_pins(mount) && vfs_is_idle(mount->vfs) &&
           (!mount->writer || writer_is_idle(mount->writer));
}

void mount_close(struct mount *mount)
{
    if (mount->writer)
        writer_close(mount->writer);
    vfs_free(mount->vfs);
    dataset_remove_user(mount->dataset, &mount->user);
    pins_clear(&mount->user.pins);
    free(mount->user.path);
    free(mount->directory);
    free(mount);
}

void mount_hold(struct mount *mount)
{
    mount->holds++;
    dataset_hold(mount->dataset);
}

void mount_release(struct mount *mount)
{
    mount->holds--;
    dataset_release(mount->dataset);
}

uint64_t mount_id(const struct mount *mount)
{
    return mount->user.mount_id;
}

enum mount_state mount_state(const struct mount *mount)
{
    return mount->state;
}

const char *mount_path(const struct mount *mount)
{
    return mount->user.path;
}

const char *mount_directory(const struct mount *mount)
{
    return mount->directory;
}

const struct policy_mount *mount_config(const struct mount *mount)
{
    return mount->config;
}

struct dataset *mount_dataset(const struct mount *mount)
{
    return mount->dataset;
}

struct metadata *mount_metadata(const struct mount *mount)
{
    return dataset_metadata(mount->dataset);
}

struct vfs *mount_vfs(const struct mount *mount)
{
    return mount->vfs;
}

struct writer *mount_writer(const struct mount *mount)
{
    return mount->writer;
}

struct path_text mount_path_of(const struct mount *mount, const char *key)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    text_add(&text, mount->user.path);
    text_add(&text, *key ? "/" : "");
    text_add(&text, key);
    return path;
}

struct rule_effect mount_effect(const struct mount *mount, const char *key)
{
    return dataset_user_effect(&mount->user, mount->node->policy, key);
}

void mount_note_use(struct mount *mount)
{
    dataset_charge_to(mount->dataset, &mount->user);
}

const uint64_t *mount_source_counts(struct mount *mount)
{
    dataset_charge_to(mount->dataset, NULL);
    return mount->user.counts;
}

const struct pins *mount_pins(const struct mount *mount)
{
    return &mount->user.pins;
}

static void save_pins(struct work *work)
{
    struct pin_change *change = CONTAINER_OF(work, struct pin_change, work);
    change->error = pins_save(change->path.text, &change->pins, &change->why);
}

static void apply_pins(struct work *work)
{
    struct mount *mount = CONTAINER_OF(work, struct mount, pin_change.work);
    struct pin_change change = mount->pin_change;
    mount->pin_change.done = NULL;
    pins_clear(change.error == 0 ? &mount->user.pins : &change.pins);
    if (change.error == 0) {
        mount->user.pins = change.pins;
        dataset_reclassify(mount->dataset);
    }
    change.done(change.context, change.error < 0 ? change.why.text : NULL);
}

void mount_replace_pins(struct mount *mount, struct pins pins,
                        void (*done)(void *context, const char *failure), void *context)
{
    unsigned tier = mount->node->policy->disk_count > 0 ? 1 : 0;
    mount->pin_change = (struct pin_change){ pins, pins_path(mount), done, context,
                                             .work = { save_pins, apply_pins, .is_long = true } };
    thread_pool_submit(store_threads(mount->node->store, tier), &mount->pin_change.work);
}

bool mount_is_saving_pins(const struct mount *mount)
{
    return mount->pin_change.done != NULL;
}
