#include "daemon/vfs/changes.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/closed.h"
#include "daemon/store/copies.h"
#include "daemon/vfs/known.h"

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

static bool is_at_or_below(void *top, const char *key)
{
    return path_below(key, top) != NULL;
}

/* The copies of the closed half go too, since another user may have had the right to one. */
static void withdraw(struct vfs *vfs, const char *key)
{
    struct metadata *metadata = vfs->open->metadata;
    struct error_text why;
    const struct record *record = metadata_find(metadata, key, strlen(key));
    bool was_shared = record && record->kind != ENTRY_ABSENT && !record_is_closed(record);
    bool was_directory = was_shared && record->kind == ENTRY_DIRECTORY;
    if (metadata_reconsider(metadata, key, &why) < 0)
        log_error("%s: what is private below \"%s\" is still in the shared index: %s",
                  vfs->policy->path, key, why.text);
    copies_withdraw(metadata_volume(metadata), is_at_or_below, (char *)key);
    if (vfs->closed->metadata)
        copies_withdraw(metadata_volume(vfs->closed->metadata), is_at_or_below, (char *)key);
    if (was_directory)
        copies_remove_directory(metadata_volume(metadata), key);
    vfs->withdrawals += was_shared;
}

typedef bool child_test(struct vfs *vfs, const char *key, uint8_t type);

/* Goes through the overlay's names in a directory, until the test holds for one. */
static bool any_child(struct vfs *vfs, const char *key, child_test *test)
{
    struct dir_entry *entries;
    size_t count;
    bool holds = false;
    if (writer_list(vfs->writer, key, &entries, &count) < 0)
        return false;
    for (const struct dir_entry *entry = entries; !holds && entry < entries + count; entry++) {
        char *child = xformat("%s%s%.*s", key, *key ? "/" : "", entry->length, entry->name);
        holds = test(vfs, child, entry->type);
        free(child);
    }
    free(entries);
    return holds;
}

static bool has_moved_to_closed(struct vfs *vfs, const char *key, uint8_t type UNUSED)
{
    return writer_closes(vfs->writer, key, strlen(key)) || any_child(vfs, key, has_moved_to_closed);
}

/* A directory that was renamed still has its old name in the source, with all the names in it. */
bool vfs_closes(struct vfs *vfs, const char *key, size_t length, bool is_directory)
{
    struct overlay_entry entry;
    if (!vfs->writer || !vfs->posix.is_shared)
        return false;
    if (writer_closes(vfs->writer, key, length))
        return true;
    char *directory = is_directory ? xstrndup(key, length) : NULL;
    bool closes = directory && writer_lookup(vfs->writer, directory, &entry, NULL) == 0 &&
                  entry.kind == OVERLAY_WHITEOUT && any_child(vfs, directory, has_moved_to_closed);
    free(directory);
    return closes;
}

/* Withdraws the topmost closed name on the way to a key of the source. */
static void withdraw_source(struct vfs *vfs, const char *key)
{
    for (size_t length = 0; key[length];) {
        length = (size_t)(strchrnul(key + length + 1, '/') - key);
        const struct record *record = metadata_find(vfs->open->metadata, key, length);
        if (!record || record_is_closed(record))
            return;
        if (vfs_closes(vfs, key, length, record->kind == ENTRY_DIRECTORY)) {
            withdraw(vfs, PATH_OF("%.*s", (int)length, key));
            return;
        }
    }
}

/* What was renamed has its bytes under its old key until the source has moved them. */
static bool withdraw_sources(struct vfs *vfs, const char *key, uint8_t type)
{
    struct overlay_entry entry;
    const char *source;
    if (type == DT_DIR)
        any_child(vfs, key, withdraw_sources);
    else if (writer_lookup(vfs->writer, key, &entry, &source) == 0 &&
             entry.kind == OVERLAY_REDIRECT)
        withdraw_source(vfs, source);
    return false;
}

static void withdraw_if_closed(struct vfs *vfs, const struct write_event *event)
{
    const char *key = event->kind == WRITE_RENAMED ? event->new_key : event->key;
    if (!vfs->policy || !vfs->posix.is_shared || !metadata_index(vfs->open->metadata)->header ||
        !known_is_closed(vfs, key))
        return;
    withdraw(vfs, key);
    withdraw_sources(vfs, key, event->is_directory ? DT_DIR : DT_REG);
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
    if (event->kind == WRITE_ATTRIBUTES || event->kind == WRITE_RENAMED)
        withdraw_if_closed(vfs, event);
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
