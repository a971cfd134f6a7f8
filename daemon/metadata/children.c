#include "daemon/metadata/children.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/containers.h"

enum {
    STEP = 8192,  /* children that one step looks at */
    CHUNK = 1024, /* children that are sorted at once */
    COPY_STEP = 65536,
};

enum stage {
    STAGE_CHUNKS,   /* sorts each chunk of the list, which leaves some sorted runs */
    STAGE_MERGE,    /* merges the runs */
    STAGE_COMPARE,  /* finds the children that only the old listing has */
    STAGE_ALLOCATE, /* makes room for the new listing */
    STAGE_COPY,     /* fills it in, and publishes it */
    STAGE_REMOVE,   /* removes those children */
    STAGE_DONE,
};

struct run {
    size_t next, end;
};

/* At every step `list` still has each name, so the work can start again after a rebuild. */
struct publication {
    struct index_writer *index;
    const char *key;
    struct ref_list *list;
    uint64_t index_id;
    struct watch watch; /* for the successors of children that die after they were sorted */
    struct ref_list gone;

    enum stage stage;
    size_t read, written; /* how far the stage has come */
    struct run *runs;     /* a heap in STAGE_MERGE, with the first name at the top */
    size_t run_count;
    index_ref *merged;
    index_ref old, listing;
    bool differs;
};

static int compare_refs(const void *a, const void *b, void *ix)
{
    const struct record *x = index_record(ix, *(const index_ref *)a),
                        *y = index_record(ix, *(const index_ref *)b);
    return compare_names(x->text, x->name_length, y->text, y->name_length);
}

static int compare(const struct index *ix, index_ref a, index_ref b)
{
    return a == b ? 0 : compare_refs(&a, &b, (void *)ix);
}

static void enter(struct publication *publication, enum stage stage)
{
    publication->stage = stage;
    publication->read = publication->written = 0;
}

/* Returns NULL if the key is no directory, or is closed. */
static struct record *find_directory(struct publication *publication)
{
    struct index_writer *index = publication->index;
    struct record *directory = index_writer_find(index, publication->key, strlen(publication->key));
    if (!record_is_listable(directory))
        directory = NULL;
    index_ref ref = directory ? index_ref_of(&index->ix, directory) : 0;
    bool has_moved =
        publication->index_id != index->ix.header->id || publication->watch.directory != ref;
    if (has_moved && publication->stage < STAGE_REMOVE) {
        publication->index_id = index->ix.header->id;
        publication->watch.directory = ref;
        publication->watch.count = publication->gone.count = publication->run_count = 0;
        enter(publication, STAGE_CHUNKS);
    }
    return directory;
}

struct publication *publication_new(struct index_writer *index, const char *key,
                                    struct ref_list *list)
{
    struct publication *publication = NEW(struct publication);
    *publication = (struct publication){ index, key, .list = list };
    DL_APPEND(index->lists, &publication->gone);
    DL_APPEND(index->watches, &publication->watch);
    return publication;
}

void publication_free(struct publication *publication)
{
    if (!publication)
        return;
    index_writer_free_list(publication->index, &publication->gone);
    DL_DELETE(publication->index->watches, &publication->watch);
    free(publication->watch.added);
    free(publication->runs);
    free(publication->merged);
    free(publication);
}

/* Leaves one live record for each name, in order, and returns how many those are. */
static size_t sort_chunk(struct index_writer *index, index_ref *refs, size_t count)
{
    size_t live = 0, kept = 0;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        const struct record *child = index_record(&index->ix, refs[i]);
        if (child && record_is_dead(child))
            child = index_writer_successor(index, child);
        if (!child || child->kind == ENTRY_ABSENT)
            continue;
        refs[live] = index_ref_of(&index->ix, child);
        is_sorted =
            is_sorted && (live == 0 || compare(&index->ix, refs[live - 1], refs[live]) <= 0);
        live++;
    }
    if (!is_sorted)
        qsort_r(refs, live, sizeof *refs, compare_refs, &index->ix);
    for (size_t i = 0; i < live; i++)
        if (kept == 0 || refs[i] != refs[kept - 1])
            refs[kept++] = refs[i];
    return kept;
}

