#include "daemon/write/overlay/view.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/staging/file_io.h"

static struct overlay_entry entry_of(const struct overlay_node *node)
{
    if (node->saved.kind <= NODE_WHITEOUT)
        return (struct overlay_entry){ .kind = node->saved.kind == NODE_WHITEOUT
                                                   ? OVERLAY_WHITEOUT
                                                   : OVERLAY_NOTHING };
    struct overlay_entry entry = { .attr = overlay_attributes(node), .key_hash = inode_of(node) };
    const struct staged_file *file = node->file;
    bool is_active = node_is_active(node);
    if (file) {
        entry.kind = file->target ? OVERLAY_LINK : OVERLAY_STAGED;
        entry.inode = staged_is_being_created(file) ? 0 : file->inode;
        entry.blocks = file->space / 512;
        entry.attr.version = file->saved.id;
        entry.attr.size = file->target ? strlen(file->target) : file->stamp.size;
    } else if (node->target) {
        struct ufs_attr base = overlay_base_attr(node->target);
        entry.kind = is_active ? OVERLAY_REDIRECT : OVERLAY_METACOPY;
        entry.attr.version = version_of(&base);
        entry.attr.size = base.size;
    } else {
        entry.kind = is_active ? OVERLAY_DIRECTORY : OVERLAY_METACOPY;
    }
    return entry;
}

/* Adds the index's answer to an entry, if it needs that. */
static int merge_with_index(const struct writer *writer, const char *key,
                            struct overlay_entry *entry)
{
    struct answer answer = overlay_needs_index(entry) ? lower_answer(writer, key)
                                                      : (struct answer){ .error = -ENOENT };
    struct attr indexed = answer.error == 0 ? record_attr(answer.record) : (struct attr){ 0 };
    int err = overlay_merge(entry, answer.error, &indexed);
    if (err == 0 && writer_stores_attributes(writer))
        overlay_prefer_stored(entry, &indexed);
    return err;
}

/* A name that the index lists needs an entry only to give it another inode number. */
static bool needs_dir_entry(const struct overlay_node *node, struct overlay_entry *entry)
{
    return !overlay_needs_index(entry) ||
           (node->saved.key_hash && merge_with_index(node->writer, node->key, entry) == 0 &&
            entry->kind == OVERLAY_METACOPY);
}

struct overlay_entry view_entry(const struct writer *writer, const char *key)
{
    size_t length = strlen(key);
    const struct overlay_node *node = overlay_find_node(writer, key, length);
    struct overlay_entry entry = node ? entry_of(node) : (struct overlay_entry){ 0 };
    while ((length = path_parent_length(key, length))) {
        node = overlay_find_node(writer, key, length);
        if (node_is_active(node) && node->saved.kind != NODE_DIRECTORY)
            entry = (struct overlay_entry){ .kind = node->saved.kind == NODE_WHITEOUT
                                                        ? OVERLAY_WHITEOUT
                                                        : OVERLAY_BELOW_FILE };
    }
    return entry;
}

struct dir_entry *view_list(const struct writer *writer, const char *key, size_t *count)
{
    const struct overlay_node *directory = overlay_find_node(writer, key, strlen(key));
    size_t children = 0, text_size = 1;
    if (directory)
        EACH_CHILD(directory, child) {
            children++;
            text_size += strlen(child->name);
        }
    struct dir_entry *entries = xmalloc(children * sizeof *entries + text_size);
    char *text = (char *)(entries + children);
    *count = 0;
    for (const struct overlay_node *child = children ? directory->children : NULL; child;
         child = child->next_sibling) {
        struct overlay_entry entry = entry_of(child);
        if (!needs_dir_entry(child, &entry))
            continue;
        size_t length = strlen(child->name);
        entries[(*count)++] = (struct dir_entry){
            memcpy(text, child->name, length),
            posix_inode(writer->config.mount_id, inode_of(child)), (uint8_t)length,
            entry.kind == OVERLAY_WHITEOUT ? DT_UNKNOWN
                                           : (uint8_t)IFTODT(posix_type(entry.attr.kind))
        };
        text += length;
    }
    dir_entries_sort(entries, *count);
    return entries;
}

static enum found found_of_kind(uint32_t entry_kind)
{
    return entry_kind == ENTRY_DIRECTORY ? FOUND_DIRECTORY : FOUND_FILE;
}

static enum found find(const struct writer *writer, const char *key, struct overlay_entry entry)
{
    int err = merge_with_index(writer, key, &entry);
    return err == -EAGAIN ? FOUND_UNKNOWN
           : err < 0      ? FOUND_NOTHING
                          : found_of_kind(entry.attr.kind);
}

