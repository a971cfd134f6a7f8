#include "daemon/node/table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/files.h"
#include "daemon/node/ids.h"

static struct path_text table_path(const char *run_dir)
{
    return format_path("%s/table", run_dir);
}

static int open_old(const char *run_dir)
{
    return open(table_path(run_dir).text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
}

static void retire(int fd)
{
    pwrite_fully(fd, &(uint32_t){ 1 }, sizeof(uint32_t), offsetof(struct table, retired));
}

static bool is_published(const char *run_dir, const struct table *table, size_t size)
{
    char *old;
    size_t old_size;
    if (read_whole_file(table_path(run_dir).text, size, &old, &old_size) < 0)
        return false;
    bool same = old_size == size && memcmp(old, table, size) == 0;
    free(old);
    return same;
}

int table_publish(const char *run_dir, const struct policy *policy, const uint64_t dataset_ids[],
                  struct error_text *why)
{
    size_t size = sizeof(struct table) + policy->mount_count * sizeof(struct table_mount);
    struct table *table = xzalloc(size);
    table->magic = TABLE_MAGIC;
    table->version = IPC_VERSION;
    table->count = policy->mount_count;
    for (size_t i = 0; i < policy->mount_count; i++) {
        const struct policy_mount *config = &policy->mounts[i];
        struct posix_mount posix = posix_mount_of(config, mount_id_of(config));
        table->mounts[i] = (struct table_mount){
            .id = posix.id,
            .dataset = dataset_ids[i],
            .timeout_ms = (uint32_t)config->timeout_ms,
            .metadata_ttl = ttl_in_seconds(config, config->metadata_ttl_ms),
            .listing_ttl = ttl_in_seconds(config, config->listing_ttl_ms),
            .uid = config->access.owner,
            .gid = config->access.group,
            .file_mode = posix.file_mode,
            .has_manifest = config->manifest != NULL,
            .is_writable = config->write != WRITE_OFF,
            .publishes = config->write == WRITE_THROUGH || config->write == WRITE_BACK,
            .is_in_place = policy_is_in_place(config),
            .has_fuse = config->fuse,
            .is_shared = posix.is_shared,
            .access_mode = posix.access_mode,
            .has_attributes = config->attributes != ATTRIBUTES_OFF,
        };
        snprintf(table->mounts[i].path, sizeof table->mounts[i].path, "%s", config->path);
    }
    int old = open_old(run_dir), err = replace_file(table_path(run_dir).text, table, size, 0644);
    if (old >= 0 && err == 0)
        retire(old);
    if (old >= 0 && err == -ENOSPC && is_published(run_dir, table, size))
        err = 0;
    if (old >= 0)
        close(old);
    free(table);
    return err == 0 ? 0
                    : error_set(why, err, "cannot write %s: %s; free some space there",
                                table_path(run_dir).text, strerror(-err));
}

void table_withdraw(const char *run_dir)
{
    int old = open_old(run_dir);
    if (old < 0)
        return;
    unlink(table_path(run_dir).text);
    retire(old);
    close(old);
}
