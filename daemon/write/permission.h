/* daemon/write/permission.h: holds an operation to the modes that show, by the rules of
 * ipc/posix.h. The VFS has checked the mount's `access`. Each check goes by what a lookup has just
 * found, and gives 0, -EACCES or -EPERM. */
#pragma once

#include "daemon/write/write_op.h"

/* What the kernel has proved goes before what the mutation says. `caller` may be NULL. */
void permission_take_caller(struct write_op *op, const struct caller *caller);

int permit_search(struct write_op *op, const char *key); /* of each directory above it */
int permit_access(struct write_op *op, const struct stat *st, int rights);
int permit_removal(struct write_op *op, const char *key);

/* For a new name, or with permit_creation_in for a file that has none. `attr` may be NULL. It comes
 * with a kind and a mode, and gets the owner, the group and the mode of the new entry. */
int permit_creation(struct write_op *op, const char *key, struct attr *attr);
int permit_creation_in(struct write_op *op, const char *directory, struct attr *attr);

/* Whether the right to replace a name depends on who owns it. */
bool permission_depends_on_owner(const struct write_op *op, const char *key);

/* For MUTATION_SET. It changes `attr` to what the entry is to have. `key` may be NULL. */
int permit_setting(struct write_op *op, const char *key, struct attr *attr);

/* Whoever may read a file can learn its id. A caller who sends that, but has no part in an open of
 * the file and no right to write to it, is a *stranger*. It may have been handed a descriptor, so
 * it gets room, but it can neither publish the file nor spoil it. This may be called between turns.
 */
bool permission_is_stranger(const struct write_op *op);
