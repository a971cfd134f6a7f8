#include "policy/policy.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/cluster_keys.h"
#include "policy/gateway_keys.h"
#include "policy/mount_keys.h"
#include "policy/rules.h"
#include "policy/values.h"

const char *const eviction_names[] = { "auto", "lru", "lfu", "fifo", NULL };
const char *const write_names[] = { "off", "through", "back", "local", NULL };

static bool read_disk(struct document *doc, const struct field *item, void *context)
{
    enum { PATH, SIZE, N };
    static const char *const keys[N + 1] = { "path", "size" };
    struct policy *policy = context;
    struct field f[N];
    if (policy->disk_count == POLICY_DISKS_MAX)
        return document_fail(doc, item->line, "more than %d disks", POLICY_DISKS_MAX);
    if (!document_is_mapping(item))
        return document_fail(doc, item->line,
                             "write a disk as {path: /var/cache/accel, size: 500GiB}");
    APPEND(policy->disks, policy->disk_count) = (struct policy_disk){ 0 };
    struct policy_disk *disk = &policy->disks[policy->disk_count - 1];
    if (!document_fields(doc, item, keys, f) || !read_path(doc, &f[PATH], &disk->path) ||
        !read_size(doc, &f[SIZE], &disk->size))
        return false;
    if (disk->size == 0)
        return document_fail(doc, f[SIZE].line, "disk %s needs a size, such as 500GiB", disk->path);
    for (const struct policy_disk *other = policy->disks; other < disk; other++)
        if (paths_overlap(other->path, disk->path))
            return document_fail(doc, item->line,
                                 "disk %s overlaps %s; give each its own directory", disk->path,
                                 other->path);
    return true;
}

static bool read_memory(struct document *doc, const struct field *field, uint64_t *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    return strcasecmp(value.text, "auto") == 0 || read_size(doc, field, out);
}

static bool read_cache(struct document *doc, const struct field *cache, struct policy *policy)
{
    enum { MEMORY, DISKS, EVICTION, N };
    static const char *const keys[N + 1] = { "memory", "disks", "eviction" };
    struct field f[N];
    strcpy(doc->context, "cache: ");
    return document_fields(doc, cache, keys, f) && read_memory(doc, &f[MEMORY], &policy->memory) &&
           document_each_item(doc, &f[DISKS], read_disk, policy) &&
           read_choice(doc, &f[EVICTION], eviction_names, &policy->eviction);
}

static bool read_rule(struct document *doc, const struct field *item, void *context)
{
    enum { PATH, PIN, WARM, TTL, QUOTA, REPLICAS, SYNC_EVERY, MMAP, N };
    static const char *const keys[N + 1] = { "path",  "pin",      "warm",       "ttl",
                                             "quota", "replicas", "sync_every", "mmap" };
    static const char *const mmap_modes[] = { "auto", "eager", NULL };
    unsigned is_eager = 0;
    struct policy *policy = context;
    struct field f[N];
    strcpy(doc->context, "rules: ");
    if (policy->rule_count == POLICY_RULES_MAX)
        return document_fail(doc, item->line, "more than %d rules; use globs", POLICY_RULES_MAX);
    APPEND(policy->rules, policy->rule_count) = (struct policy_rule){ .line = item->line };
    struct policy_rule *rule = &policy->rules[policy->rule_count - 1];
    if (!document_fields(doc, item, keys, f) || !read_path(doc, &f[PATH], &rule->path))
        return false;
    snprintf(doc->context, sizeof doc->context, "rule %.200s: ", rule->path);
    if (!read_setting(doc, &f[PIN], &rule->pin) || !read_setting(doc, &f[WARM], &rule->warm) ||
        !read_duration(doc, &f[TTL], &rule->ttl_ms) || !read_size(doc, &f[QUOTA], &rule->quota) ||
        !read_duration(doc, &f[SYNC_EVERY], &rule->sync_every_ms) ||
        !read_replicas(doc, &f[REPLICAS], &rule->replicas) ||
        !read_choice(doc, &f[MMAP], mmap_modes, &is_eager))
        return false;
    if (f[MMAP].node)
        rule->maps_eagerly = is_eager ? SETTING_ON : SETTING_OFF;
    const char *brace = strchr(rule->path, '{');
    if (brace && strchr(brace, ',') && strchr(brace, '}'))
        return document_fail(doc, f[PATH].line, "{a,b} is not expanded; write a rule for each");
    if (f[TTL].node && rule->ttl_ms == 0)
        return document_fail(doc, f[TTL].line, "ttl: give a time above 0, or \"never\"");
    if (f[SYNC_EVERY].node && rule->sync_every_ms < 100)
        return document_fail(doc, f[SYNC_EVERY].line,
                             "sync_every: give 100ms or more, or \"never\"");
    if (f[QUOTA].node && rule->quota == 0)
        rule->quota = 1; /* nothing fits, and 0 means unset */
    for (size_t i = 0; i < policy->mount_count; i++)
        if (pattern_reaches(rule->path, policy->mounts[i].path))
            return true;
    return document_fail(doc, f[PATH].line,
                         "the path is outside every mount; start it with a "
                         "mount's path, such as %s",
                         policy->mount_count ? policy->mounts[0].path : "/data");
}

