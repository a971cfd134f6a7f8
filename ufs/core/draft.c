#include "ufs/core/draft.h"

#include <utlist.h>

#include "base/alloc.h"
#include "ufs/core/source.h"
#include "ufs/core/stored.h"

enum { PARTS_AT_ONCE = 32 };

/* `struct step` has no room for the draft. A store frees this as a step, so that comes first. */
struct draft_step {
    struct step step;
    struct ufs_draft *draft;
};

uint64_t ufs_draft_size_max(struct ufs *ufs)
{
    struct ufs_write_traits traits = source_write_traits(ufs);
    return traits.takes_early_parts ? traits.part_size * traits.parts_max : 0;
}

static void on_step(struct ufs_op *op);

static void submit(struct ufs_draft *draft, struct ufs_write write)
{
    struct draft_step *own = NEW(struct draft_step);
    struct step *step = &own->step;
    own->draft = draft;
    step->write = write;
    step->write.id = draft->id;
    step->write.fd = draft->fd;
    step->write.attributes = draft->attributes;
    step->write.sets_attributes = draft->attributes.mode & ATTR_HAS_ANY;
    step->write.checksum.kind = draft->traits.checksum;
    step->write.session = draft->session;
    step->op = (struct ufs_op){
        .request = { .verb = UFS_WRITE, .key = draft->key, .write = &step->write },
        .job = draft->id,
        .done = on_step,
    };
    DL_APPEND(draft->steps, step);
    task_submit(draft->ufs, &step->op);
}

static void send_parts(struct ufs_draft *draft)
{
    uint64_t size = draft->traits.part_size;
    const struct step *step;
    unsigned under_way;
    DL_COUNT(draft->steps, step, under_way);
    while (draft->session && !draft->is_stopped && draft->part_count < draft->allowed &&
           under_way++ < PARTS_AT_ONCE) {
        unsigned part = (unsigned)draft->part_count;
        APPEND(draft->parts, draft->part_count) = (struct early_part){ 0 };
        submit(draft, (struct ufs_write){ WRITE_PART, .part = part, .offset = part * size,
                                          .size = size, .is_early = true });
    }
}

void early_part_note(struct early_part *parts, const struct step *step)
{
    struct early_part *early = &parts[step->write.part];
    if (step->op.result.error)
        return;
    early->part = step_part(step);
    early->sent = step->write.sent.checksum;
}

static void on_step(struct ufs_op *op)
{
    struct draft_step *own = CONTAINER_OF(op, struct draft_step, step.op);
    struct ufs_draft *draft = own->draft;
    struct step *step = &own->step;
    DL_DELETE(draft->steps, step);
    draft->uploaded += step->uploaded;
    draft->is_stopped |= op->result.error != 0;
    if (step->write.step == WRITE_BEGIN) {
        draft->may_have_orphans = step->is_ambiguous;
        draft->session = step_session(step);
    } else {
        early_part_note(draft->parts, step);
        send_parts(draft);
    }
    ufs_result_free(&op->result);
    free(own);
    draft->changed(draft->context);
}

static void on_flagged(struct directory_wait *flags)
{
    struct ufs_draft *draft = CONTAINER_OF(flags, struct ufs_draft, flags);
    draft->is_stopped |= flags->failure.error != 0;
    ufs_result_free(&flags->failure);
    if (draft->is_stopped) {
        draft->may_have_orphans = false;
        draft->changed(draft->context);
    } else {
        submit(draft, (struct ufs_write){ .step = WRITE_BEGIN });
    }
}

bool ufs_draft_has_attributes(const struct ufs_draft *draft, const struct attr *attributes)
{
    struct ufs_attr a = { 0 }, b = { 0 };
    stored_copy(&a, &draft->attributes);
    stored_copy(&b, attributes);
    return a.mode == b.mode && a.uid == b.uid && a.gid == b.gid && a.mtime_ns == b.mtime_ns &&
           a.atime_ns == b.atime_ns;
}

struct ufs_draft *ufs_draft_begin_with(struct ufs *ufs, const char *key, uint64_t id, int fd,
                                       const struct attr *attributes,
                                       void (*changed)(void *context), void *context)
{
    struct ufs_draft *draft = NEW(struct ufs_draft);
    *draft = (struct ufs_draft){ .ufs = ufs,
                                 .key = xstrdup(key),
                                 .id = id,
                                 .fd = fd,
                                 .attributes = *attributes,
                                 .flags.done = on_flagged,
                                 .traits = source_write_traits(ufs),
                                 .may_have_orphans = true,
                                 .changed = changed,
                                 .context = context };
    APPEND(draft->parts, draft->part_count) = (struct early_part){ 0 };
    if (attributes->mode & ATTR_HAS_ANY)
        directories_flag_above(ufs, key, &draft->flags);
    if (draft->flags.pending == 0)
        on_flagged(&draft->flags);
    return draft;
}

void ufs_draft_allow(struct ufs_draft *draft, uint64_t size)
{
    draft->allowed = MIN(size / draft->traits.part_size, draft->traits.parts_max);
    send_parts(draft);
}

bool ufs_draft_fits(const struct ufs_draft *draft, uint64_t size)
{
    uint64_t part_size = draft->traits.part_size;
    return draft->session && size > part_size && size >= draft->part_count * part_size &&
           size <= draft->traits.parts_max * part_size;
}

const char *ufs_draft_session(const struct ufs_draft *draft)
{
    return draft->session;
}

bool ufs_draft_may_have_orphans(const struct ufs_draft *draft)
{
    return draft->may_have_orphans;
}

void ufs_draft_stop(struct ufs_draft *draft)
{
    draft->is_stopped = true;
    struct step *step;
    DL_FOREACH(draft->steps, step)
        if (!step_must_finish(step))
            task_withdraw(step->op.task);
}

bool ufs_draft_is_idle(const struct ufs_draft *draft)
{
    return !draft->steps && draft->flags.pending == 0;
}

void ufs_draft_free(struct ufs_draft *draft)
{
    if (!draft)
        return;
    free(draft->key);
    free(draft->session);
    free(draft->parts);
    free(draft);
}
