/* ufs/core/upload.c: takes a change through the steps of ufs/core/write_step.h.
 *
 *   [stat] put, copy or remove                            [stat]
 *   [stat] begin, parts in parallel, [stat] commit        [stat] [abort]
 *
 * A stat before a step tests its condition, and a stat after it shows what its answer meant. Every
 * change ends in `end`, which first discards what the store still holds of it. A step is always
 * under way, so closing a source ends its changes by ending its tasks.
 *
 * An append takes the same steps with fewer bytes, as ufs/core/plan.h lays out. Only the first
 * round may be an append, or go on from a draft. Each part of a draft is compared with the file,
 * and sent again if it differs. A change that restarts for any reason sends the whole file. */
#include "ufs/core/upload.h"

#include <inttypes.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/text.h"
#include "ufs/core/draft.h"
#include "ufs/core/plan.h"
#include "ufs/core/source.h"
#include "ufs/spill.h"

enum {
    PARTS_AT_ONCE = 64, /* queued at once; the concurrency limit decides how many run */
    ROUNDS_MAX = 5,
    OUTAGE_ABORT_TIMEOUT_MS = 2000, /* for cleaning up after a timeout */
};

struct ufs_upload {
    struct ufs *ufs;
    struct ufs_change *change;
    struct ufs_write_traits traits;
    struct step *steps; /* under way: one, or several parts */
    unsigned rounds;
    uint64_t sent;
    bool withdrawn, takes_no_parts;

    struct plan plan;
    unsigned parts_begun;
    struct ufs_part *parts;   /* NULL if one step does it all */
    struct early_part *early; /* a draft's, which are the first of those */
    unsigned early_count;
    char *session;
    char *leftover; /* the session of an append that the store would neither finish nor abort */
    bool may_have_orphans; /* a begin got no reply */

    int answer; /* that the current stat is to verify */
    enum { RUNNING, ENDING, RESTARTING } phase;
    struct ufs_result result;
};

typedef void step_done(struct ufs_upload *upload, struct step *step);

static void on_step(struct ufs_op *op)
{
    struct step *step = CONTAINER_OF(op, struct step, op);
    struct ufs_upload *upload = step->upload;
    DL_DELETE(upload->steps, step);
    upload->change->may_have_landed |= step->is_ambiguous && write_commits(&step->write);
    upload->change->uploaded += step->uploaded;
    step->done(upload, step);
    ufs_result_free(&op->result);
    free(step->spilled_key);
    free(step);
}

static struct step *new_step(struct ufs_upload *upload, enum ufs_write_step kind, step_done *done)
{
    const struct ufs_change *change = upload->change;
    const struct plan *plan = &upload->plan;
    bool copies = change->kind == UFS_COPY;
    bool sets = change->kind == UFS_SET_ATTRIBUTES;
    uint64_t offset = kind == WRITE_PUT ? plan->start : 0;
    struct step *step = NEW(struct step);
    step->upload = upload;
    step->done = done;
    step->op = (struct ufs_op){
        .request = { .verb = UFS_WRITE, .key = change->key, .write = &step->write },
        .job = change->id,
        .done = on_step,
    };
    step->write = (struct ufs_write){
        .step = kind,
        .id = change->id,
        .mode = change->mode,
        .attributes = change->attributes,
        .sets_attributes = sets || change->attributes.mode & ATTR_HAS_ANY ||
                           (copies && change->from == change->key),
        .keeps_bytes = copies || sets,
        .fd = change->fd,
        .offset = offset,
        .size = copies || sets || change->kind == UFS_STORE ? change->size - offset : 0,
        .checksum.kind = copies || kind == WRITE_COPY_PART ? CHECKSUM_NONE
                         : plan->appends || change->spill  ? upload->traits.append_checksum
                                                           : upload->traits.checksum,
        .kept = plan->kept,
        .from = copies ? change->from : NULL,
        .from_tag = copies ? change->from_tag : NULL,
        .origin = copies                  ? change->from
                  : plan->appends || sets ? change->key
                                          : change->origin,
        .session = upload->session,
        .part_count = plan->part_count,
        .parts = kind == WRITE_COMMIT ? upload->parts : NULL,
    };
    if (plan->appends && kind == WRITE_COPY_PART) {
        step->write.from = change->key;
        step->write.from_tag = change->expected;
    }
    step->write.expected = write_commits(&step->write) ? change->expected : NULL;
    DL_APPEND(upload->steps, step);
    return step;
}

static void submit_step(struct ufs_upload *upload, enum ufs_write_step kind, step_done *done)
{
    task_submit(upload->ufs, &new_step(upload, kind, done)->op);
}

