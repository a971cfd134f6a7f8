#include "ipc/index.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#define XXH_INLINE_ALL /* the library links libc alone */
#include <xxhash.h>

#include "base/path.h"

int index_init(struct index *ix, void *base, uint64_t size)
{
    struct index_header *header = base;
    if (size < sizeof *header + INDEX_SLACK || header->magic != INDEX_MAGIC)
        return -EBADMSG;
    if (header->version < 1 || header->version > INDEX_VERSION)
        return -EPROTO;
    uint32_t live = atomic_load_explicit(&header->live, memory_order_acquire);
    union index_table table = { .word = header->table };
    uint64_t count = table.slot_count;
    uint64_t start = table.slots ? table.slots * UINT64_C(8) : sizeof *header;
    if (count == 0 || (count & (count - 1)) || start + count * 8 > size)
        return -EBADMSG;
    /* The file may have grown after the caller took its size. */
    bool is_current = live != 0 && header->size <= size;
    *ix = (struct index){ .header = header,
                          .slots = (_Atomic uint64_t *)((char *)base + start),
                          .size = size,
                          .slot_mask = count - 1,
                          .live = is_current ? live : UINT32_MAX };
    return 0;
}

uint64_t index_hash(const char *key, size_t length)
{
    return XXH3_64bits(key, length);
}

/* Compares from the last part upwards. The directories above are few, so they stay in the CPU's
 * cache, and no record has to hold a whole key. */
static bool has_key(const struct index *ix, const struct record *record, const char *key,
                    size_t length)
{
    for (; record; record = index_record(ix, record->parent)) {
        /* In a large index each of these lines is a cache miss, so they are loaded in parallel. */
        __builtin_prefetch(record->text + 8);
        __builtin_prefetch((const char *)ix->header + record->parent * UINT64_C(8) + 64);
        if (record_is_dead(record))
            return false;
        size_t part = record->name_length;
        if (part == 0 || part > length || memcmp(key + length - part, record->text, part) != 0)
            return false;
        length -= part;
        if (length == 0)
            return record->parent == ix->header->root;
        if (key[--length] != '/')
            return false;
    }
    return false;
}

/* Steps to the next record in the hash's chain that has the same upper bits. */
static struct record *next_candidate(const struct index *ix, uint64_t hash, uint64_t *probes)
{
    while (*probes <= ix->slot_mask) {
        uint64_t slot =
            atomic_load_explicit(index_slot(ix, hash, (*probes)++), memory_order_acquire);
        if (slot == 0)
            break;
        if (slot >> 32 == hash >> 32)
            return index_record(ix, (index_ref)slot);
    }
    return NULL;
}

struct record *index_find(const struct index *ix, const char *key, size_t length, uint64_t hash)
{
    if (length == 0)
        return index_record(ix, ix->header->root);
    struct record *record;
    for (uint64_t probes = 0; (record = next_candidate(ix, hash, &probes));)
        if (has_key(ix, record, key, length))
            break;
    return record;
}

bool index_find_key(const struct index *ix, uint64_t hash, struct text *key)
{
    size_t start = key->length;
    struct record *record;
    for (uint64_t probes = 0; (record = next_candidate(ix, hash, &probes)); text_cut(key, start))
        if (index_key(ix, record, key) &&
            index_hash(key->data + start, key->length - start) == hash)
            return true;
    return false;
}

bool index_key(const struct index *ix, const struct record *record, struct text *key)
{
    /* The key is built backwards from the end of the buffer, and then moved into place. */
    char *floor = key->data + key->length + 1, *end = key->data + key->capacity, *first = end;
    for (; record && record->name_length; record = index_record(ix, record->parent)) {
        size_t part = record->name_length;
        if (record_is_dead(record) || first - floor <= (ptrdiff_t)part)
            return false;
        if (first != end)
            *--first = '/';
        first = memcpy(first - part, record->text, part);
    }
    text_add_bytes(key, first, (size_t)(end - first));
    return record != NULL;
}

size_t index_key_length(const struct index *ix, const struct record *record)
{
    size_t length = 0;
    for (; record && record->name_length && length <= PATH_MAX;
         record = index_record(ix, record->parent))
        length += record->name_length + (length > 0);
    return length;
}

void record_add_stored(const struct record *record, struct attr *attr)
{
    uint32_t has = (uint32_t)(record->flags & RECORD_HAS_ANY) << RECORD_HAS_SHIFT;
    if (record->kind == ENTRY_DIRECTORY) {
        uint64_t owner = record->directory_owner;
        attr->mode = (has & ~ATTR_HAS_TIMES) | record->directory_mode;
        attr->uid = (uint32_t)(owner >> 32);
        attr->gid = (uint32_t)owner;
        return;
    }
    attr->mode = has | record->mode;
    attr->uid = record->uid;
    attr->gid = record->gid;
    if (has & ATTR_HAS_TIMES) {
        struct record_times times;
        memcpy(&times, record->text + record->name_length + record->tag_length, sizeof times);
        attr->mtime_ns = times.mtime_ns;
        attr->atime_ns = times.atime_ns;
    }
}

