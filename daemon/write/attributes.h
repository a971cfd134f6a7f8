/* daemon/write/attributes.h: sets modes, owners and times, and clears the setuid and setgid bits of
 * a file that is written. */
#pragma once

#include "daemon/write/write_op.h"

write_step op_set;

void setuid_note_write(struct write_op *op, struct staged_file *file); /* by op's caller */

/* For writes that nobody has announced. It goes by the file's last probe. */
void setuid_review(struct staged_file *file);

/* Whether a write by the operation's caller would clear some bit. */
bool setuid_awaits_write(const struct write_op *op, const struct staged_file *file);
