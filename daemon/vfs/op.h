/* daemon/vfs/op.h: a POSIX call that is under way, as a chain of steps.
 * Each step ends by finishing the op, or by starting one thing and naming the step that follows it.
 * That step finds the outcome in `result`, and may run before the starting function returns. */
#pragma once

#include "daemon/vfs/admission.h"

struct op;
typedef void op_step(struct op *op);

struct op {
    struct vfs *vfs;
    struct vfs_call call;
    struct vfs_result result;
    struct error_text why;
    op_step *then;   /* follows the fill, the mutation or the I/O that is under way */
    op_step *resume; /* follows a sequence of those, such as a lookup, or a wait for its turn */
    op_step *with_version; /* follows op_take_version */
    int (*io)(struct op *op);
    struct work work;

    /* The state and the outcome of op_look_up. */
    struct {
        const char *key;
        enum vfs_fill_kind kind;
        bool is_unchecked; /* for a file that is open, whose name may have been closed since */
    } lookup;
    struct overlay_entry entry;
    char *source; /* the key that has a redirect's bytes, or the target of an OVERLAY_LINK */
    char *parent_key;
    unsigned tries;

    /* The arguments of the call, as far as it has them. */
    struct vfs_file *file;
    struct open_facts open;
    struct mutation mutation;
    char *other_key;
    vfs_visitor *visit;
    char *buffer;
    uint64_t size, offset;
    int rights; /* that it needs of the entry */
    bool is_start, for_splice;
    void *state; /* of a call that has more of it; it is freed with the op */

    uint64_t done_size;
    bool has_missed;
    struct attr candidate;         /* the version that op_take_version is trying */
    uint64_t mutated_ns;           /* when its last mutation began */
    struct mutation_result answer; /* of the latest mutation */
    struct fetch_read read;
    char tag[UFS_TAG_MAX + 1];
    struct path_text path; /* of what `io` works on */
    int fd;
    struct thread_pool *threads; /* of the staging disk */
    struct op *prev, *next;      /* among the changes of one file */
    char key[];
};

/* Returns NULL, after failing the call, unless vfs_admit lets it in. */
struct op *op_start(struct vfs *vfs, const struct vfs_call *call, const char *key, int rights);

/* For a call on an open file, whose rights were checked when it was opened. */
struct op *op_new(struct vfs *vfs, const struct vfs_call *call, const char *key);

void op_finish(struct op *op, int error);
op_step op_finish_with_result;

void op_fill(struct op *op, const char *key, struct vfs_fill fill, op_step *then);

/* For another call of the VFS, as a step of this one. */
struct vfs_call op_call(struct op *op, op_step *then);

/* The VFS is the writer process of each mutation. `key` and `other_key` are the op's. */
void op_mutate(struct op *op, struct mutation mutation, op_step *then);

/* Runs `io` on a thread of the staging disk. It returns 0 or an errno, and touches only the op. */
void op_on_disk(struct op *op, int (*io)(struct op *op), op_step *then);
