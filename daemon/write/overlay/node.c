#include "daemon/write/overlay/node.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/metadata/invalidate.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/filter.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/overlay/inotify.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/overlay/records.h"
#include "daemon/write/overlay/tree.h"
#include "daemon/write/slice.h"

struct overlay_node *overlay_find_node(const struct writer *writer, const char *key, size_t length)
{
    struct overlay_node *node;
    HASH_FIND(hh, writer->overlay->root, key, length, node);
    return node;
}

struct overlay_node *overlay_get_node(struct writer *writer, const char *key, size_t length)
{
    struct overlay_node *node = overlay_find_node(writer, key, length);
    if (node)
        return node;
    size_t above = path_parent_length(key, length);
    node = xzalloc(sizeof *node + length + 1);
    memcpy(node->key, key, length);
    node->name = node->key + (above ? above + 1 : 0);
    node->writer = writer;
    node->tag = xstrdup("");
    HASH_ADD_KEYPTR(hh, writer->overlay->root, node->key, length, node);
    if (length > 0) {
        node->parent = overlay_get_node(writer, key, above);
        DL_APPEND2(node->parent->children, node, prev_sibling, next_sibling);
    }
    overlay_mark_changed(node); /* so that it is freed again if it stays clear */
    return node;
}

void overlay_enqueue(struct overlay_node *node, enum node_age_list list)
{
    struct overlay *overlay = node->writer->overlay;
    if (node->age_list)
        DL_DELETE(overlay->by_age[node->age_list], node);
    overlay->retired_count += (list == AGE_RETIRED) - (node->age_list == AGE_RETIRED);
    node->age_list = list;
    if (list)
        DL_APPEND(overlay->by_age[list], node);
}

struct overlay_node *overlay_oldest(const struct writer *writer, enum node_age_list list)
{
    return writer->overlay->by_age[list];
}

size_t overlay_retired_count(const struct writer *writer)
{
    return writer->overlay->retired_count;
}

/* A directory is listed after all that is in it, since it cannot be retired any earlier. */
void overlay_keep_active(struct overlay_node *node)
{
    for (; node; node = node->parent) {
        if (node->saved.flags & NODE_RETIRED)
            overlay_mark_changed(node);
        node->saved.flags &= ~NODE_RETIRED;
        node->active_at = clock_ns();
        overlay_enqueue(node, node->parent ? AGE_ACTIVE : AGE_NONE);
    }
}

struct path_text overlay_key_beside(const struct overlay_node *node, const char *prefix,
                                    const char *suffix, uint64_t id)
{
    enum { ID_DIGITS = 8 };
    size_t length = MIN(strlen(node->name), NAME_MAX - strlen(prefix) - strlen(suffix) - ID_DIGITS);
    while (length > 0 && (node->name[length] & 0xc0) == 0x80) /* within a character of UTF-8 */
        length--;
    return format_path("%.*s%s%.*s%s%08" PRIx32, (int)(node->name - node->key), node->key, prefix,
                       (int)length, node->name, suffix, (uint32_t)id);
}

void overlay_mark_retired(struct overlay_node *node)
{
    node->saved.flags = (node->saved.flags & NODE_MADE) | NODE_RETIRED;
    node->saved.base.content = 0;
    overlay_enqueue(node, node->saved.kind == NODE_CLEAR ? AGE_NONE : AGE_RETIRED);
    overlay_mark_changed(node);
}

static struct attr stored_part_of(const struct attr *attr)
{
    struct attr stored = { .kind = attr->kind == ENTRY_LINK ? ENTRY_LINK : 0,
                           .mode = attr->mode & ATTR_HAS_ANY };
    if (attr->mode & ATTR_HAS_MODE)
        stored.mode |= attr->mode & ATTR_PERMISSIONS;
    if (attr->mode & ATTR_HAS_OWNER) {
        stored.uid = attr->uid;
        stored.gid = attr->gid;
    }
    if (attr->mode & ATTR_HAS_TIMES) {
        stored.mtime_ns = attr->mtime_ns;
        stored.atime_ns = attr->atime_ns;
    }
    return stored;
}

