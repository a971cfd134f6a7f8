/* daemon/store/volume.c: opens and closes a volume, and keeps its directories' access. */
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/copies.h"
#include "daemon/store/extent.h"
#include "daemon/store/index_binding.h"
#include "daemon/store/repair.h"

int volume_open(struct store *store, const struct volume_config *config, struct volume **out,
                struct error_text *why)
{
    struct volume *volume = NEW(struct volume);
    volume->store = store;
    volume->config = *config;
    for (unsigned i = 0; i < TIERS_MAX; i++)
        volume->arenas[i] = (struct arena){ volume, &store->tiers[i], .file.fd = -1,
                                            .preparing = PTHREAD_MUTEX_INITIALIZER };
    DL_APPEND(store->volumes, volume);

    int err = 0;
    for (unsigned i = 0; i < store->tier_count && err == 0; i++)
        err = repair_open(&volume->arenas[i], why);
    if (err < 0) {
        volume_close(volume);
        return err;
    }
    if (!store->tiers[1].is_private)
        volume->snapshot_path = xstrdup(volume_path(volume, 1, "index").text);
    *out = volume;
    return 0;
}

void volume_quiesce(struct volume *volume)
{
    volume->is_quiesced = true;
    waiters_wake(&volume->wiping.waiters, &(struct outcome){ 0 });
}

bool volume_is_idle(const struct volume *volume)
{
    for (unsigned i = 0; i < volume->store->tier_count; i++)
        if (volume->arenas[i].busy)
            return false;
    return true;
}

void volume_close(struct volume *volume)
{
    struct store *store = volume->store;
    while (volume->mount_count > 0)
        volume_remove_mount(volume, volume->mount_ids[0]);
    volume_charge_index(volume, 0, 0);
    volume_charge_snapshot(volume, 0);
    volume_charge_counters(volume, 0);
    for (unsigned i = 0; i < store->tier_count; i++)
        extents_close_arena(&volume->arenas[i]);
    groups_forget_empty(store, volume, clock_ms());
    DL_DELETE(store->volumes, volume);
    free(volume->mount_ids);
    free(volume->snapshot_path);
    free(volume);
}

struct access_job {
    struct tier_job job;
    uint64_t id;
    struct access_scope access;
    int error;
    struct error_text why;
};

/* A directory that is missing gets the current access when it is made. */
static void apply_access(struct tier_job *job)
{
    struct access_job *change = CONTAINER_OF(job, struct access_job, job);
    struct path_text path = tier_path(job->tier, change->id, "");
    if (access(path.text, F_OK) == 0)
        change->error = access_dir_make(path.text, &change->access, &change->why);
}

static void on_access_applied(struct tier_job *job)
{
    struct access_job *change = CONTAINER_OF(job, struct access_job, job);
    if (change->error)
        log_warning("%s", change->why.text);
    free(change);
}

static int run_access_job(const struct arena *arena, void (*run)(struct tier_job *job), uint64_t id,
                          struct error_text *why)
{
    struct access_job *change = NEW(struct access_job);
    *change = (struct access_job){ { run, on_access_applied, .is_ordered = true },
                                   id,
                                   .access = arena->volume->config.access };
    tier_submit(arena->tier, &change->job);
    bool has_failed = tier_await(&change->job) && change->error && !arena->is_lost;
    return has_failed ? error_set(why, change->error, "%s", change->why.text) : 0;
}

int volume_set_access(struct volume *volume, const struct access_scope *access,
                      struct error_text *why)
{
    const struct access_scope *old = &volume->config.access;
    if (old->owner == access->owner && old->group == access->group && old->mode == access->mode)
        return 0;
    /* This is set even if a directory fails, so that a call with the old access undoes the rest. */
    volume->config.access = *access;
    int err = 0;
    for (unsigned i = 0; i < volume->store->tier_count && err == 0; i++)
        err = run_access_job(&volume->arenas[i], apply_access, volume->config.id, why);
    for (size_t i = 0; i < volume->mount_count && err == 0; i++)
        if (volume->mount_ids[i] != volume->config.id)
            err =
                run_access_job(&volume->arenas[CODE_TIER], apply_access, volume->mount_ids[i], why);
    return err;
}

/* The code directory is made even if it stays empty, since it shows that the directory is accel's.
 */
static void make_mount_directory(struct tier_job *job)
{
    struct access_job *change = CONTAINER_OF(job, struct access_job, job);
    struct path_text top = tier_path(job->tier, change->id, "");
    struct path_text code = format_path("%s/" CODE_DIR_PREFIX "%s", top.text, basename(top.text));
    change->error = access_dir_make(top.text, &change->access, &change->why);
    if (change->error == 0 && remove_tree(code.text) == 0)
        make_directories(code.text, 0755);
}

void volume_add_mount(struct volume *volume, uint64_t mount_id)
{
    APPEND(volume->mount_ids, volume->mount_count) = mount_id;
    run_access_job(&volume->arenas[CODE_TIER], make_mount_directory, mount_id,
                   &(struct error_text){ "" });
}

void volume_remove_mount(struct volume *volume, uint64_t mount_id)
{
    uint64_t *found = volume_find_mount(volume, mount_id);
    if (found)
        *found = volume->mount_ids[--volume->mount_count];
    copies_forget(volume->store, mount_id);
}

struct store *volume_store(const struct volume *volume)
{
    return volume->store;
}

struct path_text volume_path(const struct volume *volume, unsigned tier, const char *name)
{
    return tier_path(&volume->store->tiers[tier], volume->config.id, name);
}

const char *volume_snapshot_path(const struct volume *volume)
{
    return volume->snapshot_path;
}

void volume_charge_counters(struct volume *volume, uint64_t bytes)
{
    volume->store->tiers[0].overhead += bytes - volume->counter_bytes;
    volume->counter_bytes = bytes;
}
