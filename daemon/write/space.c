#include "daemon/write/space.h"

#include "base/units.h"
#include "daemon/store/staging.h"
#include "daemon/write/attributes.h"
#include "daemon/write/interruption.h"
#include "daemon/write/owners.h"
#include "daemon/write/retire.h"
#include "daemon/write/spilling.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/upload/schedule.h"

#define BUDGET_MAX (256 * MiB)

enum { BUDGET_SHARE = 16 /* so that writers together overshoot by little */ };

static struct writer *writers;

void space_join(struct writer *writer)
{
    DL_APPEND(writers, writer);
}

void space_leave(struct writer *writer)
{
    DL_DELETE(writers, writer);
}

const struct writer *space_writers(void)
{
    return writers;
}

static struct quota *quota_of(const struct writer *writer, const char *key)
{
    struct write_rules rules = { 0 };
    if (key)
        writer->config.rules_of(writer->config.context, key, &rules);
    return rules.quota;
}

uint64_t space_budget(struct writer *writer, const char *key)
{
    const struct quota *quota = quota_of(writer, key);
    uint64_t room = staging_room(writer->config.store);
    return MIN(MIN(room, quota ? staging_room_under(quota) : room) / BUDGET_SHARE, BUDGET_MAX);
}

/* Near the limit, the sizes from the last tick are not exact enough. */
static bool has_measured_open_files(struct write_op *op)
{
    for (struct writer *writer = op->review ? NULL : writers; writer; writer = writer->next)
        owners_request_review(writer);
    return owners_await_review(op);
}

static bool may_spill_own_file(const struct write_op *op)
{
    return op->mutation.op == MUTATION_RESERVE && op->file->may_spill && !op->spill.has_too_little;
}

int space_await(struct write_op *op, const char *key, uint64_t bytes)
{
    struct store *store = op->writer->config.store;
    struct writer *writer;
    const struct quota *quota = quota_of(op->writer, key);
    uint64_t room = MIN(staging_room(store), quota ? staging_room_under(quota) : UINT64_MAX);
    if (bytes >= room / 2 && !has_measured_open_files(op))
        return -EINPROGRESS;
    if (quota && bytes > staging_room_under(quota))
        return error_set(&op->why, -EDQUOT,
                         "files that are not in the source yet fill the rule's quota of %s; wait "
                         "for them with `accel flush`, or raise it",
                         SIZE_TEXT(quota_limit(quota)));
    if (bytes <= staging_room(store)) {
        op->no_space_since = 0;
        return 0;
    }
    if (!op->no_space_since)
        op->no_space_since = clock_ms();
    bool may_wait = false;
    DL_FOREACH(writers, writer) {
        uploads_expedite(writer);
        may_wait |= retire_for_space(writer, op->no_space_since) || writer_is_retiring(writer) ||
                    (!may_spill_own_file(op) &&
                     spilling_is_expected(writer, op->file, op->no_space_since)) ||
                    uploads_make_progress(writer, op->no_space_since);
    }
    if (may_wait)
        return -EINPROGRESS;
    return error_set(&op->why, -ENOSPC,
                     "files that are not in the source yet fill the disk tier %s; see `accel "
                     "status`, or enlarge the tier",
                     staging_disk(store));
}

static int refuse_write(struct write_op *op, int error)
{
    op->failure = error;
    if (!op->is_stranger)
        interrupt_by_refusal(op->file, error);
    return op_conclude(op, AWAIT_NOTHING);
}

static int after_spilling(struct write_op *op)
{
    return op->failure ? refuse_write(op, op->failure) : op_go_on(op, op_reserve);
}

int op_reserve(struct write_op *op)
{
    const struct mutation *mutation = &op->mutation;
    int err = op_take_file(op);
    if (err < 0 && err != -EINPROGRESS) /* appending may go on while a snapshot is taken */
        return err;
    struct staged_file *file = op->file;
    struct owner *owner = owner_find(file, mutation->handle);
    if (owner && !(owner->flags & OWNER_WRITES)) {
        owner->flags |= OWNER_WRITES;
        staged_mark_unsaved(file);
    }
    file->may_spill = mutation->flags & MUTATION_MAY_SPILL && spilling_is_possible(file);
    if (file->is_spilling || !op_probe(op, file, PROBE_SIZE))
        return -EINPROGRESS;
    uint64_t size = file->stamp.size;
    bool has_holes = file->space < size;
    uint64_t growth = has_holes ? mutation->length
                                : MIN(mutation->length, mutation->end - MIN(mutation->end, size));
    const char *key = staged_rules_key(file);
    err = space_await(op, has_holes && mutation->end <= size ? NULL : key, growth);
    if (err == -ENOSPC && may_spill_own_file(op))
        return spilling_make_room(op, growth, after_spilling);
    if (err < 0)
        return err == -EINPROGRESS ? err : refuse_write(op, err);
    op->result.piece_max = spilling_piece_max(file);
    setuid_note_write(op, file);
    staging_trim(op->writer->config.store);
    op->result.budget = mutation->length + space_budget(op->writer, key);
    op->mutation.token = 0;
    return op_conclude(op, AWAIT_NOTHING);
}

/* Files that have been uploaded give way, and so do cached blocks that are not pinned. */
int op_statfs(struct write_op *op)
{
    const struct store *store = op->writer->config.store;
    const struct quota *quota = quota_of(op->writer, op->key);
    if (!has_measured_open_files(op))
        return -EINPROGRESS;
    uint64_t dirty = 0;
    struct writer *writer;
    DL_FOREACH(writers, writer)
        dirty += writer->figures.dirty_bytes;
    uint64_t capacity = staging_capacity(store), room = staging_room_beside(store, dirty);
    op->result.capacity = quota ? MIN(capacity, quota_limit(quota)) : capacity;
    op->result.budget = quota ? MIN(room, staging_room_under(quota)) : room;
    return 0;
}
