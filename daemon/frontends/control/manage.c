/* daemon/frontends/control/manage.c: `status` and `reload`. */
#include <stdlib.h>

#include "daemon/frontends/control/commands.h"
#include "daemon/node/report/status.h"

enum task_state command_status(struct task *task)
{
    const json_t *given = json_object_get(task->request, "job");
    const char *digits = json_string_value(given);
    uint64_t job = 0;
    if (given && (!digits || !text_take_hex(&digits, &job) || *digits))
        return task_fail(task, "\"job\" must be 16 hex digits");
    json_decref(task->reply);
    task->reply = status_of_node(task->node, job);
    return TASK_DONE;
}

static void on_reloaded(struct waiter *waiter, const struct outcome *outcome)
{
    struct task *task = CONTAINER_OF(waiter, struct task, waiter);
    task->busy--;
    if (outcome->error < 0)
        task_fail(task, "%s", outcome->why ? outcome->why : "");
}

/* It also waits for the mounts that were removed, so that their space is free when it returns. */
enum task_state command_reload(struct task *task)
{
    if (task->round == 0) {
        task->after_closing = true;
        task->busy++;
        task->waiter.wake = on_reloaded;
        task->control->reload(task->control->context, &task->waiter);
        return TASK_GOES_ON;
    }
    if (task->why.text[0])
        return TASK_FAILED;
    if (task->round == 1) {
        task_await_kernel(task);
        return TASK_GOES_ON;
    }
    json_put_count(task->reply, "mounts", node_context(task->node)->policy->mount_count);
    json_put_count(task->reply, "rules", node_context(task->node)->policy->rule_count);
    return TASK_DONE;
}
