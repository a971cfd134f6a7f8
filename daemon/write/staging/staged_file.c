#include "daemon/write/staging/staged_file.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "daemon/store/staging.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/records.h"
#include "daemon/write/staging/staging_dir.h"
#include "daemon/write/staging/table.h"

enum { OWNERS_MAX = 65536 };

static struct staged_file *file_of(struct file_entry *entry)
{
    return entry ? &entry->file : NULL;
}

struct staged_file *staged_find(const struct writer *writer, uint64_t id)
{
    struct file_entry *entry;
    HASH_FIND(hh, writer->staging->all, &id, sizeof id, entry);
    return file_of(entry);
}

struct staged_file *staged_add(struct writer *writer, const struct file_state *state)
{
    struct file_entry *entry = NEW(struct file_entry);
    entry->file = (struct staged_file){ *state, .writer = writer,
                                        .probe = { .has_writers = true, .has_users = true } };
    HASH_ADD(hh, writer->staging->all, file.saved.id, sizeof state->id, entry);
    staged_mark_unsaved(&entry->file);
    return &entry->file;
}

struct staged_file *staged_next(const struct writer *writer, const struct staged_file *file)
{
    return file_of(file ? entry_of(file)->hh.next : writer->staging->all);
}

struct staged_file *staged_next_open(const struct writer *writer, const struct staged_file *file)
{
    return file_of(file ? entry_of(file)->next_open : writer->staging->open);
}

struct staged_file *staged_hold(struct staged_file *file)
{
    entry_of(file)->references++;
    return file;
}

void staged_release(struct staged_file *file)
{
    if (file && --entry_of(file)->references == 0)
        staged_mark_unsaved(file);
}

bool staged_is_held(const struct staged_file *file)
{
    return entry_of(file)->references > 0;
}

struct path_text staged_path(const struct staged_file *file)
{
    return format_path("%s/data/%016" PRIx64, file->writer->dir->path, file->saved.id);
}

bool staged_is_changed(const struct staged_file *file)
{
    const struct file_state *saved = &file->saved;
    return saved->flags & FILE_CHANGED || stamps_differ(file->stamp, saved->published) ||
           (saved->flags & FILE_MAPPED && !file->writer->dir->stamps_mappings);
}

struct write_rules staged_rules(const struct staged_file *file)
{
    const struct writer_config *config = &file->writer->config;
    struct write_rules rules = { .quota = file->quota };
    const char *key = staged_rules_key(file);
    if (key && !file->writer->is_stopping) /* a mount that has stopped has no policy */
        config->rules_of(config->context, key, &rules);
    return rules;
}

static void charge(struct file_entry *entry, uint64_t space, uint64_t dirty, struct quota *quota)
{
    struct writer *writer = entry->file.writer;
    staging_charge(writer->config.store, (int64_t)(space - entry->charged_space));
    if (entry->file.quota)
        staging_charge_quota(entry->file.quota, -(int64_t)entry->charged_dirty);
    if (quota)
        staging_charge_quota(quota, (int64_t)dirty);
    writer->figures.dirty_bytes += dirty - entry->charged_dirty;
    entry->charged_space = space;
    entry->charged_dirty = dirty;
    entry->file.quota = quota;
}

void staged_charge(struct staged_file *file)
{
    bool is_dirty = file->uploads || (staged_rules_key(file) &&
                                      (!writer_publishes(file->writer) || staged_is_changed(file)));
    uint64_t on_node = file->stamp.size - MIN(file->stamp.size, staged_freed_bytes(file));
    charge(entry_of(file), file->space, is_dirty ? on_node : 0, staged_rules(file).quota);
}

static void list_as_open(struct staging *staging, struct file_entry *entry, bool is_open)
{
    if (is_open && !entry->is_listed_open)
        DL_APPEND2(staging->open, entry, prev_open, next_open);
    else if (!is_open && entry->is_listed_open)
        DL_DELETE2(staging->open, entry, prev_open, next_open);
    entry->is_listed_open = is_open;
}

static void free_entry(struct staging *staging, struct file_entry *entry)
{
    charge(entry, 0, 0, NULL);
    list_as_open(staging, entry, false);
    if (entry->has_request)
        DL_DELETE2(staging->requests, entry, prev_request, next_request);
    TABLE_REMOVE(staging->all, entry);
    free(entry->file.interim_key);
    free(entry->file.target);
    free(entry->file.future_key);
    free(entry->file.owners);
    free(entry);
}

void staged_mark_unsaved(struct staged_file *file)
{
    struct file_entry *entry = entry_of(file);
    if (!entry->is_unsaved)
        LL_PREPEND2(file->writer->staging->unsaved, entry, next_unsaved);
    entry->is_unsaved = true;
}

void staging_update_open_list(struct writer *writer)
{
    for (struct file_entry *entry = writer->staging->unsaved; entry; entry = entry->next_unsaved)
        list_as_open(writer->staging, entry, staged_is_open(&entry->file));
}

bool staging_has_unsaved(const struct writer *writer)
{
    return writer->staging->unsaved != NULL;
}

void staging_save(struct writer *writer)
{
    struct staging *staging = writer->staging;
    for (struct file_entry *entry; (entry = staging->unsaved);) {
        struct staged_file *file = &entry->file;
        bool is_needed = staged_is_open(file) || entry->references;
        staging->unsaved = entry->next_unsaved;
        entry->is_unsaved = false;
        record_file(journal_frame(writer->journal), file, is_needed);
        if (is_needed) {
            list_as_open(staging, entry, staged_is_open(file));
            staged_charge(file);
        } else {
            journal_defer_unlink(writer->journal, file->saved.id);
            free_entry(staging, entry);
        }
    }
}

struct staging *staging_new(void)
{
    return NEW(struct staging);
}

void staging_free(struct staging *staging)
{
    while (staging->all)
        free_entry(staging, staging->all);
    free(staging->opens);
    free(staging->closes);
    free(staging->revocations);
    free(staging);
}

struct owner *owner_find(const struct staged_file *file, uint64_t handle)
{
    for (size_t i = 0; i < file->owner_count; i++)
        if (file->owners[i].handle == handle)
            return &file->owners[i];
    return NULL;
}

bool staged_is_granted_to(const struct staged_file *file, uint64_t grantee)
{
    for (size_t i = 0; i < file->owner_count; i++)
        if (file->owners[i].grantee == grantee)
            return true;
    return false;
}

void owner_add(struct staged_file *file, struct owner owner)
{
    if (!owner_find(file, owner.handle) && file->owner_count < OWNERS_MAX)
        APPEND(file->owners, file->owner_count) = owner;
    staged_mark_unsaved(file);
}

void owner_remove(struct staged_file *file, uint64_t handle)
{
    struct owner *owner = owner_find(file, handle);
    uint64_t grantee = owner ? owner->grantee : 0;
    if (owner)
        *owner = file->owners[--file->owner_count];
    if (grantee)
        staged_revoke(file, grantee);
    staged_mark_unsaved(file);
}
