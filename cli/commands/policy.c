/* cli/commands/policy.c: `accel check` and `accel reload`. */
#include "policy/policy.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/output.h"

static json_t *size_json(uint64_t size)
{
    return size == SIZE_AUTO ? json_string("auto") : json_integer((json_int_t)size);
}

static json_t *duration_json(uint64_t ms)
{
    return ms == DURATION_NEVER ? json_string("never") : json_sprintf("%" PRIu64 "ms", ms);
}

static json_t *rate_json(uint64_t bytes_per_second)
{
    return bytes_per_second ? size_json(bytes_per_second) : NULL;
}

static json_t *mode_json(mode_t mode)
{
    return json_sprintf("%04o", mode);
}

static json_t *optional_string(const char *bytes)
{
    return bytes ? encode_string(bytes) : NULL;
}

static json_t *setting_json(enum setting setting)
{
    return setting == SETTING_UNSET ? NULL : json_boolean(setting == SETTING_ON);
}

static json_t *cache_json(const struct policy *policy)
{
    json_t *disks = json_array();
    for (size_t i = 0; i < policy->disk_count; i++)
        json_array_append_new(disks,
                              json_pack("{so so}", "path", encode_string(policy->disks[i].path),
                                        "size", size_json(policy->disks[i].size)));
    return json_pack("{so so ss}", "memory", size_json(policy->memory), "disks", disks, "eviction",
                     eviction_names[policy->eviction]);
}

static json_t *mount_json(const struct policy_mount *mount)
{
    json_t *access =
        json_pack("{sI sI so}", "owner", (json_int_t)mount->access.owner, "group",
                  (json_int_t)mount->access.group, "mode", mode_json(mount->access.mode));
    return json_pack("{so so so* so* so so ss so so so* so* ss sb sb ss*}", "path",
                     encode_string(mount->path), "source", encode_string(mount->source), "endpoint",
                     optional_string(mount->endpoint), "region", optional_string(mount->region),
                     "metadata_ttl", duration_json(mount->metadata_ttl_ms), "timeout",
                     duration_json(mount->timeout_ms), "prefetch", mount->prefetch ? "auto" : "off",
                     "file_mode", mode_json(mount->file_mode), "access", access, "bandwidth",
                     rate_json(mount->bandwidth), "manifest", optional_string(mount->manifest),
                     "write", write_names[mount->write], "fuse", mount->fuse, "attributes",
                     mount->attributes >= ATTRIBUTES_KEEP, "bucket", mount->bucket);
}

static json_t *rule_json(const struct policy_rule *rule)
{
    return json_pack("{so so* so* so* so* so* so* ss*}", "path", encode_string(rule->path), "pin",
                     setting_json(rule->pin), "warm", setting_json(rule->warm), "ttl",
                     rule->ttl_ms ? duration_json(rule->ttl_ms) : NULL, "quota",
                     rule->quota ? size_json(rule->quota) : NULL, "sync_every",
                     rule->sync_every_ms ? duration_json(rule->sync_every_ms) : NULL, "replicas",
                     rule->replicas ? json_integer(rule->replicas) : NULL, "mmap",
                     rule->maps_eagerly == SETTING_ON ? "eager"
                     : rule->maps_eagerly             ? "auto"
                                                      : NULL);
}

static json_t *list_json(const struct policy_list *list)
{
    json_t *array = list->count ? json_array() : NULL;
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, encode_string(list->items[i]));
    return array;
}

/* Of etcd's settings only the URLs are shown, since the rest may be secret. */
static json_t *cluster_json(const struct policy_cluster *cluster)
{
    if (!cluster)
        return NULL;
    return json_pack("{so so* so* so so so* so* so*}", "listen", encode_string(cluster->listen),
                     "advertise", optional_string(cluster->advertise), "name",
                     optional_string(cluster->name), "secret_file",
                     encode_string(cluster->secret_file), "grace", duration_json(cluster->grace_ms),
                     "members", list_json(&cluster->members), "dns", optional_string(cluster->dns),
                     "etcd", list_json(&cluster->etcd.endpoints));
}

