#include "daemon/write/lookup.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/permission.h"
#include "daemon/write/staging/file_io.h"

/* How long a call on a `back` mount waits for an answer that it can do without. */
enum { BRIEF_MS = 250, CURRENT_MS = 2000 };

/* A closed key is asked about twice, first in the dataset that then says that it is closed. */
static uint64_t question_of(const struct metadata *metadata, const char *key)
{
    return index_hash(key, strlen(key)) ^ (uintptr_t)metadata;
}

/* An operation may ask about many keys. Any answer since its first question is fresh enough. */
static struct revalidation *revalidation_of(struct write_op *op, uint64_t question)
{
    if (op->asked_about != question)
        op->revalidation.steps = MIN(op->revalidation.steps, 1);
    return &op->revalidation;
}

static int wait_for_answer(struct write_op *op, uint64_t question, int result)
{
    if (result == -EINPROGRESS)
        op->asked_about = question;
    return result == -EINPROGRESS   ? op_sleep(op)
           : result == -EIO         ? error_set(&op->why, result, SOURCE_INCONSISTENT)
           : result == INDEX_CLOSED ? -EACCES
                                    : result;
}

/* With a `patience_ms`, it gives FOUND_UNKNOWN if the source fails, or takes longer than that. */
static int ask(struct write_op *op, const char *key, enum freshness freshness, uint64_t patience_ms)
{
    struct metadata *metadata = lower_of_name(op->writer, key);
    if (patience_ms && (op->has_given_up || ufs_is_down(metadata_ufs(metadata))))
        return FOUND_UNKNOWN;
    uint64_t question = question_of(metadata, key);
    struct revalidation *revalidation = revalidation_of(op, question);
    struct record *record;
    revalidation->freshness = freshness;
    int err = revalidate_entry(revalidation, metadata, key, &op->waiter, &record);
    if (err == 0 || err == -ENOENT || err == -ENOTDIR)
        return err == 0 ? (record->kind == ENTRY_DIRECTORY ? FOUND_DIRECTORY : FOUND_FILE)
                        : FOUND_NOTHING;
    err = wait_for_answer(op, question, err);
    if (err == -EINPROGRESS && patience_ms)
        op->gives_up_at = op->started_at + patience_ms;
    return err;
}

static bool is_in_own_directory(const struct writer *writer, const char *key)
{
    return overlay_is_own_directory(
        overlay_find_node(writer, key, path_parent_length(key, strlen(key))));
}

bool writer_owns_directory(const struct writer *writer, const char *key)
{
    return writer->mode == WRITE_BACK &&
           (is_in_own_directory(writer, key) ||
            overlay_is_own_directory(overlay_find_node(writer, key, strlen(key))));
}

/* Once this daemon has nothing left to do for a name, somebody else may change the object. */
static bool may_be_out_of_date(const struct write_op *op, const struct overlay_node *node)
{
    return node_is_active(node) && node->saved.kind != NODE_DIRECTORY && overlay_is_idle(node) &&
           (node->saved.base.checked != clock_wall() || op->is_check);
}

static bool has_same_access(const struct record *record, const struct ufs_attr *base)
{
    struct attr indexed = record_attr(record);
    return !((indexed.mode ^ base->mode) & ~ATTR_HAS_TIMES) &&
           (!(indexed.mode & ATTR_HAS_OWNER) ||
            (indexed.uid == base->uid && indexed.gid == base->gid));
}

static void compare_with_index(struct overlay_node *node)
{
    struct answer answer = lower_answer(node->writer, node->key);
    struct ufs_attr attr = overlay_base_attr(node);
    if (answer.checked <= node->saved.base.checked)
        return;
    bool is_same = answer.error < 0 ? node->saved.base.kind == BASE_ABSENT
                                    : answer.record->kind != ENTRY_DIRECTORY &&
                                          answer.record->version == version_of(&attr) &&
                                          has_same_access(answer.record, &attr);
    if (is_same) {
        node->saved.base.checked = answer.checked;
        return;
    }
    node->saved.flags &= ~NODE_INDEX_IS_STALE;
    overlay_supersede(node);
}

