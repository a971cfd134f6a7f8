#include "daemon/write/commit.h"

#include "base/alloc.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/inotify.h"
#include "daemon/write/overlay/records.h"
#include "daemon/write/overlay/upper.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/records.h"
#include "daemon/write/staging/staging_dir.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/restore.h"
#include "daemon/write/writer_state.h"

struct commit {
    struct work work;
    struct writer *writer;
    enum { BATCH_NONE, BATCH_RUNNING, BATCH_ENDED } state;
    unsigned frame_flags;
    bool rewrites, applies_access, toggles_link, has_probed;
    int error, rewrite_error; /* of this batch */
    uint64_t count;
    uint64_t first_failed, last_failed; /* of the latest run of commits that failed */
    int last_error;
};

static int rewrite_journal(struct writer *writer)
{
    struct journal *journal = writer->journal;
    int err = journal_rewrite_begin(journal);
    if (err < 0)
        return err;
    EACH_STAGED_FILE(writer, file) {
        record_file(journal_rewrite_frame(journal), file, true);
        staged_record_bytes_again(journal_rewrite_frame(journal), file);
    }
    EACH_NODE(writer, node)
        record_node(journal_rewrite_frame(journal), node, true);
    uploads_record_all(writer);
    record_writer(journal_rewrite_frame(journal), writer);
    record_tokens(journal_rewrite_frame(journal), writer);
    return journal_rewrite_end(journal);
}

static void apply_policy(const struct commit *commit)
{
    const struct writer *writer = commit->writer;
    struct mount_link *link = &writer->state->link;
    struct error_text why;
    if (commit->applies_access && staging_dir_apply_access(writer->dir, &why) < 0)
        log_error("mount %s: %s", writer->mount_path, why.text);
    if (commit->toggles_link && link->is_open)
        mount_link_close(writer, link);
    else if (commit->toggles_link)
        mount_link_open(writer, link);
}

static void note_error(struct commit *commit, int error)
{
    commit->error = commit->error ? commit->error : error;
}

static void run_batch(struct work *work)
{
    struct commit *commit = CONTAINER_OF(work, struct commit, work);
    struct writer *writer = commit->writer;
    if (commit->frame_flags & FRAME_UNFINISHED) {
        journal_write(writer->journal, commit->frame_flags); /* the last frame reports a failure */
        return;
    }
    apply_policy(commit);
    staging_apply_actions(writer);
    commit->error = journal_write(writer->journal, commit->frame_flags);
    commit->rewrite_error = commit->rewrites ? rewrite_journal(writer) : 0;
    note_error(commit, upper_update(writer));
    inotify_examine(writer->inotify);
    upper_update(writer);
    /* A probe would take a rename that the nodes have yet to follow for a missing file. */
    commit->has_probed = !inotify_has_findings(writer->inotify);
    if (commit->has_probed)
        staging_probe_files(writer, upper_holds);
}

static void on_batch_ended(struct work *work)
{
    struct commit *commit = CONTAINER_OF(work, struct commit, work);
    commit->state = BATCH_ENDED;
    writer_wake(commit->writer);
}

struct commit *commit_new(struct writer *writer)
{
    struct commit *commit = NEW(struct commit);
    /* Programs wait for a batch, so it must not queue behind the cache's writes to that disk. */
    commit->work = (struct work){ run_batch, on_batch_ended, .is_long = true };
    commit->writer = writer;
    return commit;
}

static bool has_records(const struct writer *writer)
{
    return journal_frame(writer->journal)->size || overlay_has_unsaved(writer) ||
           staging_has_unsaved(writer);
}

bool commit_has_changes(const struct writer *writer)
{
    return has_records(writer) || journal_has_work(writer->journal) ||
           staging_has_actions(writer) || upper_is_behind(writer);
}

static bool needs_batch(const struct writer *writer)
{
    const struct commit *commit = writer->commit;
    if (writer->renamer)
        return has_records(writer);
    return commit_has_changes(writer) || staging_has_probes(writer) || commit->rewrites ||
           commit->applies_access || commit->toggles_link || inotify_is_behind(writer->inotify);
}

static void prepare_batch(struct writer *writer)
{
    writer->commit->frame_flags =
        (writer->renamer ? FRAME_UNFINISHED : 0) | (upper_is_behind(writer) ? FRAME_CONTINUES : 0);
    overlay_save(writer);
    staging_save(writer);
    writer->batches++;
}

static void take_results(struct writer *writer)
{
    struct commit *commit = writer->commit;
    commit->state = BATCH_NONE;
    if (commit->frame_flags & FRAME_UNFINISHED)
        return;
    commit->count++;
    if (commit->error) {
        if (!commit->first_failed || commit->last_failed + 1 < commit->count)
            commit->first_failed = commit->count;
        commit->last_failed = commit->count;
        commit->last_error = commit->error;
    }
    if (commit->toggles_link || commit->applies_access)
        record_writer(journal_frame(writer->journal), writer);
    commit->rewrites = commit->applies_access = commit->toggles_link = false;
    staging_end_batch(writer, commit->has_probed);
    attempts_submit_prepared(writer);
    events_deliver(writer);
}

void commit_start(struct writer *writer)
{
    journal_start_sync(writer->journal);
    if (!needs_batch(writer)) {
        if (!writer->renamer)
            events_deliver(writer);
        return;
    }
    prepare_batch(writer);
    inotify_pause(writer->inotify, true);
    writer->commit->state = BATCH_RUNNING;
    thread_pool_submit(writer->threads, &writer->commit->work);
}

bool commit_collect(struct writer *writer)
{
    if (writer->commit->state == BATCH_ENDED) {
        inotify_pause(writer->inotify, false);
        take_results(writer);
    }
    return !commit_is_running(writer);
}

int commit_now(struct writer *writer)
{
    struct commit *commit = writer->commit;
    prepare_batch(writer);
    run_batch(&commit->work);
    take_results(writer);
    return commit->rewrite_error ? commit->rewrite_error : commit->error;
}

bool commit_is_running(const struct writer *writer)
{
    return writer->commit->state != BATCH_NONE;
}

uint64_t commit_count(const struct writer *writer)
{
    return writer->commit->count;
}

int commit_error(const struct writer *writer, uint64_t count)
{
    const struct commit *commit = writer->commit;
    return commit->first_failed <= count && count <= commit->last_failed ? commit->last_error : 0;
}

void commit_request_rewrite(struct writer *writer)
{
    writer->commit->rewrites = true;
}

void commit_new_policy(struct writer *writer)
{
    struct access_scope *old = &writer->dir->access, new = writer->access;
    writer->commit->toggles_link =
        writer->state->link.is_open != (writer->mode != WRITE_OFF && !writer->has_fuse);
    if (old->owner == new.owner && old->group == new.group && old->mode == new.mode)
        return;
    *old = new;
    writer->state->access = hash_of_access(&new);
    writer->commit->applies_access = true;
    EACH_STAGED_FILE(writer, file)
        staged_apply_access(file);
    upper_apply_access(writer);
}
