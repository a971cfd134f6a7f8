/* daemon/vfs/file.h: an open file. It reads one version of an object, or else a staged file. */
#pragma once

#include "daemon/vfs/op.h"

struct vfs_file {
    struct vfs *vfs;
    int flags;
    char *key;                  /* under which it was opened */
    char *source_key;           /* of the object that has its bytes */
    struct overlay_entry entry; /* as it was found */
    uint64_t identity;          /* see ipc/overlay.h */
    bool has_version;           /* it has shown a byte or its size; see version.h */
    bool is_removed;            /* the source had no such object by then */
    int fd;                     /* of its staged file, or -1 */

    /* The rest is for a file that the writer has opened; see ipc/mutation.h. */
    uint64_t staged_id, handle;
    uint64_t budget;               /* bytes that may be written before the writer is asked again */
    uint64_t frozen;               /* an upload reads the bytes before this offset */
    uint64_t freed_from, freed_to; /* it has spilled these bytes */
    uint32_t history;              /* MUTATION_HAS_WRITTEN and MUTATION_REFUSED */
    struct op *changes;            /* the first is running */
};

struct op *op_on_file(struct vfs_file *file, const struct vfs_call *call);

/* Opens `path` with open.flags into `fd`. It is an `io` for op_on_disk. A reader gets
 * -ENODATA for a file that has spilled. */
int op_open_staged(struct op *op);

/* Sends a mutation about the file's open. */
void op_mutate_file(struct op *op, struct mutation mutation, op_step *then);

/* vfs_write of bytes that another staged file has. It is short only at that file's end. */
void file_write_from(struct vfs_file *file, const struct vfs_call *call, uint64_t offset, int fd,
                     uint64_t from_offset, uint64_t size);

/* Sends MUTATION_CLOSE with these flags after the file's earlier changes, and leaves it open. */
void file_close_but_stay(struct vfs_file *file, const struct vfs_call *call, uint32_t flags);
