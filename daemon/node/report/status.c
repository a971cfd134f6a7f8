#include "daemon/node/report/status.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/node/report/counters.h"
#include "daemon/node/report/members.h"
#include "daemon/node/report/usage.h"

/* An array of JSON that is being filled, and how many items were offered to it. */
struct items {
    const struct mount *mount;
    json_t *array;
    uint64_t count, only_job;
    const struct caller *reader; /* NULL for the daemon's own user */
};

static bool may_name(const struct items *items, const char *key)
{
    return key && (!items->reader || vfs_may_see(mount_vfs(items->mount), items->reader, key));
}

static void add_job(void *context, const struct job *job)
{
    struct items *jobs = context;
    const struct mount *mount = jobs->mount;
    if ((jobs->only_job && job->id != jobs->only_job) || ++jobs->count > CONTROL_JOBS_MAX)
        return;
    json_t *object = json_append_object(jobs->array);
    json_put_text(object, "id", PATH_OF("%016jx", (uintmax_t)job->id));
    json_put_text(object, "name", job->name);
    json_put_flag(object, "running", job->clients > 0);
    for (size_t i = 0; i < N_CLIENT_COUNTERS; i++)
        json_put_count(object, counter_info[i].name, job->counts[i]);
    struct job_wait wait = activity_wait_of(mount_vfs(mount), job->id);
    if (may_name(jobs, wait.key))
        json_put_text(object, "waiting_path", mount_path_of(mount, wait.key).text);
    if (wait.mapping_bytes) {
        json_put_count(object, "mapping_bytes", wait.mapping_bytes);
        json_put_count(object, "mapping_cached_bytes", wait.mapping_cached_bytes);
    }
    json_put_count(object, "waiting", wait.count);
    json_put_count(object, "longest_wait_us", job->longest_wait_us);
    if (may_name(jobs, job->longest_wait_key))
        json_put_text(object, "longest_wait_path",
                      mount_path_of(mount, job->longest_wait_key).text);
}

static void add_problem(void *context, const struct write_problem *problem)
{
    static const char *const kinds[] = { "failed", "waiting", "conflict", "partial" };
    struct items *problems = context;
    if (++problems->count > CONTROL_FAILURES_MAX)
        return;
    json_t *object = json_append_object(problems->array);
    bool is_named = may_name(problems, problem->key);
    json_put_text(object, "path",
                  mount_path_of(problems->mount, is_named ? problem->key : "").text);
    json_put_text(object, "kind", kinds[problem->kind]);
    json_put_text(object, "reason",
                  is_named ? problem->reason : "it is in another user's private directory");
    json_put_count(object, "bytes", problem->size);
    if (problem->file && is_named)
        json_put_text(object, "kept_in", problem->file);
}

static void put_writes(json_t *object, const struct mount *mount, const struct caller *reader)
{
    struct write_figures figures = writer_figures(mount_writer(mount));
    json_put_text(object, "write", write_names[mount_config(mount)->write]);
    json_put_count(object, "dirty_bytes", figures.dirty_bytes);
    json_put_count(object, "pending_changes", figures.pending_changes);
    json_put_count(object, "failed_uploads", figures.failed_uploads);
    json_put_count(object, "oldest_pending_ms", figures.oldest_pending_ms);
    json_put_count(object, "uploading_bytes", figures.uploading_bytes);
    json_put_count(object, "open_files", figures.open_files);
    struct items problems = { mount, .array = json_put_array(object, "write_problems"),
                              .reader = reader };
    if (mount_writer(mount))
        writer_each_problem(mount_writer(mount), add_problem, &problems);
}

char *status_of_flush(const struct mount *mount, const struct mutation_request *flush,
                      uint64_t last_change)
{
    json_t *object = json_object();
    struct items problems = { mount, .array = json_put_array(object, "problems"),
                              .reader = flush->caller };
    writer_each_leftover(mount_writer(mount), flush, last_change, add_problem, &problems);
    json_put_count(object, "left", problems.count);
    json_put_count(object, "open_files", writer_figures(mount_writer(mount)).open_files);
    return json_finish(object);
}

static json_t *describe_mount(struct mount *mount, uint64_t job, const struct caller *reader)
{
    json_t *object = json_object();
    const struct metadata *metadata = mount_metadata(mount);
    const struct ufs *ufs = metadata_ufs(metadata);
    struct usage usage = usage_of_mount(mount);
    json_put_text(object, "path", mount_path(mount));
    json_put_text(object, "source", mount_config(mount)->source);
    json_put_flag(object, "origin_down", ufs_is_down(ufs));
    if (ufs_is_down(ufs))
        json_put_text(object, "origin_problem", ufs_last_cause(ufs));
    usage_put(object, &usage);
    json_put_count(object, "memory_bytes", volume_usage(metadata_volume(metadata)).memory_bytes);
    json_put_count(object, "capacity_bytes",
                   store_capacity(volume_store(metadata_volume(metadata))));
    json_put_flag(object, "prefetch", mount_config(mount)->prefetch);
    put_writes(object, mount, reader);
    for (size_t i = 0; i < ARRAY_LEN(counter_info); i++)
        json_put_count(object, counter_info[i].name, counter_value(mount, i));
    struct items jobs = { mount, json_put_array(object, "jobs"), .only_job = job, reader };
    activity_each_job(mount_vfs(mount), add_job, &jobs);
    return object;
}

json_t *status_of_mount(struct mount *mount, uint64_t job)
{
    return describe_mount(mount, job, NULL);
}

static void put_tiers(json_t *tiers, const struct store *store)
{
    struct tier_report report;
    for (unsigned i = 0; store_report_tier(store, i, &report); i++) {
        if (!report.holds_blocks)
            continue;
        json_t *tier = json_append_object(tiers);
        json_put_text(tier, "path", report.path);
        json_put_text(tier, "kind", report.is_memory ? "memory" : "disk");
        json_put_count(tier, "size_bytes", report.size);
        json_put_count(tier, "used_bytes", report.used);
        json_put_count(tier, "huge_page_bytes", report.huge_bytes);
    }
}

static json_t *new_status(void)
{
    json_t *status = json_object();
    json_put_count(status, "pid", (uint64_t)getpid());
    json_put_text(status, "release", ACCEL_VERSION);
    return status;
}

json_t *status_of_node(struct node *node, uint64_t job)
{
    node_collect_counters(node, NULL);
    json_t *status = new_status();
    json_put_count(status, "uptime_seconds", node_uptime_ms(node) / 1000);
    json_put_text(status, "eviction", eviction_names[node_context(node)->policy->eviction]);
    json_put_count(status, "evictions", store_evictions(node_context(node)->store));
    put_tiers(json_put_array(status, "tiers"), node_context(node)->store);
    members_put(status, node_context(node)->cluster);
    json_t *mounts = json_put_array(status, "mounts");
    EACH_MOUNT(node, mount)
        json_array_append_new(mounts, status_of_mount(mount, job));
    return status;
}

char *status_for_user(struct mount *mount, uint64_t job, const struct caller *user)
{
    json_t *status = new_status();
    json_array_append_new(json_put_array(status, "mounts"), describe_mount(mount, job, user));
    return json_finish(status);
}