uint64_t index_find_piece(const struct index *ix, struct record *file, uint64_t offset,
                          uint64_t length)
{
    uint64_t block = offset / BLOCK_SIZE;
    FOR_EACH_PIECE(ix, index_block_slot(ix, file, block), piece)
        if (block_addr_is_cached(piece->slot.addr) &&
            block_covers(file->size, piece_number(piece, block), offset, length))
            return piece_number(piece, block);
    return NO_BLOCK;
}

struct listing *index_listing(const struct index *ix, const struct record *directory)
{
    if (!directory || directory->kind != ENTRY_DIRECTORY)
        return NULL;
    uint64_t ref = atomic_load_explicit(&directory->body, memory_order_acquire);
    struct listing *listing = index_at(ix, ref, sizeof *listing);
    return listing ? index_at(ix, ref, sizeof *listing + listing->count * sizeof(index_ref)) : NULL;
}

int compare_names(const char *a, size_t a_length, const char *b, size_t b_length)
{
    int order = memcmp(a, b, MIN(a_length, b_length));
    return order ? order : (a_length > b_length) - (a_length < b_length);
}

uint32_t listing_after(const struct index *ix, const struct listing *listing, const char *name,
                       size_t length)
{
    uint32_t low = 0, high = listing->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        const struct record *child = index_record(ix, listing->children[middle]);
        if (child && compare_names(child->text, child->name_length, name, length) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const struct record *listed_under(const struct index *ix, const struct listing *listing,
                                         const char *name, size_t length)
{
    uint32_t after = listing ? listing_after(ix, listing, name, length) : 0;
    const struct record *child = after ? index_record(ix, listing->children[after - 1]) : NULL;
    bool same = child && compare_names(child->text, child->name_length, name, length) == 0;
    return same ? child : NULL;
}

/* A child may be replaced just after its reference was read, in this listing or in a newer one. The
 * daemon lists the new record before it kills the old, so the name is gone only if it stays dead.
 */
static const struct record *live_successor(const struct index *ix, const struct record *child)
{
    while (child && record_is_dead(child)) {
        const struct listing *latest = index_listing(ix, index_record(ix, child->parent));
        const struct record *next = listed_under(ix, latest, child->text, child->name_length);
        child = next > child ? next : NULL;
    }
    return child;
}

const struct record *listing_child(const struct index *ix, const struct listing *listing,
                                   uint64_t position)
{
    return live_successor(ix, index_record(ix, listing->children[position]));
}

static struct answer answer_from(struct record *record, int error)
{
    uint32_t checked = atomic_load_explicit(&record->checked, memory_order_acquire);
    return (struct answer){ record->kind == ENTRY_ABSENT ? -ENOENT : error, checked, record };
}

/* Whether a listing has the first part of `rest`. A failed search of the hash table is not proof
 * that it does not: the listing may have been published since. */
static bool listing_has(const struct index *ix, const struct listing *listing, const char *rest,
                        size_t length)
{
    const char *slash = memchr(rest, '/', length);
    length = slash ? (size_t)(slash - rest) : length;
    return live_successor(ix, listed_under(ix, listing, rest, length)) != NULL;
}

static NOINLINE struct answer resolve_from_above(const struct index *ix, const char *key,
                                                 size_t length)
{
    size_t above = length;
    struct record *record = NULL;
    while (!record && above > 0) {
        above = path_parent_length(key, above);
        record = index_find(ix, key, above, index_hash(key, above));
    }
    if (record && record->kind != ENTRY_DIRECTORY && !(record->flags & RECORD_UNLISTED))
        return answer_from(record, -ENOTDIR);
    if (record && record->kind == ENTRY_DIRECTORY && record_is_closed(record))
        return answer_from(record, INDEX_CLOSED);
    const struct listing *listing = index_listing(ix, record);
    size_t start = above ? above + 1 : 0;
    if (listing && !listing_has(ix, listing, key + start, length - start))
        return (struct answer){ -ENOENT, atomic_load(&listing->checked), record };
    return (struct answer){ .error = -EAGAIN };
}

struct answer index_resolve(const struct index *ix, const char *key, size_t length, uint64_t hash)
{
    struct record *record = index_find(ix, key, length, hash);
    return LIKELY(record) ? answer_from(record, 0) : resolve_from_above(ix, key, length);
}