static bool read_metrics(struct document *doc, const struct field *metrics, struct policy *policy)
{
    static const char *const keys[] = { "listen", NULL };
    struct field listen;
    strcpy(doc->context, "metrics: ");
    return !metrics->node ||
           (document_fields(doc, metrics, keys, &listen) &&
            read_address(doc, &listen, &policy->metrics_host, &policy->metrics_port));
}

static bool read_policy(struct document *doc, const struct field *root, char *const flags[],
                        size_t flag_count, struct policy *policy)
{
    enum { VERSION, CACHE, MOUNTS, RULES, METRICS, CLUSTER, BANDWIDTH, GATEWAY, N };
    static const char *const keys[N + 1] = { "version", "cache",   "mounts",    "rules",
                                             "metrics", "cluster", "bandwidth", "gateway" };
    static const char *const versions[] = { "1", NULL };
    unsigned version = 0;
    struct field f[N];
    if (!document_fields(doc, root, keys, f) ||
        !read_choice(doc, &f[VERSION], versions, &version) ||
        !read_rate(doc, &f[BANDWIDTH], &policy->bandwidth) || !read_cache(doc, &f[CACHE], policy) ||
        !read_cluster(doc, &f[CLUSTER], &policy->cluster))
        return false;
    doc->context[0] = '\0';
    if (!document_is_mapping(&f[MOUNTS]))
        return document_fail(doc, f[MOUNTS].line,
                             "mounts must map each path to its settings, with no \"- \"; write "
                             "\"mounts: {/data: {source: s3://bucket/prefix}}\"");
    if (!document_each_pair(doc, &f[MOUNTS], read_mount, policy))
        return false;
    for (size_t i = 0; i < flag_count; i++)
        if (!read_flag_mount(doc->why, flags[i], policy))
            return false;
    doc->context[0] = '\0';
    /* "mounts: {}" is how a program that writes the policy says that there are none yet. */
    if (policy->mount_count == 0 && !(f[MOUNTS].node && f[MOUNTS].node->type == YAML_MAPPING_NODE))
        return document_fail(doc, f[MOUNTS].line,
                             "there are no mounts; add one, such as "
                             "\"mounts: {/data: {source: s3://bucket/prefix}}\"");
    return document_each_item(doc, &f[RULES], read_rule, policy) &&
           read_metrics(doc, &f[METRICS], policy) &&
           read_gateway(doc, &f[GATEWAY], &policy->gateway);
}

static int parse_with_flags(struct document *doc, const char *text, size_t size,
                            char *const flags[], size_t flag_count, struct policy **out)
{
    struct field root;
    if (!document_open(doc, text, size, &root))
        return -EINVAL;
    struct policy *policy = NEW(struct policy);
    policy->memory = SIZE_AUTO;
    bool ok = read_policy(doc, &root, flags, flag_count, policy);
    document_close(doc);
    if (!ok) {
        policy_free(policy);
        return -EINVAL;
    }
    *out = policy;
    return 0;
}

int policy_parse(const char *name, const char *text, size_t size, struct policy **out,
                 struct error_text *why)
{
    return parse_with_flags(&(struct document){ .name = name, .why = why }, text, size, NULL, 0,
                            out);
}

int policy_load(const char *file, char *const mounts[], size_t mount_count, struct policy **out,
                struct error_text *why)
{
    char *text = NULL;
    size_t size = 0;
    int err = file ? read_whole_file(file, POLICY_SIZE_MAX, &text, &size) : 0;
    if (err == -EFBIG)
        return error_set(why, err,
                         "%s: larger than the 1 MiB that a policy may be; is it the "
                         "right file?",
                         file);
    if (err < 0)
        return error_set(why, err, "cannot read the policy %s: %s; check the path", file,
                         strerror(-err));
    struct document doc = { .name = file ? file : "--mount", .why = why };
    err = parse_with_flags(&doc, text ? text : "", size, mounts, mount_count, out);
    free(text);
    return err;
}

bool policy_is_in_place(const struct policy_mount *mount)
{
    return text_same(text_after(mount->source, "file://"), mount->path) &&
           mount->write == WRITE_OFF && !mount->manifest;
}

bool policy_changes_source(const struct policy_mount *mount)
{
    return mount->write == WRITE_THROUGH || mount->write == WRITE_BACK;
}

bool policy_is_shared(const struct policy_mount *mount)
{
    return !access_scope_is_one_user(&mount->access);
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    for (size_t i = 0; i < policy->disk_count; i++)
        free(policy->disks[i].path);
    for (size_t i = 0; i < policy->mount_count; i++) {
        free(policy->mounts[i].path);
        free(policy->mounts[i].source);
        free(policy->mounts[i].endpoint);
        free(policy->mounts[i].region);
        free(policy->mounts[i].manifest);
        free(policy->mounts[i].bucket);
        settings_free(&policy->mounts[i].settings);
    }
    for (size_t i = 0; i < policy->rule_count; i++)
        free(policy->rules[i].path);
    free(policy->disks);
    free(policy->mounts);
    free(policy->rules);
    free(policy->metrics_host);
    free_cluster(policy->cluster);
    free_gateway(policy->gateway);
    free(policy);
}
