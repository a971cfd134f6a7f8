/* daemon/vfs/getattr.h: the attributes of an open file, and what this node has done to it. */
#pragma once

#include "daemon/vfs/file.h"

/* Brings the op's file up to date with the overlay, which may give it a staged file. */
void op_follow_file(struct op *op, op_step *then);