void overlay_set_base(struct overlay_node *node, enum base_kind kind, const struct ufs_attr *attr,
                      uint32_t checked)
{
    bool is_file = kind == BASE_FILE;
    node->saved.base = (struct base){ kind, checked, .size = is_file ? attr->size : 0,
                                      .mtime = is_file ? upload_time_of(attr) : 0 };
    if (attr && kind >= BASE_FILE)
        node->saved.base.stored = stored_part_of((const struct attr *)attr);
    free(node->tag);
    node->tag = xstrdup(is_file ? attr->tag : "");
    overlay_mark_unsaved(node);
    if (node->redirected_from)
        overlay_mark_changed(node->redirected_from);
}

struct ufs_attr overlay_base_attr(const struct overlay_node *node)
{
    const struct base *base = &node->saved.base;
    const struct attr *stored = &base->stored;
    struct ufs_attr attr = { .size = base->size,
                             .mtime_ns = stored->mode & ATTR_HAS_TIMES ? stored->mtime_ns
                                                                       : attr_time(base->mtime),
                             .kind = stored->kind ?: attr_kind(base->kind == BASE_DIRECTORY),
                             .mode = stored->mode,
                             .uid = stored->uid,
                             .gid = stored->gid,
                             .atime_ns = stored->atime_ns,
                             .uploaded_ns = attr_time(base->mtime),
                             .is_described = true };
    snprintf(attr.tag, sizeof attr.tag, "%s", node->tag);
    return attr;
}

uint64_t overlay_identity(const struct overlay_node *redirect)
{
    const char *key = redirect->target->key;
    struct ufs_attr attr = overlay_base_attr(redirect->target);
    return redirect->saved.attributes.identity
               ? redirect->saved.attributes.identity
               : identity_of(index_hash(key, strlen(key)), version_of(&attr));
}

struct attr overlay_attributes(const struct overlay_node *node)
{
    const struct staged_file *file = node->file;
    struct attr attributes = file ? file->saved.attributes : node->saved.attributes;
    attributes.kind =
        node_is_link(node) ? ENTRY_LINK : attr_kind(node->saved.kind == NODE_DIRECTORY);
    if (file && !file->target) {
        attributes.mtime_ns = file->stamp.mtime_ns;
        attributes.atime_ns = file->atime_ns;
    }
    return attributes;
}

bool overlay_is_closed(const struct overlay_node *node)
{
    for (; node && node->writer->posix.is_shared; node = node->parent) {
        struct attr attributes = overlay_attributes(node);
        if (node->saved.kind > NODE_WHITEOUT &&
            posix_attr_is_closed(&node->writer->posix, &attributes))
            return true;
    }
    return false;
}

static void clear_retired_below(struct overlay_node *node)
{
    EACH_CHILD(node, child)
        if (!node_is_active(child) && child->saved.kind != NODE_CLEAR)
            overlay_show(child, NODE_CLEAR);
}

void overlay_show(struct overlay_node *node, enum node_kind kind)
{
    struct staged_file *file = node->file;
    if (node->target && node->target->redirected_from == node) {
        node->target->redirected_from = NULL;
        overlay_mark_changed(node->target);
    }
    node->target = NULL;
    node->file = NULL;
    if (file && file->node == node) {
        file->node = NULL;
        file->key = NULL;
        staged_mark_unsaved(file); /* what it is charged depends on its name */
    }
    staged_release(file);
    node->saved.kind = kind;
    overlay_mark_changed(node);
    if (kind <= NODE_WHITEOUT)
        inode_assign(node, 0);
    if (kind != NODE_DIRECTORY) {
        node->saved.flags &= ~(NODE_MADE | NODE_NEW);
        clear_retired_below(node);
    }
}

