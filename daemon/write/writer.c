/* daemon/write/writer.c: a writer's life, and the turn in which all of its parts move on. */
#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "daemon/store/posix_mount.h"
#include "daemon/store/staging.h"
#include "daemon/write/attributes.h"
#include "daemon/write/commit.h"
#include "daemon/write/external.h"
#include "daemon/write/flush.h"
#include "daemon/write/journal/journal.h"
#include "daemon/write/names.h"
#include "daemon/write/open.h"
#include "daemon/write/overlay/events.h"
#include "daemon/write/overlay/upper.h"
#include "daemon/write/overlay/view.h"
#include "daemon/write/owners.h"
#include "daemon/write/permission.h"
#include "daemon/write/publish.h"
#include "daemon/write/recover.h"
#include "daemon/write/rename.h"
#include "daemon/write/retire.h"
#include "daemon/write/slice.h"
#include "daemon/write/space.h"
#include "daemon/write/spilling.h"
#include "daemon/write/staging/file_io.h"
#include "daemon/write/staging/lifecycle.h"
#include "daemon/write/staging/staging_dir.h"
#include "daemon/write/upload/announce.h"
#include "daemon/write/upload/attempt.h"
#include "daemon/write/upload/early.h"
#include "daemon/write/upload/precondition.h"
#include "daemon/write/upload/problems.h"
#include "daemon/write/upload/schedule.h"
#include "daemon/write/upload/spill.h"
#include "daemon/write/writer_state.h"

enum { TICKS_PER_SYNC = 8, LAZY_MS = 4 };

/* Whether names may change. Not during a large rename, nor between a small one and its batch. */
static bool is_free(const struct writer *writer)
{
    return !writer->renamer && !upper_has_move(writer);
}

/* Besides, the overlay must have followed all that programs did to the upper tree before. */
static bool is_current(const struct writer *writer)
{
    return is_free(writer) && !inotify_is_behind(writer->inotify);
}

static void do_periodic_work(struct writer *writer)
{
    writer->has_ticked = false;
    owners_request_review(writer);
    schedule_tick(writer);
    upper_purge(writer);
    overlay_review(writer);
    bool is_time_to_sync = ++writer->ticks % TICKS_PER_SYNC == 0;
    if (is_time_to_sync || journal_has_unlinks(writer->journal))
        journal_request_sync(writer->journal);
    if (!is_time_to_sync)
        return;
    problems_tick(writer);
    if (journal_wants_rewrite(writer->journal))
        commit_request_rewrite(writer);
    if (staged_next(writer, NULL))
        staging_trim(writer->config.store);
}

static void take_news(struct writer *writer)
{
    journal_end_sync(writer->journal);
    inotify_begin_turn(writer->inotify);
    if (writer->renamer) {
        write_op_run(writer->renamer);
        return;
    }
    overlay_sweep(writer);
    for (struct finding *each; is_free(writer) && (each = inotify_take_finding(writer->inotify));) {
        external_follow(writer, each);
        finding_free(each);
    }
    if (!is_free(writer))
        return;
    precondition_take_answers(writer);
    attempts_take_reports(writer);
    if (writer->has_new_policy)
        commit_new_policy(writer);
    writer->has_new_policy = false;
    if (writer->has_ticked && !writer->is_stopping)
        do_periodic_work(writer);
}

/* Lazy operations run beside any other, which may depend on them. The exception is the opening of a
 * new file: they then run in the turn that replies, and their batch overlaps the program's writes.
 */
static bool brings_on_lazy_ones(const struct write_op *op)
{
    const struct overlay_node *node = overlay_find_node(op->writer, op->key, strlen(op->key));
    return !op->is_lazy && (op->step != op_open || (node && node->file));
}

static void run_operations(struct writer *writer)
{
    struct write_op *op = writer->ops, *next;
    while (op && !brings_on_lazy_ones(op))
        op = op->next;
    bool runs_lazy_ones = op || writer->is_stopping;
    /* A step may start operations, but ends none other than its own. */
    DL_FOREACH_SAFE(writer->ops, op, next)
        if (is_current(writer) && (!op->is_lazy || runs_lazy_ones || op->awaited_commit ||
                                   clock_ms() >= op->started_at + LAZY_MS))
            write_op_run(op);
}

static void on_timer_closed(uv_handle_t *timer)
{
    timer->data = NULL;
}

/* What waits or is under way changes only in a turn. */
static void count_time(struct writer *writer)
{
    uint64_t now = clock_ns() / 1000, elapsed = writer->timed_us ? now - writer->timed_us : 0;
    writer->timed_us = now;
    writer->figures.upload_us += uploads_are_running(writer) ? elapsed : 0;
    for (const struct write_op *op = writer->ops; op; op = op->next)
        if (op->no_space_since && op->mutation.op != MUTATION_AWAIT_UPLOAD)
            writer->figures.room_wait_us += elapsed;
}

