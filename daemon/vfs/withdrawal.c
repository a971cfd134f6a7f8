#include "daemon/vfs/withdrawal.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/store/copies.h"
#include "daemon/vfs/known.h"

enum { RENAMES_MAX = 4096 };

/* A rename of something that the shared index has under its old key. */
struct recent_rename {
    char *old_key, *key;
    uint64_t made_at;
    struct recent_rename *prev, *next;
};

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
    const char *vacated = vfs->vacated_key;
    if ((vacated && compare_names(vacated, strlen(vacated), key, length) == 0) ||
        writer_closes(vfs->writer, key, length))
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

static void forget_rename(struct vfs *vfs, struct recent_rename *rename)
{
    LIST_TAKE_OUT(vfs->renames, rename);
    vfs->rename_count--;
    free(rename->old_key);
    free(rename->key);
    free(rename);
}

void withdrawal_forget_renames(struct vfs *vfs, uint64_t cutoff)
{
    while (vfs->renames && vfs->renames->made_at < cutoff)
        forget_rename(vfs, vfs->renames);
}

static char *join(const char *top, const char *rest)
{
    return xformat("%s%s%s", top, *rest ? "/" : "", rest);
}

static void add_rename(struct vfs *vfs, char *old_key, char *key)
{
    struct recent_rename *rename = NEW(struct recent_rename);
    *rename = (struct recent_rename){ old_key, key, .made_at = clock_ms() };
    DL_APPEND(vfs->renames, rename);
    vfs->rename_count++;
}

static void note_rename(struct vfs *vfs, const char *from, const char *to)
{
    const char *rest;
    struct recent_rename *rename = vfs->renames;
    for (size_t left = vfs->rename_count; left > 0; left--, rename = rename->next) {
        if ((rest = path_below(rename->key, from))) {
            char *key = join(to, rest);
            free(rename->key);
            rename->key = key;
        } else if ((rest = path_below(from, rename->key))) {
            add_rename(vfs, join(rename->old_key, rest), xstrdup(to));
        }
    }
    const struct record *record = metadata_find(vfs->open->metadata, from, strlen(from));
    if (record && record->kind != ENTRY_ABSENT)
        add_rename(vfs, xstrdup(from), xstrdup(to));
    while (vfs->rename_count > RENAMES_MAX)
        forget_rename(vfs, vfs->renames);
}

/* Once the source has moved an object, the overlay no longer knows its old key. The index keeps
 * that, with its bytes, until the writer retires the name. */
static void withdraw_old_keys(struct vfs *vfs, const char *key)
{
    for (const struct recent_rename *rename = vfs->renames; rename; rename = rename->next) {
        const char *rest = path_below(rename->key, key) ? "" : path_below(key, rename->key);
        if (!rest)
            continue;
        char *old_key = join(rename->old_key, rest);
        vfs->vacated_key = old_key;
        metadata_note_withdrawal(vfs->open->metadata); /* a record that is gone leaves its text */
        withdraw(vfs, old_key);
        vfs->vacated_key = NULL;
        vfs->withdrawals++;
        free(old_key);
    }
}

void withdrawal_observe(struct vfs *vfs, const struct write_event *event)
{
    bool is_rename = event->kind == WRITE_RENAMED;
    const char *key = is_rename ? event->new_key : event->key;
    if ((!is_rename && event->kind != WRITE_ATTRIBUTES) || !vfs->policy || !vfs->posix.is_shared ||
        !metadata_index(vfs->open->metadata)->header)
        return;
    if (is_rename)
        note_rename(vfs, event->key, key);
    if (!known_is_closed(vfs, key))
        return;
    withdraw(vfs, key);
    withdraw_sources(vfs, key, event->is_directory ? DT_DIR : DT_REG);
    withdraw_old_keys(vfs, key);
}