void overlay_show_file(struct overlay_node *node, struct staged_file *file)
{
    staged_hold(file);
    overlay_show(node, NODE_FILE);
    node->file = file;
    file->node = node;
    file->key = node->key;
    inode_assign(node, node->saved.key_hash);
    staged_mark_unsaved(file);
}

void overlay_show_redirect(struct overlay_node *node, struct overlay_node *target)
{
    overlay_show(node, NODE_REDIRECT);
    node->target = target;
    target->redirected_from = node;
}

/* Shows the attributes that the source has stored for the node, and the mount's for the rest. */
static void show_base_attributes(struct overlay_node *node)
{
    bool is_directory = node->saved.kind == NODE_DIRECTORY;
    const struct base *base = &node->saved.base;
    struct ufs_attr stored = overlay_base_attr(node);
    struct attr attr = { .kind = ENTRY_DIRECTORY };
    if (!is_directory || base->kind == BASE_DIRECTORY)
        memcpy(&attr, &stored, sizeof attr);
    struct stat st;
    posix_stat(&node->writer->posix, 0, &attr, &st);
    node->saved.attributes = (struct attr){ .mtime_ns = time_in_ns(st.st_mtim),
                                            .mode = st.st_mode & ATTR_PERMISSIONS,
                                            .uid = st.st_uid,
                                            .gid = st.st_gid,
                                            .atime_ns = time_in_ns(st.st_atim) };
    overlay_mark_changed(node);
}

static void show_plain_directory(struct overlay_node *node)
{
    overlay_show(node, NODE_DIRECTORY);
    show_base_attributes(node);
}

void overlay_show_base(struct overlay_node *node)
{
    const struct base *base = &node->saved.base;
    if (base->kind == BASE_FILE) {
        overlay_show_redirect(node, node);
        show_base_attributes(node);
    } else if (base->kind == BASE_DIRECTORY) {
        show_plain_directory(node);
    } else {
        overlay_show(node, base->kind == BASE_ABSENT ? NODE_WHITEOUT : NODE_CLEAR);
    }
}

static struct ufs_attr attr_of_record(const struct record *record)
{
    struct attr indexed = record_attr(record);
    struct ufs_attr attr = { .uploaded_ns = attr_time(record->mtime) };
    memcpy(&attr, &indexed, sizeof indexed);
    if (record->kind != ENTRY_DIRECTORY)
        memcpy(attr.tag, record->text + record->name_length, MIN(record->tag_length, UFS_TAG_MAX));
    return attr;
}

/* Whether the node shows this directory, or this version of a file. */
static bool shows_record(const struct overlay_node *node, const struct record *record)
{
    struct ufs_attr base = overlay_base_attr(node);
    return record->kind == ENTRY_DIRECTORY
               ? node->saved.kind == NODE_DIRECTORY
               : node->target == node && record->version == version_of(&base);
}

/* Another node can change what is stored with an object, and leave its version as it is. */
static void follow_stored_attributes(struct overlay_node *node)
{
    struct base *base = &node->saved.base;
    if (node->writer->attributes == ATTRIBUTES_OFF || !node->parent || node->uploads ||
        node->saved.kind <= NODE_WHITEOUT)
        return;
    struct answer answer = lower_answer(node->writer, node->key);
    if (answer.error < 0 || !shows_record(node, answer.record) ||
        (node->saved.flags & NODE_INDEX_IS_STALE && answer.checked <= base->checked))
        return;
    struct attr indexed = record_attr(answer.record), stored = stored_part_of(&indexed);
    /* A record that only a name below it has brought about says nothing of its attributes. */
    if (!stored.mode || memcmp(&stored, &base->stored, sizeof stored) == 0)
        return;
    struct attr before = node->saved.attributes;
    base->stored = stored;
    base->kind = node->target ? BASE_FILE : BASE_DIRECTORY;
    show_base_attributes(node);
    node->saved.attributes.identity = before.identity;
    if (!(stored.mode & ATTR_HAS_TIMES)) {
        node->saved.attributes.mtime_ns = before.mtime_ns;
        node->saved.attributes.atime_ns = before.atime_ns;
    }
    events_add_own(node, WRITE_ATTRIBUTES);
}

