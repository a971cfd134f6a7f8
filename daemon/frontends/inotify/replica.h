/* daemon/frontends/inotify/replica.h: a tree of empty files that stands for the parts of a mount
 * that one user watches (ipc/watch.h). It is in the run directory, so no call here waits for a
 * disk.
 *
 * It has the keys that are watched, the directories above them, and the names in each watched
 * directory. It gets no other name, since the user may have no right to see that. */
#pragma once

#include "daemon/vfs/vfs.h"

struct replica {
    int fd;
    size_t names; /* how many this daemon has added, less those that it has removed */
    char name[NAME_MAX + 1];
};

int replica_open(struct replica *replica, const char *parent, const char *name); /* or makes it */
void replica_close(struct replica *replica);
bool replica_is_in_use(const struct replica *replica);

/* Makes the key, and all above it, fit to be watched. Errors: -ENOSPC. */
int replica_prepare(struct replica *replica, const char *key, bool is_directory);

/* Adds a name to a directory that is about to be marked as watched. */
void replica_add(struct replica *replica, const char *key, bool is_directory);
void replica_mark_watched(struct replica *replica, const char *key);
bool replica_is_watched(const struct replica *replica, const char *key);

/* Makes the calls that raise the events of this change. */
void replica_repeat(struct replica *replica, const struct vfs_change *change);
