/* daemon/metadata/put.c: writes what the source has said of one name into its record. */
#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "daemon/metadata/index_writer.h"

enum { FLAGS_OF_ATTRIBUTES = RECORD_HAS_ANY | RECORD_IS_SETTLED };

static uint8_t kind_of(const struct ufs_attr *attr)
{
    return attr ? (uint8_t)(attr->kind ?: ENTRY_FILE) : ENTRY_ABSENT;
}

static bool has_bytes(const struct record *record)
{
    return record->kind == ENTRY_FILE || record->kind == ENTRY_LINK;
}

static bool gives_attributes(const struct ufs_attr *attr)
{
    return attr->kind != ENTRY_DIRECTORY || attr->is_described || attr->mode & ATTR_HAS_ANY;
}

static uint8_t flags_of(const struct ufs_attr *attr)
{
    return (uint8_t)((attr->mode & ATTR_HAS_ANY) >> RECORD_HAS_SHIFT |
                     (attr->is_settled ? RECORD_IS_SETTLED : 0));
}

static uint32_t stored_time_of(const struct ufs_attr *attr)
{
    int64_t seconds = attr->mode & ATTR_HAS_TIMES ? attr_seconds(attr->mtime_ns) : 0;
    return (uint32_t)MIN(MAX(seconds, 0), UINT32_MAX);
}

static bool has_attributes(const struct record *record, const struct ufs_attr *attr)
{
    if ((record->flags ^ flags_of(attr)) & RECORD_HAS_ANY)
        return false;
    struct attr own = record_attr(record);
    bool has_times = record->kind == ENTRY_DIRECTORY
                         ? record->stored_time == stored_time_of(attr)
                         : own.mtime_ns == attr->mtime_ns && own.atime_ns == attr->atime_ns;
    return (!(attr->mode & ATTR_HAS_MODE) || !((own.mode ^ attr->mode) & ATTR_PERMISSIONS)) &&
           (!(attr->mode & ATTR_HAS_OWNER) || (own.uid == attr->uid && own.gid == attr->gid)) &&
           (!(attr->mode & ATTR_HAS_TIMES) || has_times);
}

/* The flags change last, so that a reader who sees them also sees the values. */
static void set_attributes(struct record *record, const struct ufs_attr *attr)
{
    bool has_times = attr->mode & ATTR_HAS_TIMES;
    if (record->kind == ENTRY_DIRECTORY) {
        record->directory_mode = attr->mode & ATTR_PERMISSIONS;
        record->directory_owner = (uint64_t)attr->uid << 32 | attr->gid;
        if (has_times && record->stored_time != stored_time_of(attr))
            record->modified = stored_time_of(attr);
        record->stored_time = stored_time_of(attr);
    } else {
        record->mode = (uint16_t)attr->mode;
        record->uid = attr->uid;
        record->gid = attr->gid;
        record->mtime = attr_seconds(has_times ? attr->uploaded_ns : attr->mtime_ns);
        if (has_times)
            memcpy(record->text + record->name_length + record->tag_length,
                   &(struct record_times){ attr->mtime_ns, attr->atime_ns },
                   sizeof(struct record_times));
    }
    record->flags = (record->flags & ~FLAGS_OF_ATTRIBUTES) | flags_of(attr);
}

static bool is_closed(const struct index_writer *index, const char *key, size_t length,
                      const struct attr *attr)
{
    return index->rules.is_closed && (attr->kind == ENTRY_FILE || attr->kind == ENTRY_DIRECTORY) &&
           index->rules.is_closed(index->rules.closed_context, key, length, attr);
}

static void tell_of_change(const struct index_writer *index, const char *key, size_t length)
{
    if (index->rules.changed)
        index->rules.changed(index->rules.changed_context, PATH_OF("%.*s", (int)length, key));
}

/* Appends a record with this head, and with the first `length` bytes of its text. */
static struct record *append(struct index_writer *index, const struct record *head,
                             const char *text, size_t length)
{
    struct record *record = index_writer_append(index, record_size(head));
    memcpy(record, head, sizeof *head);
    memcpy(record->text, text, length);
    return record;
}

/* The listing changes first, so that the name is never missing from both it and the table. */
static void publish(struct index_writer *index, struct record *record, struct record *old,
                    uint64_t hash)
{
    index_ref ref = index_ref_of(&index->ix, record);
    bool is_there = record->kind != ENTRY_ABSENT;
    index->file_count += record->kind == ENTRY_FILE;
    index->file_bytes += record->kind == ENTRY_FILE ? record->size : 0;
    index->unlisted_directories += record_is_listable(record);
    /* An absence is garbage from the start, since only a rebuild bounds their number. */
    index->garbage += is_there ? 0 : record_size(record);

    _Atomic index_ref *listed = is_there ? index_writer_listed_as(&index->ix, record) : NULL;
    if (listed)
        atomic_store_explicit(listed, ref, memory_order_release);
    if (old)
        index_writer_retire(index, old);
    index_writer_insert_slot(index, hash, ref);
    for (struct watch *watch = index->watches; is_there && watch; watch = watch->next)
        if (watch->directory == record->parent)
            APPEND(watch->added, watch->count) = ref;
}