static int lookup_current(struct write_op *op, const char *key)
{
    struct writer *writer = op->writer;
    struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    enum found found = view_find(writer, key);
    if (!op->is_check && is_in_own_directory(writer, key))
        return found == FOUND_UNKNOWN ? FOUND_NOTHING : (int)found;
    if (!view_needs_index(writer, key) && (op->has_locked_file || !may_be_out_of_date(op, node)))
        return (int)found;
    /* A lock holds only among those who share the file, so a locked one stays whatever its age. */
    struct staged_file *file = node_is_active(node) ? node->file : NULL;
    if (file && !op_probe(op, file, PROBE_LOCKS))
        return -EINPROGRESS;
    if (file && file->probe.is_locked)
        return (int)found;
    /* The upload is conditional on what was found, so an old answer costs a conflict at worst. */
    bool can_do_without = op->is_check || (writer->mode == WRITE_BACK && found != FOUND_UNKNOWN);
    int result = ask(op, key, FRESH_THIS_SECOND,
                     can_do_without ? MIN(CURRENT_MS, writer->timeout_ms / 2) : 0);
    if (result >= 0 && result != FOUND_UNKNOWN && node_is_active(node))
        compare_with_index(node);
    return result < 0 ? result : (int)view_find(writer, key);
}

int lookup(struct write_op *op, const char *key, enum lookup_mode mode)
{
    struct writer *writer = op->writer;
    metadata_note_use(lower_of_name(writer, key), key);
    if (mode == LOOKUP_CURRENT && writer_publishes(writer))
        return lookup_current(op, key);
    enum found found = view_find(writer, key);
    if (!view_needs_index(writer, key))
        return (int)found;
    if (mode == LOOKUP_BLIND && found != FOUND_DIRECTORY && writer->attributes != ATTRIBUTES_OFF &&
        !is_in_own_directory(writer, key)) {
        int result = ask(op, key, FRESH_ENOUGH, MIN(CURRENT_MS, writer->timeout_ms / 2));
        return result == FOUND_UNKNOWN ? (int)found : result;
    }
    if ((mode >= LOOKUP_CACHED && found != FOUND_DIRECTORY) ||
        (mode == LOOKUP_BRIEF && found == FOUND_DIRECTORY))
        return (int)found;
    /* A directory that is merely taken to exist would show without the mode that it may have. */
    bool is_brief =
        !metadata_has_manifest(writer->metadata) &&
        (found != FOUND_UNKNOWN || writer->attributes == ATTRIBUTES_OFF) &&
        (mode == LOOKUP_BRIEF || (mode == LOOKUP_BRIEF_IF_ABSENT && found == FOUND_NOTHING));
    bool is_lenient = mode == LOOKUP_LENIENT || writer_owns_directory(writer, key);
    int result =
        ask(op, key, is_lenient ? FRESH_ENOUGH : FRESH_AS_CONFIGURED, is_brief ? BRIEF_MS : 0);
    return result == FOUND_UNKNOWN && mode == LOOKUP_BRIEF_IF_ABSENT ? FOUND_NOTHING : result;
}

/* Whoever may not search a directory must not learn what is in it, so that error comes first. */
static int if_searchable(struct write_op *op, const char *key, int result)
{
    int err = result == -EINPROGRESS ? 0 : permit_search(op, key);
    return err < 0 ? err : result;
}

