#include "daemon/write/upload/skip.h"

#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/order.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/schedule.h"
#include "daemon/write/upload/stored.h"

enum { SEARCH_MAX = 256 }; /* uploads that one decision looks at */

static bool is_refused(const struct upload *upload)
{
    return upload->why && !upload->timed_out;
}

static bool has_begun(const struct upload *upload)
{
    return upload->is_running || upload->tried_at || upload->saved.flags & UPLOAD_IN_DOUBT;
}

static bool is_small(const struct upload *upload)
{
    return upload->saved.size <= MARKER_SIZE_MAX;
}

/* A save that is overwritten can be skipped only once its last file has been overwritten too. */
static void examine_start_of_save(struct upload *upload)
{
    struct upload *first = upload, *previous;
    for (int i = 0; i < SEARCH_MAX && (previous = order_previous(first)) &&
                    previous->saved.save == upload->saved.save;
         i++)
        first = previous;
    schedule_examine(first);
}

void skip_note_successor(struct upload *upload, const struct upload_state *next)
{
    if (upload->sequence->last_store > upload->saved.number &&
        !(next->flags & UPLOAD_OF_RENAME && is_removal(next->kind))) {
        upload->saved.flags |= UPLOAD_OVERTAKEN;
        upload_save(upload);
    }
    upload->removed_at = clock_ms();
    schedule_examine(upload);
    if (next->kind == UFS_STORE && upload->saved.flags & (UPLOAD_COMMITS | UPLOAD_IS_LAST))
        examine_start_of_save(upload);
    bool is_worth_ending = upload->attempt && next->kind == UFS_REMOVE &&
                           !(upload->saved.flags & UPLOAD_OVERTAKEN) && upload->file &&
                           attempt_sent(upload) <= upload->saved.size / 2;
    if (is_worth_ending)
        attempt_withdraw(upload);
}

/* Whether a later upload copies the object that this one stores. */
static bool is_copied_later(const struct upload *upload)
{
    const struct upload *reader = upload->node->readers;
    while (reader && (reader->file || reader->saved.number < upload->saved.number ||
                      reader->saved.number > upload->next_of_key->saved.number))
        reader = reader->next_reader;
    return reader != NULL;
}

/* The upload that inherits the metadata of the object that this one stores; or NULL. */
static struct upload *heir_of(const struct upload *upload)
{
    struct upload *next = upload->next_of_key, *heir = upload->node->readers;
    while (heir &&
           (heir->saved.number < upload->saved.number || heir->saved.number > next->saved.number))
        heir = heir->next_reader;
    heir = heir ?: next->from ? NULL : next;
    return heir && heir->saved.flags & UPLOAD_INHERITS ? heir : NULL;
}

/* The heir of a rename could not ask the old name, which is removed before its turn. */
static bool carries_metadata(const struct upload *upload)
{
    return upload->from && upload->from->saved.base.kind == BASE_FILE &&
           upload->saved.flags & UPLOAD_INHERITS && !is_refused(upload) && heir_of(upload);
}

/* Whether it was removed with a directory whose upload has begun, and its job has gone on to
 * another. */
static bool is_of_directory_in_flight(const struct upload *upload)
{
    const struct overlay_node *top = NULL;
    for (const struct overlay_node *above = upload->node->parent; above; above = above->parent) {
        const struct upload *last = last_upload_of(above);
        if (!last || last->saved.kind != UFS_REMOVE_DIRECTORY || above->has_skipped)
            break;
        top = above;
    }
    return top && top->saved.flags & NODE_BEGUN && upload->sequence->last_store > top->last_store;
}

/* Files with one number belong together: once model-3.pt has begun, optim-3.pt must go up too. */
static bool is_paired_with_file_in_flight(const struct upload *upload)
{
    for (int i = 0; i < SEARCH_MAX && upload->saved.flags & UPLOAD_PAIRED &&
                    !(upload->saved.flags & UPLOAD_FOLLOWS_SKIP);
         i++) {
        const struct upload *previous = order_previous(upload);
        if (!previous || previous->saved.save != upload->saved.save || has_begun(previous))
            return true;
        upload = previous;
    }
    return false;
}

