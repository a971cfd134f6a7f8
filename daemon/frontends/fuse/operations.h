/* daemon/frontends/fuse/operations.h: the requests that the kernel sends, by the file that serves
 * them. Each has the arguments that libfuse gives it, and replies sooner or later. Loop thread
 * only. */
#pragma once

#include "daemon/frontends/fuse/handles.h"

#define OPERATION(name) __typeof__(*((struct fuse_lowlevel_ops *)0)->name) serve_##name

/* names.c */
OPERATION(lookup);
OPERATION(forget);
OPERATION(readlink);
OPERATION(mknod);
OPERATION(mkdir);
OPERATION(symlink);
OPERATION(unlink);
OPERATION(rmdir);
OPERATION(rename);
OPERATION(link);

/* attributes.c */
OPERATION(getattr);
OPERATION(setattr);
OPERATION(listxattr);
OPERATION(statfs);

/* directories.c */
OPERATION(opendir);
OPERATION(readdir);
OPERATION(readdirplus);
OPERATION(fsyncdir);
OPERATION(releasedir);

/* opening.c */
OPERATION(open);
OPERATION(create);

/* The kernel empties the pages of an inode that it truncates, and its readers are to keep their
 * version. If there are any, this displaces the inode and fails the call, so that the kernel tries
 * again with a new one. */
bool call_spares_readers(struct call *call);

/* data.c */
OPERATION(read);
OPERATION(write);
OPERATION(fallocate);
OPERATION(fsync);

/* closing.c */
OPERATION(flush);
OPERATION(release);
void closing_note_open(struct call *call, bool is_new);
void closing_note_write(struct call *call);
void closing_tick(struct kernel_mount *km); /* a few times a second, and when it starts to close */

/* locks.c */
OPERATION(getlk);
OPERATION(setlk);
OPERATION(flock);
void locks_open(struct kernel_mount *km);  /* takes over those that an earlier daemon held */
void locks_retry(struct kernel_mount *km); /* also when it starts to close */
void locks_close(struct kernel_mount *km);
void locks_drop_records(struct kernel_mount *km, struct inode *inode, uint64_t owner);
void locks_drop_all(struct kernel_mount *km, struct handle *handle);
