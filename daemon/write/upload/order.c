#include "daemon/write/upload/order.h"

#include <ctype.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/upload/records.h"
#include "daemon/write/upload/schedule.h"

enum { PAUSE_MS = 100, SERIES_PAUSE_MS = 1000, HASH_DIGITS_MIN = 8 };
/* No series has an even id. */
enum { ROW_OF_REMOVALS = 2, ROW_OF_OLD_NAMES = 4, ROW_OF_LINKS = 6 };
enum { OF_PROCESS = 1, OF_STEM, OF_SERIES }; /* seeds, which keep the kinds of group apart */

/* Names of a series, such as shard-7.bin and shard-12.bin, differ only in numbers and hashes. */
static uint64_t shape_of(const char *name)
{
    char shape[PATH_MAX];
    size_t size = 0;
    while (*name && size < sizeof shape) {
        size_t run = strspn(name, "0123456789abcdef-");
        if (run < HASH_DIGITS_MIN)
            run = strspn(name, "0123456789");
        shape[size++] = (char)(run ? '\0' : *name);
        name += MAX(run, 1);
    }
    return XXH3_64bits_withSeed(shape, size, OF_SERIES) | 1;
}

/* An extension is letters and then perhaps digits, so x.tar.gz and x.md5 have the stem x, and
 * frame.0001.jpg has frame.0001. */
static uint64_t stem_of(const struct overlay_node *node)
{
    const char *end = node->name + strlen(node->name);
    for (const char *at = end;; end = --at) {
        while (at > node->name && isdigit((unsigned char)at[-1]))
            at--;
        const char *digits = at;
        while (at > node->name && isalpha((unsigned char)at[-1]))
            at--;
        if (at == digits || at <= node->name + 1 || at[-1] != '.')
            return XXH3_64bits_withSeed(node->key, (size_t)(end - node->key), OF_STEM);
    }
}

/* The first number in a name, such as a checkpoint's step; or 0. */
static uint64_t number_in(const char *name)
{
    name += strcspn(name, "0123456789");
    return *name ? XXH3_64bits(name, strspn(name, "0123456789")) | 1 : 0;
}

static struct group *group_find(const struct sequence *sequence, uint64_t id)
{
    struct group *group;
    HASH_FIND(hh, sequence->groups, &id, sizeof id, group);
    return group;
}

static struct group *group_hold(struct sequence *sequence, uint64_t id)
{
    struct group *group = group_find(sequence, id);
    if (!group) {
        group = NEW(struct group);
        group->id = id;
        HASH_ADD(hh, sequence->groups, id, sizeof id, group);
    }
    group->references++;
    return group;
}

static void group_release(struct sequence *sequence, struct group *group)
{
    if (!group || --group->references > 0)
        return;
    assert(sequence->groups);
    TABLE_REMOVE(sequence->groups, group);
    free(group);
}

static uint64_t process_group_id(uint64_t process_id)
{
    return XXH3_64bits_withSeed(&process_id, sizeof process_id, OF_PROCESS);
}

/* With `through`, what other processes have closed is in the source already. */
static uint64_t sequence_id_of(const struct writer *writer, const struct upload_state *state)
{
    return writer->mode == WRITE_BACK ? state->job : state->process_id;
}

static struct sequence *get_sequence(struct writer *writer, const struct upload_state *state)
{
    uint64_t id = sequence_id_of(writer, state);
    struct sequence *sequence;
    HASH_FIND(hh, writer->queue->sequences, &id, sizeof id, sequence);
    if (!sequence) {
        sequence = NEW(struct sequence);
        sequence->id = id;
        HASH_ADD(hh, writer->queue->sequences, id, sizeof id, sequence);
    }
    return sequence;
}

static void wake_sequence(struct writer *writer, struct sequence *sequence)
{
    if (!sequence->needs_advance)
        DL_APPEND2(writer->queue->to_advance, sequence, prev_to_advance, next_to_advance);
    sequence->needs_advance = true;
    writer_wake(writer);
}

static void free_sequence(struct writer *writer, struct sequence *sequence)
{
    struct group *group, *next;
    HASH_ITER(hh, sequence->groups, group, next) {
        TABLE_REMOVE(sequence->groups, group);
        free(group);
    }
    if (sequence->needs_advance)
        DL_DELETE2(writer->queue->to_advance, sequence, prev_to_advance, next_to_advance);
    assert(writer->queue->sequences);
    TABLE_REMOVE(writer->queue->sequences, sequence);
    free(sequence);
}

