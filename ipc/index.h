/* ipc/index.h: finds names in shared memory without asking the daemon.
 *
 * The file is a header, a hash table of whole keys, and a heap that only grows at its end. The
 * daemon appends an item and then publishes it with one release store. Only the atomic fields of
 * an item, and a record's stored attributes, change after that. To grow, it lengthens the file or
 * appends a larger table, and raises `live`, so that readers map the file again. To compact, it
 * writes a new file and retires this one.
 *
 * Ownership: the daemon writes (daemon/metadata/); everyone else maps the file read-only.
 * Threading: any thread, signal handler or forked child; no locks, no waiting.
 * Safety:    every reference is checked against the mapping, and a mapping that turns into zeros
 *            midway gives garbage but no fault. Trust a result if index_is_live holds after it. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/attr.h"
#include "ipc/arena.h"
#include "ipc/layout.h"
#include "ipc/table.h"

#define INDEX_MAGIC UINT64_C(0x7864696c65636361) /* "accelidx" */
#define INDEX_SIZE_MAX (32 * GiB)                /* what a reference can reach */
#define OBJECT_SIZE_MAX (UINT64_C(1) << 46)

#define INDEX_HUGE_FROM (8 * MiB) /* a larger one is in huge pages, so map it aligned */

/* Version 1 never grew in place and had no links or stored attributes. It is read in the same way.
 */
enum { INDEX_VERSION = 2, INDEX_SLACK = 4096 /* at the end of the file, never used */ };

/* An offset into the file, in units of 8 bytes. 0 is none. */
typedef uint32_t index_ref;

/* Where the hash table is. A slot in it is 32 bits of hash and a reference. */
union index_table {
    struct {
        uint32_t slot_count; /* a power of two */
        index_ref slots;     /* 0 for the table that follows the header */
    };
    uint64_t word;
};

struct index_header {
    uint64_t magic;
    uint32_t version;
    _Atomic uint32_t live;  /* rises when the size or the table has changed; 0 once it is retired */
    uint64_t id;            /* of this file */
    uint64_t epoch;         /* of the daemon that wrote it; see ipc/arena.h */
    _Atomic uint64_t table; /* a union index_table */
    _Atomic uint64_t heap_end;
    union {
        _Atomic uint64_t size; /* that a reader must have mapped */
        uint64_t checksum;     /* in a snapshot */
    };
    index_ref root;
    _Atomic uint32_t frozen; /* it holds just what the mount's manifest names */
    uint64_t arena_ids[TIERS_MAX];
    _Atomic uint64_t first_table[];
};

/* Where one block is. Clients read only the address; the rest is for the daemon and its
 * successor. */
struct block_slot {
    _Atomic uint64_t addr;
    uint64_t checksum;
    uint64_t fetched_ms : 48;   /* wall time */
    uint64_t group_length : 16; /* its eviction group is this much of the key */
};

/* The slot of a block that is not cached may lead to a list of these, the newest first. */
struct piece {
    struct block_slot slot;
    uint32_t units; /* the bits of its number from PIECE_FIRST_SHIFT up */
    _Atomic index_ref next;
};

enum {
    RECORD_DEAD = 1,     /* replaced or removed, with all that is below it */
    RECORD_UNLISTED = 2, /* a file known only from a read; a directory may have its name */
    RECORD_KEPT = 4,     /* a directory, while the daemon prunes the index */
    /* Some users of this index may not read it. Such a file has no cached bytes, and such a
     * directory no listing and no records below it. */
    RECORD_CLOSED = 8,
    RECORD_HAS_MODE = 16, /* these three are the ATTR_HAS bits of base/attr.h */
    RECORD_HAS_OWNER = 32,
    RECORD_HAS_TIMES = 64,
    RECORD_HAS_ANY = RECORD_HAS_MODE | RECORD_HAS_OWNER | RECORD_HAS_TIMES,
    RECORD_HAS_SHIFT = 12,   /* from the one to the other */
    RECORD_IS_SETTLED = 128, /* any later change of its attributes will give it another `mtime` */
};

/* The answer for what lies below a closed directory, or for the bytes of a closed file. */
enum { INDEX_CLOSED = -EKEYREJECTED };

struct record_times {
    int64_t mtime_ns, atime_ns;
};