void overlay_review(struct writer *writer)
{
    enum { NODES_AT_ONCE = 512 };
    struct overlay *overlay = writer->overlay;
    if (!metadata_index(writer->metadata)->header)
        return;
    struct overlay_node *node = overlay->reviewed ? overlay->reviewed : overlay->root;
    for (int i = 0; node && i < NODES_AT_ONCE; i++, node = node->hh.next) {
        follow_stored_attributes(node);
        inode_review(node);
    }
    overlay->reviewed = node;
}

/* Attributes that were set stay, as long as it is the same file or still a directory. */
static void take_from_index(struct overlay_node *node)
{
    struct answer answer = lower_answer(node->writer, node->key);
    const struct record *record = answer.error == 0 ? answer.record : NULL;
    bool is_same = record && shows_record(node, record);
    struct ufs_attr attr = record ? attr_of_record(record) : (struct ufs_attr){ 0 };
    if (is_same)
        follow_stored_attributes(node);
    node->saved.flags &= ~(NODE_BASE_IS_GUESS | NODE_OPENED_BLINDLY | NODE_HAS_MET_LINK);
    overlay_set_base(node,
                     answer.error == -EAGAIN ? BASE_UNKNOWN : base_kind_of(record ? &attr : NULL),
                     &attr, answer.checked);
    /* The index may have let go of a directory whose mode only the overlay has. */
    if (is_same || (answer.error == -EAGAIN && node->saved.kind == NODE_DIRECTORY))
        return;
    inode_assign(node, 0);
    overlay_show_base(node);
}

static struct overlay_node *activate(struct writer *writer, const char *key, size_t length)
{
    struct overlay_node *parent =
        length ? activate(writer, key, path_parent_length(key, length)) : NULL;
    if (parent && parent->saved.kind != NODE_DIRECTORY)
        show_plain_directory(parent);
    struct overlay_node *node = overlay_get_node(writer, key, length);
    if (parent && !node_is_active(node) && !node->uploads && !node->readers)
        take_from_index(node);
    else
        follow_stored_attributes(node);
    return node;
}

struct overlay_node *overlay_activate(struct writer *writer, const char *key)
{
    struct overlay_node *node = activate(writer, key, strlen(key));
    if (writer->overlay->root->saved.kind != NODE_DIRECTORY)
        show_plain_directory(writer->overlay->root);
    overlay_keep_active(node);
    return node;
}

/* Python's importer, make and others notice a new file by its directory's time. */
void overlay_touch_directory(struct overlay_node *directory)
{
    directory->changed_at = directory->saved.attributes.mtime_ns = clock_wall_ns();
    overlay_mark_changed(directory);
}

/* Another daemon may write there too, so this holds only while this one is at work in it. */
bool overlay_is_own_directory(const struct overlay_node *node)
{
    return node_is_active(node) && node->saved.flags & NODE_NEW &&
           (node->is_busy || clock_wall_ns() - node->changed_at < SECOND_NS);
}

bool overlay_is_idle(const struct overlay_node *node)
{
    struct staged_file *file = node->file;
    if (node_is_in_use(node) || (node->target && node->target != node))
        return false;
    if (file && (staged_is_open(file) || file->is_busy || file->saved.flags & FILE_CHANGED))
        return false;
    EACH_CHILD(node, child)
        if (node_is_active(child))
            return false;
    return true;
}

void overlay_note_uploaded(struct overlay_node *node)
{
    overlay_keep_active(node);
    /* A whiteout goes soon, since it would hide the name if somebody else made it again. */
    if (node->saved.kind == NODE_WHITEOUT && !node->uploads)
        overlay_enqueue(node, AGE_REMOVED);
}