static bool is_commit_point(const struct upload *upload)
{
    return upload->saved.flags & (UPLOAD_COMMITS | UPLOAD_IS_LAST);
}

/* Each closed file is at first taken to be its process's last, and so a commit point. That is
 * undone when the process goes straight on to another file in the same directory or series. */
static void review_last_file(struct sequence *sequence, const struct overlay_node *node,
                             uint64_t process_id, uint64_t opened_at)
{
    const struct group *process = group_find(sequence, process_group_id(process_id));
    struct upload *last = process ? process->last : NULL;
    if (!last || !opened_at || last->is_running || last->node == node ||
        clock_ms() >= last->queued_at + SERIES_PAUSE_MS)
        return;
    bool goes_on = last->node->parent == node->parent && opened_at < last->queued_at + PAUSE_MS;
    bool is_of_series = shape_of(last->node->name) == shape_of(node->name) &&
                        strcmp(last->node->name, node->name) != 0;
    if (!goes_on && !is_of_series)
        return;
    last->saved.flags &= ~UPLOAD_IS_LAST;
    upload_save(last);
    schedule_examine(last);
}

/* A *save* is what a job writes in one go. Writing a name again ends it. So does a pause or a
 * removal, unless a marker follows: a small file, which after a removal must have an old name. */
static bool starts_a_save(const struct sequence *sequence, const struct overlay_node *node,
                          const struct upload_state *state, uint64_t opened_at)
{
    bool has_paused = (opened_at ? opened_at : clock_ms()) >= sequence->queued_at + PAUSE_MS;
    bool is_small = state->kind == UFS_STORE && state->size <= MARKER_SIZE_MAX;
    return !sequence->save || node->last_save == sequence->save || (has_paused && !is_small) ||
           (sequence->has_removed && !(is_small && node->last_save));
}

static void classify_store(struct sequence *sequence, struct overlay_node *node,
                           struct upload_state *state, uint64_t opened_at)
{
    uint64_t number = number_in(node->name), series = shape_of(node->key);
    if (number && number == sequence->last_number && series != sequence->last_series &&
        state->save != state->number)
        state->flags |= UPLOAD_PAIRED;
    sequence->last_number = number;
    sequence->last_series = series;
    node->last_save = state->save;
    review_last_file(sequence, node, state->process_id, opened_at);
    if (node->writer->mode == WRITE_BACK) {
        state->flags |= state->size == 0 && !(state->flags & UPLOAD_OF_RENAME) ? UPLOAD_COMMITS : 0;
        return;
    }
    /* With `through` each call waits for its own upload, so only one that has failed can be
     * overtaken. */
    state->flags &=
        ~(state->flags & UPLOAD_OF_RENAME ? UPLOAD_IS_LAST : UPLOAD_IS_LAST | UPLOAD_COMMITS);
    state->flags |= sequence->uploads && sequence->uploads->why ? UPLOAD_COMMITS : 0;
}

static uint64_t row_of(const struct sequence *sequence, const struct upload_state *state)
{
    if (is_removal(state->kind))
        return state->flags & UPLOAD_OF_RENAME ? ROW_OF_OLD_NAMES : ROW_OF_REMOVALS;
    if (state->attributes.kind == ENTRY_LINK && !(state->flags & UPLOAD_OF_RENAME))
        return ROW_OF_LINKS;
    return state->kind == UFS_STORE && state->size == 0 ? sequence->last_series : 0;
}

void order_classify(struct overlay_node *node, struct upload_state *state, uint64_t opened_at)
{
    struct sequence *sequence = get_sequence(node->writer, state);
    bool removes = is_removal(state->kind);
    state->save = state->save ? state->save : state->number;
    if (state->flags & UPLOAD_UNORDERED)
        return;
    if (removes) {
        state->flags |= UPLOAD_COMMITS;
        sequence->has_removed |= !(state->flags & UPLOAD_OF_RENAME);
        node->writer->queue->removed_at = clock_ms();
    } else {
        if (starts_a_save(sequence, node, state, opened_at)) {
            sequence->save = state->number;
            sequence->has_removed = false;
        }
        state->save = sequence->save;
    }
    if (state->kind == UFS_STORE)
        classify_store(sequence, node, state, opened_at);
    uint64_t row = row_of(sequence, state);
    state->flags |= row && row == sequence->row ? UPLOAD_IN_A_ROW : 0;
    sequence->row = row;
    sequence->queued_at = clock_ms();
}

