/* daemon/metadata/rebuild.c: copies what is live in one index into a new one. That is how an index
 * is compacted, how it moves to a disk, and how a daemon takes over from the one before it. */
#include <string.h>
#include <unistd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "base/sys.h"
#include "daemon/metadata/huge_index.h"
#include "daemon/metadata/snapshot.h"

enum { SLOTS_MIN = 1024, HEAP_PER_SLOT = 160 };

#define ON_DISK_NAME "live-index"

enum origin { FROM_THIS_DAEMON, FROM_RUN_DIR, FROM_SNAPSHOT };

struct rebuild {
    const struct index *old; /* NULL to start empty */
    enum origin origin;
    bool trusts_memory;
    bool prunes; /* only the children of directories with RECORD_KEPT are copied */
    unsigned tier;
    struct index_writer next;
    index_ref *kept;      /* old references, each at ref / 8: no two start within 64 bytes */
    size_t kept_size;     /* of that array */
    index_ref *forward;   /* new references, likewise by the old ones */
    int tiers[TIERS_MAX]; /* new numbers by old ones; -1 for an arena that is gone */
};

static index_ref *forward_of(const struct rebuild *rebuild, index_ref old)
{
    return &rebuild->forward[old / 8];
}

static bool is_pruned(const struct rebuild *rebuild, const struct record *directory)
{
    return rebuild->prunes && !(directory->flags & RECORD_KEPT);
}

static bool is_kept(const struct rebuild *rebuild, index_ref ref)
{
    return ref && ref / 8 < rebuild->kept_size && rebuild->kept[ref / 8] == ref;
}

/* A live index has no checksum, and may have been on a disk. Damage still shows, because a slot
 * holds a hash of the key, and a version is a hash of the tag and the size. */
static bool is_undamaged(const struct index *ix, const struct record *record, uint64_t slot)
{
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    if (!index_at(ix, (index_ref)slot, record_size(record)) || !index_key(ix, record, &key) ||
        index_hash(buffer, key.length) >> 32 != slot >> 32 ||
        !path_name_is_valid(record->text, record->name_length))
        return false;
    if (record->kind == ENTRY_DIRECTORY)
        return record->size == 0 && record->tag_length == 0;
    const char *tag = record->text + record->name_length;
    return record->tag_length <= UFS_TAG_MAX &&
           record->size <= (record->kind == ENTRY_LINK ? LINK_TARGET_MAX : OBJECT_SIZE_MAX) &&
           (record->link_length == 0 || record->link_length == record->size) &&
           record->version == index_version(tag, record->tag_length, record->size);
}

/* Absences are left behind: they are cheap to learn again, and nothing else bounds their number. */
static bool worth_keeping(const struct rebuild *rebuild, uint64_t slot)
{
    const struct record *record = index_record(rebuild->old, (index_ref)slot);
    return record &&
           (record->kind == ENTRY_FILE || record->kind == ENTRY_DIRECTORY ||
            record->kind == ENTRY_LINK) &&
           !record_is_dead(record) &&
           (rebuild->origin == FROM_THIS_DAEMON || is_undamaged(rebuild->old, record, slot));
}

/* A parent lies before its children, so one pass finds the records whose ancestors are all kept. */
static void choose_records(struct rebuild *rebuild)
{
    const struct index *ix = rebuild->old;
    index_ref root = ix->header->root;
    rebuild->kept_size = ix->header->heap_end / 64 + 1;
    rebuild->kept = xzalloc(rebuild->kept_size * sizeof *rebuild->kept);
    for (uint64_t i = 0; i <= ix->slot_mask; i++) {
        uint64_t slot = ix->slots[i];
        index_ref ref = (index_ref)slot;
        if (ref > root && ref / 8 < rebuild->kept_size && worth_keeping(rebuild, slot))
            rebuild->kept[ref / 8] = ref;
    }
    rebuild->kept[root / 8] = root;
    for (size_t i = root / 8 + 1; i < rebuild->kept_size; i++) {
        const struct record *record = index_record(ix, rebuild->kept[i]);
        bool has_parent = record && record->parent / 8 < i && is_kept(rebuild, record->parent);
        const struct record *parent = has_parent ? index_record(ix, record->parent) : NULL;
        if (!parent || parent->kind != ENTRY_DIRECTORY || is_pruned(rebuild, parent))
            rebuild->kept[i] = 0;
    }
}

static const void *body_of(const struct index *ix, const struct record *record, uint64_t *size)
{
    const struct listing *listing = index_listing(ix, record);
    *size = listing                     ? listing_size(listing->count)
            : record->size > BLOCK_SIZE ? block_count(record->size) * sizeof(struct block_slot)
                                        : 0;
    const void *body = *size ? index_at(ix, record->body, *size) : NULL;
    *size = body ? *size : 0;
    return body;
}

