/* daemon/serve/control/warm.c: `warm`, and the rules that ask for the same. */
#include <inttypes.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/units.h"
#include "daemon/serve/control/task.h"

enum { FAILURES_LOGGED = 5 };

static enum task_state start_warmers(struct task *task)
{
    struct part *part;
    DL_FOREACH(task->parts, part)
        part->warmer = warmer_new(&part->mount->fetcher, &part->walk);
    return TASK_GOES_ON;
}

enum task_state command_warm(struct task *task)
{
    if (task->round == 0) {
        if (!task_take_paths(task))
            return TASK_FAILED;
        task_start_walks(task);
        return TASK_GOES_ON;
    }
    if (task->round == 1 && !json_is_true(json_object_get(task->request, "metadata")))
        return start_warmers(task);
    if (task->round == 1) {
        task->tally.done_files = task->tally.files;
        task->tally.done_bytes = task->tally.bytes;
    }
    return task_reply_with_tally(task);
}

static bool may_hold_warm_files(void *context, const char *key)
{
    const struct mount *mount = context;
    const struct policy *policy = mount->node->policy;
    struct path_text path = mount_path_of(mount, key);
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].warm == SETTING_ON &&
            pattern_reaches(policy->rules[i].path, path.text))
            return true;
    return false;
}

static bool is_warm(void *mount, const char *key)
{
    return mount_effect(mount, key).warm;
}

static void add_rule(struct task *task, const struct policy_rule *rule)
{
    char *fixed = xstrndup(rule->path, pattern_fixed_length(rule->path));
    struct mount *mount;
    DL_FOREACH(task->node->mounts, mount) {
        if (!pattern_reaches(rule->path, mount->path))
            continue;
        const char *key = path_below(fixed, mount->path);
        struct part *part = task_part(task, mount);
        part->walk.enters = may_hold_warm_files;
        part->walk.takes = is_warm;
        keyset_add(&part->keys, key && path_is_key(key, strlen(key)) ? key : "");
    }
    free(fixed);
}

static void report(const struct tally *tally)
{
    for (uint64_t i = 0; i < MIN(tally->failure_count, FAILURES_LOGGED); i++)
        log_warning("cannot warm %s: %s", tally->failures[i].path, tally->failures[i].reason);
    if (tally->failure_count > 0)
        log_warning("%" PRIu64 " paths that rules warm have failed; `accel reload` tries again",
                    tally->failure_count);
    else
        log_info("warmed what the rules name: %" PRIu64 " files, %s", tally->files,
                 SIZE_TEXT(tally->bytes));
}

static enum task_state follow_rules(struct task *task)
{
    const struct policy *policy = task->node->policy;
    if (task->round == 1)
        return start_warmers(task);
    if (task->round == 2) {
        report(&task->tally);
        return TASK_DONE;
    }
    for (size_t i = 0; i < policy->rule_count; i++)
        if (policy->rules[i].warm == SETTING_ON)
            add_rule(task, &policy->rules[i]);
    task_start_walks(task);
    return task->parts ? TASK_GOES_ON : TASK_DONE;
}

void warm_by_rules(struct node *node)
{
    struct task *task;
    DL_FOREACH(node->tasks, task)
        if (task->run == follow_rules)
            task_abandon(task);
    task_new(node, follow_rules);
}
