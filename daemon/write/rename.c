#include "daemon/write/rename.h"

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/write/lookup.h"
#include "daemon/write/names.h"
#include "daemon/write/overlay/inodes.h"
#include "daemon/write/overlay/lower.h"
#include "daemon/write/overlay/upper.h"
#include "daemon/write/owners.h"
#include "daemon/write/permission.h"
#include "daemon/write/slice.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/precondition.h"
#include "daemon/write/upload/stored.h"

enum {
    RENAMED_MAX = 1000000,
    /* Any of the newest files of a directory may be a marker, so they keep their order. */
    MARKERS_MAX = 8,
    SMALL_TREES = 1024, /* names, old and new together */
    /* A number that is kept takes a block of the disk, so a larger tree gets new ones. */
    KEPT_INODES_MAX = 10000,
};

struct move {
    char *key;
    bool is_directory;
    uint64_t pending, size; /* the first is the number of its last upload; or 0 */
    struct attr attributes;
    struct overlay_node *from, *to;
};

struct renaming {
    int (*phase)(struct write_op *op); /* takes one step; NULL once all is done */
    struct move *moves;                /* each directory comes before what is in it */
    size_t count, at;
    struct child_cursor cursor;
    struct move **files; /* a heap of those that are yet to move, the oldest first */
    size_t file_count;
    uint64_t began; /* the number of its first upload */
};

static struct path_text new_key_of(const struct write_op *op, const char *key)
{
    return format_path("%s%s", op->other_key, key + strlen(op->key));
}

/* The order in which they were written. The source's times are whole seconds, and within one a
 * marker is among the smallest. */
static bool is_older(const struct move *a, const struct move *b)
{
    if (a->pending != b->pending)
        return a->pending < b->pending;
    if (a->attributes.mtime_ns != b->attributes.mtime_ns)
        return a->attributes.mtime_ns < b->attributes.mtime_ns;
    return a->size != b->size ? a->size > b->size : a < b;
}

static void push_file(struct renaming *renaming, struct move *move)
{
    size_t at = renaming->file_count;
    APPEND(renaming->files, renaming->file_count) = move;
    for (; at > 0 && is_older(move, renaming->files[(at - 1) / 2]); at = (at - 1) / 2)
        renaming->files[at] = renaming->files[(at - 1) / 2];
    renaming->files[at] = move;
}