static void measure(const struct rebuild *rebuild, uint64_t *records, uint64_t *bytes)
{
    const struct index *ix = rebuild->old;
    uint64_t body_size;
    for (size_t i = 0; i < rebuild->kept_size; i++) {
        const struct record *record = index_record(ix, rebuild->kept[i]);
        if (!record)
            continue;
        const struct block_slot *slots = body_of(ix, record, &body_size);
        *records += 1;
        *bytes += record_size(record) + body_size;
        for (size_t j = 0; record->kind == ENTRY_FILE && j < body_size / sizeof *slots; j++)
            FOR_EACH_PIECE(ix, &slots[j], piece)
                *bytes += block_addr_is_cached(piece->slot.addr) ? sizeof *piece : 0;
    }
}

static int create(struct index_writer *next, const char *path, uint64_t records, uint64_t bytes)
{
    uint64_t slots = SLOTS_MIN;
    while (slots * 2 < records * 3)
        slots *= 2;
    uint64_t heap_start = sizeof(struct index_header) + slots * sizeof(uint64_t);
    uint64_t size = ALIGN_UP(heap_start + 2 * bytes + slots * HEAP_PER_SLOT + INDEX_SLACK, MiB);
    size = MIN(size, INDEX_SIZE_MAX);
    if (heap_start + bytes + INDEX_SLACK > size)
        return -EFBIG;
    unlink(path);
    next->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    int err = next->fd < 0 || ftruncate(next->fd, (off_t)size) < 0
                  ? -errno
                  : -posix_fallocate(next->fd, 0, sizeof(struct index_header));
    struct index_header *header =
        err ? NULL : sys_map_aligned(size, PROT_READ | PROT_WRITE, next->fd, 0);
    if (!header)
        return err ? err : -ENOMEM;
    struct volume_identity identity = volume_identity(next->volume);
    *header = (struct index_header){
        .magic = INDEX_MAGIC,
        .version = INDEX_VERSION,
        .live = 1,
        .id = random_id(),
        .epoch = identity.epoch,
        .table = (union index_table){ .slot_count = (uint32_t)slots }.word,
        .heap_end = heap_start,
        .size = size,
    };
    memcpy(header->arena_ids, identity.arena_ids, sizeof header->arena_ids);
    index_init(&next->ix, header, size);
    huge_index_prepare(next, heap_start + bytes);
    return index_writer_allocate(next, bytes);
}

/* A block that was on a disk while no daemon ran is checked before its first use. */
static void carry_address(const struct rebuild *rebuild, struct block_slot *slot)
{
    uint64_t addr = slot->addr;
    if (rebuild->origin == FROM_THIS_DAEMON)
        return;
    int tier = block_addr_is_cached(addr) ? rebuild->tiers[block_addr_tier(addr)] : -1;
    bool trusted = tier == 0 && rebuild->trusts_memory && addr & BLOCK_ADDR_READY;
    slot->addr = tier < 0 ? BLOCK_ADDR_NONE
                          : block_addr_make((unsigned)tier, block_addr_extent(addr),
                                            block_addr_offset(addr)) |
                                (trusted ? BLOCK_ADDR_READY : BLOCK_ADDR_UNVERIFIED);
}

/* `slot` is in the new index, and still leads to the pieces in the old one. */
static void copy_pieces(struct rebuild *rebuild, const struct record *file, uint64_t block,
                        struct block_slot *slot)
{
    struct block_slot old = { .addr = slot->addr };
    slot->addr = BLOCK_ADDR_NONE;
    for (const struct piece *piece = index_first_piece(rebuild->old, &old); piece;
         piece = index_next_piece(rebuild->old, piece)) {
        struct piece copy = *piece;
        uint64_t number = piece_number(&copy, block);
        carry_address(rebuild, &copy.slot);
        if (block_addr_is_cached(copy.slot.addr) && block_is_piece(number) &&
            block_exists(file->size, number))
            index_writer_push_piece(&rebuild->next, slot, &copy);
    }
}

static void copy_slots(struct rebuild *rebuild, const struct record *old, struct record *file)
{
    uint64_t size;
    const void *slots = body_of(rebuild->old, old, &size);
    if (file->size > BLOCK_SIZE)
        file->body =
            slots ? index_ref_of(&rebuild->next.ix,
                                 memcpy(index_writer_append(&rebuild->next, size), slots, size))
                  : 0;
    FOR_EACH_BLOCK_SLOT(&rebuild->next.ix, file, block, slot)
        if (slot->addr & BLOCK_ADDR_PIECES)
            copy_pieces(rebuild, file, block, slot);
        else
            carry_address(rebuild, slot);
    rebuild->next.file_count++;
    rebuild->next.file_bytes += file->size;
}

