#include "daemon/write/open.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "daemon/write/attributes.h"
#include "daemon/write/interruption.h"
#include "daemon/write/lookup.h"
#include "daemon/write/names.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/owners.h"
#include "daemon/write/permission.h"
#include "daemon/write/publish.h"
#include "daemon/write/space.h"
#include "daemon/write/spilling.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/staging_dir.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/precondition.h"

enum { REPLACEMENTS_MAX = 8, RETRY_MS = 100 };

static bool writes(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
}

static bool is_blind(int flags)
{
    return (flags & (O_TRUNC | O_EXCL)) == O_TRUNC;
}

static void stop_fetching(struct write_op *op)
{
    if (!op->open.source)
        return;
    staging_close_later(op->writer, op->open.fd);
    op->open.fd = -1;
    free(op->open.source);
    op->open.source = NULL;
    for (struct write_op *other = op->writer->ops; other; other = other->next)
        other->resumes_at = 0;
}

/* If the disk has failed the commit, the program gets no descriptor and will send no close. */
static void end_open(struct write_op *op, int error)
{
    struct staged_file *file = op->file;
    stop_fetching(op);
    if (error == 0 || error == -ECANCELED || !op->result.file)
        return;
    owner_remove(file, op->mutation.handle);
    file->saved.flags |= FILE_HAS_OTHER_WRITERS;
    if (!file->inode && file->node)
        overlay_show_base(file->node);
    if (file->owner_count == 0)
        interrupt_by_kill(file);
}

static struct owner owner_of(const struct write_op *op, const struct attr *shown)
{
    const struct mutation *mutation = &op->mutation;
    int flags = mutation->open_flags;
    struct stat st = { .st_mode = shown->mode, .st_uid = shown->uid, .st_gid = shown->gid };
    bool saves = flags & O_TRUNC || (writes(flags) && !(flags & O_APPEND));
    bool needs_grant = op->writer->posix.is_shared && !op->is_exempt &&
                       op->caller.uid != op->writer->dir->daemon_uid;
    return (struct owner){ mutation->process_id, mutation->handle,
                           OWNER_OPENED | (writes(flags) ? OWNER_WRITES : 0) |
                               (saves ? OWNER_SAVES : 0) |
                               (posix_open_rights(flags) & R_OK ? OWNER_READS : 0) |
                               (posix_open_rights(flags) & W_OK ? OWNER_MAY_WRITE : 0) |
                               (posix_permits(&op->caller, &st, R_OK) == 0 ? OWNER_MAY_READ : 0),
                           (uint32_t)mutation->pid,
                           .grantee = needs_grant ? op->caller.uid + UINT64_C(1) : 0 };
}

static int become_owner(struct write_op *op, struct staged_file *file)
{
    const struct mutation *mutation = &op->mutation;
    struct owner owner = owner_of(op, &file->saved.attributes);
    op_use_file(op, file);
    owner_add(file, owner);
    if (owner.grantee)
        staged_apply_access(file);
    if (writes(mutation->open_flags) && op->caller.uid != 0)
        file->saved.flags |= FILE_HAS_PLAIN_WRITER;
    if ((mutation->open_flags & O_ACCMODE) != O_RDONLY && !(mutation->open_flags & O_APPEND))
        file->saved.flags |= FILE_REWRITABLE;
    file->saved.job = op->job;
    early_note_open(file);
    if (file->node)
        overlay_keep_active(file->node);
    op->result =
        (struct mutation_result){ file->saved.id,
                                  .budget = setuid_awaits_write(op, file)
                                                ? 0
                                                : space_budget(op->writer,
                                                               staged_rules_key(file) ?: op->key),
                                  .piece_max = spilling_piece_max(file), .grantee = owner.grantee };
    op_tell(op, WRITE_OPENED, file->key, false);
    return op_conclude(op, AWAIT_NOTHING);
}

static int open_again(struct write_op *op)
{
    int err = op_commit_error(op);
    return err < 0 ? err : op_go_on(op, op_open);
}

/* `node` is NULL for O_TMPFILE. The file is normally created in the commit that shows it, which
 * end_open can undo. It could not bring back what an active node showed, so then the file is
 * created first. */
static int open_empty(struct write_op *op, struct overlay_node *node, const struct attr *attributes)
{
    if (op->open.has_empty_file) {
        op->copy->saved.attributes = *attributes;
        staged_write_meta(op->copy);
    } else {
        op_create_copy(op, attributes);
        op->open.has_empty_file = true;
        if (op->open.was_active)
            return op_after_commit(op, open_again);
    }
    struct staged_file *file = op->copy;
    lifecycle_open(file, op->mutation.open_flags, true);
    if (!node) {
        file->saved.key_hash = random_id();
        file->future_key = *op->other_key ? xstrdup(op->other_key) : NULL;
        file->saved.flags |= op->mutation.open_flags & O_EXCL ? 0 : FILE_LINKABLE;
        return become_owner(op, file);
    }
    bool is_new = node->saved.kind <= NODE_WHITEOUT;
    if (is_new)
        inode_assign_new(node);
    overlay_show_file(node, file);
    precondition_note_call(node, is_blind(op->mutation.open_flags));
    node->saved.flags |= is_new && !node->uploads ? NODE_OPENED_BLINDLY : 0;
    op_tell(op, is_new ? WRITE_CREATED : WRITE_MODIFIED, node->key, false);
    return become_owner(op, file);
}