static void take_turn(struct writer *writer)
{
    count_time(writer);
    bool had_renamer = writer->renamer;
    take_news(writer);
    /* What came during a rename is taken in the turn after its last batch, and then the rest. */
    if (had_renamer) {
        writer_wake(writer);
        return;
    }
    bool runs = !writer->is_stopping;
    if (runs && is_free(writer)) /* so that barriers find every upload decided on */
        schedule_advance(writer);
    run_operations(writer);
    if (runs && is_current(writer)) {
        owners_advance(writer);
        early_advance(writer);
        spills_advance(writer);
        retire_advance(writer);
    }
    if (runs && is_free(writer)) /* so that new uploads are prepared in the batch that saves them */
        schedule_advance(writer);
    if (!runs && !writer->ops && !uv_is_closing((uv_handle_t *)&writer->timer))
        uv_close((uv_handle_t *)&writer->timer, on_timer_closed);
}

static void on_delay_over(uv_timer_t *timer)
{
    ((struct writer *)timer->data)->needs_turn = true;
}

void writer_advance(struct writer *writer)
{
    for (struct slice slice = slice_start();
         writer->needs_turn && !slice_is_over(&slice) && commit_collect(writer);) {
        writer->needs_turn = false;
        take_turn(writer);
        commit_start(writer);
        const struct write_op *op = writer->needs_turn ? NULL : writer->ops;
        while (op && !op->is_lazy)
            op = op->next;
        uint64_t delay_ms = op                                          ? LAZY_MS
                            : writer->needs_turn || writer->is_stopping ? 0
                                                                        : early_poll_ms(writer);
        if (delay_ms)
            uv_timer_start(&writer->timer, on_delay_over, delay_ms, 0);
    }
}

void writer_tick(struct writer *writer)
{
    writer->has_ticked = true;
    writer_wake(writer);
}

static int refuse(struct write_op *op UNUSED)
{
    return -EROFS;
}

static bool is_on_open_file(const struct write_op *op)
{
    uint32_t kind = op->mutation.op;
    return op->step != refuse &&
           ((kind >= MUTATION_INHERIT && kind <= MUTATION_LINK) || kind == MUTATION_AS_OUTPUT);
}

static int answer_stranger(struct write_op *op)
{
    uint32_t kind = op->mutation.op;
    op->mutation.flags &= MUTATION_MAPS;
    if (kind == MUTATION_RESERVE || kind == MUTATION_COPY_ON_WRITE)
        return op_go_on(op, kind == MUTATION_RESERVE ? op_reserve : op_copy_on_write);
    return kind == MUTATION_SYNC || kind == MUTATION_LINK ? -EACCES : 0;
}

/* With `local`, a close has nothing to publish or to report, so its caller need not wait. */
static void reply_early_to_local_close(struct write_op *op)
{
    struct writer *writer = op->writer;
    struct staged_file *file = staged_find(writer, op->mutation.file);
    if (!file || !writer->is_local || writer->is_stopping || !op->done ||
        journal_error(writer->journal))
        return;
    op_use_file(op, file);
    op->result.file = file->saved.id;
    op_reply(op, 0);
    op->is_lazy = op->outlasts_stop = true;
}

void writer_take(struct writer *writer, const struct mutation_request *request)
{
    static write_step *const first_steps[N_MUTATION_OPS] = {
        [MUTATION_OPEN] = op_open,
        [MUTATION_INHERIT] = op_inherit,
        [MUTATION_JOIN] = op_join,
        [MUTATION_RESERVE] = op_reserve,
        [MUTATION_COPY_ON_WRITE] = op_copy_on_write,
        [MUTATION_SYNC] = op_sync,
        [MUTATION_CLOSE] = op_close,
        [MUTATION_LINK] = op_link,
        [MUTATION_SET] = op_set,
        [MUTATION_MKDIR] = op_mkdir,
        [MUTATION_UNLINK] = op_unlink,
        [MUTATION_RMDIR] = op_rmdir,
        [MUTATION_RENAME] = op_rename,
        [MUTATION_ENTER] = op_enter,
        [MUTATION_FLUSH] = op_flush,
        [MUTATION_AS_OUTPUT] = op_as_output,
        [MUTATION_STATFS] = op_statfs,
        [MUTATION_AWAIT_UPLOAD] = op_await_upload,
        [MUTATION_SYMLINK] = op_symlink,
    };
    inotify_expect_events(writer->inotify);
    const struct mutation *mutation = &request->mutation;
    bool is_refused = writer->mode == WRITE_OFF && mutation->op != MUTATION_FLUSH;
    struct write_op *op = write_op_new(writer, is_refused ? refuse : first_steps[mutation->op],
                                       request->key, request->other_key);
    op->mutation = *mutation;
    op->mutation.attributes.mode &= 07777;
    op->mutation.attributes.identity = 0;
    op->job = request->job;
    permission_take_caller(op, request->caller);
    op->done = request->done;
    op->context = request->context;
    op->origin = request->origin;
    const struct token *earlier = token_find(writer, mutation->token);
    if (earlier) {
        op->result.file = earlier->file;
        op->step = op_repeat_reply;
    } else if (is_on_open_file(op) && (op->is_stranger = permission_is_stranger(op))) {
        op->step = answer_stranger;
    } else if (op->step == op_close) {
        reply_early_to_local_close(op);
    }
}

