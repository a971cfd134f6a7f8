/* daemon/frontends/control/pin.c: `pin` and `unpin`. */
#include "base/alloc.h"
#include "base/units.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/node/report/usage.h"

/* What would be pinned once the task's keys are. */
struct pinned {
    const struct task *task;
    const struct dataset *dataset;
    uint64_t bytes, footprint;
};

static void add_bytes(struct pinned *pinned, uint64_t bytes)
{
    pinned->bytes += bytes;
    pinned->footprint += store_footprint(bytes);
}

static void add_if_pinned(void *context, struct record *record, const char *key)
{
    struct pinned *pinned = context;
    if (!record_is_cacheable(record))
        return;
    enum pin_scope scope = dataset_pin_scope(pinned->dataset, key);
    for (const struct part *part = pinned->task->parts; part; part = part->next)
        if (mount_dataset(part->mount) == pinned->dataset && keyset_cover(&part->keys, key))
            scope = MAX(scope, pinned->task->is_share ? PIN_OWNED : PIN_ALL);
    if (scope == PIN_ALL)
        add_bytes(pinned, record->size);
    for (uint64_t block = 0; scope == PIN_OWNED && block < block_count(record->size); block++)
        if (peer_group_owns(metadata_peers(dataset_metadata(pinned->dataset)), key, block))
            add_bytes(pinned, block_length(record->size, block));
}

static bool pins_would_fit(struct task *task)
{
    struct pinned pinned = { .task = task };
    EACH_DATASET(task->node, dataset) {
        pinned.dataset = dataset;
        metadata_each(dataset_metadata(dataset), add_if_pinned, &pinned);
    }
    uint64_t capacity = store_capacity(node_context(task->node)->store);
    if (pinned.footprint > capacity)
        task_fail(task,
                  "%sthe pinned data would take %s, and the cache holds %s; pin less, unpin "
                  "something, or enlarge the cache",
                  task->is_share ? "its share of " : "",
                  SIZE_TEXT(pinned.bytes > capacity ? pinned.bytes : pinned.footprint),
                  SIZE_TEXT(capacity));
    return pinned.footprint <= capacity;
}

static void on_saved(void *task, const char *failure)
{
    if (failure)
        task_fail(task, "%s", failure);
}

/* A pin is on names, so one on a link would hold nothing. */
static void fail_links(struct task *task, struct part *part)
{
    KEYSET_EACH(&part->keys, member) {
        const struct record *record =
            metadata_find(mount_metadata(part->mount), member->key, strlen(member->key));
        if (record && record->kind == ENTRY_LINK &&
            keyset_add(&part->walk.batch.failed, member->key))
            totals_fail(&task->totals, mount_path(part->mount), member->key, 0,
                        "it is a symbolic link; pin what it leads to");
    }
}

static void add_pins(struct task *task, const struct part *part)
{
    struct pins pins = { 0 };
    keyset_add_all(&pins.all, &mount_pins(part->mount)->all);
    keyset_add_all(&pins.owned, &mount_pins(part->mount)->owned);
    KEYSET_EACH(&part->keys, member)
        if (!keyset_has(&part->walk.batch.failed, member->key, strlen(member->key)))
            keyset_add(task->is_share ? &pins.owned : &pins.all, member->key);
    mount_replace_pins(part->mount, pins, on_saved, task);
}

enum task_state command_pin(struct task *task)
{
    task->changes_pins = true;
    if (task->round == 0) {
        if (!task_take_paths(task))
            return TASK_FAILED;
        task_start_walks(task);
        return TASK_GOES_ON;
    }
    if (task->round == 2)
        return task->why.text[0] ? TASK_FAILED : task_reply_with_totals(task);
    for (struct part *part = task->parts; part; part = part->next)
        fail_links(task, part);
    if (task->totals.files > 0 && !pins_would_fit(task))
        return TASK_FAILED;
    bool is_trial = json_is_true(json_object_get(task->request, "trial"));
    for (const struct part *part = task->parts; part && !is_trial; part = part->next)
        add_pins(task, part);
    task->totals.done_files = task->totals.files;
    task->totals.done_bytes = task->totals.bytes;
    return TASK_GOES_ON;
}

/* Returns whether a pin or a rule of this mount covers the key. */
static bool explain_pin(const struct policy *policy, const struct mount *mount, const char *key,
                        struct error_text *why)
{
    const char *above = keyset_cover(&mount_pins(mount)->all, key);
    if (!above)
        above = keyset_cover(&mount_pins(mount)->owned, key);
    if (above)
        error_set(why, 0, "the pin on %s still covers it; unpin that",
                  mount_path_of(mount, above).text);
    for (size_t i = 0; !above && i < policy->rule_count; i++)
        if (policy->rules[i].pin == SETTING_ON &&
            pattern_covers(policy->rules[i].path, mount_path_of(mount, key).text))
            error_set(why, 0,
                      "the rule for %s, on line %u of the policy, pins it; change that and reload",
                      policy->rules[i].path, policy->rules[i].line);
    return above || mount_effect(mount, key).pin;
}

/* Another mount of the same dataset may pin it too. */
static void fail_if_still_pinned(struct task *task, const struct mount *mount, const char *key)
{
    struct error_text why;
    EACH_MOUNT(task->node, other)
        if (mount_dataset(other) == mount_dataset(mount) &&
            explain_pin(node_context(task->node)->policy, other, key, &why)) {
            totals_fail(&task->totals, mount_path(mount), key, 0, why.text);
            return;
        }
}

static void remove_pins(struct task *task, struct part *part)
{
    struct pins kept = { 0 };
    KEYSET_EACH(&mount_pins(part->mount)->all, pin)
        keyset_add(keyset_cover(&part->keys, pin->key) ? &part->unpinned : &kept.all, pin->key);
    KEYSET_EACH(&mount_pins(part->mount)->owned, pin)
        keyset_add(keyset_cover(&part->keys, pin->key) ? &part->unpinned : &kept.owned, pin->key);
    struct usage usage = usage_of_keys(part->mount, &part->unpinned);
    task->totals.done_files = task->totals.files += usage.files;
    task->totals.done_bytes = task->totals.bytes += usage.total_bytes;
    mount_replace_pins(part->mount, kept, on_saved, task);
}

static void check_unpinned(struct task *task, const struct part *part)
{
    KEYSET_EACH(&part->keys, member)
        if (keyset_has(&part->unpinned, member->key, strlen(member->key)) ||
            !task_fail_if_absent(task, part->mount, member->key))
            fail_if_still_pinned(task, part->mount, member->key);
}

enum task_state command_unpin(struct task *task)
{
    task->changes_pins = true;
    if ((task->round == 0 && !task_take_paths(task)) || task->why.text[0])
        return TASK_FAILED;
    for (struct part *part = task->parts; part; part = part->next)
        if (task->round == 1)
            remove_pins(task, part);
        else if (task->round == 2)
            check_unpinned(task, part);
    return task->round < 2 ? TASK_GOES_ON : task_reply_with_totals(task);
}