/* The file keeps its locks. Unless it was empty, it is another file to those who read it. */
static int replace(struct write_op *op, struct overlay_node *node, struct attr attributes,
                   uint64_t size)
{
    if (size > 0 && attributes.identity)
        attributes.identity ^= (random_id() & IDENTITY_CONTENT_MASK) | 2;
    attributes.mode = posix_mode_after_write(attributes.mode, op->caller.uid);
    op->open.concerns_readers = size == 0;
    return open_empty(op, node, &attributes);
}

static int open_copy(struct write_op *op, struct overlay_node *node, const struct attr *attributes)
{
    struct staged_file *file = op->copy;
    if (node->target == node && !uploads_last_of(node).number && !node->readers)
        file->saved.content = node->saved.base.content = random_id();
    staged_restore_attributes(file, attributes);
    overlay_show_file(node, file);
    lifecycle_open(file, op->mutation.open_flags, false);
    op->open.concerns_readers = true;
    return become_owner(op, file);
}

static int after_fetching(struct write_op *op)
{
    stop_fetching(op);
    staged_remeasure(op->copy, op->open.size);
    if (op->woken_with == -ESTALE || op->open.was_closed) {
        op->woken_with = 0;
        op->open.version = 0;
        if (++op->open.replacements == REPLACEMENTS_MAX)
            return -ESTALE;
    }
    return op_go_on(op, op_open);
}

static int start_fetching(struct write_op *op)
{
    struct fetcher *fetcher = lower_of_contents(op->writer, op->open.source);
    int err = op_commit_error(op);
    op->open.was_closed = false;
    if (err < 0 || op->open.fd < 0)
        return err < 0 ? err : op_fail_on_disk(op, op->open.fd);
    struct fetch_request request = { .key = op->open.source,
                                     .job = op->job,
                                     .group_length = GROUP_OF_JOB };
    struct record *record = fetch_record(fetcher, request.key, op->open.version);
    if (!record && op->open.size > 0) /* the index has moved on to another version */
        op->woken_with = -ESTALE;
    if (!record || op->open.size == 0)
        return op_go_on(op, after_fetching);
    op->step = after_fetching;
    op_sleep(op);
    fetch_into(fetcher, &request, record, op->open.fd, &op->waiter);
    return -EINPROGRESS;
}

static bool is_being_fetched(const struct write_op *op)
{
    for (const struct write_op *other = op->writer->ops; other; other = other->next)
        if (other->open.source && strcmp(other->key, op->key) == 0)
            return true;
    return false;
}

static int open_remote(struct write_op *op, struct overlay_node *node)
{
    struct writer *writer = op->writer;
    struct attr attributes = node->saved.attributes;
    struct ufs_attr attr = overlay_base_attr(node->target);
    uint64_t version = version_of(&attr);
    attributes.identity = overlay_identity(node);
    if (op->mutation.open_flags & O_TRUNC)
        return replace(op, node, attributes, attr.size);
    if (op->copy && op->open.version == version)
        return open_copy(op, node, &attributes);
    struct fetcher *fetcher = lower_of_contents(writer, node->target->key);
    if (attr.size > 0 && !fetch_record(fetcher, node->target->key, version)) {
        bool has_asked = op->open.asked_for == version && !op->open.was_closed;
        op->open.asked_for = version;
        if (has_asked || metadata_has_manifest(writer->metadata))
            return -ESTALE;
        metadata_look_up(fetcher_metadata(fetcher), node->target->key, &op->waiter);
        return op_sleep(op);
    }
    int err = is_being_fetched(op) ? -EINPROGRESS : space_await(op, op->key, attr.size);
    if (err < 0) {
        /* Each try activates the node, and the batch for that would bring on the next at once. */
        op->resumes_at = is_being_fetched(op) || op->no_space_since ? clock_ms() + RETRY_MS : 0;
        return err;
    }
    op_create_copy(op, &attributes);
    op->open.source = xstrdup(node->target->key);
    op->open.version = version;
    op->open.size = attr.size;
    staged_open_later(op->copy, O_RDWR, &op->open.fd);
    return op_after_commit(op, start_fetching);
}

static int open_truncated(struct write_op *op)
{
    struct staged_file *file = op->file;
    int err = op_commit_error(op);
    if (err < 0 && file->failed_batch > op->waits_after) /* the file is as it was */
        return err;
    staged_remeasure(file, 0);
    if (file->node && !staged_is_open(file))
        precondition_note_call(file->node, true);
    lifecycle_open(file, op->mutation.open_flags, false);
    lifecycle_empty(file);
    setuid_note_write(op, file);
    op_tell(op, WRITE_MODIFIED, file->key, false);
    return become_owner(op, file);
}

