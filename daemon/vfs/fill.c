#include "daemon/vfs/fill.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/metadata/outage.h"
#include "daemon/store/copies.h"
#include "daemon/vfs/fill_steps.h"
#include "daemon/vfs/known.h"

enum { FILLS_MAX = 16384 };

static void note_wait(const struct fill *fill)
{
    enum vfs_fill_kind kind = fill->request.kind;
    bool is_for_names = kind <= VFS_FILL_DIRECTORY_TIME && !fill->result.has_fetched;
    if (kind != VFS_FILL_HINT && kind != VFS_FILL_CHANGED)
        activity_note_wait(fill->vfs, fill->call.job, is_for_names ? WAIT_METADATA : WAIT_DATA,
                           fill->key, (clock_ns() - fill->started_ns) / 1000,
                           fill->request.waited_us);
}

static void finish(struct fill *fill, int error)
{
    note_wait(fill);
    LIST_TAKE_OUT(fill->vfs->fills, fill);
    fill->vfs->totals.waiting--;
    fill->result.error = error;
    fill->result.why = fill->why.text;
    fill->call.done(fill->call.context, &fill->result);
    free(fill);
}

/* Returns whether the fill still waits. */
static bool step(struct fill *fill)
{
    fill->waits_for_room = false;
    int result = fill_step(fill);
    fill->steps++;
    if (result == -EIO && !fill->why.text[0])
        error_set(&fill->why, 0, SOURCE_INCONSISTENT);
    if (result != -EINPROGRESS)
        finish(fill, result);
    return result == -EINPROGRESS;
}

static bool is_key(void *key, const char *other)
{
    return text_same(key, other);
}

/* A chmod could not remove a copy that was not yet in its place. */
static void withdraw_if_closed_since(struct fill *fill)
{
    if (half_for_contents(fill->vfs, fill->key) != fill->half)
        copies_withdraw(metadata_volume(fill->half->metadata), is_key, fill->key);
}

static void on_woken(struct waiter *waiter, const struct outcome *outcome)
{
    struct fill *fill = CONTAINER_OF(waiter, struct fill, waiter);
    bool any_version_will_do = outcome->error == -ESTALE && fill->request.version == 0;
    int stale = -EAGAIN;
    if (fill->is_copying && fill->vfs->policy && fill->half == fill->vfs->open)
        withdraw_if_closed_since(fill);
    if (!fill->vfs->policy)
        stale = -ECANCELED;
    else if (outcome->error == -EIO && ufs_is_down(metadata_ufs(fill->half->metadata)))
        stale = fill_answer_stale(fill);
    if (stale != -EAGAIN) {
        finish(fill, stale);
    } else if (outcome->error == INDEX_CLOSED && fill_turn_to_closed(fill)) {
        step(fill);
    } else if (!any_version_will_do && (outcome->error || fill->is_copying)) {
        finish(fill, error_set(&fill->why, outcome->error, "%s", outcome->why ? outcome->why : ""));
    } else {
        fill->is_copying = false;
        step(fill);
    }
}

bool fill_start(struct vfs *vfs, const struct vfs_call *call, const char *key,
                const struct vfs_fill *request, bool is_checked)
{
    struct error_text why;
    int err = vfs_admit(vfs, call->caller, key, R_OK, &why);
    if (err == 0 && vfs->totals.waiting >= FILLS_MAX)
        err = error_set(&why, -EIO, "%d requests already wait on this mount; use fewer readers",
                        FILLS_MAX);
    if (err < 0) {
        vfs_fail(call, err, &why);
        return false;
    }
    size_t size = strlen(key) + 1;
    struct fill *fill = xzalloc(sizeof *fill + size);
    fill->vfs = vfs;
    fill->half = vfs->open;
    fill->is_checked = is_checked;
    fill->call = *call;
    fill->request = *request;
    fill->block = request->offset / BLOCK_SIZE;
    fill->started_ns = clock_ns();
    fill->waiter.wake = on_woken;
    memcpy(fill->key, key, size);
    DL_APPEND(vfs->fills, fill);
    vfs->totals.waiting++;
    metadata_note_use(vfs->open->metadata, key);
    return step(fill);
}

int vfs_plan(struct vfs *vfs, const struct caller *caller, const struct plan_part *part,
             struct error_text *why)
{
    int err = vfs_admit(vfs, caller, "", R_OK, why);
    return err < 0 ? err : prefetch_plan(vfs->open->prefetcher, part, why);
}

void fills_tick(struct vfs *vfs)
{
    bool is_outage = outage_is_certain(vfs->open->metadata);
    struct fill *fill, *next;
    DL_FOREACH_SAFE(vfs->fills, fill, next) {
        int stale = is_outage ? fill_answer_stale(fill) : -EAGAIN;
        if (stale != -EAGAIN) {
            waiter_give_up(&fill->waiter);
            finish(fill, stale);
        } else if (!fill->waits_for_room || step(fill)) {
            fill_renew_holds(fill);
        }
    }
}

/* A real copy cannot be given up, so that fill ends when it is woken. */
void fills_cancel(struct vfs *vfs)
{
    struct fill *fill, *next;
    DL_FOREACH_SAFE(vfs->fills, fill, next) {
        if (fill->is_copying)
            continue;
        if (!fill->waits_for_room)
            waiter_give_up(&fill->waiter);
        finish(fill, -ECANCELED);
    }
}
