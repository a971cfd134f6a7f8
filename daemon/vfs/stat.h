/* daemon/vfs/stat.h: the attributes of a name, and the target of a link. */
#pragma once

#include "daemon/vfs/op.h"

/* Finishes an op with the `st` of its entry, and all else that vfs_lookup gives. */
void op_finish_with_stat(struct op *op);

/* Takes the size and the times of a staged file from its path. It blocks. */
int stat_staged_file(const char *path, struct overlay_entry *entry);
