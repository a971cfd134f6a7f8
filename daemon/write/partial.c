#include "daemon/write/partial.h"

#include "base/alloc.h"
#include "daemon/write/names.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/view.h"
#include "daemon/write/publish.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/upload/problems.h"

/* A file that was renamed into place is not the one that comes back, so neither is its mode. */
void partial_revert(struct staged_file *file)
{
    struct overlay_node *node = file->node;
    struct last_upload last = uploads_last_of(node);
    bool was_published = file->saved.published.size > 0;
    bool is_same_file = was_published || !(file->saved.flags & FILE_WAS_RENAMED);
    struct attr attributes = file->saved.attributes;
    if (last.number && !is_same_file)
        attr_take_access(&attributes, &last.attributes);
    attributes.atime_ns = attributes.mtime_ns =
        was_published ? file->saved.published.mtime_ns : clock_wall_ns();
    if (!last.number) {
        overlay_show_base(node);
    } else if (!last.is_store) {
        overlay_show(node, NODE_WHITEOUT);
    } else if (!last.file) {
        overlay_show_redirect(node, last.origin);
    } else {
        if (!last.file->target)
            staged_restore_attributes(last.file, &attributes);
        overlay_show_file(node, last.file);
    }
    if (node->target && (last.number || was_published))
        node->saved.attributes = attributes;
    else if (node->target && is_same_file && !(node->saved.base.stored.mode & ATTR_HAS_MODE))
        attr_take_access(&node->saved.attributes, &attributes);
    events_add_own(node, WRITE_REVERTED);
}

static struct path_text partial_key_of(const struct staged_file *file)
{
    return overlay_key_beside(file->node, ".", ".partial-", file->saved.id);
}

void partial_remove_interim(struct write_op *op)
{
    struct staged_file *file = op->file;
    struct writer *writer = op->writer;
    char *key = file->interim_key;
    if (!key)
        return;
    file->interim_key = NULL;
    staged_mark_unsaved(file);
    struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    if (node && uploads_last_of(node).is_store)
        name_remove(op_client(op), node, 0);
    else if (view_find(writer, key) == FOUND_FILE)
        name_remove(op_client(op), overlay_activate(writer, key), 0);
    events_add_own(overlay_find_node(writer, key, strlen(key)), WRITE_REVERTED);
    free(key);
}

void partial_keep_interim(const struct staged_file *file)
{
    const char *key = file->interim_key;
    struct overlay_node *node = key ? overlay_find_node(file->writer, key, strlen(key)) : NULL;
    if (node_is_active(node))
        overlay_keep_active(node);
}

struct overlay_node *partial_interim_node(struct write_op *op)
{
    struct staged_file *file = op->file;
    struct path_text key = partial_key_of(file);
    if (!text_same(file->interim_key, key.text)) {
        partial_remove_interim(op); /* the file has been renamed */
        file->interim_key = xstrdup(key.text);
    }
    struct overlay_node *node = overlay_activate(op->writer, key.text);
    if (node->saved.base.kind == BASE_UNKNOWN)
        overlay_set_base(node, BASE_ABSENT, NULL, clock_wall());
    if (node->saved.kind == NODE_CLEAR)
        overlay_show(node, NODE_WHITEOUT);
    attr_take_access(&node->saved.attributes, &file->saved.attributes);
    node->saved.attributes.atime_ns = node->saved.attributes.mtime_ns = file->stamp.mtime_ns;
    return node;
}

static void move_to_partial(struct write_op *op, struct overlay_node *partial, const char *key)
{
    struct staged_file *file = op->file;
    free(file->interim_key);
    file->interim_key = NULL;
    file->saved.attributes.identity = 0;
    staged_write_meta(file);
    overlay_show_file(partial, file);
    overlay_touch_directory(partial->parent);
    events_add_own(partial, WRITE_CREATED);
    problems_report_partial(
        file, key,
        PATH_OF(
            "%s, so the name keeps what it had, and what was written is stored as %.1000s/%.2900s",
            file->saved.refusal ? "a write to it was refused"
                                : "its writer ended without closing it",
            op->writer->mount_path, partial->key));
    lifecycle_set_aside(file);
}

int partial_set_aside(struct write_op *op)
{
    struct staged_file *file = op->file;
    op_lock_file(op, true);
    int err = copy_on_write(op);
    if (err < 0)
        return err;
    if (!op_probe(op, file, PROBE_WRITERS))
        return -EINPROGRESS;
    struct overlay_node *node = file->node;
    if (node) {
        bool has_bytes =
            file->stamp.size > 0 || (lifecycle_is_stream(file) && file->probe.has_writers);
        bool has_name = *partial_key_of(file).text != '\0';
        struct overlay_node *partial = has_bytes && has_name ? partial_interim_node(op) : NULL;
        partial_revert(file);
        overlay_keep_active(node);
        if (partial)
            move_to_partial(op, partial, node->key);
        else if (has_bytes)
            problems_report_stray(
                file, node->key, "it was interrupted, and its path is too long for a partial file");
    }
    return op_go_on(op, publish);
}