/* The series of a skipped range must still be known when its files have all landed. */
static void keep_series(struct sequence *sequence, uint64_t id)
{
    const struct group *series = group_find(sequence, id);
    if (id && (!series || !series->has_skipped_range))
        group_hold(sequence, id)->has_skipped_range = true;
}

static void join_groups(struct upload *upload)
{
    struct sequence *sequence = upload->sequence;
    upload->process = group_hold(sequence, process_group_id(upload->saved.process_id));
    upload->process->last = upload->saved.kind == UFS_STORE ? upload : NULL;
    if (upload->saved.kind != UFS_STORE)
        return;
    upload->stem = group_hold(sequence, stem_of(upload->node));
    DL_APPEND2(upload->stem->uploads, upload, prev_of_stem, next_of_stem);
    upload->series = group_hold(sequence, shape_of(upload->node->key));
    upload->series->last_queued = sequence->last_store = upload->saved.number;
    for (struct overlay_node *node = upload->node; node; node = node->parent)
        node->last_store = upload->saved.number;
}

void order_join(struct upload *upload)
{
    struct writer *writer = upload->node->writer;
    struct sequence *sequence = upload->sequence = get_sequence(writer, &upload->saved);
    sequence->references++;
    upload->queued_at = clock_ms();
    if (upload->saved.flags & UPLOAD_UNORDERED)
        return;
    join_groups(upload);
    keep_series(sequence, upload->saved.skipped.series);
    upload->order_list = &sequence->uploads;
    DL_APPEND2(sequence->uploads, upload, prev_in_sequence, next_in_sequence);
    sequence->next_turn = sequence->next_turn ? sequence->next_turn : upload;
    sequence->first_commit = sequence->first_commit ? sequence->first_commit : upload;
    wake_sequence(writer, sequence);
}

void order_add_skipped(struct upload *upload, struct skipped_range skipped)
{
    if (!upload || skipped.until <= upload->saved.number)
        return;
    struct skipped_range *own = &upload->saved.skipped;
    /* A temporary file leaves a short range, and says nothing of what the next save will hold. */
    *own = (struct skipped_range){ .from = MAX(skipped.from, own->from),
                                   .until = MAX(skipped.until, own->until),
                                   .series =
                                       skipped.until >= own->until ? skipped.series : own->series,
                                   .marker = MAX(skipped.marker, own->marker) };
    keep_series(upload->sequence, own->series);
    upload_save(upload);
}

void order_take_out(struct upload *upload)
{
    struct sequence *sequence = upload->sequence;
    if (!upload->order_list)
        return;
    if (upload->order_list == &sequence->uploads)
        order_add_skipped(upload->next_in_sequence, upload->saved.skipped);
    if (sequence->next_turn == upload)
        sequence->next_turn = upload->next_in_sequence;
    if (sequence->first_commit == upload)
        sequence->first_commit = upload->next_in_sequence;
    DL_DELETE2(*upload->order_list, upload, prev_in_sequence, next_in_sequence);
    upload->order_list = NULL;
    wake_sequence(upload->node->writer, sequence);
}

void order_note_landing(const struct upload *upload)
{
    if (upload->series)
        upload->series->last_landed = MAX(upload->series->last_landed, upload->saved.number);
}

void order_leave(struct upload *upload)
{
    struct sequence *sequence = upload->sequence;
    order_take_out(upload);
    if (upload->process && upload->process->last == upload)
        upload->process->last = NULL;
    if (upload->stem)
        DL_DELETE2(upload->stem->uploads, upload, prev_of_stem, next_of_stem);
    group_release(sequence, upload->process);
    group_release(sequence, upload->stem);
    group_release(sequence, upload->series);
    if (--sequence->references == 0)
        free_sequence(upload->node->writer, sequence);
}

bool order_is_held(const struct upload *upload)
{
    return upload->order_list && upload->order_list != &upload->sequence->uploads;
}

struct upload *order_previous(const struct upload *upload)
{
    return upload->order_list && *upload->order_list != upload ? upload->prev_in_sequence : NULL;
}

