/* daemon/vfs/lookup.h: finds what a key is, by the overlay and then the index. */
#pragma once

#include "daemon/vfs/op.h"

/* Sets result.error, `entry` and `source`, and checks that the caller may search the directories
 * above the key. The size and times of a staged file may be out of date. */
void op_look_up(struct op *op, enum vfs_fill_kind kind, op_step *then);

/* The same for the directory that holds a key. It fails with -ENOTDIR if that is a file. */
void op_look_up_parent(struct op *op, const char *key, op_step *then);

/* Whether a lookup may be repeated, after the staged file that it found has gone meanwhile. */
bool op_may_retry(struct op *op);

/* access(2) of the op's entry, for its caller. */
int op_permits(const struct op *op, int rights);
