#include "daemon/node/ids.h"

#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "ipc/layout.h"
#include "ufs/ufs.h"

static uint64_t hash_source(const struct policy_mount *config, uint64_t id)
{
    const char *endpoint = ufs_endpoint(config->source, config->endpoint);
    const char *const parts[] = { config->source, endpoint ? endpoint : "" };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        id = XXH3_64bits_withSeed(parts[i], strlen(parts[i]), id);
    char buffer[PATH_MAX];
    struct text addr = TEXT_ON(buffer);
    ufs_locate(
        &(struct ufs_config){ config->source, config->endpoint, .settings = &config->settings },
        &addr);
    return addr.length ? XXH3_64bits_withSeed(buffer, addr.length, id) : id;
}

uint64_t source_id_of(const struct policy_mount *config)
{
    return hash_source(config, 0);
}

uint64_t mount_id_of(const struct policy_mount *config)
{
    uint64_t id = hash_source(config, XXH3_64bits_withSeed(config->path, strlen(config->path), 0));
    /* What was cached for some users may not be fit for others. */
    const struct access_scope *access = &config->access;
    if (policy_is_in_place(config) &&
        (access->mode & (S_IRGRP | S_IROTH) || access->owner != geteuid()))
        id = XXH3_64bits_withSeed(access, sizeof *access, id);
    return id ? id : 1;
}

uint64_t closed_id_of(uint64_t dataset_id)
{
    return XXH3_64bits_withSeed("closed", strlen("closed"), dataset_id);
}

size_t id_position(uint64_t id, const uint64_t ids[], size_t count)
{
    size_t i = 0;
    while (i < count && ids[i] != id)
        i++;
    return i;
}

struct path_text directory_in_run_dir(const struct node_context *node, uint64_t id)
{
    struct path_text path;
    struct text text = TEXT_ON(path.text);
    layout_mount_file(&text, node->run_dir, id, "");
    return path;
}

struct path_text lasting_directory(const struct node_context *node, uint64_t id)
{
    const struct policy *policy = node->policy;
    return policy->disk_count > 0 ? format_path("%s/%016jx", policy->disks[0].path, (uintmax_t)id)
                                  : directory_in_run_dir(node, id);
}
