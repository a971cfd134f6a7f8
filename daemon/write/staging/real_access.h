/* daemon/write/staging/real_access.h: the permissions of the real files and directories, by which
 * the kernel holds programs to the modes that show, with the library or without.
 *
 * On a mount that has one user, they are those of its `access`. On a shared one, an ACL gives the
 * shown owner, group and others their rights to read and to search. An ACL cannot also require the
 * mount's right to write, so it lets only those write who are sure to have that. Anybody else who
 * opens a file for writing gets a *grant* while it is open: an entry in its ACL, and a hard link
 * that only that user can reach.
 *
 * The daemon stays the owner of each, since leases need that. Every function blocks. */
#pragma once

#include "daemon/write/staging/staged_file.h"
#include "daemon/write/staging/staging_dir.h"

int real_access_of_file(const struct staged_file *file, int fd); /* with its owners' grants */
int real_access_of_directory(const struct staging_dir *dir, int fd, const struct attr *shown);

void real_access_revoke(const struct staging_dir *dir, uint64_t file, uint64_t grantee);
void real_access_sweep(const struct writer *writer); /* removes the links that no owner needs */
