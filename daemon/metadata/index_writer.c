#include "daemon/metadata/index_writer.h"

#include <assert.h>
#include <sys/stat.h>

int index_writer_compact(struct index_writer *index)
{
    bool wasteful = index->garbage > MAX(MiB, index->ix.header->heap_end / 2);
    struct stat st;
    bool is_deleted = index->tier > 0 && fstat(index->fd, &st) == 0 && st.st_nlink == 0;
    return wasteful || is_deleted || index->has_orphans
               ? index_writer_rebuild(index, REBUILD_WHOLE, 0, 0)
               : 0;
}

void *index_writer_append(struct index_writer *index, uint64_t size)
{
    struct index_header *header = index->ix.header;
    uint64_t start = header->heap_end;
    assert(size % 8 == 0 && start + size + INDEX_SLACK <= index->allocated);
    header->heap_end = start + size;
    return (char *)header + start;
}

/* Returns the first slot of the chain that is free, or holds a dead record with that hash. */
static _Atomic uint64_t *vacant_slot(const struct index *ix, uint64_t hash)
{
    for (uint64_t probe = 0;; probe++) {
        _Atomic uint64_t *slot = index_slot(ix, hash, probe);
        uint64_t old = *slot;
        if (!old || (old >> 32 == hash >> 32 && record_is_dead(index_record(ix, (index_ref)old))))
            return slot;
    }
}

void index_writer_copy_slot(struct index_writer *index, uint64_t value)
{
    struct index next = index->ix;
    next.slots = index_at(&next, index->next_table.slots, 0);
    next.slot_mask = index->next_table.slot_count - 1;
    _Atomic uint64_t *slot = vacant_slot(&next, value);
    index->next_table.used_slots += !*slot;
    atomic_store_explicit(slot, value, memory_order_relaxed);
}

void index_writer_insert_slot(struct index_writer *index, uint64_t hash, index_ref ref)
{
    _Atomic uint64_t *slot = vacant_slot(&index->ix, hash);
    index->used_slots += !*slot;
    atomic_store_explicit(slot, hash >> 32 << 32 | ref, memory_order_release);
    if ((uint64_t)(slot - index->ix.slots) < index->next_table.copied_slots)
        index_writer_copy_slot(index, *slot);
}

void index_writer_retire(struct index_writer *index, struct record *record)
{
    record->flags |= RECORD_DEAD;
    index->garbage += record->kind == ENTRY_ABSENT ? 0 : record_size(record);
    index->has_orphans |= record->kind == ENTRY_DIRECTORY;
    index->unlisted_directories -= record_is_listable(record) && !record->body;
    if (record->kind == ENTRY_FILE) {
        volume_drop_file(index->volume, record);
        index->file_count--;
        index->file_bytes -= record->size;
    }
}

void index_writer_remove(struct index_writer *index, struct record *record)
{
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    if (index->rules.changed && index_key(&index->ix, record, &key))
        index->rules.changed(index->rules.changed_context, buffer);
    index_writer_retire(index, record);
}

/* The entry for this name in the parent's listing, or NULL. */
_Atomic index_ref *index_writer_listed_as(const struct index *ix, const struct record *record)
{
    struct listing *listing = index_listing(ix, index_record(ix, record->parent));
    uint32_t after = listing ? listing_after(ix, listing, record->text, record->name_length) : 0;
    const struct record *old = after ? index_record(ix, listing->children[after - 1]) : NULL;
    bool same =
        old && compare_names(old->text, old->name_length, record->text, record->name_length) == 0;
    return same ? &listing->children[after - 1] : NULL;
}

struct record *index_writer_successor(const struct index_writer *index, const struct record *dead)
{
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    if (!index_key(&index->ix, index_record(&index->ix, dead->parent), &key))
        return NULL;
    key_add_name(&key, dead);
    return index_writer_find(index, buffer, key.length);
}

bool index_writer_is_listed(const struct index_writer *index, const struct record *record)
{
    const struct index *ix = &index->ix;
    const _Atomic index_ref *listed = index_writer_listed_as(ix, record);
    return listed && *listed == index_ref_of(ix, record);
}

void index_writer_note_time(struct record *directory, int64_t time, uint32_t checked)
{
    if (time > directory->modified)
        directory->modified = (uint32_t)MIN(time, UINT32_MAX);
    if (checked)
        directory->dated = checked;
}

struct listing *index_writer_add_listing(struct index_writer *index, size_t count)
{
    struct listing *listing = index_writer_append(index, listing_size(count));
    listing->count = (uint32_t)count;
    return listing;
}

void index_writer_publish_listing(struct index_writer *index, struct record *directory,
                                  struct listing *listing, uint32_t checked)
{
    const struct listing *old = index_listing(&index->ix, directory);
    listing->checked = checked;
    atomic_store_explicit(&directory->body, index_ref_of(&index->ix, listing),
                          memory_order_release);
    index->garbage += old ? listing_size(old->count) : 0;
    index->unlisted_directories -= !old;
}

void index_writer_set_listing(struct index_writer *index, struct record *directory,
                              const index_ref *children, size_t count, uint32_t checked)
{
    struct listing *listing = index_writer_add_listing(index, count);
    if (count > 0)
        memcpy(listing->children, children, count * sizeof *children);
    index_writer_publish_listing(index, directory, listing, checked);
}

uint64_t index_writer_slots_size(const struct record *file)
{
    return file->size > BLOCK_SIZE && !file->body
               ? block_count(file->size) * sizeof(struct block_slot)
               : 0;
}

void index_writer_add_slots(struct index_writer *index, struct record *file)
{
    uint64_t size = index_writer_slots_size(file);
    if (size > 0)
        atomic_store_explicit(&file->body,
                              index_ref_of(&index->ix, index_writer_append(index, size)),
                              memory_order_release);
}

void index_writer_push_piece(struct index_writer *index, struct block_slot *whole,
                             const struct piece *piece)
{
    struct piece *first = memcpy(index_writer_append(index, sizeof *piece), piece, sizeof *piece);
    first->next = whole->addr & BLOCK_ADDR_PIECES ? (index_ref)whole->addr : 0;
    atomic_store_explicit(&whole->addr, BLOCK_ADDR_PIECES | index_ref_of(&index->ix, first),
                          memory_order_release);
}

/* Pieces that are no longer cached leave the list here, so that it stays short. */
void index_writer_add_piece(struct index_writer *index, struct record *file, uint64_t number)
{
    const struct index *ix = &index->ix;
    struct block_slot *whole = index_block_slot(ix, file, block_whole(number));
    if (block_addr_is_cached(whole->addr) || index_block_slot(ix, file, number))
        return;
    index_writer_push_piece(index, whole, &(struct piece){ .units = number >> PIECE_FIRST_SHIFT });
    struct piece *kept = index_first_piece(ix, whole);
    for (struct piece *next; (next = index_next_piece(ix, kept));)
        if (block_addr_is_cached(next->slot.addr)) {
            kept = next;
        } else {
            kept->next = next->next;
            index->garbage += sizeof *next;
        }
}

void index_writer_each(const struct index_writer *index, record_visitor *visit, void *context)
{
    const struct index *ix = &index->ix;
    for (uint64_t i = 0; i <= ix->slot_mask; i++) {
        char buffer[PATH_MAX + 2];
        struct text key = TEXT_ON(buffer);
        __builtin_prefetch(index_record(ix, (index_ref)ix->slots[(i + 16) & ix->slot_mask]));
        struct record *record = index_record(ix, (index_ref)ix->slots[i]);
        if (record && index_key(ix, record, &key))
            visit(context, record, buffer);
    }
}