static struct move *pop_oldest_file(struct renaming *renaming)
{
    struct move **heap = renaming->files, *oldest = heap[0], *last = heap[--renaming->file_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < renaming->file_count; at = child) {
        child += child + 1 < renaming->file_count && is_older(heap[child + 1], heap[child]);
        if (!is_older(heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return oldest;
}

static void move_staged_file(struct staged_file *file, struct overlay_node *to)
{
    overlay_show_file(to, file);
    file->saved.flags |= staged_is_open(file) ? FILE_WAS_RENAMED : 0;
}

static void move_inode(const struct write_op *op, const struct move *move)
{
    if (move->to->saved.kind > NODE_WHITEOUT)
        inode_note_removal(move->to);
    uint64_t key_hash = op->renaming->count <= KEPT_INODES_MAX ? inode_of(move->from) : 0;
    overlay_show(move->to, move->is_directory ? NODE_DIRECTORY : NODE_WHITEOUT);
    inode_assign(move->to, key_hash);
}

static void move_file(struct write_op *op, const struct move *move, bool may_be_marker)
{
    struct overlay_node *from = move->from, *to = move->to;
    bool is_alone = op->renaming->count == 1;
    if (!from->file && !from->target) /* a conflict has taken it away meanwhile */
        return;
    move_inode(op, move);
    to->saved.attributes = from->saved.attributes;
    if (from->file) {
        move_staged_file(from->file, to);
    } else {
        if (is_alone) /* so that a reader who comes before the copy has landed can follow it */
            to->saved.attributes.identity = overlay_identity(from);
        overlay_show_redirect(to, from->target);
    }
    precondition_note_call(to, is_alone && !op->must_know_target);
    if (writer_publishes(op->writer))
        uploads_add_renamed(from, to, op_client(op), may_be_marker ? UPLOAD_COMMITS : 0);
}

static int remove_old_name(struct write_op *op)
{
    struct renaming *renaming = op->renaming;
    struct move *move = &renaming->moves[--renaming->at];
    if (move->is_directory) /* making what is in it has moved its time */
        move->to->saved.attributes = move->attributes;
    name_remove(op_client(op), move->from, renaming->began);
    overlay_mark_changed(move->to);
    move->from->is_moving = move->to->is_moving = false;
    free(move->key);
    move->key = NULL;
    renaming->phase = renaming->at ? remove_old_name : NULL;
    return 0;
}

static int move_next_file(struct write_op *op)
{
    struct renaming *renaming = op->renaming;
    if (renaming->file_count) {
        const struct move *move = pop_oldest_file(renaming);
        move_file(op, move, renaming->file_count < MARKERS_MAX);
    } else {
        renaming->phase = remove_old_name;
    }
    return 0;
}

static void make_new_directory(struct write_op *op, struct move *move)
{
    const struct record *record = lower_answer(op->writer, move->key).record;
    uint32_t time = directory_time(record, 0, TTL_NEVER);
    if (time && move->attributes.mtime_ns == DIRECTORY_TIME * SECOND_NS)
        move->attributes.atime_ns = move->attributes.mtime_ns = time * SECOND_NS;
    move->from->saved.kind = NODE_DIRECTORY; /* though its listing may have come out empty */
    precondition_note_call(move->to, false);
    move_inode(op, move);
    name_make_directory(op_client(op), move->to, &move->attributes,
                        stored_bits(move->from) & ATTR_HAS_TIMES);
}

static int prepare_next(struct write_op *op)
{
    struct renaming *renaming = op->renaming;
    struct move *move = &renaming->moves[renaming->at++];
    struct overlay_node *from = move->from = overlay_activate(op->writer, move->key);
    move->to = overlay_activate(op->writer, new_key_of(op, move->key).text);
    from->is_moving = move->to->is_moving = true;
    move->attributes = from->saved.attributes;
    if (move->is_directory) {
        make_new_directory(op, move);
    } else {
        move->pending = uploads_last_of(from).number;
        move->size = from->file ? from->file->stamp.size : from->saved.base.size;
        if (from->file)
            move->attributes.mtime_ns = from->file->saved.published.mtime_ns;
        push_file(renaming, move);
    }
    renaming->phase = renaming->at < renaming->count ? prepare_next : move_next_file;
    return 0;
}

static enum entry_kind kind_of(const struct writer *writer, const char *key, enum found found)
{
    struct stat st;
    return found == FOUND_DIRECTORY                                  ? ENTRY_DIRECTORY
           : view_stat(writer, key, &st) == 0 && S_ISLNK(st.st_mode) ? ENTRY_LINK
                                                                     : ENTRY_FILE;
}

static int add_move(struct write_op *op, const char *key, enum found found)
{
    struct renaming *renaming = op->renaming;
    if (renaming->count == RENAMED_MAX)
        return error_set(&op->why, -EXDEV,
                         "it holds more than the %d names that one rename may move; move its parts",
                         RENAMED_MAX);
    APPEND(renaming->moves, renaming->count) =
        (struct move){ xstrdup(key), .is_directory = found == FOUND_DIRECTORY };
    struct path_text new_key = new_key_of(op, key);
    return !*new_key.text ? -ENAMETOOLONG
           : writer_publishes(op->writer)
               ? ufs_check_name(metadata_ufs(op->writer->metadata), new_key.text,
                                kind_of(op->writer, key, found))
               : 0;
}

/* Nothing is changed yet, so this phase alone may fail. */
static int gather_next(struct write_op *op)
{
    if (op->writer->is_stopping) /* the source is closed, so it cannot check any more keys */
        return -ECANCELED;
    struct renaming *renaming = op->renaming;
    const struct move *move = &renaming->moves[renaming->at];
    struct path_text child;
    enum found found = move->is_directory
                           ? view_next_child(op->writer, move->key, &renaming->cursor, &child)
                           : FOUND_NOTHING;
    if (found != FOUND_NOTHING)
        return add_move(op, child.text, found);
    renaming->cursor.has_started = false;
    if (++renaming->at == renaming->count) {
        renaming->at = 0;
        renaming->phase = prepare_next;
    }
    return 0;
}

/* Returns what is left of `budget` after one for each node below. */
static size_t count_down(const struct overlay_node *node, size_t budget)
{
    for (const struct overlay_node *child = node->children; child && budget > 0;
         child = child->next_sibling)
        budget = count_down(child, budget - 1);
    return budget;
}

/* Whiteouts and other stubs move with the real directory, and must be cleared under its new name.
 */
static void clear_moved_stubs(struct write_op *op, const struct overlay_node *directory)
{
    EACH_CHILD(directory, child) {
        struct path_text key = new_key_of(op, child->key);
        if (*key.text)
            overlay_mark_changed(overlay_get_node(op->writer, key.text, strlen(key.text)));
        clear_moved_stubs(op, child);
    }
}

/* A small directory itself moves, so that working directories follow. For a large one, that would
 * show wrong stubs for a long time, so a new directory is built instead. */
static int conclude(struct write_op *op, const struct move *top)
{
    bool moves_itself =
        top->is_directory && count_down(top->to, count_down(top->from, SMALL_TREES)) > 0;
    if (moves_itself)
        clear_moved_stubs(op, top->from);
    overlay_touch_directory(top->to->parent);
    name_keep_directory(op_client(op), top->from->parent);
    if (moves_itself)
        upper_move_later(top->from, top->to);
    op_tell(op, WRITE_RENAMED, op->key, top->is_directory);
    return op_conclude(op, AWAIT_SOURCE);
}

static int go_on_renaming(struct write_op *op)
{
    struct renaming *renaming = op->renaming;
    int err = 0;
    for (struct slice slice = slice_start(); err == 0 && renaming->phase;) {
        if (slice_is_over(&slice)) {
            writer_wake(op->writer);
            return -EINPROGRESS;
        }
        err = renaming->phase(op);
    }
    struct move top = renaming->moves[0];
    for (size_t i = 0; err < 0 && i < renaming->count; i++)
        free(renaming->moves[i].key);
    free(renaming->moves);
    free(renaming->files);
    free(renaming);
    op->renaming = NULL;
    op->writer->renamer = NULL;
    return err < 0 ? err : conclude(op, &top);
}

/* A directory that gets another parent is changed itself, as if its ".." were written. */
static int permit(struct write_op *op, enum found found, enum found replaced)
{
    const char *from = op->key, *to = op->other_key;
    size_t above = path_parent_length(from, strlen(from));
    bool has_new_parent =
        above != path_parent_length(to, strlen(to)) || memcmp(from, to, above) != 0;
    struct stat st;
    int err = permit_removal(op, from);
    if (err == 0)
        err = replaced == FOUND_NOTHING ? permit_creation(op, to, NULL) : permit_removal(op, to);
    if (err == 0 && replaced != FOUND_NOTHING && replaced != found)
        return found == FOUND_FILE ? -EISDIR : -ENOTDIR;
    if (err == 0 && found == FOUND_DIRECTORY && has_new_parent &&
        view_stat(op->writer, from, &st) == 0)
        err = permit_access(op, &st, W_OK);
    return err;
}

static int check(struct write_op *op)
{
    const char *from = op->key, *to = op->other_key;
    bool has_listed = keyset_has(&op->listed, from, strlen(from));
    int found =
        has_listed ? lookup(op, from, LOOKUP_CACHED) : lookup_existing(op, from, LOOKUP_WAIT);
    if (found == FOUND_NOTHING || found == FOUND_UNKNOWN || found == -ENOENT) {
        int err = lookup_parent(op, from, LOOKUP_WAIT); /* as the kernel, both parents first */
        return err < 0 || (err = lookup_parent(op, to, LOOKUP_WAIT)) < 0 ? err : -ENOENT;
    }
    if (found < 0 || !*from || !*to)
        return found < 0 ? found : -EBUSY;
    op->must_know_target =
        op->mutation.flags & MUTATION_NO_REPLACE || permission_depends_on_owner(op, to);
    enum lookup_mode mode = op->must_know_target  ? LOOKUP_CURRENT
                            : found == FOUND_FILE ? LOOKUP_CACHED
                                                  : LOOKUP_BRIEF_IF_ABSENT;
    int replaced = lookup_new_name(op, to, mode, kind_of(op->writer, from, (enum found)found));
    if (replaced < 0 || (replaced != FOUND_NOTHING && op->mutation.flags & MUTATION_NO_REPLACE))
        return replaced < 0 ? replaced : -EEXIST;
    if (strcmp(from, to) == 0)
        return FOUND_NOTHING;
    if (path_below(to, from) || path_below(from, to))
        return path_below(to, from) ? -EINVAL : -ENOTEMPTY;
    int err = permit(op, (enum found)found, (enum found)replaced);
    if (err == 0 && replaced == FOUND_DIRECTORY)
        err = name_check_empty(op, to);
    if (err == 0 && found == FOUND_DIRECTORY)
        err = lookup_listings(op, from, true);
    return err < 0 ? err : found;
}

/* What a killed writer leaves depends on the name that its file had at the time. */
static bool awaits_review(const struct write_op *op)
{
    const struct overlay_node *node = overlay_find_node(op->writer, op->key, strlen(op->key));
    struct staged_file *file = node && op->done ? node->file : NULL;
    if (file && staged_is_open(file) && !file->is_busy) {
        if (!op_probe(op, file, PROBE_SIZE))
            return true;
        owners_review(file);
    }
    return file && file->is_busy && !file->owner_count;
}

int op_rename(struct write_op *op)
{
    int found = awaits_review(op) ? -EINPROGRESS : check(op);
    if (found <= 0)
        return found;
    op->renaming = NEW(struct renaming);
    op->renaming->phase = gather_next;
    op->renaming->began = uploads_last_number(op->writer) + 1;
    op->writer->renamer = op;
    add_move(op, op->key, (enum found)found); /* its new key has been checked */
    return op_go_on(op, go_on_renaming);
}
