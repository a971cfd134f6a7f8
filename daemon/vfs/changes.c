#include "daemon/vfs/changes.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/store/copies.h"
#include "daemon/vfs/withdrawal.h"

void vfs_watch(struct vfs *vfs, struct vfs_watcher *watcher)
{
    DL_APPEND(vfs->watchers, watcher);
}

void vfs_unwatch(struct vfs *vfs, struct vfs_watcher *watcher)
{
    LIST_TAKE_OUT(vfs->watchers, watcher);
}

struct settlement {
    unsigned waits;
    void (*done)(void *context);
    void *context;
};

static void on_settled(void *context)
{
    struct settlement *settlement = context;
    if (--settlement->waits > 0)
        return;
    settlement->done(settlement->context);
    free(settlement);
}

static void settle_others(struct vfs *vfs, const struct vfs_watcher *origin,
                          void (*done)(void *context), void *context)
{
    struct settlement *settlement = NEW(struct settlement);
    *settlement = (struct settlement){ 1, done, context };
    for (struct vfs_watcher *watcher = vfs->watchers; watcher; watcher = watcher->next)
        if (watcher->settle && watcher != origin) {
            settlement->waits++;
            watcher->settle(watcher, on_settled, settlement);
        }
    on_settled(settlement);
}

void vfs_settle(struct vfs *vfs, void (*done)(void *context), void *context)
{
    settle_others(vfs, NULL, done, context);
}

static void announce(struct vfs *vfs, const struct vfs_change *change, const void *origin)
{
    struct vfs_watcher *watcher, *next;
    DL_FOREACH_SAFE(vfs->watchers, watcher, next)
        if (watcher != origin) {
            vfs->changes++;
            watcher->changed(watcher, change);
        }
}

void vfs_note_change(struct vfs *vfs, const char *key)
{
    announce(vfs, &(struct vfs_change){ VFS_REPLACED, key, .new_key = "" }, NULL);
}

void changes_observe(void *context, const struct write_event *event)
{
    static const enum vfs_change_kind kinds[] = {
        [WRITE_CREATED] = VFS_CREATED, [WRITE_REMOVED] = VFS_REMOVED,
        [WRITE_RENAMED] = VFS_RENAMED, [WRITE_ATTRIBUTES] = VFS_ATTRIBUTES_SET,
        [WRITE_OPENED] = VFS_OPENED,   [WRITE_MODIFIED] = VFS_MODIFIED,
        [WRITE_CLOSED] = VFS_CLOSED,   [WRITE_REVERTED] = VFS_REPLACED,
    };
    struct vfs *vfs = context;
    withdrawal_observe(vfs, event);
    announce(
        vfs,
        &(struct vfs_change){ kinds[event->kind], event->key, event->new_key, event->is_directory },
        event->origin);
}

void changes_mark(struct settling *settling)
{
    settling->changes = settling->vfs->changes;
    settling->withdrawals = settling->vfs->withdrawals;
}

static void end_wait(void *context)
{
    struct settling *settling = context;
    if (--settling->waits == 0)
        settling->done(settling);
}

static void on_wiped(struct waiter *waiter, const struct outcome *outcome UNUSED)
{
    end_wait(CONTAINER_OF(waiter, struct settling, wiping));
}

static void on_removed(struct work *work)
{
    end_wait(CONTAINER_OF(work, struct settling, removal));
}

bool changes_await(struct settling *settling)
{
    struct vfs *vfs = settling->vfs;
    settling->waits = 1;
    if (vfs->policy && settling->withdrawals != vfs->withdrawals) {
        settling->waits += 2;
        settling->wiping.wake = on_wiped;
        settling->removal.done = on_removed;
        volume_wipe(metadata_volume(vfs->open->metadata), &settling->wiping);
        copies_await(vfs_store(vfs), &settling->removal);
    }
    if (settling->changes != vfs->changes) {
        settling->waits++;
        settle_others(vfs, settling->origin, end_wait, settling);
    }
    return --settling->waits > 0;
}