static void copy_record(struct rebuild *rebuild, index_ref ref)
{
    const struct record *old = index_record(rebuild->old, ref);
    index_ref parent = ref == rebuild->old->header->root ? 0 : *forward_of(rebuild, old->parent);
    struct record *record =
        memcpy(index_writer_append(&rebuild->next, record_size(old)), old, record_size(old));
    record->parent = parent;
    record->flags &= ~RECORD_KEPT;
    rebuild->next.unlisted_directories += record_is_listable(record);
    if (record->kind == ENTRY_FILE)
        copy_slots(rebuild, old, record);
    else
        record->body = 0;
    *forward_of(rebuild, ref) = index_ref_of(&rebuild->next.ix, record);
}

static void copy_listing(struct rebuild *rebuild, index_ref ref)
{
    const struct record *directory = index_record(rebuild->old, ref);
    const struct listing *old = index_listing(rebuild->old, directory);
    if (!old || is_pruned(rebuild, directory))
        return;
    struct listing *listing = index_writer_append(&rebuild->next, listing_size(old->count));
    listing->checked = old->checked;
    for (uint32_t i = 0; i < old->count; i++) {
        index_ref child = old->children[i];
        const struct record *record = index_record(rebuild->old, child);
        if (is_kept(rebuild, child) && record->parent == ref)
            listing->children[listing->count++] = *forward_of(rebuild, child);
        else if (rebuild->origin == FROM_SNAPSHOT ||
                 (rebuild->origin == FROM_RUN_DIR && !(record && record_is_dead(record))))
            return; /* it was changing as it was saved, or as the daemon died */
    }
    index_record(&rebuild->next.ix, *forward_of(rebuild, ref))->body =
        index_ref_of(&rebuild->next.ix, listing);
    rebuild->next.unlisted_directories--;
}

/* This keeps the order of the old heap, so that the files of a directory stay next to each
 * other. */
static void copy_all(struct rebuild *rebuild)
{
    const struct index *old = rebuild->old;
    for (size_t i = 0; i < rebuild->kept_size; i++)
        if (rebuild->kept[i])
            copy_record(rebuild, rebuild->kept[i]);
    rebuild->next.ix.header->root = *forward_of(rebuild, old->header->root);
    for (uint64_t i = 0; i <= old->slot_mask; i++) {
        uint64_t slot = old->slots[i];
        index_ref ref = (index_ref)slot;
        if (is_kept(rebuild, ref) && ref != old->header->root)
            index_writer_insert_slot(&rebuild->next, slot, *forward_of(rebuild, ref));
    }
    for (size_t i = 0; i < rebuild->kept_size; i++)
        if (rebuild->kept[i])
            copy_listing(rebuild, rebuild->kept[i]);
}

void index_writer_close(struct index_writer *index)
{
    if (index->ix.header)
        munmap(index->ix.header, index->ix.size);
    if (index->fd >= 0)
        close(index->fd);
}

void index_writer_free_list(struct index_writer *index, struct ref_list *list)
{
    DL_DELETE(index->lists, list);
    free(list->refs);
}

/* The link is relative, since a client may see the run directory under another name. */
static int put_in_place(const struct index_writer *next, const char *built)
{
    struct path_text on_disk = volume_path(next->volume, 1, ON_DISK_NAME), target;
    if (rename(built, next->tier ? on_disk.text : next->path) < 0)
        return -errno;
    if (next->tier == 0)
        return 0;
    struct path_text link = format_path("%s.new", next->path);
    struct text text = TEXT_ON(target.text);
    layout_tier_file(&text, "../..", 1, volume_identity(next->volume).id, ON_DISK_NAME);
    unlink(link.text);
    return symlink(target.text, link.text) < 0 || rename(link.text, next->path) < 0 ? -errno : 0;
}

static index_ref follow(const struct index_writer *index, const struct rebuild *rebuild,
                        index_ref ref)
{
    const struct record *record = index_record(&index->ix, ref);
    if (record && record_is_dead(record))
        record = index_writer_successor(index, record);
    return record ? *forward_of(rebuild, index_ref_of(&index->ix, record)) : 0;
}