static bool run_precedes(const struct publication *publication, size_t a, size_t b)
{
    const index_ref *refs = publication->list->refs;
    return compare(&publication->index->ix, refs[publication->runs[a].next],
                   refs[publication->runs[b].next]) < 0;
}

static void swap_runs(struct publication *publication, size_t a, size_t b)
{
    struct run run = publication->runs[a];
    publication->runs[a] = publication->runs[b];
    publication->runs[b] = run;
}

static void sift_down(struct publication *publication, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < publication->run_count; at = child) {
        child += child + 1 < publication->run_count && run_precedes(publication, child + 1, child);
        if (!run_precedes(publication, child, at))
            return;
        swap_runs(publication, at, child);
    }
}

static void begin_merge(struct publication *publication)
{
    size_t capacity = 1; /* what APPEND expects */
    while (capacity < publication->list->count)
        capacity *= 2;
    free(publication->merged);
    publication->merged = xmalloc(capacity * sizeof *publication->merged);
    for (size_t i = publication->run_count / 2; i-- > 0;)
        sift_down(publication, i);
    enter(publication, STAGE_MERGE);
}

static void begin_comparison(struct publication *publication)
{
    publication->list->count = publication->written;
    publication->old = 0;
    publication->differs = false;
    enter(publication, STAGE_COMPARE);
}

static void sort_chunks(struct publication *publication)
{
    struct ref_list *list = publication->list;
    size_t end = MIN(publication->read + STEP, list->count);
    while (publication->read < end) {
        size_t count = MIN(CHUNK, end - publication->read), start = publication->written;
        size_t kept = sort_chunk(publication->index, list->refs + publication->read, count);
        memmove(list->refs + start, list->refs + publication->read, kept * sizeof *list->refs);
        publication->read += count;
        publication->written += kept;
        if (kept == 0)
            continue;
        if (start == 0 ||
            compare(&publication->index->ix, list->refs[start - 1], list->refs[start]) >= 0)
            APPEND(publication->runs, publication->run_count) = (struct run){ .next = start };
        publication->runs[publication->run_count - 1].end = publication->written;
    }
    if (end < list->count)
        return;
    if (publication->run_count > 1)
        begin_merge(publication);
    else
        begin_comparison(publication);
}

static void merge_runs(struct publication *publication)
{
    struct ref_list *list = publication->list;
    index_ref *merged = publication->merged;
    for (size_t i = 0; i < STEP && publication->run_count > 0; i++) {
        struct run *first = publication->runs;
        index_ref ref = list->refs[first->next++];
        if (publication->written == 0 ||
            compare(&publication->index->ix, merged[publication->written - 1], ref) != 0)
            merged[publication->written++] = ref;
        if (first->next == first->end)
            *first = publication->runs[--publication->run_count];
        sift_down(publication, 0);
    }
    if (publication->run_count > 0)
        return;
    free(list->refs);
    list->refs = merged;
    publication->merged = NULL;
    begin_comparison(publication);
}

bool publication_sort(struct publication *publication)
{
    find_directory(publication);
    if (publication->stage == STAGE_CHUNKS)
        sort_chunks(publication);
    if (publication->stage == STAGE_MERGE)
        merge_runs(publication);
    return publication->stage > STAGE_MERGE;
}

bool children_have(const struct index *ix, const index_ref *refs, size_t count,
                   const struct record *record)
{
    index_ref ref = index_ref_of(ix, record);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare(ix, refs[middle], ref) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && compare(ix, refs[low], ref) == 0;
}

