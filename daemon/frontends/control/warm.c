/* daemon/frontends/control/warm.c: `warm`, and the rules that ask for the same. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/units.h"
#include "daemon/frontends/control/commands.h"
#include "daemon/node/report/members.h"

enum { FAILURES_LOGGED = 5, RING_STEADY_MS = 2000, RING_PATIENCE_MS = 30000 };

static enum task_state start_warmers(struct task *task, enum warm_scope scope)
{
    struct part *part;
    DL_FOREACH(task->parts, part) {
        warmer_free(part->warmer);
        part->warmer = warmer_new(dataset_fetcher(mount_dataset(part->mount)), &part->walk, scope);
    }
    return TASK_GOES_ON;
}

enum task_state command_warm(struct task *task)
{
    if (task->round == 0) {
        if (!task_take_paths(task))
            return TASK_FAILED;
        for (struct part *part = task->parts; part; part = part->next)
            part->walk.follows_links = true;
        task_start_walks(task);
        return TASK_GOES_ON;
    }
    if (task->round == 1 && !json_is_true(json_object_get(task->request, "metadata")))
        return start_warmers(task, task->is_share ? WARM_OWNED : WARM_ALL);
    if (task->round == 1) {
        task->totals.done_files = task->totals.files;
        task->totals.done_bytes = task->totals.bytes;
    }
    return task_reply_with_totals(task);
}

static bool may_hold_warm_files(void *context, const char *key)
{
    const struct part *part = context;
    const struct policy *policy = node_context(part->task->node)->policy;
    struct path_text path = mount_path_of(part->mount, key);
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].warm == SETTING_ON &&
            pattern_reaches(policy->rules[i].path, path.text))
            return true;
    return false;
}

static bool is_warm(void *part, const char *key)
{
    return mount_effect(((struct part *)part)->mount, key).warm;
}

static void add_rule(struct task *task, const struct policy_rule *rule)
{
    char *fixed = xstrndup(rule->path, pattern_fixed_length(rule->path));
    EACH_MOUNT(task->node, mount) {
        if (!pattern_reaches(rule->path, mount_path(mount)))
            continue;
        const char *key = path_below(fixed, mount_path(mount));
        struct part *part = task_part(task, mount);
        part->walk.enters = may_hold_warm_files;
        part->walk.takes = is_warm;
        keyset_add(&part->keys, key && path_is_key(key, strlen(key)) ? key : "");
    }
    free(fixed);
}

static void report(const struct totals *totals, bool is_share)
{
    for (uint64_t i = 0; i < MIN(totals->failure_count, FAILURES_LOGGED); i++)
        log_warning("cannot warm %s: %s", totals->failures[i].path, totals->failures[i].reason);
    if (totals->failure_count > 0)
        log_warning("%" PRIu64 " paths that rules warm have failed; `accel reload` tries again",
                    totals->failure_count);
    else
        log_info("warmed %swhat the rules name: %" PRIu64 " files, %s",
                 is_share ? "this node's share of " : "", totals->files, SIZE_TEXT(totals->bytes));
}

static bool all_would_fit(const struct task *task)
{
    uint64_t footprint = 0;
    const struct part *part;
    DL_FOREACH(task->parts, part) {
        struct walk_cursor cursor = { 0 };
        for (const struct record *file; (file = walk_next_file(&part->walk, &cursor));)
            footprint += store_footprint(file->size);
    }
    return footprint <= store_capacity(node_context(task->node)->store);
}

/* In a cluster a node loads what it owns, and then the rest from the others if all of it fits. */
static enum task_state follow_rules(struct task *task)
{
    const struct policy *policy = node_context(task->node)->policy;
    if (task->round == 1)
        return start_warmers(task, WARM_OWNED);
    if (task->round == 2 && node_context(task->node)->cluster && task->totals.failure_count == 0 &&
        all_would_fit(task))
        return start_warmers(task, WARM_ALL);
    if (task->round >= 2) {
        report(&task->totals, node_context(task->node)->cluster && task->round == 2);
        return TASK_DONE;
    }
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].warm == SETTING_ON)
            add_rule(task, &policy->rules[i]);
    task_start_walks(task);
    return task->parts ? TASK_GOES_ON : TASK_DONE;
}

/* Nodes that start together find each other one by one. Until then each would take itself for the
 * owner of too many blocks, and fetch those from the source. */
static bool ring_is_stable(struct task *task)
{
    const struct node *node = task->node;
    uint64_t now = clock_ms();
    if (!node_context(node)->cluster || node_uptime_ms(node) >= RING_PATIENCE_MS)
        return true;
    struct member_summary members = members_summarize(node_context(node)->cluster);
    if (members.ring != task->ring || members.down > 0 ||
        !cluster_is_formed(node_context(node)->cluster) ||
        cluster_problem(node_context(node)->cluster))
        task->ring_since = now;
    task->ring = members.ring;
    return now - task->ring_since >= RING_STEADY_MS;
}

void control_warm_by_rules(struct control *control)
{
    const struct node *node = control->node;
    struct task *task;
    DL_FOREACH(control->tasks, task)
        if (task->run == follow_rules)
            task_abandon(task);
    bool any = false;
    for (size_t i = 0; i < node_context(node)->policy->rule_count; i++)
        any |= node_context(node)->policy->rules[i].warm == SETTING_ON;
    if (any)
        task_new(control, follow_rules, NULL)->may_start = ring_is_stable;
}
