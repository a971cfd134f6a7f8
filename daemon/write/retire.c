#include "daemon/write/retire.h"

#include "base/alloc.h"
#include "daemon/metadata/local_updates.h"
#include "daemon/write/cache_fill.h"
#include "daemon/write/commit.h"
#include "daemon/write/lookup.h"
#include "daemon/write/slice.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/spill.h"

enum { STAGED_FOR_MAX_S = 60, BATCH = 512, RETIRED_MAX = 100000, CHECK_EVERY_MS = 1000 };

struct retirement {
    /* Nodes that were last active before the first time are due at once. Those before the second
     * are not copied to the cache. */
    uint64_t due_before, skip_cache_before;
    uint64_t commit; /* that will show the last of those as retired; or 0 */
    unsigned checks; /* of held files, under way */
    struct cache_fill fill;
};

struct retirement *retirement_new(void)
{
    return NEW(struct retirement);
}

static uint64_t seconds_ago(uint32_t seconds)
{
    uint64_t now = clock_ns(), span = (uint64_t)seconds * SECOND_NS;
    return now - MIN(now, span);
}

static uint64_t due_before(const struct writer *writer)
{
    if (writer->is_stopping) /* with a ttl of 0, a file that is open would be due for ever */
        return writer->retirement->due_before;
    return MAX(writer->retirement->due_before,
               seconds_ago(MIN(metadata_ttl(writer->metadata), STAGED_FOR_MAX_S)));
}

static int check_held_file(struct write_op *op)
{
    int found = lookup(op, op->key, LOOKUP_CURRENT);
    return found == -EINPROGRESS ? found : op_conclude(op, AWAIT_NOTHING);
}

static void end_check(struct write_op *op, int error UNUSED)
{
    op->writer->retirement->checks--;
}

/* A file that is open stays staged, since its readers must see later writes and its locks must stay
 * on it. It then hides the index for longer than the ttl, so it is compared with the source. */
static void keep_held_file(struct overlay_node *node)
{
    struct writer *writer = node->writer;
    struct staged_file *file = node->file;
    bool is_due_for_check =
        node->active_at <= writer->retirement->due_before ||
        (is_due(node->saved.base.checked, clock_wall(), metadata_ttl(writer->metadata)) &&
         clock_ms() >= file->checked_at + CHECK_EVERY_MS);
    overlay_keep_active(node);
    file->held_at = clock_ms();
    if (!is_due_for_check || writer->is_stopping)
        return;
    file->checked_at = clock_ms();
    struct write_op *op = write_op_new(writer, check_held_file, node->key, "");
    op->is_check = true;
    op->at_end = end_check;
    writer->retirement->checks++;
}

static void retire_node(struct overlay_node *node)
{
    if (node->file && node->saved.base.kind == BASE_FILE) {
        node->saved.attributes = overlay_attributes(node);
        overlay_show_redirect(node, node);
    } else if (node->saved.kind != NODE_DIRECTORY && node->saved.kind != NODE_REDIRECT) {
        overlay_show(node, NODE_CLEAR);
    }
    overlay_mark_retired(node);
}

static bool index_needs_update(const struct overlay_node *node)
{
    return node->saved.flags & NODE_INDEX_IS_STALE && node->saved.base.kind != BASE_UNKNOWN &&
           (node->saved.kind != NODE_DIRECTORY || node->saved.base.kind == BASE_DIRECTORY);
}

struct update_batch {
    struct local_update *updates;
    size_t count;
    uint32_t oldest_request;
};

/* A directory with stored attributes goes first, or the name would bring it in without them. */
static void add_update(struct update_batch *batch, struct overlay_node *node)
{
    const struct base *base = &node->saved.base;
    if (!index_needs_update(node) || node->uploads || base->checked >= batch->oldest_request)
        return;
    struct overlay_node *above = node->parent;
    while (above && !(above->saved.base.stored.mode && index_needs_update(above)))
        above = above->parent;
    if (above)
        add_update(batch, above);
    APPEND(batch->updates, batch->count) =
        (struct local_update){ node->key, overlay_base_attr(node), base->kind == BASE_ABSENT,
                               base->checked, node->file ? node->file->target : NULL };
    node->saved.flags &= ~NODE_INDEX_IS_STALE;
}

/* The index learns of a whole batch first, and then the nodes are retired one by one. */
static void update_index(struct writer *writer, struct overlay_node *first, uint64_t before)
{
    struct update_batch batch = { .oldest_request = metadata_oldest_request(writer->metadata) };
    size_t seen = 0;
    for (struct overlay_node *node = first; node && node->active_at <= before && seen++ < BATCH;
         node = node->next)
        add_update(&batch, node);
    struct error_text why;
    if (metadata_apply_local_updates(writer->metadata, batch.updates, batch.count, &why) < 0)
        log_warning("%s: %s", writer->mount_path, why.text);
    free(batch.updates);
}

