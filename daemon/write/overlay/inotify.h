/* daemon/write/overlay/inotify.h: finds what programs do to the upper tree with system calls of
 * their own, through the link at the mount's path.
 *
 * A batch compares each event with the nodes. Nearly all are the daemon's own, and agree. Others
 * become *findings*, which the next turn acts on. The kernel queues an event before its call
 * returns, so operations keep the true order if they wait while inotify_is_behind. */
#pragma once

#include "daemon/write/overlay/node.h"

enum finding_kind {
    FINDING_RENAMED,    /* `key` is now `other_key` */
    FINDING_FILE_MOVED, /* the staged file `file.id` is at `key` */
    FINDING_NEW_DIRECTORY,
    FINDING_NEW_FILE,  /* it has been linked among the staged files as `file.id` */
    FINDING_REWRITTEN, /* a staged file that has no owner was opened for writing */
    FINDING_DELETED,   /* a staged file's name is gone */
};

struct finding {
    enum finding_kind kind;
    char *key, *other_key;
    struct file_state file; /* its id, and the attributes of a new file or directory */
    ino_t inode;
    int error; /* why a new file cannot be taken */
    struct finding *prev, *next;
};

struct inotify *inotify_open(struct writer *writer);
void inotify_start(struct inotify *inotify); /* events wake the writer from then on */
void inotify_stop(struct inotify *inotify);  /* they are ignored from then on; also between turns */
bool inotify_is_stopped(const struct inotify *inotify);
void inotify_close(struct inotify *inotify);

/* The first may be called between turns, and makes the second look for new events. */
void inotify_expect_events(struct inotify *inotify);
void inotify_begin_turn(struct inotify *inotify);

/* Has a batch compare all that is below a directory. With the root it also puts back what is
 * missing, once the findings of that scan have been acted on. */
void inotify_request_scan(struct inotify *inotify, const char *key);

bool inotify_is_behind(const struct inotify *inotify); /* it has findings, or needs a batch */
bool inotify_has_findings(const struct inotify *inotify);
struct finding *inotify_take_finding(struct inotify *inotify); /* the oldest; or NULL */
void finding_free(struct finding *finding);

/* Events do not wake the writer while a batch runs, since that reads them itself. */
void inotify_pause(struct inotify *inotify, bool pauses);

/* The rest is for a batch, though a turn may forget a watch. */

void inotify_read(struct inotify *inotify);
void inotify_examine(struct inotify *inotify); /* it may leave names for upper_update to restore */

void directory_watch_start(struct overlay_node *directory, int fd);
void directory_watch_forget(struct overlay_node *directory);
void directory_watch_stop(struct overlay_node *directory); /* the kernel forgets it too */

/* Whether an event that has yet to be examined says that the node's name was renamed. For a batch.
 */
bool inotify_has_move_from(struct inotify *inotify, const struct overlay_node *node);