static int rebuild_from(struct index_writer *index, struct rebuild *rebuild, uint64_t records,
                        uint64_t bytes)
{
    struct index_writer *next = &rebuild->next;
    *next = (struct index_writer){ .volume = index->volume,
                                   .path = index->path,
                                   .rules = index->rules,
                                   .tier = rebuild->tier,
                                   .fd = -1,
                                   .lists = index->lists,
                                   .watches = index->watches };
    struct path_text path = next->tier ? volume_path(next->volume, 1, ON_DISK_NAME ".new")
                                       : format_path("%s.new", index->path);
    if (rebuild->old) {
        choose_records(rebuild);
        measure(rebuild, &records, &bytes);
    }
    int err = create(next, path.text, records, bytes + RECORD_SIZE_MAX);
    if (err == 0 && rebuild->old) {
        rebuild->forward = xzalloc((rebuild->old->size / 64 + 1) * sizeof *rebuild->forward);
        copy_all(rebuild);
        next->ix.header->frozen =
            rebuild->origin == FROM_THIS_DAEMON && rebuild->old->header->frozen;
    } else if (err == 0) {
        struct record *root = index_writer_append(next, sizeof *root);
        root->kind = ENTRY_DIRECTORY;
        next->unlisted_directories = 1;
        next->ix.header->root = index_ref_of(&next->ix, root);
    }
    if (err == 0)
        err = put_in_place(next, path.text);
    if (err < 0) {
        unlink(path.text);
        index_writer_close(next);
    } else {
        struct ref_list *list;
        DL_FOREACH(index->lists, list)
            for (size_t i = 0; i < list->count; i++)
                list->refs[i] = follow(index, rebuild, list->refs[i]);
        /* A reader of the old file will not see addresses being withdrawn, so the file is retired
         * before any extent is reused. */
        if (index->ix.header)
            index->ix.header->live = 0;
        index_writer_close(index);
        *index = *next;
        volume_bind(index->volume, &index->ix);
        index_writer_charge(index);
    }
    free(rebuild->kept);
    free(rebuild->forward);
    rebuild->kept = rebuild->forward = NULL;
    return err;
}

int index_writer_rebuild(struct index_writer *index, enum rebuild_kind kind, uint64_t records,
                         uint64_t bytes)
{
    struct rebuild rebuild = { .old = &index->ix,
                               .prunes = kind == REBUILD_PRUNED,
                               .tier = kind == REBUILD_ON_DISK ? 1 : index->tier };
    return rebuild_from(index, &rebuild, records, bytes);
}

static bool is_usable(const struct index *ix)
{
    const struct record *root = index_record(ix, ix->header->root);
    return ix->header->heap_end <= ix->size &&
           ix->header->root * UINT64_C(8) < ix->header->heap_end && root &&
           root->kind == ENTRY_DIRECTORY && !record_is_dead(root) && root->size == 0 &&
           root->name_length == 0 && record_size(root) == sizeof *root;
}

static void map_earlier_index(struct index_writer *index)
{
    struct stat st;
    index->fd = open(index->path, O_RDWR | O_CLOEXEC);
    if (index->fd < 0 || fstat(index->fd, &st) < 0)
        return;
    void *base = sys_map((size_t)st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, index->fd);
    if (base && index_init(&index->ix, base, (uint64_t)st.st_size) < 0)
        munmap(base, (size_t)st.st_size);
}

int index_writer_open(struct index_writer *index, const char *path, struct volume *volume,
                      struct error_text *why)
{
    *index = (struct index_writer){ .volume = volume, .path = path, .rules = index->rules };
    struct rebuild rebuild = { 0 };
    struct index snapshot = { 0 };
    struct volume_identity identity = volume_identity(volume);
    map_earlier_index(index);
    if (index->ix.header && is_usable(&index->ix))
        rebuild = (struct rebuild){ .old = &index->ix,
                                    .origin = FROM_RUN_DIR,
                                    .trusts_memory = identity.trusts_memory };
    else if (!identity.starts_empty && snapshot_map(volume_snapshot_path(volume), &snapshot) &&
             is_usable(&snapshot))
        rebuild = (struct rebuild){ .old = &snapshot, .origin = FROM_SNAPSHOT };

    for (unsigned old = 0; rebuild.old && old < TIERS_MAX; old++) {
        uint64_t id = rebuild.old->header->arena_ids[old];
        rebuild.tiers[old] = -1;
        for (unsigned now = 0; id && now < TIERS_MAX; now++)
            if (identity.arena_ids[now] == id)
                rebuild.tiers[old] = (int)now;
    }
    rebuild.tier =
        rebuild.old && !volume_index_fits_in_memory(volume, rebuild.old->header->heap_end);
    int err = rebuild_from(index, &rebuild, 0, 0);
    if (err == -ENOSPC && rebuild.tier == 0) {
        rebuild.tier = 1;
        err = rebuild_from(index, &rebuild, 0, 0);
    }
    if (err == 0 && index->tier == 0 && !identity.starts_empty)
        unlink(volume_path(volume, 1, ON_DISK_NAME).text);
    if (snapshot.header)
        munmap(snapshot.header, snapshot.size);
    if (err < 0) {
        index_writer_close(index);
        error_set(why, err, "cannot write the index %s: %s; free some space there", path,
                  strerror(-err));
    }
    return err;
}
