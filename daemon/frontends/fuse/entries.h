/* daemon/frontends/fuse/entries.h: what the kernel is told of a name or an inode, and for how long
 * it may keep that. Loop thread only. */
#pragma once

#include "daemon/frontends/fuse/call.h"

/* Whether what the VFS has found is the inode's file. A writable mount drops the kernel's pages at
 * an open, so there an inode that nobody has open is made to stand for what was found. */
bool inode_takes(const struct kernel_mount *km, struct inode *inode, const struct stat *st,
                 const struct vfs_facts *facts);

/* Finds or makes the inode of a name, and counts a lookup. NULL if the table is full. */
struct inode *entry_make(struct kernel_mount *km, struct inode *parent, const char *name,
                         const struct stat *st, const struct vfs_facts *facts,
                         struct fuse_entry_param *entry);

/* Each replies with the result of a lookup, and ends the call. The first is for the call's name,
 * and the second for its inode. */
call_step reply_with_entry, reply_with_attributes;

/* Replies with what the kernel was last told, for a file that is no longer to be found. */
void reply_with_last_attributes(struct call *call);