bool order_lets_start(const struct upload *upload)
{
    bool shows_late =
        upload->saved.kind == UFS_MAKE_DIRECTORY || upload->saved.size > MARKER_SIZE_MAX;
    return !upload->order_list ||
           (!order_is_held(upload) && (is_commit_point(upload) ? upload->has_turn
                                       : shows_late            ? upload->is_clear
                                                               : true));
}

struct upload *order_awaited_by(const struct upload *upload)
{
    const struct sequence *sequence = upload->sequence;
    return is_commit_point(upload) || !sequence->first_commit ? sequence->uploads
                                                              : sequence->first_commit;
}

void order_release(struct upload *upload)
{
    struct sequence *sequence = upload->sequence;
    order_take_out(upload);
    upload->order_list = &sequence->uploads;
    upload->was_held = true;
    DL_PREPEND2(sequence->uploads, upload, prev_in_sequence, next_in_sequence);
    sequence->next_turn = sequence->first_commit = upload;
}

/* This and the next three return whether they have changed the sequence. */
static bool release(struct upload *const *held)
{
    bool any = *held != NULL;
    while (*held)
        order_release((*held)->prev_in_sequence);
    return any;
}

static bool release_all(struct sequence *sequence)
{
    bool any = release(&sequence->held_removals);
    return release(&sequence->held_markers) || any;
}

static bool hold(struct upload *upload, struct upload **list)
{
    order_take_out(upload);
    upload->order_list = list;
    DL_APPEND2(*list, upload, prev_in_sequence, next_in_sequence);
    schedule_examine(upload); /* a marker that has been rewritten is dropped there */
    schedule_wake_waiters(upload);
    return true;
}

/* Decides whether the first upload of a sequence may go, in view of the saves that were skipped.
 *
 * A removal may be of the only whole checkpoint, and a marker may name a skipped one. Both wait
 * until the skipped range is closed: until a later file of the skipped series has landed, or until
 * the job itself no longer had the skipped files. A removal also waits for the next state of a
 * skipped marker, since the one in the source may name what it removes. */
static bool hold_or_release(struct sequence *sequence)
{
    struct upload *first = sequence->uploads;
    if (first && (first->was_held || first->has_turn))
        return false;
    if (!first || first->saved.skipped.until <= first->saved.number)
        return release_all(sequence);
    const struct skipped_range *skipped = &first->saved.skipped;
    const struct group *series = group_find(sequence, skipped->series);
    bool is_closed =
        series && series->last_landed > skipped->from && series->last_landed < first->saved.number;
    if (is_removal(first->saved.kind))
        return is_closed && skipped->marker < first->saved.number
                   ? release_all(sequence)
                   : hold(first, &sequence->held_removals);
    if (is_closed || (series && first->series == series))
        return release(&sequence->held_markers);
    bool is_marker = first->saved.kind == UFS_STORE && is_commit_point(first) &&
                     first->saved.size <= MARKER_SIZE_MAX && !first->is_running;
    bool is_replaced = series && series->last_queued > first->saved.number;
    return is_marker && (is_replaced || first->next_of_key) && hold(first, &sequence->held_markers);
}

static bool goes_together(const struct upload *upload, const struct upload *previous)
{
    return upload->saved.flags & previous->saved.flags & UPLOAD_IN_A_ROW && previous->has_turn &&
           upload->saved.skipped.until <= upload->saved.number &&
           is_removal(upload->saved.kind) == is_removal(previous->saved.kind);
}

/* Takes one step, and returns whether there may be another. */
static bool advance_sequence(struct sequence *sequence)
{
    if (hold_or_release(sequence))
        return true;
    struct upload *next = sequence->next_turn, *previous = next ? order_previous(next) : NULL;
    if (next && (!previous || goes_together(next, previous))) {
        next->has_turn = true;
        sequence->next_turn = next->next_in_sequence;
        schedule_examine_if_idle(next);
        return true;
    }
    if (!(next = sequence->first_commit))
        return false;
    next->is_clear = true;
    if (is_commit_point(next))
        return false;
    sequence->first_commit = next->next_in_sequence;
    schedule_examine_if_idle(next);
    return true;
}

void order_advance(struct writer *writer)
{
    struct sequence *sequence = writer->queue->to_advance;
    if (advance_sequence(sequence))
        return;
    DL_DELETE2(writer->queue->to_advance, sequence, prev_to_advance, next_to_advance);
    sequence->needs_advance = false;
}