static bool may_skip_removed(const struct upload *upload)
{
    if (is_refused(upload) || upload->next_of_key->saved.flags & UPLOAD_OF_RENAME ||
        !(upload->saved.flags & UPLOAD_OVERTAKEN) || upload->is_withdrawn)
        return true;
    return !has_begun(upload) && !is_of_directory_in_flight(upload) &&
           !is_paired_with_file_in_flight(upload);
}

/* Whether a marker that will go up was written before this file's next version. */
static bool has_marker_before_next_version(const struct upload *upload)
{
    const struct upload *later = upload->next_in_sequence;
    for (int i = 0; later && later->saved.number < upload->next_of_key->saved.number;
         i++, later = later->next_in_sequence)
        if (i == SEARCH_MAX || (later->saved.kind == UFS_STORE && !later->next_of_key &&
                                later->saved.flags & (UPLOAD_COMMITS | UPLOAD_IS_LAST)))
            return true;
    return false;
}

static bool may_skip_overwritten(const struct upload *upload)
{
    if (upload->saved.flags & UPLOAD_IN_DOUBT)
        return false; /* only another try can tell whether the object is ours */
    if (!upload->order_list || order_is_held(upload) || !(upload->saved.flags & UPLOAD_OVERTAKEN) ||
        upload->saved.flags & UPLOAD_FOLLOWS_SKIP)
        return true;
    return upload->saved.save == upload->saved.number && !has_marker_before_next_version(upload);
}

static bool may_skip(const struct upload *upload)
{
    enum ufs_change_kind kind = upload->saved.kind, next = upload->next_of_key->saved.kind;
    if (kind == UFS_MAKE_DIRECTORY || kind == UFS_REMOVE_DIRECTORY)
        return next == UFS_MAKE_DIRECTORY || next == UFS_REMOVE_DIRECTORY;
    if (kind == UFS_SET_ATTRIBUTES)
        return is_removal(next) || (next != UFS_ABANDON && is_refused(upload));
    if (kind == UFS_ABANDON || (next != UFS_STORE && next != UFS_REMOVE))
        return false;
    /* A marker that was removed before its files were overwritten must be gone meanwhile. */
    if (kind == UFS_REMOVE)
        return next == UFS_REMOVE || (!(upload->saved.flags & UPLOAD_IN_DOUBT) &&
                                      (!(upload->saved.flags & UPLOAD_OVERTAKEN) ||
                                       is_refused(upload) || order_is_held(upload)));
    return !is_copied_later(upload) && !carries_metadata(upload) &&
           (next == UFS_REMOVE ? may_skip_removed(upload) : may_skip_overwritten(upload));
}

static void record_skipped_range(struct upload *upload)
{
    const struct upload *next = upload->next_of_key;
    bool is_renamed = next->saved.kind == UFS_REMOVE && next->saved.flags & UPLOAD_OF_RENAME;
    struct skipped_range skipped = { upload->saved.number,
                                     is_renamed ? next->saved.save : next->saved.number,
                                     .series = upload->series->id };
    bool is_marker = next->saved.kind == UFS_STORE && is_small(upload);
    if (is_marker)
        skipped.marker = skipped.until++; /* the range lasts until the new marker has landed */
    /* The next save is recognised by the series of the skipped data, not by that of its marker. */
    if (is_marker && upload->saved.skipped.until > upload->saved.number) {
        skipped.from = upload->saved.skipped.from;
        skipped.series = upload->saved.skipped.series;
    }
    order_add_skipped(order_is_held(upload) ? upload->sequence->uploads : upload->next_in_sequence,
                      skipped);
    if (!(upload->saved.flags & UPLOAD_OVERTAKEN) || order_is_held(upload))
        return;
    upload->node->parent->has_skipped |= next->saved.kind == UFS_REMOVE;
    for (struct upload *later = upload->next_in_sequence;
         later && later->saved.save == upload->saved.save &&
         !(later->saved.flags & UPLOAD_FOLLOWS_SKIP);
         later = later->next_in_sequence) {
        later->saved.flags |= UPLOAD_FOLLOWS_SKIP;
        if (later->next_of_key)
            schedule_examine(later);
    }
}

