#include "daemon/write/overlay/inodes.h"

#include "base/alloc.h"
#include "daemon/metadata/closed.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/overlay/tree.h"
#include "daemon/write/staging/file_io.h"

struct inode_use {
    uint64_t key_hash;
    unsigned count;
    UT_hash_handle hh;
};

static struct inode_use *use_of(const struct overlay *overlay, uint64_t key_hash)
{
    struct inode_use *use;
    HASH_FIND(hh, overlay->inodes, &key_hash, sizeof key_hash, use);
    return use;
}

/* Moves a slot's use from the number that it has to another. Either may be 0. */
static void move_use(struct overlay *overlay, uint64_t *slot, uint64_t key_hash)
{
    struct inode_use *old = *slot ? use_of(overlay, *slot) : NULL;
    if (old && --old->count == 0) {
        TABLE_REMOVE(overlay->inodes, old);
        free(old);
    }
    if (!(*slot = key_hash))
        return;
    struct inode_use *use = use_of(overlay, key_hash);
    if (!use) {
        use = NEW(struct inode_use);
        use->key_hash = key_hash;
        HASH_ADD(hh, overlay->inodes, key_hash, sizeof key_hash, use);
    }
    use->count++;
}

static uint64_t own_hash(const struct overlay_node *node)
{
    return index_hash(node->key, strlen(node->key));
}

uint64_t inode_of(const struct overlay_node *node)
{
    return node->saved.key_hash ? node->saved.key_hash : own_hash(node);
}

void inode_assign(struct overlay_node *node, uint64_t key_hash)
{
    key_hash = key_hash && key_hash != own_hash(node) ? key_hash : 0;
    if (key_hash != node->saved.key_hash) {
        move_use(node->writer->overlay, &node->saved.key_hash, key_hash);
        overlay_mark_changed(node);
    }
    struct staged_file *file = node->file;
    if (file && file->saved.key_hash != inode_of(node)) {
        file->saved.key_hash = inode_of(node);
        staged_write_meta(file);
    }
}

void inode_assign_new(struct overlay_node *node)
{
    inode_assign(node, use_of(node->writer->overlay, own_hash(node)) ? random_id() : 0);
}

void inode_note_removal(const struct overlay_node *node)
{
    struct overlay *overlay = node->writer->overlay;
    size_t slot = overlay->removal_count++ % ARRAY_LEN(overlay->removed_inodes);
    move_use(overlay, &overlay->removed_inodes[slot], inode_of(node));
}

static bool find_key(const struct metadata *metadata, uint64_t key_hash, struct path_text *key)
{
    struct text text = TEXT_ON(key->text);
    return metadata && index_find_key(metadata_index(metadata), key_hash, &text);
}

void inode_review(struct overlay_node *node)
{
    const struct writer *writer = node->writer;
    uint64_t key_hash = node->saved.key_hash;
    struct path_text old;
    if (!key_hash || !(find_key(writer->metadata, key_hash, &old) ||
                       find_key(metadata_closed(writer->metadata), key_hash, &old)))
        return;
    const struct overlay_node *there = overlay_find_node(writer, old.text, strlen(old.text));
    if (there && (there->saved.key_hash || there->saved.kind == NODE_WHITEOUT))
        return;
    if (lower_answer(writer, old.text).error == 0)
        inode_assign(node, 0);
}

void inodes_free(struct writer *writer)
{
    struct inode_use *use, *next;
    HASH_ITER(hh, writer->overlay->inodes, use, next) {
        TABLE_REMOVE(writer->overlay->inodes, use);
        free(use);
    }
}
