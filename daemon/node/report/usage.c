#include "daemon/node/report/usage.h"

#include "base/alloc.h"
#include "base/containers.h"

enum { PREFETCH_SLOTS = 32 };

struct usage usage_of_mount(const struct mount *mount)
{
    struct metadata_usage index = metadata_usage(mount_metadata(mount));
    struct volume_usage volume = volume_usage(metadata_volume(mount_metadata(mount)));
    const struct metadata *closed = dataset_closed_half(mount_dataset(mount))->metadata;
    if (closed) { /* the halves have some names in common, so their sizes cannot be added */
        volume.cached_bytes += volume_usage(metadata_volume(closed)).cached_bytes;
        volume.pinned_bytes += volume_usage(metadata_volume(closed)).pinned_bytes;
        index.file_bytes = MAX(index.file_bytes, volume.cached_bytes);
    }
    return (struct usage){ index.file_count, index.file_bytes, volume.cached_bytes,
                           volume.pinned_bytes, index.unlisted_directories };
}

static uint64_t cached_bytes(const struct mount *mount, struct record *file, const char *key,
                             enum pin_scope scope)
{
    const struct index *ix = metadata_index(mount_metadata(mount));
    uint64_t bytes = 0;
    if (scope == PIN_NONE)
        return 0;
    FOR_EACH_BLOCK_SLOT(ix, file, block, slot) {
        uint64_t of_block = block_addr_is_cached(slot->addr) ? block_length(file->size, block) : 0;
        FOR_EACH_PIECE(ix, slot, piece)
            if (block_addr_is_cached(piece->slot.addr))
                of_block += block_length(file->size, piece_number(piece, block));
        if (of_block && (scope == PIN_ALL ||
                         peer_group_owns(metadata_peers(mount_metadata(mount)), key, block)))
            bytes += MIN(of_block, block_length(file->size, block)); /* pieces may overlap */
    }
    return bytes;
}

static uint64_t pinned_bytes(const struct mount *mount, struct record *file)
{
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    return index_key(metadata_index(mount_metadata(mount)), file, &key)
               ? cached_bytes(mount, file, buffer, dataset_pin_scope(mount_dataset(mount), buffer))
               : 0;
}

/* It builds the record's key only if it must, since that would be most of the cost of a pass. */
static void add_record(const struct mount *mount, struct record *record, struct usage *usage)
{
    usage->unlisted_directories += record_is_listable(record) && !record->body;
    if (record->kind != ENTRY_FILE)
        return;
    uint64_t cached = cached_bytes(mount, record, NULL, PIN_ALL);
    usage->files++;
    usage->total_bytes += record->size;
    usage->cached_bytes += cached;
    if (cached && dataset_may_have_pins(mount_dataset(mount)))
        usage->pinned_bytes += pinned_bytes(mount, record);
}

struct sum {
    const struct mount *mount;
    const struct keyset *keys;
    struct usage usage;
};

static void add_if_covered(void *context, struct record *record, const char *key)
{
    struct sum *sum = context;
    if (keyset_cover(sum->keys, key))
        add_record(sum->mount, record, &sum->usage);
}

struct usage usage_of_keys(const struct mount *mount, const struct keyset *keys)
{
    struct sum sum = { .mount = mount, .keys = keys };
    metadata_each(mount_metadata(mount), add_if_covered, &sum);
    return sum.usage;
}

struct directory {
    index_ref ref;
    struct usage usage;
    UT_hash_handle hh;
};

struct sums {
    const struct mount *mount;
    struct directory *by_ref;
};

static struct directory *find(const struct sums *sums, index_ref ref)
{
    struct directory *directory;
    HASH_FIND(hh, sums->by_ref, &ref, sizeof ref, directory);
    return directory;
}

static void add_to_those_above(const struct sums *sums, struct record *record)
{
    const struct index *ix = metadata_index(mount_metadata(sums->mount));
    for (const struct record *above = record; above->parent && !record_is_dead(above);) {
        struct directory *directory = find(sums, above->parent);
        if (directory)
            add_record(sums->mount, record, &directory->usage);
        above = index_record(ix, above->parent);
    }
}

static void pass_over_index(const struct sums *sums)
{
    const struct index *ix = metadata_index(mount_metadata(sums->mount));
    for (uint64_t i = 0; i <= ix->slot_mask; i++) {
        index_ref soon = (index_ref)ix->slots[(i + PREFETCH_SLOTS) & ix->slot_mask];
        __builtin_prefetch(index_record(ix, soon));
        struct record *record = index_record(ix, (index_ref)ix->slots[i]);
        if (record)
            add_to_those_above(sums, record);
    }
}

void usage_of_each(const struct mount *mount, const char *const keys[], size_t count,
                   struct usage usages[])
{
    const struct metadata *metadata = mount_metadata(mount);
    struct directory *directories = xzalloc(count * sizeof *directories);
    struct sums sums = { .mount = mount };
    for (size_t i = 0; i < count; i++) {
        struct record *record = metadata_find(metadata, keys[i], strlen(keys[i]));
        struct directory *directory = &directories[i];
        if (record)
            add_record(mount, record, &directory->usage);
        if (!record || record->kind != ENTRY_DIRECTORY)
            continue;
        directory->ref = index_ref_of(metadata_index(metadata), record);
        if (!find(&sums, directory->ref))
            HASH_ADD(hh, sums.by_ref, ref, sizeof(index_ref), directory);
    }
    if (sums.by_ref)
        pass_over_index(&sums);
    for (size_t i = 0; i < count; i++) {
        const struct directory *first = find(&sums, directories[i].ref);
        usages[i] = (first ? first : &directories[i])->usage;
    }
    HASH_CLEAR(hh, sums.by_ref);
    free(directories);
}

void usage_put(json_t *object, const struct usage *usage)
{
    json_put_count(object, "files", usage->files);
    json_put_count(object, "total_bytes", usage->total_bytes);
    json_put_count(object, "cached_bytes", usage->cached_bytes);
    json_put_count(object, "pinned_bytes", usage->pinned_bytes);
    json_put_flag(object, "complete", usage->unlisted_directories == 0);
}
