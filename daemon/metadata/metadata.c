#include "daemon/metadata/metadata.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/metadata/attributes.h"
#include "daemon/metadata/huge_index.h"
#include "daemon/metadata/learn.h"
#include "daemon/metadata/list_ahead.h"
#include "daemon/metadata/list_dir.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/manifest.h"
#include "daemon/metadata/outage.h"
#include "daemon/metadata/snapshot.h"

void metadata_tick(struct metadata *metadata)
{
    uint64_t now = clock_ms();
    list_dir_tick(metadata);
    list_flat_tick(metadata);
    outage_tick(metadata);
    attributes_review(metadata);
    metadata_finish_withdrawal(metadata);
    if (now >= metadata->compact_after) {
        index_writer_compact(&metadata->index);
        metadata->compact_after = now + 100 * (clock_ms() - now);
    }
    huge_index_advance(metadata);
    snapshot_tick(metadata);
}

int metadata_open(struct metadata *metadata, const char *index_path, struct volume *volume,
                  struct error_text *why)
{
    int err = index_writer_open(&metadata->index, index_path, volume, why);
    if (err < 0) {
        metadata->index = (struct index_writer){ .fd = -1, .rules = metadata->index.rules };
        return err;
    }
    attributes_announce(metadata);
    attributes_review(metadata);
    return 0;
}

void metadata_stop(struct metadata *metadata)
{
    if (metadata->index.ix.header)
        attributes_review(metadata);
    metadata->is_closing = true;
    list_flat_abandon_all(metadata);
    manifest_close(metadata);
    turns_cancel(metadata->turns);
    list_dir_tick(metadata);
    list_flat_tick(metadata);
}

bool metadata_is_idle(const struct metadata *metadata)
{
    return !metadata->lookups && !metadata->dir_lists && !metadata->flat_lists &&
           !metadata->link_reads && !metadata->snapshot.is_running &&
           !metadata->huge_index.is_running;
}

void metadata_close(struct metadata *metadata, bool keep)
{
    if (keep)
        snapshot_write_last(metadata);
    else
        metadata->index.ix.header->live = 0;
    list_ahead_forget(metadata, 0);
    index_writer_close(&metadata->index);
}

struct metadata *metadata_new(const struct metadata_config *config)
{
    struct metadata *metadata = NEW(struct metadata);
    metadata->loop = config->loop;
    metadata->ufs = config->ufs;
    metadata->turns = turns_open(config->loop);
    metadata->name = xstrdup(config->name);
    return metadata;
}

void metadata_configure(struct metadata *metadata, const struct metadata_settings *settings)
{
    metadata->ttl = settings->ttl;
    metadata->listing_ttl = settings->listing_ttl;
    metadata->lists_ahead = settings->lists_ahead;
    metadata->attributes = settings->attributes;
    attributes_configure(metadata);
    if (metadata->index.ix.header)
        attributes_review(metadata);
}

void metadata_on_change(struct metadata *metadata, key_visitor *changed, void *context)
{
    metadata->index.rules.changed = changed;
    metadata->index.rules.changed_context = context;
    if (metadata->closed)
        metadata_on_change(metadata->closed, changed, context);
}

void metadata_free(struct metadata *metadata)
{
    turns_close(metadata->turns);
    free(metadata->name);
    free(metadata);
}

void metadata_set_peers(struct metadata *metadata, struct peer_group *peers,
                        const struct relay *relay)
{
    metadata->peers = peers;
    metadata->relay = relay;
}

uv_loop_t *metadata_loop(const struct metadata *metadata)
{
    return metadata->loop;
}

struct ufs *metadata_ufs(const struct metadata *metadata)
{
    return metadata->ufs;
}

struct peer_group *metadata_peers(const struct metadata *metadata)
{
    return metadata->peers;
}

struct volume *metadata_volume(const struct metadata *metadata)
{
    return metadata->index.volume;
}

const char *metadata_name(const struct metadata *metadata)
{
    return metadata->name;
}

uint32_t metadata_ttl(const struct metadata *metadata)
{
    return metadata->ttl;
}

bool metadata_is_closing(const struct metadata *metadata)
{
    return metadata->is_closing;
}

bool metadata_has_manifest(const struct metadata *metadata)
{
    return metadata->manifest != NULL;
}

void metadata_request_turn(struct metadata *metadata)
{
    turns_request(metadata->turns);
}