static void forget_oldest(struct writer *writer)
{
    for (size_t tries = 0; overlay_retired_count(writer) > RETIRED_MAX && tries < BATCH; tries++) {
        struct overlay_node *node = overlay_oldest(writer, AGE_RETIRED);
        if (!node->children)
            overlay_show(node, NODE_CLEAR);
        overlay_mark_retired(node);
    }
}

static bool needs_fill(const struct retirement *retirement, const struct overlay_node *node)
{
    return node->active_at > retirement->skip_cache_before && node->saved.base.size > 0 &&
           node->active_at != retirement->fill.active_at;
}

/* Only the latest batch counts, so that a program has next to no time to open the file unseen. */
static bool is_probed(struct staged_file *file)
{
    return staged_probe(file, PROBE_USERS, file->writer->batches - 1);
}

/* Returns false if the node has to wait, for the cache or for a probe. */
static bool retire_file(struct overlay_node *node, uint64_t before)
{
    struct retirement *retirement = node->writer->retirement;
    struct staged_file *file = node->file;
    bool fills = needs_fill(retirement, node);
    /* A file that was open last time probably still is, so it is not read before that is known. */
    if (fills && !file->held_at && cache_fill_start(&retirement->fill, node))
        return false;
    if (!is_probed(file)) { /* one batch can probe those after it too */
        for (int i = 0; i < BATCH && (node = node->next) && node->active_at <= before &&
                        !needs_fill(retirement, node);
             i++)
            if (node->file && overlay_is_idle(node))
                is_probed(node->file);
        return false;
    }
    if (file->probe.has_users)
        keep_held_file(node);
    else if (fills && cache_fill_start(&retirement->fill, node))
        return false;
    else
        retire_node(node);
    return true;
}

static bool retire_list(struct writer *writer, enum node_age_list list, uint64_t before)
{
    struct retirement *retirement = writer->retirement;
    struct slice slice = slice_start();
    bool has_worked = false;
    for (struct overlay_node *node;
         (node = overlay_oldest(writer, list)) && node->active_at <= before;) {
        bool is_awaited = node->active_at <= retirement->due_before;
        if (slice_is_over(&slice))
            break;
        bool is_idle = overlay_is_idle(node);
        if (is_idle && index_needs_update(node))
            update_index(writer, node, before);
        /* The reply to a request that is older than the upload could undo that update. */
        if (is_idle && index_needs_update(node))
            break;
        if (!is_idle)
            overlay_keep_active(node);
        else if (!node->file)
            retire_node(node);
        else if (!retire_file(node, before))
            return true;
        has_worked = true;
        writer_wake(writer); /* for the rest, and for a command that waits */
        if (is_awaited && commit_has_changes(writer))
            retirement->commit = commit_count(writer) + 1;
    }
    return has_worked;
}

bool retire_advance(struct writer *writer)
{
    struct retirement *retirement = writer->retirement;
    if (retirement->commit && retirement->commit <= commit_count(writer)) {
        retirement->commit = 0;
        writer_wake(writer); /* a command that waits looks again at the next turn of the loop */
    }
    if (writer->invalidations) /* they may find that what is due here is out of date */
        return false;
    /* Nobody can read a file that has spilled until it is retired. */
    if (spills_await_retirement(writer, clock_ms() - CHECK_EVERY_MS) && !writer_is_retiring(writer))
        writer_retire(writer);
    forget_oldest(writer);
    bool has_worked = retire_list(writer, AGE_REMOVED, clock_ns());
    if (!retirement->fill.is_running && writer_publishes(writer))
        has_worked |= retire_list(writer, AGE_ACTIVE, due_before(writer));
    return has_worked;
}

void writer_retire(struct writer *writer)
{
    writer->retirement->due_before = clock_ns();
    writer_wake(writer);
}

static bool has_due_node(const struct writer *writer, enum node_age_list list)
{
    const struct overlay_node *node = overlay_oldest(writer, list);
    return node && node->active_at <= writer->retirement->due_before;
}

bool writer_is_retiring(const struct writer *writer)
{
    return writer_publishes(writer) && !writer->is_stopping &&
           (has_due_node(writer, AGE_ACTIVE) || has_due_node(writer, AGE_REMOVED) ||
            writer->retirement->checks || writer->retirement->commit);
}

static void skip_cache(struct retirement *retirement)
{
    retirement->skip_cache_before = retirement->due_before;
    retirement->fill.is_cancelled |= retirement->fill.active_at <= retirement->skip_cache_before;
}

void retire_without_caching(struct writer *writer)
{
    writer_retire(writer);
    skip_cache(writer->retirement);
}

bool retire_is_filling(const struct writer *writer)
{
    return writer->retirement->fill.is_running;
}

bool retire_for_space(struct writer *writer, uint64_t since)
{
    const struct staged_file *file = NULL;
    while (writer_publishes(writer) && (file = staged_next(writer, file)) &&
           !(file->node && file->space > 0 && file->held_at < since && overlay_is_idle(file->node)))
        continue;
    if (file && !writer_is_retiring(writer))
        writer_retire(writer);
    skip_cache(writer->retirement);
    return file != NULL;
}
