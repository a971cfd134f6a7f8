#include "daemon/vfs/version.h"

#include "daemon/metadata/manifest.h"
#include "daemon/vfs/known.h"
#include "daemon/vfs/lookup.h"

/* Returns an offset that has to be fetched, or -1. One cached block or piece is enough to show the
 * size. */
static int64_t find_missing(const struct op *op)
{
    struct fetcher *fetcher = half_for_contents(op->vfs, op->key)->fetcher;
    struct record *file = fetch_record(fetcher, op->key, op->candidate.version);
    uint64_t size = op->candidate.size;
    if (op->size && op->offset < size) {
        /* A span ends with its block. */
        uint64_t end = op->offset + (op->buffer ? MIN(op->size, size - op->offset) : 1);
        for (uint64_t offset = op->offset, block; offset < end; offset = block_end(size, block))
            if (!file ||
                (block = fetch_find_block(fetcher, op->key, file, offset, 1)) == NO_BLOCK ||
                !block_addr_is_cached(fetch_block_addr(fetcher, file, block)))
                return (int64_t)offset;
        return -1;
    }
    for (uint64_t block = 0; file && block < block_count(size); block++)
        if (fetch_block_addr(fetcher, file, block) & (BLOCK_ADDR_STATE | BLOCK_ADDR_PIECES))
            return -1;
    return size == 0 ? -1 : 0;
}

/* After -ESTALE the file keeps the version that it has, and a read then fails as a later one would.
 * Another call on the file may have been first. */
static void conclude(struct op *op, int error)
{
    struct vfs_file *file = op->file;
    bool fails = error < 0 && error != -ESTALE && op->size && !file->has_version;
    if (!fails && !file->has_version) {
        if (error == 0 && op->candidate.version != file->entry.attr.version) {
            file->entry = (struct overlay_entry){ .attr = op->candidate };
            file->identity =
                identity_of(index_hash(op->key, strlen(op->key)), op->candidate.version);
        }
        file->has_version = true;
        file->is_removed = error == -ENOENT;
    }
    op->entry = (struct overlay_entry){ 0 };
    op->result = (struct vfs_result){ .error = fails ? error : 0 };
    op->with_version(op);
}

static op_step try_candidate;

static void after_lookup(struct op *op)
{
    int err = op->result.error;
    uint64_t end = op->size ? op->offset + op->size : 0;
    if (err == 0 && posix_may_take_version(&op->file->entry.attr, &op->entry, end)) {
        op->candidate = op->entry.attr;
        try_candidate(op);
    } else {
        conclude(op, err == -ENOENT || err == -ENOTDIR ? -ENOENT : -ESTALE);
    }
}

static void after_fetch(struct op *op)
{
    if (op->result.error == -ESTALE && op->tries++ < VERSION_TRIES_MAX)
        op_look_up(op, VFS_FILL_ENTRY, after_lookup);
    else
        conclude(op, op->result.error);
}

static void try_candidate(struct op *op)
{
    int64_t missing = find_missing(op);
    op->has_missed |= missing >= 0;
    if (missing < 0)
        conclude(op, 0);
    else
        op_fill(op, op->key,
                (struct vfs_fill){ VFS_FILL_RANGE, op->candidate.version, (uint64_t)missing,
                                   .length = 1, .mapping_end = op->offset + op->size },
                after_fetch);
}

/* A manifest and a redirect each name one version. */
void op_take_version(struct op *op, op_step *then)
{
    const struct vfs_file *file = op->file;
    op->with_version = then;
    op->candidate = file->entry.attr;
    if (file->has_version || file->fd >= 0 || file->flags & O_PATH || !op->vfs->policy ||
        !overlay_needs_index(&file->entry) || op->candidate.kind != ENTRY_FILE ||
        metadata_has_manifest(op->vfs->open->metadata))
        conclude(op, 0);
    else
        try_candidate(op);
}
