/* preload/read/attributes.h: what stat says about the names and open files of a mount. */
#pragma once

#include "preload/fd/file.h"
#include "preload/read/metadata.h"

int attributes_stat(const struct name *name, const struct found *found, struct stat *st);
int attributes_fstat(struct file *file, int fd, struct stat *st);

/* What a lookup would find if the file's name still led to it. */
void attributes_of_open_file(const struct file *file, struct found *found);

/* Gives a file that came from another process the stored mode and owner, which do not travel. */
void attributes_restore(struct file *file);

/* If `fd` is of a staged file, turns the kernel's `st` into what the mount shows, and says so. */
bool attributes_fix_staged(int fd, struct stat *st);