/* A directory that closes gets a new record, since all that is below the old one dies with it. */
static struct record *reconsider(struct index_writer *index, struct record *record, const char *key,
                                 size_t length)
{
    if (!index->rules.is_closed && !record_is_closed(record))
        return record;
    struct attr attr = record_attr(record);
    bool closes = is_closed(index, key, length, &attr);
    if (closes == record_is_closed(record))
        return record;
    index->rules.has_withdrawn |= closes;
    if (closes && record->kind == ENTRY_DIRECTORY) {
        struct record *next = append(index, record, record->text, record->name_length);
        next->body = 0;
        next->flags |= RECORD_CLOSED;
        publish(index, next, record, index_hash(key, length));
        return next;
    }
    record->flags ^= RECORD_CLOSED;
    index->unlisted_directories += record->kind == ENTRY_DIRECTORY;
    if (closes)
        volume_drop_file(index->volume, record);
    return record;
}

void index_writer_reconsider(struct index_writer *index, struct record *record, const char *key)
{
    reconsider(index, record, key, strlen(key));
}

/* In a mount over its own source, the mode is no stored attribute, and is part of the version. */
static bool matches(const struct record *record, const struct ufs_attr *attr)
{
    if (record->kind != kind_of(attr) || !has_bytes(record))
        return record->kind == kind_of(attr);
    bool stores_any = record->flags & RECORD_HAS_ANY || attr->mode & ATTR_HAS_ANY;
    return record->version == version_of(attr) && (stores_any || record->mode == attr->mode) &&
           (record->has_room_for_times || !(attr->mode & ATTR_HAS_TIMES));
}

/* Two replies may differ by a second about one upload, so the time that shows is not updated. */
static struct record *renew(struct index_writer *index, struct record *record, const char *key,
                            size_t length, const struct ufs_attr *attr)
{
    if (!attr)
        return record;
    bool differs = gives_attributes(attr) && !has_attributes(record, attr);
    if (differs || (has_bytes(record) && attr->mode & ATTR_HAS_TIMES))
        set_attributes(record, attr);
    else if (attr->is_settled && has_bytes(record))
        record->flags |= RECORD_IS_SETTLED;
    if (differs)
        tell_of_change(index, key, length);
    return reconsider(index, record, key, length);
}

static struct record *new_record(struct index_writer *index, const char *key, size_t length,
                                 const struct ufs_attr *attr)
{
    size_t above = path_parent_length(key, length), start = above ? above + 1 : 0;
    struct record head = { .kind = kind_of(attr), .name_length = (uint8_t)(length - start) };
    if (attr && has_bytes(&head)) {
        head.size = attr->size;
        head.version = version_of(attr);
        head.tag_length = (uint8_t)strlen(attr->tag);
        head.has_room_for_times = index->rules.keeps_attributes || attr->mode & ATTR_HAS_TIMES;
    }
    struct record *record = append(index, &head, key + start, head.name_length);
    if (!attr)
        return record;
    memcpy(record->text + head.name_length, attr->tag, head.tag_length);
    set_attributes(record, attr);
    struct attr shown = record_attr(record);
    if (is_closed(index, key, length, &shown))
        record->flags |= RECORD_CLOSED;
    return record;
}

struct record *index_writer_put(struct index_writer *index, struct record *parent, const char *key,
                                size_t length, const struct ufs_attr *attr, uint32_t checked,
                                uint8_t flags)
{
    uint64_t hash = index_hash(key, length);
    struct record *old = index_find(&index->ix, key, length, hash), *record;
    if (old && matches(old, attr)) {
        record = renew(index, old, key, length, attr);
        /* This does not keep the later of the two times, since the clock may have been set back. */
        atomic_store_explicit(&record->checked, checked, memory_order_release);
        record->flags &= flags | ~RECORD_UNLISTED;
    } else {
        record = new_record(index, key, length, attr);
        record->parent = index_ref_of(&index->ix, parent);
        record->checked = checked;
        record->flags |= flags;
        index->rules.has_withdrawn |=
            old && old->kind == record->kind && !record_is_closed(old) && record_is_closed(record);
        publish(index, record, old, hash);
        if (old || (attr && parent->body))
            tell_of_change(index, key, length);
    }
    if (attr && has_bytes(record))
        index_writer_note_time(parent, attr_seconds(attr->mtime_ns), 0);
    else if (attr && attr_seconds(attr->mtime_ns))
        index_writer_note_time(record, attr_seconds(attr->mtime_ns), checked);
    return record;
}

void index_writer_set_target(struct index_writer *index, struct record *link, const char *key,
                             const char *target)
{
    struct record head = *link;
    head.link_length = link->size & LINK_TARGET_MAX;
    struct record *record = append(index, &head, link->text, record_target_offset(link));
    memcpy(record->text + record_target_offset(record), target, record->link_length);
    publish(index, record, link, index_hash(key, strlen(key)));
}