static int open_in_place(struct write_op *op, struct staged_file *file)
{
    int flags = op->mutation.open_flags;
    int err = flags & O_TRUNC || (writes(flags) && !(flags & O_APPEND)) ? copy_on_write(op) : 0;
    if (err < 0)
        return err;
    if (flags & O_TRUNC) { /* which may fail, so nothing else changes until it is done */
        op_lock_file(op, true);
        staged_truncate(file);
        return op_after_commit(op, open_truncated);
    }
    lifecycle_open(file, flags, false);
    return become_owner(op, file);
}

static int open_staged(struct write_op *op, struct overlay_node *node)
{
    struct staged_file *file = node->file;
    bool truncates = op->mutation.open_flags & O_TRUNC;
    op_use_file(op, file);
    if (file->saved.spilled.id && !truncates)
        return spilling_await_upload(op, op_open);
    if (file->is_busy && !op->has_locked_file)
        return -EINPROGRESS;
    if ((truncates || staged_is_open(file)) &&
        !op_probe(op, file, truncates ? PROBE_LOCKS : PROBE_SIZE))
        return -EINPROGRESS;
    if (file->saved.state == STAGED_FAILED && !file->is_busy)
        owners_set_aside(file); /* this is a new try, which the failed one must not spoil */
    else if (!op->has_locked_file)
        owners_review(file);
    if (file->is_busy && !op->has_locked_file)
        return -EINPROGRESS;
    uint64_t size = file->stamp.size;
    /* A lock holds only among those who share the file. */
    bool is_shared = staged_is_open(file) || size == 0;
    return truncates && (file->saved.spilled.id || (!is_shared && !file->probe.is_locked))
               ? replace(op, node, file->saved.attributes, size)
               : open_in_place(op, file);
}

static int open_existing(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct overlay_node *node = overlay_find_node(writer, op->key, strlen(op->key));
    bool has_own_mode = node && node->saved.kind != NODE_CLEAR;
    struct stat st;
    int result = view_stat(writer, op->key, &st);
    if (result == 0)
        result = S_ISLNK(st.st_mode)
                     ? -ELOOP
                     : permit_access(op, &st, posix_open_rights(op->mutation.open_flags));
    if (result < 0)
        return result;
    node = overlay_activate(writer, op->key);
    result = node->file ? open_staged(op, node) : open_remote(op, node);
    /* While it is being fetched, a newer version must still show through. */
    if (!op->open.was_active && result < 0 && node->saved.kind == NODE_REDIRECT) {
        if (!has_own_mode)
            overlay_show(node, NODE_CLEAR);
        overlay_mark_retired(node);
    }
    return result;
}

/* A file that is to replace another needs no right to its directory, so its name decides. */
static int check_future_name(struct write_op *op, struct attr attributes)
{
    const char *key = op->other_key;
    int found = *key ? lookup_new_name(op, key, LOOKUP_BLIND, ENTRY_FILE)
                     : lookup(op, op->key, LOOKUP_BRIEF);
    return found < 0 || !*key ? MIN(found, 0) : name_permit_put(op, key, found, &attributes);
}

static int open_unnamed(struct write_op *op, struct attr *attributes)
{
    if (op->mutation.flags & MUTATION_IMPLIES_PARENTS) {
        int err = check_future_name(op, *attributes);
        permit_creation_in(op, op->key, attributes);
        return err < 0 ? err : open_empty(op, NULL, attributes);
    }
    int err = lookup_existing(op, op->key, LOOKUP_WAIT);
    if (err >= 0)
        err = err == FOUND_FILE ? -ENOTDIR : permit_creation_in(op, op->key, attributes);
    return err < 0 ? err : open_empty(op, NULL, attributes);
}

int op_open(struct write_op *op)
{
    int flags = op->mutation.open_flags;
    struct attr attributes = { .kind = ENTRY_FILE, .mode = op->mutation.attributes.mode };
    op->at_end = end_open;
    if ((flags & O_TMPFILE) == O_TMPFILE)
        return open_unnamed(op, &attributes);
    int found = flags & O_CREAT
                    ? lookup_new_name(op, op->key, is_blind(flags) ? LOOKUP_BLIND : LOOKUP_CURRENT,
                                      ENTRY_FILE)
                    : lookup_existing(op, op->key, is_blind(flags) ? LOOKUP_WAIT : LOOKUP_CURRENT);
    if (found < 0)
        return found;
    op->open.was_active = node_is_active(overlay_find_node(op->writer, op->key, strlen(op->key)));
    if (found != FOUND_NOTHING && flags & O_CREAT && flags & O_EXCL)
        return -EEXIST;
    if (found != FOUND_NOTHING)
        return found == FOUND_DIRECTORY ? -EISDIR : open_existing(op);
    int err = permit_creation(op, op->key, &attributes);
    if (err < 0)
        return err;
    struct overlay_node *node = overlay_activate(op->writer, op->key);
    overlay_touch_directory(node->parent);
    return open_empty(op, node, &attributes);
}
