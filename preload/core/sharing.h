/* preload/core/sharing.h: keeps descriptors working when they pass to another process. */
#pragma once

#include "preload/core/file.h"

/* Swap placeholders for carriers. Neither fetches anything. */
void sharing_prepare(struct file *file);
void sharing_prepare_all(void);

/* Swaps the file's descriptors for those of a real copy, which fetches all of it. For users that
 * the library cannot follow. `fd` is one of them. */
int sharing_make_real(struct file *file, int fd);

void sharing_adopt(int fd); /* a descriptor that has come from elsewhere */
void sharing_adopt_inherited(void);

/* Whether a descriptor of a file on a mount would survive exec. */
bool sharing_any_inheritable(void);

void sharing_before_fork(void);
void sharing_after_fork(void);
void sharing_in_child(void);

/* Visits each open descriptor of this process, until the visitor returns true. */
bool each_descriptor(bool (*visit)(int fd, void *context), void *context);
