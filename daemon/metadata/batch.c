#include "daemon/metadata/batch.h"

#include "base/alloc.h"
#include "daemon/metadata/state.h"

enum { ACTIVE_MAX = 16 }; /* leaves most of a source's concurrency to readers */

static void finish(struct batch_item *item, int error, const char *why)
{
    struct batch *batch = item->batch;
    if (error == -EINPROGRESS)
        return;
    if (error == INDEX_CLOSED)
        why = "its mode closes it to some of the mount's users, so it stays out of the cache that "
              "they share; open it with chmod, or let its owner read it";
    if (error < 0) {
        totals_fail(batch->totals, batch->mount_path, item->key, error, why);
        keyset_add(&batch->failed, item->key);
    }
    batch->active--;
    batch->finished += batch->finished < ACTIVE_MAX;
    free(item->resumes_after);
    free(item);
}

static bool goes_on(const struct batch *batch)
{
    return !batch->stopped && !batch->metadata->is_closing;
}

static void on_woken(struct waiter *waiter, const struct outcome *outcome)
{
    struct batch_item *item = CONTAINER_OF(waiter, struct batch_item, waiter);
    struct batch *batch = item->batch;
    if (outcome->error)
        finish(item, outcome->error, outcome->why);
    else
        finish(item, goes_on(batch) ? batch->step(item) : 0, NULL);
    batch_run(batch);
}

void batch_run(struct batch *batch)
{
    /* It starts slowly, since list-ahead needs one directory to judge the others by. */
    while (goes_on(batch) && batch->active < MIN(MAX(batch->finished, 1), ACTIVE_MAX)) {
        const struct keyset_member *next =
            batch->last_started ? batch->last_started->hh.next : batch->keys.members;
        if (!next)
            break;
        batch->last_started = next;
        batch->active++;
        struct batch_item *item = NEW(struct batch_item);
        *item = (struct batch_item){ .batch = batch, .key = next->key, .waiter.wake = on_woken };
        finish(item, batch->step(item), NULL);
    }
}

void batch_clear(struct batch *batch)
{
    keyset_clear(&batch->keys);
    keyset_clear(&batch->failed);
    batch->last_started = NULL;
}