/* `read` is the position in the old listing, and `written` that in the list. */
static void compare_with_old(struct publication *publication, struct record *directory,
                             uint32_t checked)
{
    const struct index *ix = &publication->index->ix;
    const struct ref_list *list = publication->list;
    if (publication->read == 0 && publication->written == 0)
        publication->old = (index_ref)directory->body;
    struct listing *old = index_at(ix, publication->old, sizeof *old);
    for (size_t i = 0; old && publication->read < old->count; i++) {
        if (i == STEP)
            return;
        index_ref theirs = old->children[publication->read];
        index_ref ours = publication->written < list->count ? list->refs[publication->written] : 0;
        int order = ours ? compare(ix, theirs, ours) : -1;
        publication->differs |= theirs != ours;
        if (order < 0)
            APPEND(publication->gone.refs, publication->gone.count) = theirs;
        publication->read += order <= 0;
        publication->written += order >= 0;
    }
    if (!old || publication->differs || old->count != list->count ||
        publication->old != directory->body) {
        enter(publication, STAGE_ALLOCATE);
        return;
    }
    old->checked = checked;
    index_writer_note_time(directory, 0, checked);
    enter(publication, STAGE_DONE);
}

static int allocate(struct publication *publication)
{
    struct index_writer *index = publication->index;
    publication->written = MIN(publication->written + COPY_STEP, publication->list->count);
    int err = index_writer_make_room(index, 0, listing_size(publication->written));
    if (err < 0 || publication->written < publication->list->count ||
        publication->index_id != index->ix.header->id)
        return err;
    publication->listing =
        index_ref_of(&index->ix, index_writer_add_listing(index, publication->list->count));
    enter(publication, STAGE_COPY);
    return 0;
}

/* A listing must not show a dead child whose name lives on, since readers would take it for gone.
 */
static void list_successors(const struct publication *publication, struct listing *listing)
{
    const struct index *ix = &publication->index->ix;
    for (size_t i = 0; i < publication->watch.count; i++) {
        index_ref ref = publication->watch.added[i];
        const struct record *record = index_record(ix, ref);
        uint32_t after = listing_after(ix, listing, record->text, record->name_length);
        if (after > 0 && compare(ix, listing->children[after - 1], ref) == 0)
            listing->children[after - 1] = ref;
    }
}

static void copy(struct publication *publication, struct record *directory, uint32_t checked)
{
    struct listing *listing = index_at(&publication->index->ix, publication->listing, 0);
    size_t count = MIN(COPY_STEP, listing->count - publication->written);
    if (count > 0)
        memcpy(listing->children + publication->written,
               publication->list->refs + publication->written, count * sizeof(index_ref));
    if ((publication->written += count) < listing->count)
        return;
    list_successors(publication, listing);
    index_writer_publish_listing(publication->index, directory, listing, checked);
    index_writer_note_time(directory, 0, checked);
    enter(publication, STAGE_REMOVE);
}

/* A later listing may have taken a child back since. */
static void remove_gone(struct publication *publication)
{
    struct index_writer *index = publication->index;
    size_t end = MIN(publication->read + CHUNK, publication->gone.count);
    for (; publication->read < end; publication->read++) {
        struct record *child = index_record(&index->ix, publication->gone.refs[publication->read]);
        if (child && !record_is_dead(child) && !index_writer_is_listed(index, child))
            index_writer_remove(index, child);
    }
    if (end == publication->gone.count)
        enter(publication, STAGE_DONE);
}

/* A small directory goes through every stage in one call. */
int publication_advance(struct publication *publication, uint32_t checked)
{
    if (!publication_sort(publication))
        return -EINPROGRESS;
    struct record *directory = find_directory(publication);
    if (!directory)
        return 0;
    if (publication->stage == STAGE_COMPARE)
        compare_with_old(publication, directory, checked);
    int err = publication->stage == STAGE_ALLOCATE ? allocate(publication) : 0;
    if (publication->stage == STAGE_COPY)
        copy(publication, find_directory(publication), checked);
    if (publication->stage == STAGE_REMOVE)
        remove_gone(publication);
    return err ?: publication->stage == STAGE_DONE ? 0 : -EINPROGRESS;
}