static struct ufs_result take_result(struct step *step)
{
    struct ufs_result result = step->op.result;
    step->op.result = (struct ufs_result){ 0 };
    return result;
}

static void note_session(struct ufs_upload *upload, const char *session)
{
    if (upload->change->note_session)
        upload->change->note_session(upload->change, session ?: upload->leftover);
}

static void drop_session(struct ufs_upload *upload)
{
    if (upload->session)
        free(upload->session);
    else
        upload->may_have_orphans = false;
    upload->session = NULL;
    note_session(upload, upload->may_have_orphans ? "" : NULL);
}

static struct ufs_result failure(const struct ufs_upload *upload, int error, const char *cause)
{
    return (struct ufs_result){ .error = error,
                                .why = xformat("cannot write %s/%.300s: %s", upload->ufs->url,
                                               upload->change->key, cause) };
}

static void finish(struct ufs_upload *upload)
{
    struct ufs_change *change = upload->change;
    change->result = upload->result;
    change->may_have_landed &= change->result.error != 0;
    change->upload = NULL;
    free(upload->session);
    free(upload->leftover);
    free(upload->parts);
    free(upload->early);
    free(upload);
    change->done(change);
}

static void start_round(struct ufs_upload *upload);
static void clean_up(struct ufs_upload *upload);

/* Permissions, limits or a missing feature may stop an append but still allow a whole upload. */
static bool refuses_append(const struct ufs_upload *upload, const struct ufs_result *result)
{
    return upload->plan.appends && result->why && !result->timed_out && result->error != -ECANCELED;
}

static void on_aborted(struct ufs_upload *upload, struct step *step)
{
    if (upload->phase == RESTARTING && refuses_append(upload, &step->op.result)) {
        upload->leftover = upload->session;
        upload->session = NULL;
        start_round(upload);
        return;
    }
    if (step->op.result.why) { /* the session stays noted, for a later UFS_ABANDON */
        if (upload->phase == RESTARTING)
            upload->result = take_result(step);
        finish(upload);
        return;
    }
    drop_session(upload);
    clean_up(upload);
}

static void clean_up(struct ufs_upload *upload)
{
    if (upload->session || upload->may_have_orphans) {
        struct step *step = new_step(upload, WRITE_ABORT, on_aborted);
        step->write.session = upload->session ? upload->session : "";
        step->timeout_ms = upload->result.timed_out ? OUTAGE_ABORT_TIMEOUT_MS : 0;
        task_submit(upload->ufs, &step->op);
    } else if (upload->phase == RESTARTING) {
        start_round(upload);
    } else {
        finish(upload);
    }
}

static void end(struct ufs_upload *upload, struct ufs_result result)
{
    upload->phase = ENDING;
    upload->result = result;
    clean_up(upload);
}

static void restart(struct ufs_upload *upload)
{
    if (upload->rounds == ROUNDS_MAX) {
        end(upload, failure(upload, -EIO,
                            "the store dropped or refused the upload each time that it was begun; "
                            "check what else writes that name"));
        return;
    }
    upload->phase = RESTARTING;
    clean_up(upload);
}

/* Ends the round and returns true if the step failed or the change is no longer wanted. */
static bool ended_by(struct ufs_upload *upload, struct step *step)
{
    if (upload->withdrawn)
        end(upload, failure(upload, -ECANCELED, "it was withdrawn"));
    else if (refuses_append(upload, &step->op.result))
        restart(upload);
    else if (step->op.result.why)
        end(upload, take_result(step));
    else
        return false;
    return true;
}

/* Ends the change and returns true if a stat shows that it is done, or that its condition fails. */
static bool resolved_by(struct ufs_upload *upload, const struct ufs_result *seen)
{
    const struct ufs_change *change = upload->change;
    struct ufs_attr there = seen->error ? (struct ufs_attr){ 0 } : seen->attr;
    bool done = change->kind == UFS_REMOVE
                    ? seen->error != 0
                    : seen->id && seen->id == change->id && there.size == change->size;
    const char *expected = change->expected;
    bool has_tag = text_same(expected, there.tag) || text_same(expected, seen->cursor);
    bool holds = !expected || (*expected ? has_tag : seen->error != 0);
    if (done || !holds)
        end(upload, (struct ufs_result){ .error = done ? 0 : -EEXIST, .attr = there });
    return done || !holds;
}

static void on_verified(struct ufs_upload *upload, struct step *step)
{
    if (ended_by(upload, step) || resolved_by(upload, &step->op.result))
        return;
    if (upload->answer == -ESTALE && upload->change->spill)
        end(upload,
            failure(upload, -EIO,
                    "one of its hidden parts (" UFS_PART_START
                    "*) has been removed from the source; restore that, or remove the file"));
    else if (upload->answer == -ESTALE && !upload->plan.appends)
        end(upload, (struct ufs_result){ .error = -ESTALE });
    else
        restart(upload);
}

