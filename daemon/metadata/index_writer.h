/* daemon/metadata/index_writer.h: writes a dataset's index (ipc/index.h), which is the daemon's
 * only copy of the names. index_writer.c and put.c change it in place, growth.c makes room in
 * it, and rebuild.c copies it to a new file.
 *
 * index_writer_make_room may move the mapping, or everything to a new file. So no pointer into the
 * index, and no reference outside a `ref_list`, may be kept over a call to it or a return to the
 * loop. */
#pragma once

#include "daemon/metadata/records.h"
#include "daemon/store/index_binding.h"

/* References that are kept up to date when the index moves. One whose record was replaced leads to
 * its successor then, and one whose name is gone becomes 0. */
struct ref_list {
    index_ref *refs;
    size_t count;
    struct ref_list *prev, *next;
};

/* Collects the records that are added to a directory. A rebuild makes it meaningless. */
struct watch {
    index_ref directory;
    index_ref *added;
    size_t count;
    struct watch *prev, *next;
};

/* A larger hash table, which is made a little at a time. Its memory is allocated first, and then
 * the slots are copied in order. Readers use the present table until it is complete. */
struct next_table {
    uint32_t slot_count; /* 0 if none is being made */
    index_ref slots;     /* 0 until it has all its memory */
    uint64_t allocated_bytes, copied_slots, used_slots;
};

/* What the owner of an index adds to its records. The functions may be NULL. */
struct index_rules {
    bool keeps_attributes; /* so that each file has room for its times */
    closed_rule *is_closed;
    void *closed_context;
    key_visitor *changed; /* is called in the middle of a change, so it must not use the index */
    void *changed_context;
    bool has_withdrawn; /* is set when a record that may have had bytes or names below it closes */
};

struct index_writer {
    struct index ix;
    struct index_rules rules;
    struct volume *volume;
    const char *path; /* the caller keeps it */
    unsigned tier;    /* 0, or 1 once it has outgrown memory: then `path` is a link to it */
    int fd;
    uint64_t allocated; /* bytes of the file that are backed by memory */
    uint64_t huge_end;  /* bytes for which huge pages were asked; it may be ahead of `allocated` */
    uint64_t used_slots, garbage;
    uint64_t file_count, file_bytes, unlisted_directories;
    bool has_orphans; /* a directory was removed, and what was below it is still counted and cached
                       */
    struct next_table next_table;
    struct ref_list *lists;
    struct watch *watches;
};

/* Takes over what an earlier daemon left: its live index, or else its snapshot. */
int index_writer_open(struct index_writer *index, const char *path, struct volume *volume,
                      struct error_text *why);
void index_writer_close(struct index_writer *index);

void index_writer_free_list(struct index_writer *index, struct ref_list *list);

/* Call before any of the functions below that add something; they cannot fail after it. It takes
 * time in proportion to what is asked for, unless the index has to move to a disk. */
int index_writer_make_room(struct index_writer *index, uint64_t records, uint64_t bytes);

/* Rebuilds the index if much of it is dead, or if it was on a disk tier that has been deleted. */
int index_writer_compact(struct index_writer *index);

enum rebuild_kind {
    REBUILD_WHOLE,
    REBUILD_PRUNED, /* empties each directory that lacks RECORD_KEPT */
    REBUILD_ON_DISK,
};

/* Copies the index to a new file, with room for that many more records and bytes. */
int index_writer_rebuild(struct index_writer *index, enum rebuild_kind kind, uint64_t records,
                         uint64_t bytes);

/* The most that one record takes, apart from a link's target. */
#define RECORD_OVERHEAD (sizeof(struct record) + sizeof(struct record_times) + 8)
#define RECORD_SIZE_MAX (RECORD_OVERHEAD + NAME_MAX + UFS_TAG_MAX)

static inline struct record *index_writer_find(const struct index_writer *index, const char *key,
                                               size_t length)
{
    return index_find(&index->ix, key, length, index_hash(key, length));
}

/* Records a key below `parent`, as seen at the time `checked`. With no `attr` it is absent. An old
 * record that matches is kept with its cached bytes, and any other is replaced. A directory keeps
 * its stored attributes unless `attr` describes them. The parent must not be closed. */
struct record *index_writer_put(struct index_writer *index, struct record *parent, const char *key,
                                size_t length, const struct ufs_attr *attr, uint32_t checked,
                                uint8_t flags);

/* Asks again whether a record is closed. It may replace the record, and so needs room for one. */
void index_writer_reconsider(struct index_writer *index, struct record *record, const char *key);

/* Replaces a link by one that has its target, which is `size` bytes. It needs that much more room.
 */
void index_writer_set_target(struct index_writer *index, struct record *link, const char *key,
                             const char *target);

void index_writer_remove(struct index_writer *index, struct record *record);

/* Notes the time of a directory's marker or of a file in it, which may be 0, and keeps the latest.
 * A nonzero `checked` says when the source was asked for all that decides the directory's time. */
void index_writer_note_time(struct record *directory, int64_t time, uint32_t checked);

/* The live record that has taken the name of a dead one, or NULL. */
struct record *index_writer_successor(const struct index_writer *index, const struct record *dead);

bool index_writer_is_listed(const struct index_writer *index, const struct record *record);

/* Appends a listing, whose children the caller fills in, sorted by name, and then publishes. */
struct listing *index_writer_add_listing(struct index_writer *index, size_t count);
void index_writer_publish_listing(struct index_writer *index, struct record *directory,
                                  struct listing *listing, uint32_t checked);

/* Does all of that at once. */
void index_writer_set_listing(struct index_writer *index, struct record *directory,
                              const index_ref *children, size_t count, uint32_t checked);

/* The room that index_writer_add_slots needs. */
uint64_t index_writer_slots_size(const struct record *file);
void index_writer_add_slots(struct index_writer *index, struct record *file);

/* Gives a piece a slot, unless its whole block is cached. It needs sizeof(struct piece) of room. */
void index_writer_add_piece(struct index_writer *index, struct record *file, uint64_t number);

/* Visits every live record but the root, in no order. The visitor must not add any. */
void index_writer_each(const struct index_writer *index, record_visitor *visit, void *context);

/* The rest is what those files need of each other. */
_Atomic index_ref *index_writer_listed_as(const struct index *ix, const struct record *record);
void index_writer_retire(struct index_writer *index, struct record *record); /* it tells nobody */
void *index_writer_append(struct index_writer *index, uint64_t size);
int index_writer_allocate(struct index_writer *index, uint64_t bytes);
void index_writer_push_piece(struct index_writer *index, struct block_slot *whole,
                             const struct piece *piece);
void index_writer_copy_slot(struct index_writer *index, uint64_t value); /* to the next table */
void index_writer_insert_slot(struct index_writer *index, uint64_t hash, index_ref ref);

static inline void index_writer_charge(const struct index_writer *index)
{
    volume_charge_index(index->volume, index->tier, MAX(index->allocated, index->huge_end));
}

static inline uint64_t record_size(const struct record *record)
{
    return ALIGN_UP(sizeof *record + record_target_offset(record) + record->link_length, 8);
}

static inline uint64_t listing_size(uint64_t count)
{
    return ALIGN_UP(sizeof(struct listing) + count * sizeof(index_ref), 8);
}
