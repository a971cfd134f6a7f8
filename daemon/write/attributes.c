#include "daemon/write/attributes.h"

#include "daemon/write/lookup.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/permission.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/amend.h"

enum { SETS_TIMES = MUTATION_SET_ATIME | MUTATION_SET_MTIME };

/* The copy that a stream has under its interim name must be as private as the stream. */
static void update_interim(const struct staged_file *file, struct upload_client client)
{
    const char *key = file->interim_key;
    struct overlay_node *node = key ? overlay_find_node(file->writer, key, strlen(key)) : NULL;
    if (!node || node->file || node->saved.kind == NODE_CLEAR)
        return;
    overlay_activate(file->writer, key);
    attr_take_access(&node->saved.attributes, &file->saved.attributes);
    overlay_mark_changed(node);
    if (node->target || node->uploads)
        amend_attributes(node, client, false);
    events_add_own(node, WRITE_ATTRIBUTES);
}

/* Shows the file's new mode and owner. Returns whether the source is to hear of them. */
static bool show_access(struct staged_file *file, struct upload_client client, bool sets_times)
{
    for (size_t i = 0; i < file->owner_count; i++)
        file->owners[i].flags &= ~OWNER_MAY_READ;
    staged_write_meta(file);
    update_interim(file, client);
    if (!file->node)
        return false;
    if (file->target)
        overlay_mark_changed(file->node);
    overlay_keep_active(file->node);
    return amend_attributes(file->node, client, sets_times);
}

static void clear_setuid(struct staged_file *file, uid_t writer)
{
    uint32_t mode = posix_mode_after_write(file->saved.attributes.mode, writer);
    if (mode == file->saved.attributes.mode)
        return;
    file->saved.attributes.mode = mode;
    show_access(file, (struct upload_client){ .job = file->saved.job }, false);
    events_add_own(file->node, WRITE_ATTRIBUTES);
}

void setuid_note_write(struct write_op *op, struct staged_file *file)
{
    if (!op->is_stranger)
        clear_setuid(file, op->caller.uid);
}

bool setuid_awaits_write(const struct write_op *op, const struct staged_file *file)
{
    uint32_t mode = file->saved.attributes.mode;
    return posix_mode_after_write(mode, op->caller.uid) != mode;
}

void setuid_review(struct staged_file *file)
{
    bool has_stayed_empty = file->stamp.size == 0 && file->unwritten.size == 0;
    if (file->saved.flags & FILE_HAS_PLAIN_WRITER && !has_stayed_empty &&
        stamps_differ(file->stamp, file->unwritten))
        clear_setuid(file, (uid_t)-1);
}

static struct timespec time_if(bool sets, int64_t time_ns)
{
    return sets ? time_of_ns(time_ns) : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int set_on_file(struct write_op *op, struct staged_file *file)
{
    uint32_t flags = op->mutation.flags;
    /* A new mtime hides whether the bytes have changed, so that is found out first. A new setuid
     * bit must outlast the writes that came before it. */
    bool needs_stamp =
        flags & MUTATION_SET_MTIME ||
        (flags & MUTATION_SET_MODE && op->mutation.attributes.mode & (S_ISUID | S_ISGID));
    if (file->is_busy || (needs_stamp && !op_probe(op, file, PROBE_SIZE)))
        return -EINPROGRESS;
    if (needs_stamp)
        setuid_review(file);
    int err = permit_setting(op, file->key, &file->saved.attributes);
    if (err < 0)
        return err;
    op_use_file(op, file);
    const struct attr *set = &file->saved.attributes;
    const struct timespec times[] = { time_if(flags & MUTATION_SET_ATIME, set->atime_ns),
                                      time_if(flags & MUTATION_SET_MTIME, set->mtime_ns) };
    if (flags & SETS_TIMES)
        staged_set_times(file, times);
    if (needs_stamp)
        file->unwritten = file->stamp;
    /* The times of a file that has changed go up with its bytes. */
    bool sets_times = flags & SETS_TIMES && !staged_is_changed(file);
    bool is_queued = show_access(file, op_client(op), sets_times);
    op_tell(op, WRITE_ATTRIBUTES, file->key, false);
    return op_conclude(op, is_queued ? AWAIT_SOURCE : AWAIT_NOTHING);
}

static int set_on_node(struct write_op *op, struct overlay_node *node, bool was_active)
{
    struct attr attributes = overlay_attributes(node);
    bool is_queued = false;
    if ((op->failure = permit_setting(op, node->key, &attributes)) == 0) {
        node->saved.attributes = attributes;
        is_queued = amend_attributes(node, op_client(op), op->mutation.flags & SETS_TIMES);
        op_tell(op, WRITE_ATTRIBUTES, node->key, attributes.kind == ENTRY_DIRECTORY);
    }
    overlay_mark_changed(node);
    if (!was_active && !is_queued && node->saved.kind == NODE_REDIRECT)
        overlay_mark_retired(node);
    return op_conclude(op, is_queued ? AWAIT_SOURCE : AWAIT_NOTHING);
}

int op_set(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct mutation *mutation = &op->mutation;
    if (mutation->flags & MUTATION_TIMES_NOW) {
        mutation->flags |= SETS_TIMES;
        mutation->attributes.atime_ns = mutation->attributes.mtime_ns = clock_wall_ns();
    }
    int err = mutation->file ? op_take_file(op) : lookup_existing(op, op->key, LOOKUP_WAIT);
    if (err < 0 || mutation->file)
        return err < 0 ? err : set_on_file(op, op->file);
    struct stat st;
    bool is_link = view_stat(writer, op->key, &st) == 0 && S_ISLNK(st.st_mode);
    if (is_link && (!(mutation->flags & MUTATION_NO_FOLLOW) || mutation->flags & MUTATION_SET_MODE))
        return mutation->flags & MUTATION_NO_FOLLOW ? -EOPNOTSUPP : -ELOOP;
    bool was_active = node_is_active(overlay_find_node(writer, op->key, strlen(op->key)));
    struct overlay_node *node = overlay_activate(writer, op->key);
    return node->file ? set_on_file(op, node->file) : set_on_node(op, node, was_active);
}
