/* daemon/write/staging/file_io.h: the disk I/O on staged files. A turn asks for it, and the next
 * batch does it. A failure is noted in the file's `error`. */
#pragma once

#include "daemon/write/journal/frames.h"
#include "daemon/write/staging/staged_file.h"

/* Makes an empty file, and gives the caller a reference. */
struct staged_file *staged_create(struct writer *writer, const struct attr *attributes);
struct staged_file *staged_create_link(struct writer *writer, const struct attr *attributes,
                                       const char *target);
void staged_truncate(struct staged_file *file);
void staged_write_meta(struct staged_file *file);   /* its xattr_meta and any ACL, from `saved` */
void staged_apply_access(struct staged_file *file); /* its permissions, and its xattr_meta */
void staged_revoke(struct staged_file *file, uint64_t grantee); /* one of its owners has gone */

/* Sets times as futimens does. With a new mtime, the file counts as changed exactly if it did by
 * its last probe. */
void staged_set_times(struct staged_file *file, const struct timespec times[2]);

/* Makes a copy look like the file that it was taken from, and count as published. */
void staged_restore_attributes(struct staged_file *copy, const struct attr *attributes);

/* With `back`, the journal holds the published bytes of a small file. Its close then costs one sync
 * in place of three, and after a reboot the staged file is made again. */
bool staged_fits_in_journal(const struct staged_file *file);
void staged_keep_in_journal(struct staged_file *file, bool keeps);

/* The batch stores a descriptor, or a negative errno, in *fd. */
void staged_open_later(const struct staged_file *file, int flags, int *fd);
void staging_close_later(struct writer *writer, int fd); /* a negative one is fine */

/* Every probe measures the file and finds its dead owners. Testing for writers, users and locks
 * takes a lease or a lock for a moment, which programs could notice, so it is done on request. */
enum {
    PROBE_SIZE = 1,
    PROBE_WRITERS = 2, /* also done if no owner is left, or one has no process to test */
    PROBE_USERS = 4,
    PROBE_LOCKS = 8,
    PROBE_PLACE = 1 << 4, /* the overlay answers this one; see staging_probe_files */
    /* If the file is being written, see to it that any later write changes its stamp. */
    PROBE_DISTINCT_STAMP = 1 << 5,
    PROBE_SPILL = 1 << 6, /* has_readers and filled_to */
};

/* Returns whether file->probe is recent, answers those questions, and is from a batch with a number
 * above `after`. If not, the next batch probes the file. */
bool staged_probe(struct staged_file *file, unsigned questions, uint64_t after);
void staged_remeasure(struct staged_file *file, uint64_t size); /* the daemon has filled it */

bool staging_has_actions(const struct writer *writer); /* for a batch; probes do not count */
bool staging_has_probes(const struct writer *writer);

/* Whether a file, or this one, has yet to be created. These may also be called between turns. */
bool staging_is_creating(const struct writer *writer);
bool staged_is_being_created(const struct staged_file *file);

/* A batch calls these two, before it writes the journal and after it has updated the upper tree. */
void staging_apply_actions(struct writer *writer);
void staging_probe_files(struct writer *writer, bool (*is_in_place)(const struct overlay_node *));

/* The turn after it takes the results. Probes that it left out stay for the next. */
void staging_end_batch(struct writer *writer, bool has_probed);

/* These block. The last is for a rewrite of the journal. */
int staged_open_now(const struct writer *writer, uint64_t id, int flags);
void staged_measure_now(struct staged_file *file);
void staged_record_bytes_again(struct frame *frame, const struct staged_file *file);
