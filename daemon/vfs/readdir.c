/* daemon/vfs/readdir.c: lists a directory, with the overlay's names merged in. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/vfs/known.h"
#include "daemon/vfs/lookup.h"
#include "daemon/vfs/stat.h"

static void start_listing(void *context);

static const struct listing *listing_of(const struct op *op)
{
    const struct metadata *metadata = half_for_contents(op->vfs, op->key)->metadata;
    return index_listing(metadata_index(metadata),
                         metadata_find(metadata, op->key, strlen(op->key)));
}

/* The names of a vfs_list. The arrays have an element for each. */
struct page {
    struct vfs_item *items;
    struct page_entry {
        struct overlay_entry entry;
        char *staged_path; /* or NULL */
        char *text;        /* the item's name, and its tag */
    } * entries;
    size_t count;
    bool has_staged;
};

static void describe_item(const struct op *op, const char *key, struct vfs_item *item,
                          struct page_entry *at, char *tag)
{
    const struct vfs *vfs = op->vfs;
    const char *source = NULL;
    if (op_permits(op, X_OK) < 0 || known_entry(vfs, key, &at->entry, &source) < 0)
        return;
    item->attr = at->entry.attr;
    known_stat(vfs, key, &at->entry, &item->st);
    known_facts(vfs, key, at->entry.kind == OVERLAY_REDIRECT ? source : key, &at->entry,
                &item->facts, tag);
    if (posix_needs_directory_time(&vfs->posix, &item->st))
        item->fresh_for = 0;
    if (item->is_staged)
        at->staged_path = xstrdup(writer_staged_path(vfs->writer, item->attr.version).text);
}

static bool add_item(struct op *op, const char *key, const struct dir_entry *entry)
{
    struct page *page = op->state;
    size_t count = page->count;
    char tag[UFS_TAG_MAX + 1] = "";
    struct vfs_item item = { .attr.kind = entry->type == DT_DIR   ? ENTRY_DIRECTORY
                                          : entry->type == DT_LNK ? ENTRY_LINK
                                                                  : ENTRY_FILE,
                             .st = { .st_ino = entry->inode, .st_mode = DTTOIF(entry->type) } };
    struct page_entry at = { 0 };
    describe_item(op, key, &item, &at, tag);
    size_t tag_size = strlen(tag) + 1;
    item.name = memcpy(at.text = xmalloc(entry->length + 1 + tag_size), entry->name, entry->length);
    at.text[entry->length] = '\0';
    if (item.tag)
        item.tag = memcpy(at.text + entry->length + 1, tag, tag_size);
    page->has_staged |= item.is_staged;
    APPEND(page->items, count) = item;
    APPEND(page->entries, page->count) = at;
    return page->count < op->size;
}

/* A file that has gone meanwhile keeps the size and the times that the writer last saw. */
static int stat_staged_items(struct op *op)
{
    const struct page *page = op->state;
    for (size_t i = 0; i < page->count; i++)
        if (page->entries[i].staged_path &&
            stat_staged_file(page->entries[i].staged_path, &page->entries[i].entry) < 0)
            page->items[i].fresh_for = 0;
    return 0;
}

static void give_page(struct op *op)
{
    struct page page = *(struct page *)op->state;
    for (size_t i = 0; i < page.count; i++)
        if (page.entries[i].staged_path) {
            ino_t inode = page.items[i].st.st_ino;
            page.items[i].attr = page.entries[i].entry.attr;
            posix_stat_entry(&op->vfs->posix, 0, &page.entries[i].entry, &page.items[i].st);
            page.items[i].st.st_ino = inode;
        }
    op->result = (struct vfs_result){ .items = page.items, .size = page.count };
    op_finish(op, 0);
    for (size_t i = 0; i < page.count; i++) {
        free(page.entries[i].staged_path);
        free(page.entries[i].text);
    }
    free(page.items);
    free(page.entries);
}

static void visit_names(struct op *op, struct dir_cursor *cursor)
{
    char buffer[PATH_MAX + NAME_MAX + 1];
    struct text key = TEXT_ON(buffer);
    text_add(&key, op->key);
    text_add(&key, *op->key ? "/" : "");
    size_t prefix = key.length;
    dir_cursor_seek(cursor, op->other_key, strlen(op->other_key));
    for (struct dir_entry entry; dir_cursor_next(cursor, &entry);) {
        if (entry.type == DT_UNKNOWN)
            continue;
        text_cut(&key, prefix);
        text_add_bytes(&key, entry.name, entry.length);
        if (!entry.inode)
            entry.inode = posix_inode(op->vfs->posix.id, index_hash(buffer, key.length));
        if (!(op->visit ? op->visit(op->call.context, &entry) : add_item(op, buffer, &entry)))
            return;
    }
}

/* A directory of the overlay need not be in the source. */
static void merge_names(struct op *op)
{
    struct vfs *vfs = op->vfs;
    int err = op->result.error;
    struct dir_entry *overlay = NULL;
    struct dir_cursor cursor = { .ix = metadata_index(half_for_contents(vfs, op->key)->metadata) };
    if (err < 0 && (op->entry.kind != OVERLAY_DIRECTORY || (err != -ENOENT && err != -ENOTDIR))) {
        op_finish_with_result(op);
    } else if (vfs->writer && writer_list(vfs->writer, op->key, &overlay, &cursor.overlay_count)) {
        writer_await(vfs->writer, start_listing, op);
    } else {
        cursor.listing = err == 0 ? listing_of(op) : NULL;
        cursor.overlay = overlay;
        visit_names(op, &cursor);
        free(overlay);
        if (op->visit)
            op_finish(op, 0);
        else if (((struct page *)op->state)->has_staged)
            op_on_disk(op, stat_staged_items, give_page);
        else
            give_page(op);
    }
}

static void list_directory(struct op *op)
{
    if (op->result.error < 0 || op->entry.attr.kind != ENTRY_DIRECTORY)
        op_finish(op, op->result.error < 0 ? op->result.error : -ENOTDIR);
    else if (op_permits(op, R_OK) < 0)
        op_finish(op, -EACCES);
    else if (!op->is_start && listing_of(op))
        merge_names(op);
    else
        op_fill(op, op->key, (struct vfs_fill){ .kind = VFS_FILL_LISTING }, merge_names);
}

static void start_listing(void *context)
{
    op_look_up(context, VFS_FILL_ENTRY, list_directory);
}

void vfs_readdir(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *after,
                 vfs_visitor *visit)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (!op)
        return;
    op->other_key = xstrdup(after);
    op->visit = visit;
    op->is_start = !*after;
    start_listing(op);
}

void vfs_list(struct vfs *vfs, const struct vfs_call *call, const char *key, const char *after,
              size_t count, bool is_start)
{
    struct op *op = op_start(vfs, call, key, R_OK);
    if (!op)
        return;
    op->other_key = xstrdup(after);
    op->state = NEW(struct page);
    op->size = count;
    op->is_start = is_start;
    start_listing(op);
}
