#include "daemon/metadata/lookup.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/learn.h"

struct lookup {
    struct metadata *metadata;
    struct ufs_op op;
    uint32_t asked;
    bool is_invalid;
    struct waiter *waiters, *waiters_for_next;
    struct waiter for_parent;
    UT_hash_handle hh;
    char key[];
};

static uint32_t checked_by(const struct lookup *lookup)
{
    return lookup->is_invalid ? CHECKED_INVALID : lookup->asked;
}

static void finish_lookup(struct lookup *lookup, const struct outcome *outcome)
{
    HASH_DEL(lookup->metadata->lookups, lookup);
    struct waiter *waiter, *next;
    DL_FOREACH_SAFE(lookup->waiters_for_next, waiter, next)
        metadata_look_up(lookup->metadata, lookup->key, waiter);
    waiters_wake(&lookup->waiters, outcome);
    ufs_result_free(&lookup->op.result);
    free(lookup);
}

static char *parent_of(const struct lookup *lookup)
{
    return xstrndup(lookup->key, path_parent_length(lookup->key, strlen(lookup->key)));
}

static void record_absence(struct waiter *waiter, const struct outcome *outcome)
{
    struct lookup *lookup = CONTAINER_OF(waiter, struct lookup, for_parent);
    struct error_text why;
    if (outcome->error && outcome->error != -EACCES) {
        finish_lookup(lookup, outcome);
        return;
    }
    int err = 0;
    if (outcome->error) { /* the credentials may look in the parent, though not at it */
        char *above = parent_of(lookup);
        err = metadata_learn(lookup->metadata, above, &(struct ufs_attr){ .kind = ENTRY_DIRECTORY },
                             checked_by(lookup), 0, &why);
        free(above);
    }
    err = err ?: metadata_learn_absence(lookup->metadata, lookup->key, checked_by(lookup), &why);
    finish_lookup(lookup, &(struct outcome){ .error = err, .why = err ? why.text : NULL });
}

static void on_stat(struct ufs_op *op)
{
    struct lookup *lookup = CONTAINER_OF(op, struct lookup, op);
    struct metadata *metadata = lookup->metadata;
    struct outcome outcome = { .error = op->result.error, .why = op->result.why };
    struct error_text why;
    if (metadata->manifest) { /* a reload has added it meanwhile */
        finish_lookup(lookup, &(struct outcome){ 0 });
        return;
    }
    if (outcome.error == -ENOENT) {
        char *above = parent_of(lookup);
        const struct record *parent = index_writer_find(&metadata->index, above, strlen(above));
        lookup->for_parent.wake = record_absence;
        if (record_is_listable(parent))
            record_absence(&lookup->for_parent, &(struct outcome){ 0 });
        else
            metadata_look_up(metadata, above, &lookup->for_parent);
        free(above);
        return;
    }
    if (outcome.error == 0 &&
        (outcome.error = metadata_learn(metadata, lookup->key, &op->result.attr, checked_by(lookup),
                                        0, &why)) < 0)
        outcome.why = why.text;
    finish_lookup(lookup, &outcome);
}

void metadata_look_up(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    size_t length = strlen(key);
    struct lookup *lookup;
    HASH_FIND(hh, metadata->lookups, key, length, lookup);
    if (!lookup) {
        lookup = xzalloc(sizeof *lookup + length + 1);
        memcpy(lookup->key, key, length + 1);
        lookup->metadata = metadata;
        lookup->asked = clock_wall();
        lookup->op = (struct ufs_op){ .request = { .verb = UFS_STAT, .key = lookup->key },
                                      .background = !waiter,
                                      .done = on_stat };
        HASH_ADD_KEYPTR(hh, metadata->lookups, lookup->key, length, lookup);
        ufs_submit(metadata->ufs, &lookup->op);
    } else if (waiter) {
        ufs_hurry(&lookup->op);
    }
    waiters_add(lookup->is_invalid ? &lookup->waiters_for_next : &lookup->waiters, waiter);
}

void metadata_look_up_anew(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    struct lookup *lookup;
    HASH_FIND_STR(metadata->lookups, key, lookup);
    if (lookup) {
        ufs_hurry(&lookup->op);
        waiters_add(&lookup->waiters_for_next, waiter);
    } else {
        metadata_look_up(metadata, key, waiter);
    }
}

uint32_t lookup_oldest(const struct metadata *metadata)
{
    /* The table keeps the order of insertion. */
    return metadata->lookups ? metadata->lookups->asked : UINT32_MAX;
}

unsigned lookup_count(const struct metadata *metadata)
{
    return HASH_COUNT(metadata->lookups);
}

void lookup_invalidate(struct metadata *metadata, const char *key, bool is_tree)
{
    for (struct lookup *lookup = metadata->lookups; lookup; lookup = lookup->hh.next)
        lookup->is_invalid |=
            path_below(key, lookup->key) || (is_tree && path_below(lookup->key, key));
}