bool view_needs_index(const struct writer *writer, const char *key)
{
    struct overlay_entry entry = view_entry(writer, key);
    return overlay_needs_index(&entry);
}

enum found view_find_in_index(const struct writer *writer, const char *key)
{
    return find(writer, key, (struct overlay_entry){ 0 });
}

enum found view_find(const struct writer *writer, const char *key)
{
    return find(writer, key, view_entry(writer, key));
}

int view_stat(const struct writer *writer, const char *key, struct stat *st)
{
    struct overlay_entry entry = view_entry(writer, key);
    int err = merge_with_index(writer, key, &entry);
    if (err == 0)
        posix_stat_entry(&writer->posix, index_hash(key, strlen(key)), &entry, st);
    return err;
}

/* The index that has a directory's listing. */
static const struct index *index_of(const struct writer *writer, const char *key)
{
    return metadata_index(fetcher_metadata(lower_of_contents(writer, key)));
}

static const struct listing *listing_of(const struct writer *writer, const char *key)
{
    const struct metadata *metadata = fetcher_metadata(lower_of_contents(writer, key));
    return index_listing(metadata_index(metadata), metadata_find(metadata, key, strlen(key)));
}

static bool is_shown(const struct overlay_node *node)
{
    return node_is_active(node) && node->saved.kind != NODE_WHITEOUT;
}

/* Sets `child` to its key, unless it is gone or the overlay has that name. */
static bool shows_through(const struct writer *writer, const char *key, const struct record *record,
                          struct path_text *child)
{
    if (record_is_dead(record) || record->kind == ENTRY_ABSENT)
        return false;
    struct text text = TEXT_ON(child->text);
    text_add(&text, key);
    key_add_name(&text, record);
    return !node_is_active(overlay_find_node(writer, child->text, text.length));
}

/* It goes on from a name, since the index may be rebuilt between two calls. */
enum found view_next_child(const struct writer *writer, const char *key,
                           struct child_cursor *cursor, struct path_text *child)
{
    const struct index *ix = index_of(writer, key);
    if (!cursor->has_started) {
        const struct overlay_node *directory = overlay_find_node(writer, key, strlen(key));
        *cursor = (struct child_cursor){ true, .node = directory ? directory->children : NULL };
    }
    for (const struct overlay_node *node; (node = cursor->node);) {
        cursor->node = node->next_sibling;
        if (is_shown(node)) {
            memcpy(child->text, node->key, strlen(node->key) + 1);
            return node->saved.kind == NODE_DIRECTORY ? FOUND_DIRECTORY : FOUND_FILE;
        }
    }
    const struct listing *listing = listing_of(writer, key);
    uint32_t at = listing ? listing_after(ix, listing, cursor->name, cursor->length) : 0;
    for (; listing && at < listing->count; at++) {
        const struct record *record = index_record(ix, listing->children[at]);
        if (!shows_through(writer, key, record, child))
            continue;
        memcpy(cursor->name, record->text, cursor->length = record->name_length);
        return found_of_kind(record->kind);
    }
    return FOUND_NOTHING;
}

/* Names are mostly removed in order, so those that are left are at the end. */
bool view_seems_empty(const struct writer *writer, const char *key, size_t names_max)
{
    const struct listing *listing = listing_of(writer, key);
    const struct index *ix = index_of(writer, key);
    struct path_text child;
    for (size_t i = 0; listing && i < MIN(listing->count, names_max); i++) {
        index_ref ref = listing->children[listing->count - 1 - i];
        if (shows_through(writer, key, index_record(ix, ref), &child))
            return false;
    }
    const struct overlay_node *directory = overlay_find_node(writer, key, strlen(key));
    const struct overlay_node *node = directory ? directory->children : NULL;
    for (size_t i = 0; node && i < names_max; i++, node = node->next_sibling)
        if (is_shown(node))
            return false;
    return true;
}

bool view_is_listed(const struct writer *writer, const char *key)
{
    return listing_of(writer, key) != NULL;
}

void view_add_subdirectories(const struct writer *writer, const char *key, struct keyset *set)
{
    const struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    if (node)
        EACH_CHILD(node, child)
            if (child->saved.kind == NODE_DIRECTORY && node_is_active(child))
                keyset_add(set, child->key);
    const struct listing *listing = listing_of(writer, key);
    const struct index *ix = index_of(writer, key);
    struct path_text child;
    for (uint32_t i = 0; listing && i < listing->count; i++) {
        const struct record *record = index_record(ix, listing->children[i]);
        if (record->kind == ENTRY_DIRECTORY && shows_through(writer, key, record, &child))
            keyset_add(set, child.text);
    }
}
