/* preload/write/staged.h: files that this process has open for writing, and the contract of write/.
 *
 * The daemon makes every change to a mount's names (mutation.h). A writer's descriptors are real
 * ones of a staged file (ipc/overlay.h), so the kernel serves every call on them. The library only
 * counts them, to know when the process is done with the file. It also asks the daemon before a
 * write that needs more space, or that would change bytes which are queued for upload.
 *
 * Ownership: descriptors, shared mappings and calls that are under way each hold a reference. When
 *            the last goes, the process stops being an owner, and the daemon publishes the file.
 * Threading: any thread. A vfork child sees no staged descriptors, and records none. */
#pragma once

#include "preload/write/mutation.h"

struct staged {
    struct staged_head;
    _Atomic unsigned descriptors, mappings;
    _Atomic int flags;       /* O_ACCMODE, O_APPEND and O_DSYNC */
    _Atomic int64_t budget;  /* bytes that may be written before the daemon is asked again */
    _Atomic uint64_t frozen; /* an upload may read this many bytes from the start of the file */
    _Atomic long owner;      /* the process that has to send MUTATION_CLOSE; 0 for none */
    unsigned forks;          /* how often the process had forked when this was opened */
    _Atomic bool is_shared, is_output, has_written;
    _Atomic bool was_refused; /* a write failed, so the file may lack some of its bytes */
    _Atomic bool is_mapped;   /* in any way, now or before */
    _Atomic uint64_t freed_from, freed_to, piece_max; /* as in struct mutation_result */
    uint64_t file, handle;
};

static inline bool is_standard_output(int fd)
{
    return fd == STDOUT_FILENO || fd == STDERR_FILENO;
}

int staged_open(const struct name *name, int flags, mode_t mode); /* returns a descriptor */
void staged_copy(int fd, int copy);                               /* call it after a dup */

/* The mount of a staged file that `fd` is open to write, whoever opened it; otherwise NULL. */
struct mount *staged_identify(int fd, uint64_t *file, int *flags);
void staged_adopt(int fd, struct mount *mount, uint64_t file, int flags);

/* Each returns a new reference, or NULL. */
struct staged *staged_get(int fd);
struct staged *staged_with_id(uint64_t file);
int staged_release(struct staged *staged); /* NULL is allowed; the last may fail to publish */

static inline void staged_end(struct staged *const *staged)
{
    staged_release(*staged);
}
#define HELD_STAGED AT_SCOPE_END(staged_end) struct staged *const

/* The handle of an open of this file, or 0. A vfork child gets its parent's. */
uint64_t staged_handle_of(uint64_t file);

enum { AT_FILE_OFFSET = -1 };
int staged_prepare_write(int fd, uint64_t size, int64_t offset);

/* Returns 0 if the write may go ahead. */
static inline int staged_before_write(int fd, uint64_t size, int64_t offset)
{
    return descriptor_is_staged(fd) ? staged_prepare_write(fd, size, offset) : 0;
}

/* Whether a write of that size should be made in pieces. */
bool staged_wants_pieces(int fd, uint64_t size);

/* A file that has outgrown its tier lacks a range. These fail with -EIO if a call needs that. */
int staged_check_range(struct staged *staged, uint64_t start, uint64_t size);
int staged_prepare_read(int fd, uint64_t size, int64_t offset);
int staged_before_map(int fd, uint64_t offset);

static inline int staged_before_read(int fd, uint64_t size, int64_t offset)
{
    return descriptor_is_staged(fd) ? staged_prepare_read(fd, size, offset) : 0;
}

/* Takes the count or the negative errno of a call that changed the file, and returns what the
 * program is to get. It syncs a file that was opened with O_SYNC. */
long staged_after_write(int fd, long result);

/* Call this before any other change to the bytes from `offset` on. */
int staged_copy_on_write(struct staged *staged, uint64_t offset, uint32_t mutation_flags);

/* Call this before reads or writes that the library will not see. It takes any descriptor. */
int staged_stop_tracking(int fd);

void staged_note_flags(int fd); /* call it after F_SETFL */
void staged_note_fork(void);

int staged_sync(struct staged *staged);
int staged_link(const struct name *name, uint64_t file);

/* These make this process an owner of the file, and end that. */
void staged_join(struct staged *staged, uint32_t mutation_flags);
int staged_disown(struct staged *staged);