/* The parts that an earlier try left must still be discarded. */
static void pass_on_session(struct upload *upload, struct upload *next)
{
    struct upload_state state = upload->saved;
    state.kind = UFS_ABANDON;
    state.number = state.oldest = queue_of(upload)->last_upload + 1;
    state.flags = UPLOAD_UNORDERED;
    /* The next upload takes the session over, unless it has one of its own to abandon. */
    struct upload *successor =
        next->session ? upload_insert(upload->node, &state, NULL, NULL) : next;
    successor->session = upload->session;
    upload->session = NULL;
    upload_save(successor);
}

static void skip(struct upload *upload)
{
    struct upload *next = upload->next_of_key;
    struct upload *heir = upload->saved.kind == UFS_SET_ATTRIBUTES ? NULL : heir_of(upload);
    /* The object that stays under the key is not the one that the heir was made from. */
    if (heir && (upload->from || !(upload->saved.flags & UPLOAD_INHERITS))) {
        heir->saved.flags &= ~UPLOAD_INHERITS;
        upload_save(heir);
    }
    next->saved.oldest = MIN(next->saved.oldest, upload->saved.oldest);
    next->due = upload->why ? next->due : MIN(next->due, upload->due);
    upload_save(next);
    schedule_examine(next);
    if (upload->saved.flags & UPLOAD_IN_DOUBT)
        upload->node->saved.flags |= NODE_IN_DOUBT;
    if (upload->saved.kind == UFS_STORE && upload->order_list)
        record_skipped_range(upload);
    if (upload->session)
        pass_on_session(upload, next);
    upload_remove(upload);
}

static bool is_sure_of_base(const struct upload *upload)
{
    return !(upload->saved.flags & UPLOAD_IN_DOUBT) && !upload->session && !upload->is_running &&
           !(upload->node->saved.flags & (NODE_IN_DOUBT | NODE_BASE_IS_GUESS)) &&
           !upload->node->is_checking && upload->node->saved.base.kind != BASE_UNKNOWN;
}

/* Whether it removes what the source is known not to have. */
static bool removes_nothing(const struct upload *upload)
{
    const struct overlay_node *node = upload->node;
    if (node->uploads != upload || !is_sure_of_base(upload))
        return false;
    return upload->saved.kind == UFS_REMOVE
               ? node->saved.base.kind != BASE_FILE
               : upload->saved.kind == UFS_REMOVE_DIRECTORY && !node->busy_children &&
                     node->saved.base.kind == BASE_ABSENT && !(node->saved.flags & NODE_BEGUN);
}

/* Whether a file was renamed and then renamed back, and the source still has it as it was. */
static bool restores_base(const struct upload *upload)
{
    const struct upload *first = upload->node->uploads;
    const struct base *base = &upload->node->saved.base;
    return upload->from && base->kind == BASE_FILE && base->content == upload->saved.content &&
           base->size == upload->saved.size && is_sure_of_base(upload) &&
           (!writer_stores_attributes(upload->node->writer) ||
            stored_is_same(&upload->saved.attributes, &base->stored)) &&
           (first == upload || (first->next_of_key == upload && first->saved.kind == UFS_REMOVE &&
                                is_sure_of_base(first)));
}

bool skip_if_needless(struct upload *upload)
{
    struct overlay_node *node = upload->node;
    if (upload->next_of_key && may_skip(upload)) {
        skip(upload);
        return true;
    }
    if (!removes_nothing(upload) && !restores_base(upload))
        return false;
    if (node->uploads != upload)
        upload_remove(node->uploads);
    upload_remove(upload);
    overlay_note_uploaded(node);
    return true;
}