int writer_lookup(const struct writer *writer, const char *key, struct overlay_entry *out,
                  const char **source)
{
    const struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    if (writer->renamer || (node && node->file && staged_is_being_created(node->file)))
        return -EAGAIN;
    *out = view_entry(writer, key);
    if (source)
        *source = node && out->kind == OVERLAY_REDIRECT ? node->target->key
                  : node && node->file                  ? node->file->target
                                                        : NULL;
    return 0;
}

const char *writer_uploaded_tag(const struct writer *writer, const char *key)
{
    const struct overlay_node *node = overlay_find_node(writer, key, strlen(key));
    bool is_uploaded = node && node->file && writer_publishes(writer) && overlay_is_idle(node) &&
                       node->saved.base.kind == BASE_FILE;
    return is_uploaded && *node->tag ? node->tag : NULL;
}

const char *writer_shown_key(const struct writer *writer, const char *source_key)
{
    const struct overlay_node *node = overlay_find_node(writer, source_key, strlen(source_key));
    return node && node->redirected_from ? node->redirected_from->key : source_key;
}

bool writer_file_is_open(const struct writer *writer, uint64_t id)
{
    const struct staged_file *file = staged_find(writer, id);
    return file && staged_is_open(file);
}

bool writer_file_is_stream(const struct writer *writer, uint64_t id)
{
    const struct staged_file *file = staged_find(writer, id);
    return file && staged_is_open(file) &&
           (file->saved.use == USE_APPEND || file->saved.use == USE_OUTPUT);
}

bool writer_closes(const struct writer *writer, const char *source_key, size_t length)
{
    const struct overlay_node *node = overlay_find_node(writer, source_key, length);
    if (node && node->redirected_from)
        return overlay_is_closed(node->redirected_from);
    while (!node)
        node =
            overlay_find_node(writer, source_key, length = path_parent_length(source_key, length));
    return overlay_is_closed(node);
}

int writer_list(const struct writer *writer, const char *key, struct dir_entry **out, size_t *count)
{
    if (writer->renamer)
        return -EAGAIN;
    *out = view_list(writer, key, count);
    return 0;
}

struct path_text writer_staged_path(const struct writer *writer, uint64_t file)
{
    return format_path("%s/data/%016jx", writer->dir->path, (uintmax_t)file);
}

struct path_text writer_lock_path(const struct writer *writer)
{
    return format_path("%s/authors", writer->dir->path);
}

bool writer_knows(const struct writer *writer, const char *key)
{
    return problems_exist_below(writer, key) ||
           node_is_active(overlay_find_node(writer, key, strlen(key)));
}

struct write_figures writer_figures(struct writer *writer)
{
    if (!writer)
        return (struct write_figures){ 0 };
    struct write_figures figures = writer->figures;
    EACH_OPEN_FILE(writer, file)
        figures.open_files += file->node != NULL;
    uploads_add_figures(writer, &figures);
    return figures;
}

void writer_each_problem(struct writer *writer, write_problem_visitor *visit, void *context)
{
    problems_each(writer, visit, context);
}

void writer_each_leftover(struct writer *writer, const struct mutation_request *flush,
                          uint64_t last_change, write_problem_visitor *visit, void *context)
{
    struct upload_scope scope = { flush->key, NULL, flush->mutation.flags & MUTATION_OF_JOB,
                                  flush->job, last_change };
    problems_each_leftover(writer, &scope, !commit_is_running(writer), visit, context);
}

void writers_report_strays(const struct store *store)
{
    staging_dirs_report_strays(store, space_writers());
}

static void take_policy(struct writer *writer, const struct policy_mount *policy)
{
    writer->mode = policy->write;
    writer->access = policy->access;
    writer->posix = posix_mount_of(policy, writer->config.mount_id);
    writer->attributes = policy->attributes;
    writer->has_fuse = policy->fuse;
    writer->timeout_ms = policy->timeout_ms;
}

