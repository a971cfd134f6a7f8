/* daemon/store/arena.h: one arena file (ipc/arena.h), and the table of its extents.
 * The daemon maps only the memory tier's file, to receive a block (receiver.h) or to lend it, so
 * that a disk that fails gives errors and no signals. */
#pragma once

#include <pthread.h>

#include "base/log.h"
#include "daemon/store/page_cache.h"
#include "daemon/store/tier.h"

struct extent;

enum { SEGMENT_EXTENTS = 64 };

#define NO_EXTENT UINT32_MAX

/* Adjacent extents. A run is a segment that belongs to one large file, so that a program can map
 * it with one call. */
struct segment {
    uint64_t used; /* a bit for each extent */
    bool is_run;
    uint64_t run_owner; /* the file's version, plus the number of this run in the file */
    char *view;         /* see arena_view; or NULL */
    struct extent *extents[SEGMENT_EXTENTS];
};

struct arena_file {
    int fd; /* -1 if there is none */
    uint64_t id;
    _Atomic uint64_t length;        /* the file is at least this long, unless somebody has cut it */
    _Atomic size_t backed_segments; /* how many have their generations and their range in it */
    bool allows_mapped_copies;
    bool is_stamped;      /* nobody wrote to it between the earlier daemon and this one */
    bool has_local_locks; /* so taking or testing one never blocks */
};

struct arena {
    struct volume *volume;
    struct tier *tier;
    struct arena_file file;
    pthread_mutex_t preparing; /* only the tier's threads contend for it */
    unsigned busy;             /* reservations and jobs */
    bool is_lost, is_watched;  /* see repair.c */
    uint64_t retry_at;
    struct page_cache pages;
    struct segment **segments;
    size_t segment_count, first_with_room;
};

/* These may block on the disk, so they belong in a job. */

int arena_file_open(const char *path, uint64_t epoch, struct arena_file *out,
                    struct error_text *why);
bool arena_is_whole(const struct arena *arena);
uint32_t arena_next_with_data(const struct arena *arena, uint32_t number);

/* Call before each write to the extent. It extends the file, and gives an extent that was evicted
 * its new generation. -EBUSY: a program has the old bytes mapped. */
int arena_prepare(struct extent *extent);

/* Gives the extent a new generation and frees its space. False if its bytes have to stay. */
bool arena_punch(const struct extent *extent);

/* The same for the bytes from `offset` on, in which there is no block. */
bool arena_trim(const struct extent *extent, uint32_t offset);
bool arena_has_data(const struct extent *extent, uint32_t offset); /* from there on */

struct extent_range {
    uint32_t start, end;
};

/* Returns whether a range with no block in it now reads as zeros. */
bool arena_wipe(const struct extent *extent, struct extent_range range, bool may_write);

/* The rest is for the loop thread. */

struct extent *arena_find(const struct arena *arena, uint32_t number);
uint32_t arena_free_number(struct arena *arena);
uint32_t arena_free_run(struct arena *arena); /* the first number of an empty segment */
struct extent *arena_add(struct arena *arena, uint32_t number);
void arena_remove(struct extent *extent); /* frees the structure and leaves the bytes */

/* An extent of the memory tier, in a mapping for reading that lasts until the arena is closed. NULL
 * if there is no room for one. */
const char *arena_view(const struct extent *extent);
void arena_free_segment(struct segment *segment);

/* Where locks may block, this is always false, and arena_prepare finds out instead. */
bool arena_is_mapped(const struct extent *extent);

void arena_mark_huge(struct extent *extent);

/* Marks the memory tier's file as last written by the daemon. Any other write wipes the mark, so a
 * daemon that finds it need not check the blocks. */
void arena_stamp(const struct arena *arena);