void overlay_supersede(struct overlay_node *node)
{
    if (node->saved.flags & NODE_INDEX_IS_STALE) /* the index will never be given that base */
        metadata_invalidate(node->writer->metadata, node->key, INVALIDATE_REMOVED);
    events_add_own(node, WRITE_REVERTED);
    if (node->saved.kind != NODE_DIRECTORY)
        overlay_show(node, NODE_CLEAR);
    overlay_set_base(node, BASE_UNKNOWN, NULL, 0);
    overlay_mark_retired(node);
}

void overlay_mark_changed(struct overlay_node *node)
{
    node->is_unshown = true;
    overlay_mark_unsaved(node);
}

void overlay_mark_unsaved(struct overlay_node *node)
{
    struct overlay *overlay = node->writer->overlay;
    if (node->is_unsaved)
        return;
    node->is_unsaved = true;
    node->next_unsaved = NULL;
    *overlay->last_unsaved = node;
    overlay->last_unsaved = &node->next_unsaved;
}

static bool is_needless(const struct overlay_node *node)
{
    return node->parent && node->saved.kind == NODE_CLEAR && !node->children &&
           !node_is_in_use(node) && !node->is_building;
}

/* A name that the source never had needs nothing to hide it. */
static void simplify(struct overlay_node *node)
{
    if (node->saved.kind == NODE_WHITEOUT && node->saved.base.kind == BASE_ABSENT &&
        !(node->saved.flags & NODE_INDEX_IS_STALE) && !node->children && !node_is_in_use(node))
        overlay_show(node, NODE_CLEAR);
}

bool overlay_has_unsaved(const struct writer *writer)
{
    return writer->overlay->unsaved != NULL;
}

void overlay_save(struct writer *writer)
{
    struct overlay *overlay = writer->overlay;
    for (struct overlay_node *node = overlay->unsaved; node; node = node->next_unsaved) {
        simplify(node);
        record_node(journal_frame(writer->journal), node, !is_needless(node));
        node->is_unsaved = false;
        filter_add(node);
        show_queue_push(&overlay->to_show, node);
    }
    overlay->unsaved = NULL;
    overlay->last_unsaved = &overlay->unsaved;
}

static void free_node(struct overlay *overlay, struct overlay_node *node)
{
    if (overlay->reviewed == node)
        overlay->reviewed = node->hh.next;
    overlay_enqueue(node, AGE_NONE);
    filter_remove(node);
    directory_watch_forget(node);
    if (node->parent)
        DL_DELETE2(node->parent->children, node, prev_sibling, next_sibling);
    TABLE_REMOVE(overlay->root, node);
    free(node->tag);
    free(node);
}

void overlay_sweep(struct writer *writer)
{
    struct overlay *overlay = writer->overlay;
    for (struct slice slice = slice_start(); overlay->sweep_count && !slice_is_over(&slice);) {
        struct overlay_node *node = overlay->to_sweep[--overlay->sweep_count],
                            *parent = node->parent;
        node->awaits_sweep = false;
        if (!is_needless(node) || node->is_unsaved || node->awaits_showing)
            continue;
        free_node(overlay, node);
        if (!parent->children && parent->saved.kind <= NODE_WHITEOUT)
            overlay_mark_changed(parent);
    }
    if (overlay->sweep_count)
        writer_wake(writer);
}

struct overlay_node *overlay_root(const struct writer *writer)
{
    return writer->overlay->root;
}

void overlay_open(struct writer *writer)
{
    struct overlay *overlay = writer->overlay = NEW(struct overlay);
    overlay->last_unsaved = &overlay->unsaved;
    overlay->has_trash = true; /* an earlier daemon may have left some */
    overlay_get_node(writer, "", 0);
    filter_open(writer);
}

void overlay_close(struct writer *writer)
{
    struct overlay *overlay = writer->overlay;
    filter_close(writer);
    while (overlay->root) {
        struct overlay_node *leaf = overlay->root;
        while (leaf->children)
            leaf = leaf->children;
        free_node(overlay, leaf);
    }
    inodes_free(writer);
    free(overlay->building);
    free(overlay->to_sweep);
    free(overlay);
}