struct record {
    union {
        struct block_slot slot; /* a file of at most one block */
        struct {
            /* Else a reference to its block slots, or to a directory's listing. */
            _Atomic uint64_t body;
            _Atomic uint64_t directory_owner; /* the gid, and above it the uid */
            _Atomic uint32_t directory_mode;
            uint32_t stored_time;
        };
    };
    uint64_t size;
    union {
        uint64_t version; /* of a file or a link: a hash of its tag and its size; never 0 */
        /* Of the root: rises when a writer stages an object that readers may have open. */
        _Atomic uint64_t updates;
    };
    int64_t mtime; /* the source's own; of a directory, when the daemon last saw it in use */
    index_ref parent;
    _Atomic uint32_t checked; /* when the source last confirmed it */
    union {
        struct {
            uint32_t uid, gid; /* of a file or a link */
        };
        struct {
            _Atomic uint32_t modified; /* of a directory: its marker's time or its newest file's */
            _Atomic uint32_t dated;    /* when the source was last asked for that; 0 for never */
        };
    };
    uint16_t mode;             /* without RECORD_HAS_MODE, as base/file_tag.h describes it; or 0 */
    uint16_t link_length : 15; /* 0 until the target has been read; then it equals `size` */
    uint16_t has_room_for_times : 1;
    uint8_t kind, name_length, tag_length;
    _Atomic uint8_t flags;
    /* The last part of the key, the tag, an unaligned struct record_times if it has room for
     * one, and a link's target. There are no NULs between them. */
    char text[];
};

struct listing {
    _Atomic uint32_t checked;
    uint32_t count;
    _Atomic index_ref children[]; /* sorted by name; dead ones do not count */
};

struct index {
    struct index_header *header;
    _Atomic uint64_t *slots;
    uint64_t size, slot_mask;
    uint32_t live; /* the header's, while the rest is up to date */
};

/* Checks the header of a mapping. Errors: -EPROTO, another version. -EBADMSG, not an index. */
int index_init(struct index *ix, void *base, uint64_t size);

static inline bool index_is_live(const struct index *ix)
{
    atomic_thread_fence(memory_order_acquire);
    return atomic_load_explicit(&ix->header->live, memory_order_acquire) == ix->live;
}

/* NULL unless `size` bytes at `ref` lie within the file. */
static inline void *index_at(const struct index *ix, uint64_t ref, uint64_t size)
{
    bool inside = ref && ref <= UINT32_MAX && ref * 8 + size + INDEX_SLACK <= ix->size;
    return inside ? (char *)ix->header + ref * 8 : NULL;
}

static inline struct record *index_record(const struct index *ix, index_ref ref)
{
    return index_at(ix, ref, sizeof(struct record)); /* the slack covers its name and tag */
}

static inline index_ref index_ref_of(const struct index *ix, const void *item)
{
    return (index_ref)(((const char *)item - (const char *)ix->header) / 8);
}

static inline struct piece *index_first_piece(const struct index *ix, const struct block_slot *slot)
{
    uint64_t addr = slot ? atomic_load_explicit(&slot->addr, memory_order_acquire) : 0;
    return addr & BLOCK_ADDR_PIECES ? index_at(ix, (index_ref)addr, sizeof(struct piece)) : NULL;
}

/* A list leads only backwards in the file, so even a damaged one ends. */
static inline struct piece *index_next_piece(const struct index *ix, const struct piece *piece)
{
    index_ref ref = atomic_load_explicit(&piece->next, memory_order_acquire);
    return ref < index_ref_of(ix, piece) ? index_at(ix, ref, sizeof *piece) : NULL;
}

static inline uint64_t piece_number(const struct piece *piece, uint64_t block)
{
    return (uint64_t)piece->units << PIECE_FIRST_SHIFT | block_whole(block);
}

/* Declares `piece`, and goes through those of the block that has this slot, cached or not. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_PIECE(ix, slot, piece)                            \
    for (struct piece *piece = index_first_piece(ix, slot); piece; \
         piece = index_next_piece(ix, piece))
// NOLINTEND(bugprone-macro-parentheses)

/* The slot of a block or a piece of a file. NULL means that it is not cached. */
static inline struct block_slot *index_block_slot(const struct index *ix, struct record *file,
                                                  uint64_t block)
{
    if (file->size <= BLOCK_SIZE)
        return &file->slot;
    uint64_t whole = block_whole(block);
    struct block_slot *slots = index_at(ix, atomic_load_explicit(&file->body, memory_order_acquire),
                                        (whole + 1) * sizeof *slots);
    if (!slots || !block_is_piece(block))
        return slots ? &slots[whole] : NULL;
    FOR_EACH_PIECE(ix, &slots[whole], piece)
        if (piece_number(piece, whole) == block)
            return &piece->slot;
    return NULL;
}

/* The number of a cached piece that holds all of a range; or NO_BLOCK. */
uint64_t index_find_piece(const struct index *ix, struct record *file, uint64_t offset,
                          uint64_t length);