/* Any answer such as -EEXIST may only mean that an earlier try has landed. */
static void verify_answer(struct ufs_upload *upload, int answer)
{
    upload->answer = answer;
    upload->takes_no_parts |= answer == -ENOTSUP;
    submit_step(upload, WRITE_STAT, on_verified);
}

/* If somebody has replaced the object already, our bytes must not be cached under its tag. */
static void on_stat_after(struct ufs_upload *upload, struct step *step)
{
    const struct ufs_change *change = upload->change;
    const struct ufs_result *seen = &step->op.result;
    struct ufs_attr attr = seen->attr;
    if (seen->error || attr.size != change->size || (seen->id && seen->id != change->id)) {
        attr = (struct ufs_attr){ .size = change->size, .mtime_ns = attr_time(clock_wall()) };
        snprintf(attr.tag, sizeof attr.tag, "unknown-%" PRIx64, change->id);
    }
    end(upload, (struct ufs_result){ .attr = attr });
}

static void on_committed(struct ufs_upload *upload, struct step *step)
{
    const struct ufs_result *result = &step->op.result;
    bool leaves_nothing = step->write.step == WRITE_COMMIT
                              ? !result->error && !upload->traits.parts_outlive_commit
                              : !step->is_ambiguous;
    if (upload->session && leaves_nothing)
        drop_session(upload);
    if (ended_by(upload, step))
        return;
    if (result->error == -EAGAIN && step->write.step == WRITE_PUT && upload->plan.appends) {
        restart(upload); /* The put that follows tests the condition in the same way. */
        return;
    }
    if (result->error) {
        verify_answer(upload, result->error);
        return;
    }
    struct ufs_attr attr = result->attr;
    attr.size = upload->sent = step->write.offset + step->write.size;
    attr.mtime_ns = attr.mtime_ns ? attr.mtime_ns : attr_time(clock_wall());
    upload->phase = ENDING;
    if (attr.tag[0] || step->write.step == WRITE_REMOVE)
        end(upload, (struct ufs_result){ .attr = attr });
    else
        submit_step(upload, WRITE_STAT, on_stat_after);
}

static void commit(struct ufs_upload *upload)
{
    static const enum ufs_write_step whole[] = {
        [UFS_STORE] = WRITE_PUT,
        [UFS_COPY] = WRITE_COPY,
        [UFS_REMOVE] = WRITE_REMOVE,
        [UFS_SET_ATTRIBUTES] = WRITE_SET_ATTRIBUTES,
    };
    enum ufs_write_step kind = upload->parts ? WRITE_COMMIT : whole[upload->change->kind];
    if (upload->traits.uses_temporary && (kind == WRITE_PUT || kind == WRITE_COPY)) {
        upload->session = xformat("%016" PRIx64, upload->change->id);
        note_session(upload, upload->session);
    }
    submit_step(upload, kind, on_committed);
}

static void on_part(struct ufs_upload *upload, struct step *step);

static void on_summed(struct ufs_upload *upload, struct step *step);

static void submit_part(struct ufs_upload *upload, unsigned part)
{
    const struct plan *plan = &upload->plan;
    const struct ufs_spill *spill = upload->change->spill;
    bool is_up = part < upload->early_count && upload->early[part].sent.kind;
    bool is_spilled = spill && part > 0 && part < spill->end / spill->part_size;
    enum ufs_write_step kind =
        is_spilled || part < plan->copied_parts ? WRITE_COPY_PART : WRITE_PART;
    struct step *step =
        is_up ? new_step(upload, WRITE_SUM, on_summed) : new_step(upload, kind, on_part);
    step->write.checksum.kind = is_up ? upload->early[part].sent.kind : step->write.checksum.kind;
    step->write.part = part;
    step->write.offset = plan->start + part * plan->part_size;
    step->write.size = MIN(plan->part_size, upload->change->size - step->write.offset);
    if (is_spilled) {
        step->write.from = step->spilled_key = xstrdup(ufs_spill_key(spill, part).text);
        step->write.offset = 0;
    }
    task_submit(upload->ufs, &step->op);
}

/* The parts to send take turns with a draft's, so those are compared while the link is at work. */
static unsigned nth_part(const struct ufs_upload *upload, unsigned n)
{
    unsigned early = upload->early_count ? upload->early_count - 1 : 0;
    unsigned late = upload->plan.part_count - early, pairs = MIN(early, late);
    bool is_early = n < 2 * pairs ? n % 2 : early > late;
    unsigned index = n < 2 * pairs ? n / 2 : n - pairs;
    return is_early ? 1 + index : index ? early + index : 0;
}