static json_t *gateway_json(const struct policy_gateway *gateway)
{
    if (!gateway)
        return NULL;
    json_t *keys = json_array();
    for (size_t i = 0; i < gateway->key_count; i++)
        json_array_append_new(keys, json_pack("{ss sI}", "id", gateway->keys[i].id, "user",
                                              (json_int_t)gateway->keys[i].uid));
    return json_pack("{ss si sb so sb}", "host", gateway->host, "port", gateway->port, "tls",
                     gateway->cert_file != NULL, "keys", keys, "local_users", gateway->local_users);
}

static void print_policy_json(const struct policy *policy)
{
    json_t *mounts = json_array(), *rules = json_array(), *metrics = NULL;
    for (size_t i = 0; i < policy->mount_count; i++)
        json_array_append_new(mounts, mount_json(&policy->mounts[i]));
    for (size_t i = 0; i < policy->rule_count; i++)
        json_array_append_new(rules, rule_json(&policy->rules[i]));
    if (policy->metrics_host)
        metrics = json_pack("{ss si}", "host", policy->metrics_host, "port", policy->metrics_port);
    print_json(json_pack("{so so so so* so* so* so*}", "cache", cache_json(policy), "mounts",
                         mounts, "rules", rules, "metrics", metrics, "bandwidth",
                         rate_json(policy->bandwidth), "cluster", cluster_json(policy->cluster),
                         "gateway", gateway_json(policy->gateway)));
}

static void print_policy(const char *file, const struct policy *policy)
{
    printf("%s is valid: %zu mount%s, %zu rule%s\n", SHOW(file), policy->mount_count,
           plural(policy->mount_count), policy->rule_count, plural(policy->rule_count));
    printf("  memory  %s\n", policy->memory == SIZE_AUTO ? "auto" : SIZE_TEXT(policy->memory));
    for (size_t i = 0; i < policy->disk_count; i++)
        printf("  disk    %s in %s\n", SIZE_TEXT(policy->disks[i].size),
               SHOW(policy->disks[i].path));
    for (size_t i = 0; i < policy->mount_count; i++)
        printf("  mount   %s <- %s\n", SHOW(policy->mounts[i].path),
               SHOW(policy->mounts[i].source));
    if (policy->cluster)
        printf("  cluster on %s, with members from %s\n", SHOW(policy->cluster->listen),
               policy->cluster->members.count ? "its list"
               : policy->cluster->dns         ? "DNS"
                                              : "etcd");
    if (policy->gateway)
        printf("  gateway on port %u, with %zu key%s%s\n", policy->gateway->port,
               policy->gateway->key_count, plural(policy->gateway->key_count),
               policy->gateway->local_users ? " and local users" : "");
}

static int run_check(const struct arguments *arguments)
{
    struct error_text why;
    struct policy *policy = NULL;
    if (policy_load(arguments->operands[0], NULL, 0, &policy, &why) < 0)
        return fail_with(&why);
    if (arguments->has[FLAG_JSON])
        print_policy_json(policy);
    else
        print_policy(arguments->operands[0], policy);
    policy_free(policy);
    return EXIT_SUCCESS;
}

static int run_reload(const struct arguments *arguments UNUSED)
{
    struct error_text why;
    json_t *reply = NULL;
    if (client_ask("reload", json_object(), NULL, NULL, &reply, &why) < 0)
        return fail_with(&why);
    uint64_t mounts = get_number(reply, "mounts"), rules = get_number(reply, "rules");
    printf("reloaded: %s mount%s, %s rule%s\n", COUNT_TEXT(mounts), plural(mounts),
           COUNT_TEXT(rules), plural(rules));
    json_decref(reply);
    return EXIT_SUCCESS;
}

const struct command check_command = {
    .name = "check",
    .usage = "[--json] FILE",
    .summary = "Check a policy file",
    .details = "Needs no daemon and asks no source. Exits 1 with the line, the cause and a\n"
               "suggestion if the file is not valid.",
    .flags = { { FLAG_JSON, "Print the policy as it was understood, with its defaults" } },
    .operands_min = 1,
    .operands_max = 1,
    .needs_no_daemon = true,
    .run = run_check,
};

const struct command reload_command = {
    .name = "reload",
    .usage = "",
    .summary = "Make the daemon read its policy file again",
    .details =
        "Running jobs carry on. If the file is not valid, the old policy stays in force and\n"
        "the exit status is 1. SIGHUP to the daemon does the same.",
    .run = run_reload,
};