static void release(struct writer *writer, bool removes_directory)
{
    problems_discard(writer, NULL, NULL);
    uploads_free(writer);
    overlay_close(writer);
    inotify_close(writer->inotify);
    staging_free(writer->staging);
    journal_close(writer->journal);
    staging_dir_close(writer->dir, removes_directory);
    events_free(writer->events);
    free(writer->retirement);
    free(writer->commit);
    free(writer->state);
    free(writer->mount_path);
    free(writer);
}

int writer_open(const struct writer_config *config, const struct policy_mount *policy,
                struct writer **out, struct error_text *why)
{
    struct writer *writer = NEW(struct writer);
    writer->config = *config;
    writer->metadata = fetcher_metadata(config->fetcher);
    writer->threads = store_threads(config->store, STAGING_TIER);
    writer->mount_path = xstrdup(policy->path);
    writer->is_local = policy->write == WRITE_LOCAL;
    writer->events = events_new();
    take_policy(writer, policy);
    int err = staging_dir_open(writer, why);
    writer->journal = journal_open(writer, writer->dir->top, writer->dir->data);
    writer->staging = staging_new();
    overlay_open(writer);
    writer->inotify = inotify_open(writer);
    writer->queue = uploads_new();
    writer->state = NEW(struct writer_state);
    writer->commit = commit_new(writer);
    writer->retirement = retirement_new();
    if (err < 0 || (err = recover(writer, why)) < 0) {
        release(writer, false);
        return err;
    }
    if (!writer->has_fuse)
        mount_link_open(writer, &writer->state->link);
    record_writer(journal_frame(writer->journal), writer);
    journal_write(writer->journal, 0);
    uv_timer_init(metadata_loop(writer->metadata), &writer->timer);
    writer->timer.data = writer;
    inotify_start(writer->inotify);
    announce_again(writer);
    space_join(writer);
    writer->needs_turn = true;
    *out = writer;
    return 0;
}

int writer_check_policy(const struct writer *writer, const struct policy_mount *policy,
                        struct error_text *why)
{
    enum write_mode mode = policy ? policy->write : WRITE_OFF;
    if (mode != WRITE_OFF && (mode == WRITE_LOCAL) != writer->is_local)
        return error_set(why, -EINVAL,
                         "write: it cannot change to or from \"local\" while the daemon runs; "
                         "restart it, which running jobs survive");
    bool has_uploads = writer->figures.pending_changes > 0;
    if (mode == WRITE_OFF && (has_uploads || staged_next_open(writer, NULL)))
        return error_set(why, -EBUSY, "it has %s; %s, and reload again",
                         has_uploads ? "changes that have not reached the source"
                                     : "files open for writing",
                         has_uploads ? "run `accel flush`" : "let their programs end");
    return 0;
}

void writer_configure(struct writer *writer, const struct policy_mount *policy)
{
    if (policy->write == WRITE_OFF && writer->mode != WRITE_OFF)
        writer_retire(writer);
    take_policy(writer, policy);
    writer->has_new_policy = true;
    writer_wake(writer);
}

void writer_stop(struct writer *writer)
{
    writer->is_stopping = true;
    retire_without_caching(writer);
    inotify_stop(writer->inotify);
    space_leave(writer);
    writer_advance(writer);
}

bool writer_is_idle(const struct writer *writer)
{
    return !commit_is_running(writer) && !writer->ops && uploads_are_idle(writer) &&
           early_is_idle(writer) && spills_are_idle(writer) && !retire_is_filling(writer) &&
           !journal_is_syncing(writer->journal) && !upper_is_purging(writer) &&
           inotify_is_stopped(writer->inotify) && !writer->timer.data;
}

void writer_close(struct writer *writer)
{
    /* What has reached the source goes into the index, so that a stop need leave nothing staged. */
    retire_without_caching(writer);
    do
        commit_now(writer);
    while (metadata_index(writer->metadata)->header && retire_advance(writer));
    bool has_open_files = staged_next_open(writer, NULL);
    /* A program may be about to rename a file that is open. */
    if (!has_open_files && !writer->has_fuse)
        mount_link_close(writer, &writer->state->link);
    record_writer(journal_frame(writer->journal), writer);
    /* With `through` nothing has synced the files that are left, and a reboot would drop them. */
    if (writer->figures.pending_changes && writer->mode == WRITE_THROUGH &&
        syncfs(writer->dir->data) == 0)
        uploads_mark_synced(writer);
    commit_now(writer);
    bool is_private = staging_disk_is_private(writer->config.store);
    bool is_spent = !writer_holds_anything(writer) && !has_open_files &&
                    !problems_hold_files(writer) && !early_exists(writer) && !spills_exist(writer);
    if (is_private && !is_spent)
        log_warning(
            "%s: what the source lacks is kept in %s, where this user's next daemon with this "
            "mount finds it; %s",
            writer->mount_path, writer->dir->path,
            writer_publishes(writer) ? "that uploads it" : "`accel free` there removes it");
    release(writer, is_private && is_spent);
}