static void send_parts(struct ufs_upload *upload)
{
    const struct plan *plan = &upload->plan;
    struct step *step;
    unsigned under_way;
    DL_COUNT(upload->steps, step, under_way);
    while (under_way < PARTS_AT_ONCE && upload->parts_begun < plan->part_count) {
        unsigned part = nth_part(upload, upload->parts_begun++);
        if (part < upload->early_count && upload->early[part].was_under_way)
            continue;
        submit_part(upload, part);
        under_way++;
    }
}

static void adopt_plan(struct ufs_upload *upload, struct plan plan)
{
    upload->plan = plan;
    upload->sent = plan.start;
    upload->parts_begun = upload->early_count = 0;
    free(upload->parts);
    upload->parts = plan.has_parts ? xzalloc(plan.part_count * sizeof *upload->parts) : NULL;
}

static void start_parts(struct ufs_upload *upload, uint64_t bytes_to_resend)
{
    uint64_t kept = upload->plan.kept;
    if (kept && upload->traits.append == APPEND_BY_JOINING)
        adopt_plan(upload, plan_joining(upload->change, &upload->traits,
                                        kept - MIN(bytes_to_resend, kept)));
    if (upload->plan.part_count)
        send_parts(upload);
    else
        commit(upload);
}

static void on_begun(struct ufs_upload *upload, struct step *step)
{
    struct ufs_result *result = &step->op.result;
    upload->may_have_orphans = step->is_ambiguous;
    upload->session = step_session(step);
    if (upload->session || !upload->may_have_orphans)
        note_session(upload, upload->session);
    if (ended_by(upload, step))
        return;
    if (result->error)
        verify_answer(upload, result->error);
    else if (upload->session)
        start_parts(upload, result->attr.size);
    else
        end(upload, failure(upload, -EIO, "the store gave the upload no usable name; check it"));
}

static void proceed(struct ufs_upload *upload)
{
    if (upload->parts && !upload->session) {
        note_session(upload, "");
        submit_step(upload, WRITE_BEGIN, on_begun);
    } else {
        commit(upload);
    }
}

/* If the credentials may write but not read, the store's own test of the condition has to do. They
 * cannot read what an append would keep either, so the whole file is sent. */
static void on_checked(struct ufs_upload *upload, struct step *step)
{
    const struct ufs_result *seen = &step->op.result;
    bool cannot_stat =
        seen->error == -EACCES && !upload->withdrawn && upload->change->kind != UFS_REMOVE;
    if (!cannot_stat && (ended_by(upload, step) || resolved_by(upload, seen)))
        return;
    if (upload->plan.appends && (cannot_stat || seen->attr.size != upload->change->kept))
        restart(upload);
    else
        proceed(upload);
}

static void check_and_proceed(struct ufs_upload *upload, bool always)
{
    const struct ufs_change *change = upload->change;
    if (change->expected && !change->trusts_store && (always || !upload->traits.tests_conditions))
        submit_step(upload, WRITE_STAT, on_checked);
    else
        proceed(upload);
}

static void withdraw_steps(struct ufs_upload *upload)
{
    struct step *step;
    DL_FOREACH(upload->steps, step)
        task_withdraw(step->op.task);
}

static bool goes_on(const struct ufs_upload *upload)
{
    return !upload->result.error && !upload->withdrawn;
}

/* The first part that fails decides, once the others have stopped. */
static void after_part(struct ufs_upload *upload, struct step *step)
{
    const struct ufs_result *result = &step->op.result;
    if (result->error && !upload->result.error) {
        upload->result = take_result(step);
        withdraw_steps(upload);
    }
    if (goes_on(upload))
        send_parts(upload);
    if (upload->steps)
        return;

    ufs_result_free(&step->op.result);
    step->op.result = upload->result;
    upload->result = (struct ufs_result){ 0 };
    if (ended_by(upload, step))
        return;
    if (result->error)
        verify_answer(upload, result->error);
    else
        check_and_proceed(upload, false);
}

static void on_part(struct ufs_upload *upload, struct step *step)
{
    if (!step->op.result.error) {
        upload->parts[step->write.part] = step_part(step);
        upload->sent += step->write.size;
    }
    after_part(upload, step);
}