static int find_parent(struct write_op *op, const char *key, enum lookup_mode mode)
{
    char *above = xstrndup(key, path_parent_length(key, strlen(key)));
    int result = lookup(op, above, mode);
    /* In a bucket a directory goes with its last file, but the program that emptied it still uses
     * it. */
    const struct overlay_node *node = overlay_find_node(op->writer, above, strlen(above));
    if (result == FOUND_NOTHING && (result = find_parent(op, above, mode)) == 0)
        result = (node && node->saved.kind == NODE_DIRECTORY) ||
                         op->mutation.flags & MUTATION_IMPLIES_PARENTS
                     ? FOUND_DIRECTORY
                     : -ENOENT;
    free(above);
    return result == FOUND_FILE ? -ENOTDIR : MIN(result, 0);
}

int lookup_parent(struct write_op *op, const char *key, enum lookup_mode mode)
{
    return if_searchable(op, key, find_parent(op, key, mode));
}

int lookup_existing(struct write_op *op, const char *key, enum lookup_mode mode)
{
    int found = lookup(op, key, mode);
    if (found == FOUND_NOTHING && (found = find_parent(op, key, LOOKUP_WAIT)) == 0)
        found = -ENOENT;
    return if_searchable(op, key, found);
}

int lookup_new_name(struct write_op *op, const char *key, enum lookup_mode mode,
                    enum entry_kind kind)
{
    struct writer *writer = op->writer;
    bool waits = writer->mode != WRITE_BACK && op->done;
    if (waits && mode != LOOKUP_CURRENT)
        mode = mode >= LOOKUP_CACHED ? LOOKUP_LENIENT : LOOKUP_WAIT;
    int found = lookup(op, key, mode);
    if (found != FOUND_NOTHING && found != FOUND_UNKNOWN)
        return if_searchable(op, key, found);
    int err = lookup_parent(op, key, waits ? LOOKUP_WAIT : LOOKUP_BRIEF);
    if (err == 0 && writer_publishes(writer))
        err = ufs_check_name(metadata_ufs(writer->metadata), key, kind);
    return err < 0 ? err : FOUND_NOTHING;
}

/* With `through`, other nodes may just have added files, so no listing is new enough. With `back`,
 * a directory that this daemon has just made holds only what it put there. */
static int list(struct write_op *op, const char *key)
{
    struct writer *writer = op->writer;
    struct metadata *metadata = fetcher_metadata(lower_of_contents(writer, key));
    const struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    metadata_note_use(metadata, key);
    /* A process that has just emptied the directory has listed it. Should that be out of date, the
     * source's directory stays with what is in it. */
    if (op->mutation.op == MUTATION_RMDIR && node && node->emptied_by == op->mutation.process_id &&
        clock_wall_ns() - node->changed_at < SECOND_NS && view_is_listed(writer, key) &&
        view_seems_empty(writer, key, EMPTY_CHECK_MAX))
        return 0;
    if (writer->mode == WRITE_THROUGH) {
        op->has_asked = !op->has_asked;
        if (op->has_asked)
            metadata_list_anew(metadata, key, &op->waiter);
        return op->has_asked ? op_sleep(op) : 0;
    }
    if (node_is_active(node) && node->saved.flags & NODE_NEW &&
        view_find_in_index(writer, key) != FOUND_DIRECTORY)
        return 0;
    struct listing *listing;
    uint64_t question = question_of(metadata, key);
    struct revalidation *revalidation = revalidation_of(op, question);
    revalidation->freshness = FRESH_AS_CONFIGURED;
    int err = revalidate_listing(revalidation, metadata, key, &op->waiter, &listing);
    return err == -ENOENT || err == -ENOTDIR ? 0 : wait_for_answer(op, question, err);
}

int lookup_listings(struct write_op *op, const char *key, bool deep)
{
    if (keyset_add(&op->listed, key))
        HASH_FIND_STR(op->listed.members, key, op->listing);
    for (; op->listing; op->listing = op->listing->hh.next) {
        if (!path_below(op->listing->key, key))
            return 0; /* it was asked for by another call of this operation */
        int err = list(op, op->listing->key);
        if (err < 0)
            return err;
        if (deep)
            view_add_subdirectories(op->writer, op->listing->key, &op->listed);
    }
    return 0;
}
