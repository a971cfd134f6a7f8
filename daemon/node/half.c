#include "daemon/node/half.h"

#include "base/alloc.h"
#include "daemon/metadata/closed.h"
#include "daemon/node/ids.h"
#include "daemon/store/access_dir.h"
#include "daemon/store/copies.h"

void half_create(struct half *half, const struct node_context *node, uint64_t id, struct ufs *ufs,
                 const char *name)
{
    *half = (struct half){ .id = id, .directory = xstrdup(directory_in_run_dir(node, id).text) };
    half->index_path = xformat("%s/index", half->directory);
    half->metadata = metadata_new(&(struct metadata_config){ node->loop, ufs, name });
    half->fetcher = fetcher_new(half->metadata);
    half->prefetcher = prefetcher_new(half->fetcher);
}

int half_set_access(struct half *half, const struct access_scope *access, struct error_text *why)
{
    int err = access_dir_make(half->directory, access, why);
    return err < 0 || !half->volume ? err : volume_set_access(half->volume, access, why);
}

int half_open_index(struct half *half, struct error_text *why)
{
    int err =
        half->has_index ? 0 : metadata_open(half->metadata, half->index_path, half->volume, why);
    half->has_index = err == 0;
    return err;
}

void half_configure(struct half *half, const struct metadata_settings *settings, bool prefetches)
{
    metadata_configure(half->metadata, settings);
    prefetcher_configure(half->prefetcher, prefetches);
}

/* A half that a refused reload has added may never have got its index. */
void half_tick(struct half *half, bool may_prune)
{
    if (!half->has_index)
        return;
    fetcher_tick(half->fetcher);
    prefetcher_tick(half->prefetcher);
    metadata_tick(half->metadata);
    if (may_prune)
        metadata_prune(half->metadata);
}

static bool is_closed(void *metadata, const char *key)
{
    return metadata_is_closed(metadata, key);
}

void half_withdraw(struct half *half)
{
    copies_withdraw(half->volume, is_closed, half->metadata);
    volume_wipe(half->volume, NULL);
}

void half_quiesce(struct half *half)
{
    fetcher_tick(half->fetcher);
    if (half->volume)
        volume_quiesce(half->volume);
}

bool half_is_idle(const struct half *half)
{
    return (!half->volume || volume_is_idle(half->volume)) &&
           (!half->has_index ||
            (fetcher_is_idle(half->fetcher) && metadata_is_idle(half->metadata)));
}

void half_close(struct half *half, bool keeps_cache)
{
    prefetcher_free(half->prefetcher);
    fetcher_free(half->fetcher);
    if (half->has_index)
        metadata_close(half->metadata, keeps_cache);
    if (half->volume)
        volume_close(half->volume);
    peer_group_close(metadata_peers(half->metadata));
    metadata_free(half->metadata);
    free(half->directory);
    free(half->index_path);
}