static void on_summed(struct ufs_upload *upload, struct step *step)
{
    struct early_part *early = &upload->early[step->write.part];
    if (!step->op.result.error && text_same(step->checksum.base64, early->sent.base64)) {
        upload->parts[step->write.part] = early->part;
        upload->sent += step->write.size;
    } else if (!step->op.result.error && goes_on(upload)) {
        early->sent.kind = CHECKSUM_NONE;
        submit_part(upload, step->write.part);
    }
    after_part(upload, step);
}

/* It may have failed only because the file was changing, so it then gets another try. */
static void on_early_part(struct ufs_upload *upload, struct step *step)
{
    const struct ufs_result *result = &step->op.result;
    early_part_note(upload->early, step);
    if (goes_on(upload) && !result->timed_out && result->error != -ECANCELED)
        submit_part(upload, step->write.part);
    else
        after_part(upload, step);
}

/* A stat before the parts could save little by now, so the commit alone tests the condition. */
static void go_on_from(struct ufs_upload *upload, struct ufs_draft *draft)
{
    struct ufs_change *change = upload->change;
    upload->traits = draft->traits;
    upload->rounds = 1;
    adopt_plan(upload, plan_whole(change, &upload->traits));
    upload->early = draft->parts;
    upload->early_count = (unsigned)draft->part_count;
    upload->session = draft->session;
    upload->may_have_orphans = draft->may_have_orphans;
    upload->steps = draft->steps;
    change->uploaded = draft->uploaded;
    struct step *step;
    DL_FOREACH(upload->steps, step) {
        step->upload = upload;
        step->done = on_early_part;
        step->op.done = on_step;
        step->op.request.key = change->key;
        step->write.fd = change->fd;
        upload->early[step->write.part].was_under_way = true;
    }
    *draft = (struct ufs_draft){ .key = draft->key, .traits = draft->traits, .is_stopped = true };
    note_session(upload, upload->session);
    send_parts(upload);
}

static void start_round(struct ufs_upload *upload)
{
    if (upload->withdrawn) {
        upload->result = failure(upload, -ECANCELED, "it was withdrawn");
        finish(upload);
        return;
    }
    upload->traits = source_write_traits(upload->ufs);
    if (upload->takes_no_parts)
        upload->traits.part_size = 0;
    upload->phase = RUNNING;
    adopt_plan(upload, upload->rounds++ == 0 ? plan_cheapest(upload->change, &upload->traits)
                                             : plan_whole(upload->change, &upload->traits));
    check_and_proceed(upload, upload->parts || upload->change->kind == UFS_REMOVE);
}

static void on_only_step(struct ufs_upload *upload, struct step *step)
{
    end(upload, take_result(step));
}

void upload_submit(struct ufs *ufs, struct ufs_change *change)
{
    struct ufs_upload *upload = change->upload = NEW(struct ufs_upload);
    *upload = (struct ufs_upload){ .ufs = ufs, .change = change };
    change->result = (struct ufs_result){ 0 };
    change->uploaded = 0;
    change->may_have_landed = false;
    if (change->kind == UFS_MAKE_DIRECTORY ||
        (change->kind == UFS_SET_ATTRIBUTES && change->attributes.kind == ENTRY_DIRECTORY)) {
        submit_step(upload, WRITE_MAKE_DIRECTORY, on_only_step);
    } else if (change->kind == UFS_REMOVE_DIRECTORY) {
        submit_step(upload, WRITE_REMOVE_DIRECTORY, on_only_step);
    } else if (change->kind == UFS_ABANDON) {
        struct step *step = new_step(upload, WRITE_ABORT, on_only_step);
        step->write.session = change->session ? change->session : "";
        task_submit(ufs, &step->op);
    } else if (change->draft) {
        go_on_from(upload, change->draft);
    } else {
        start_round(upload);
    }
}

uint64_t upload_sent(const struct ufs_change *change)
{
    const struct ufs_upload *upload = change->upload;
    if (!upload)
        return change->result.error ? 0 : change->result.attr.size;
    uint64_t sent = upload->sent;
    const struct step *step;
    DL_FOREACH(upload->steps, step)
        if (write_sends_data(&step->write) && step->op.task->attempts[0])
            sent += MIN(step->op.task->attempts[0]->received, step->write.size);
    return sent;
}

bool upload_withdraw(struct ufs_change *change)
{
    struct ufs_upload *upload = change->upload;
    if (!upload || upload->phase == ENDING)
        return false;
    const struct step *step = upload->steps;
    if (step && task_may_take_effect(step->op.task) &&
        (write_commits(&step->write) || step->done == on_only_step))
        return false;
    upload->withdrawn = true;
    bool let_finish = step && (step->done == on_aborted || step_must_finish(step));
    if (!let_finish)
        withdraw_steps(upload);
    return true;
}
