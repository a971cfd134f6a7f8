/* daemon/vfs/changes.h: what follows a change. The watchers hear of it, and what it has closed is
 * withdrawn from the files that the mount's users share. */
#pragma once

#include "daemon/vfs/admission.h"

/* The mount's observer; see writer_observe. */
void changes_observe(void *vfs, const struct write_event *event);

/* Waits for the effects of the changes that were made since changes_mark. */
struct settling {
    struct vfs *vfs;
    const struct vfs_watcher *origin;
    void (*done)(struct settling *settling);

    uint64_t changes, withdrawals; /* private */
    unsigned waits;
    struct waiter wiping;
    struct work removal;
};

void changes_mark(struct settling *settling);
bool changes_await(struct settling *settling); /* false, with no `done`, if there are none */
