#include "daemon/write/overlay/records.h"

#include "base/alloc.h"
#include "daemon/write/overlay/inodes.h"

LAYOUT(node_state, 80, FIELD(node_state, kind, 0), FIELD(node_state, flags, 4),
       FIELD(node_state, opened, 8), ATTRIBUTES(node_state, 16), FIELD(node_state, base.kind, 48),
       FIELD(node_state, base.checked, 52), FIELD(node_state, base.size, 56),
       FIELD(node_state, base.mtime, 64), FIELD(node_state, base.content, 72),
       FIELD(node_state, key_hash, NOT_IN_1), LATER_ATTRIBUTES(node_state, base.stored),
       FIELD(node_state, base.stored.mode, NOT_IN_1));

void record_node(struct frame *frame, const struct overlay_node *node, bool exists)
{
    frame_add(frame, 'i', node->key, strlen(node->key));
    if (!exists)
        return;
    encode_fields(frame, &node_state_layout, &node->saved);
    encode_number(frame, staged_id(node->file));
    encode_string(frame, node->tag);
    encode_string(frame, node->target ? node->target->key : NULL);
}

static struct overlay_node *node_named(struct writer *writer, const char *key, size_t length)
{
    return is_valid_key(key, length) ? overlay_get_node(writer, key, length) : NULL;
}

struct overlay_node *restore_key(struct writer *writer, const char *key)
{
    return *key ? node_named(writer, key, strlen(key)) : NULL;
}

void restore_node(struct writer *writer, struct record_reader *reader)
{
    struct node_state state;
    decode_fields(reader, &node_state_layout, &state);
    struct staged_file *file = staged_find(writer, decode_number(reader));
    const char *tag = decode_string(reader), *target_key = decode_string(reader);
    struct overlay_node *node = node_named(writer, reader->record->name, reader->record->name_size);
    if (!node || !reader->is_whole || state.kind > NODE_REDIRECT ||
        state.base.kind > BASE_DIRECTORY || (!node->parent && state.kind != NODE_DIRECTORY))
        return;
    struct overlay_node *target = restore_key(writer, target_key);
    inode_assign(node, state.kind > NODE_WHITEOUT ? state.key_hash : 0);
    state.key_hash = node->saved.key_hash;
    state.base.stored.kind = state.base.stored.kind == ENTRY_LINK ? ENTRY_LINK : 0;
    if (state.kind == NODE_FILE && file && !file->node)
        overlay_show_file(node, file);
    else if (state.kind == NODE_REDIRECT && target && !target->redirected_from)
        overlay_show_redirect(node, target);
    else if (state.kind >= NODE_FILE)
        state.kind = NODE_CLEAR;
    node->saved = state;
    if (state.kind == NODE_CLEAR)
        inode_assign(node, 0);
    free(node->tag);
    node->tag = xstrndup(tag, MIN(strlen(tag), UFS_TAG_MAX));
}

void restore_upper_tree(struct writer *writer, const struct journal_records *records)
{
    EACH_NODE(writer, node)
        node->is_unshown = false;
    for (const struct journal_record *record = records->all; record; record = record->hh.next) {
        struct overlay_node *node = record->type == 'i' && record->frame == records->frames
                                        ? node_named(writer, record->name, record->name_size)
                                        : NULL;
        if (node)
            overlay_mark_changed(node);
    }
}
