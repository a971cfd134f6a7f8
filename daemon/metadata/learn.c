#include "daemon/metadata/learn.h"

#include "base/clock.h"
#include "base/files.h"
#include "base/path.h"
#include "daemon/metadata/huge_index.h"

int metadata_explain_room(const struct metadata *metadata, int err, struct error_text *why)
{
    return err == 0 ? 0
                    : error_set(why, -EIO,
                                "the index %s cannot grow: %s; free some space there, "
                                "or lower cache.memory",
                                metadata->index.path, strerror(-err));
}

int metadata_make_room(struct metadata *metadata, uint64_t records, uint64_t bytes,
                       struct error_text *why)
{
    int err = index_writer_make_room(&metadata->index, records, bytes);
    huge_index_advance(metadata);
    return metadata_explain_room(metadata, err, why);
}

int metadata_finish_withdrawal(struct metadata *metadata)
{
    struct index_writer *index = &metadata->index;
    if (!index->rules.has_withdrawn)
        return 0;
    int err = index->has_orphans ? index_writer_rebuild(index, REBUILD_WHOLE, 0, 0) : 0;
    index->rules.has_withdrawn = err < 0;
    if (metadata->withdrawn)
        metadata->withdrawn(index->rules.closed_context);
    return err;
}

void metadata_pass_on(struct metadata *metadata, const char *key, size_t length)
{
    struct metadata *closed = metadata->closed;
    const struct record *record = closed ? metadata_find(metadata, key, length) : NULL;
    if (!record || !record_is_closed(record) || closed->manifest)
        return;
    struct ufs_attr attr = record_ufs_attr(record);
    attr.is_settled = record->flags & RECORD_IS_SETTLED;
    if (record->kind == ENTRY_DIRECTORY) {
        attr.mode |= record->stored_time ? ATTR_HAS_TIMES : 0;
        attr.mtime_ns = attr_time(record->stored_time);
    }
    metadata_learn(closed, PATH_OF("%.*s", (int)length, key), &attr, record->checked,
                   record->flags & RECORD_UNLISTED, &(struct error_text){ "" });
}

/* What ufs knows of a directory counts unless the caller has a description of its own. */
static struct record *put(struct metadata *metadata, struct record *parent, const char *key,
                          size_t length, const struct ufs_attr *attr, uint32_t checked,
                          uint8_t flags)
{
    struct ufs_attr known;
    if (attr->kind == ENTRY_DIRECTORY && !attr->is_described && !(attr->mode & ATTR_HAS_ANY) &&
        !metadata->manifest && !metadata->is_closing) {
        known = ufs_directory_attr(metadata->ufs, key, length);
        known.mtime_ns = known.mode & ATTR_HAS_TIMES ? known.mtime_ns : attr->mtime_ns;
        attr = &known;
    }
    struct record *record =
        index_writer_put(&metadata->index, parent, key, length, attr, checked, flags);
    if (record_is_closed(record))
        metadata_pass_on(metadata, key, length);
    return record;
}

int metadata_learn(struct metadata *metadata, const char *key, const struct ufs_attr *attr,
                   uint32_t checked, uint8_t flags, struct error_text *why)
{
    struct index_writer *index = &metadata->index;
    size_t length = strlen(key), parts = 1;
    if (attr->size > OBJECT_SIZE_MAX)
        return error_set(why, -EFBIG,
                         "the source says that it is larger than the 64 TiB that a file may be");
    for (const char *c = key; *c; c++)
        parts += *c == '/';
    int err = length ? metadata_make_room(metadata, parts, parts * RECORD_SIZE_MAX, why) : 0;
    if (err < 0 || length == 0)
        return err;
    struct record *parent = index_writer_find(index, "", 0);
    for (const char *slash = key; (slash = strchr(slash, '/')); slash++) {
        parent = put(metadata, parent, key, (size_t)(slash - key),
                     &(struct ufs_attr){ .kind = ENTRY_DIRECTORY }, checked, 0);
        if (record_is_closed(parent))
            return 0;
    }
    const struct record *old = index_writer_find(index, key, length);
    if (!(flags & RECORD_UNLISTED && old && old->kind == ENTRY_DIRECTORY))
        put(metadata, parent, key, length, attr, checked, flags);
    return 0;
}

int metadata_learn_target(struct metadata *metadata, const char *key, uint64_t version,
                          const char *target, struct error_text *why)
{
    int err = metadata_make_room(metadata, 1, RECORD_SIZE_MAX + LINK_TARGET_MAX, why);
    struct record *link = metadata_find(metadata, key, strlen(key));
    if (err == 0 && link && link->kind == ENTRY_LINK && link->version == version &&
        !link->link_length && link->size == strlen(target))
        index_writer_set_target(&metadata->index, link, key, target);
    return err;
}

int metadata_learn_absence(struct metadata *metadata, const char *key, uint32_t checked,
                           struct error_text *why)
{
    int err = metadata_make_room(metadata, 1, RECORD_SIZE_MAX, why);
    size_t length = strlen(key);
    struct record *parent =
        index_writer_find(&metadata->index, key, path_parent_length(key, length));
    if (err == 0 && record_is_listable(parent))
        index_writer_put(&metadata->index, parent, key, length, NULL, checked, 0);
    return err;
}

struct record *metadata_add_block_slot(struct metadata *metadata, const char *key, uint64_t block)
{
    struct index_writer *index = &metadata->index;
    struct record *file = index_writer_find(index, key, strlen(key));
    if (index_block_slot(&index->ix, file, block))
        return file;
    if (index_writer_make_room(index, 0, index_writer_slots_size(file) + sizeof(struct piece)) < 0)
        return NULL;
    file = index_writer_find(index, key, strlen(key));
    index_writer_add_slots(index, file);
    if (block_is_piece(block))
        index_writer_add_piece(index, file, block);
    return index_block_slot(&index->ix, file, block) ? file : NULL;
}

void metadata_note_use(struct metadata *metadata, const char *key)
{
    const struct index_writer *index = &metadata->index;
    size_t length = strlen(key);
    struct record *record;
    while (!(record = index_writer_find(index, key, length)) && length > 0)
        length = path_parent_length(key, length);
    for (int64_t now = clock_wall(); record; record = index_record(&index->ix, record->parent))
        if (record->kind == ENTRY_DIRECTORY)
            record->mtime = now;
}
