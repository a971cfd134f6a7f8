/* ipc/watch.h: what a program's inotify watch on a writable mount is really on.
 * The reply to OP_WATCH is the name of a directory in mounts/MOUNT/WATCHES_DIR, which holds:
 *
 *   WATCH_TREE/KEY   stands for the key. The daemon repeats each change of the key on it
 *   WATCH_LOCK       each process that has watches holds a read lock on it
 */
#pragma once

#define WATCHES_DIR "watches"
#define WATCH_TREE "tree"
#define WATCH_LOCK "lock"