/* Declares `block` and `slot`, and goes through the slots of a file's whole blocks. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_BLOCK_SLOT(ix, file, block, slot)                                        \
    for (uint64_t block = 0;                                                              \
         block < block_count((file)->size) && index_block_slot(ix, file, block); block++) \
        for (struct block_slot *slot = index_block_slot(ix, file, block); slot; slot = NULL)
// NOLINTEND(bugprone-macro-parentheses)

static inline bool record_is_dead(const struct record *record)
{
    return atomic_load_explicit(&record->flags, memory_order_acquire) & RECORD_DEAD;
}

static inline bool record_is_closed(const struct record *record)
{
    return atomic_load_explicit(&record->flags, memory_order_acquire) & RECORD_CLOSED;
}

/* The part of record_attr that is for stored attributes. */
void record_add_stored(const struct record *record, struct attr *attr);

/* Its mode is 0 unless the source stores some attribute. A directory's time is directory_time(). */
static inline struct attr record_attr(const struct record *record)
{
    uint64_t version =
        record->kind == ENTRY_FILE || record->kind == ENTRY_LINK ? record->version : 0;
    struct attr attr = { record->size, version, attr_time(record->mtime), .kind = record->kind };
    if (UNLIKELY(atomic_load_explicit(&record->flags, memory_order_acquire) & RECORD_HAS_ANY))
        record_add_stored(record, &attr);
    return attr;
}

static inline size_t record_target_offset(const struct record *record)
{
    return record->name_length + record->tag_length +
           record->has_room_for_times * sizeof(struct record_times);
}

/* The `link_length` bytes of a link's target, with no NUL. NULL if the daemon has yet to read it.
 */
static inline const char *record_link_target(const struct index *ix, const struct record *record)
{
    bool is_known = record->kind == ENTRY_LINK && record->link_length > 0 &&
                    index_at(ix, index_ref_of(ix, record), sizeof *record + record->link_length);
    return is_known ? record->text + record_target_offset(record) : NULL;
}

enum {
    CHECKED_INVALID = 0
}; /* as a `checked` time: another node has changed it, so no ttl keeps it fresh */

/* If the clock has been set back, the subtraction wraps, and the entry counts as expired. */
static inline bool is_fresh(uint32_t checked, uint32_t now, uint32_t ttl)
{
    return ttl == TTL_NEVER ? checked != CHECKED_INVALID : now - checked < ttl;
}

/* The time of a directory, if that is known and fresh; else 0. */
static inline uint32_t directory_time(const struct record *record, uint32_t now, uint32_t ttl)
{
    bool is_dated = record && record->kind == ENTRY_DIRECTORY && is_fresh(record->dated, now, ttl);
    return is_dated ? record->modified : 0;
}

/* Whether it is in the last quarter of its ttl or past it, and should be renewed if it is in
 * use. */
static inline bool is_due(uint32_t checked, uint32_t now, uint32_t ttl)
{
    return ttl != TTL_NEVER && now != checked && now - checked + 1 >= ttl - ttl / 4;
}

/* A chain starts at the upper half of the hash. The slot keeps that half, so growing needs no
 * keys. */
static inline _Atomic uint64_t *index_slot(const struct index *ix, uint64_t hash, uint64_t probe)
{
    return &ix->slots[((hash >> 32) + probe) & ix->slot_mask];
}

uint64_t index_hash(const char *key, size_t length);

/* The live record of a key, of any kind, or NULL. */
struct record *index_find(const struct index *ix, const char *key, size_t length, uint64_t hash);

/* For a caller that has only the hash of a key: adds the key to `key`. */
bool index_find_key(const struct index *ix, uint64_t hash, struct text *key);

/* Adds a record's key to `key`. False if the record or one above it is dead. */
bool index_key(const struct index *ix, const struct record *record, struct text *key);

struct listing *index_listing(const struct index *ix, const struct record *directory);

/* The position in a listing of the first name that sorts after `name`. */
uint32_t listing_after(const struct index *ix, const struct listing *listing, const char *name,
                       size_t length);

/* The live record of the name at a position in a listing; NULL if that name has been removed. */
const struct record *listing_child(const struct index *ix, const struct listing *listing,
                                   uint64_t position);
int compare_names(const char *a, size_t a_length, const char *b, size_t b_length);

/* The length of a record's key. */
size_t index_key_length(const struct index *ix, const struct record *record);

/* All that the index knows about a key, whatever its age. No link is followed: a key below one
 * gives -ENOTDIR, with the link's record. */
struct answer {
    int error;             /* 0, -ENOENT, -ENOTDIR, INDEX_CLOSED, or -EAGAIN: ask the daemon */
    uint32_t checked;      /* the age of this answer */
    struct record *record; /* the key's own, or the one above it that rules it out */
};
struct answer index_resolve(const struct index *ix, const char *key, size_t length, uint64_t hash);
