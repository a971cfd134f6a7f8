/* kubernetes/tenant/tasks.h: commands to the daemon that take long. Each runs in a child process,
 * so that killing it cancels the command. A task lasts for as long as it is asked for in each
 * round. */
#pragma once

#include "base/log.h"
#include "kubernetes/common/json.h"

enum task_kind {
    TASK_PROBE, /* takes a CONFIG, and tries its sources */
    TASK_SIZE,  /* takes a CONFIG, and lists them */
    TASK_LOAD,  /* takes a LOAD */
    TASK_FLUSH, /* takes {NAME: true} */
    TASK_KINDS,
};

struct task_result {
    bool has_ended;
    struct error_text
        error; /* empty for success. It stays while a probe or a listing is tried again */
    json_int_t files, bytes, done_files, done_bytes;
};

/* Starts the task once there is room, and returns what is known of it. */
const struct task_result *task_ask(enum task_kind kind, const char *id, json_t *argument);

/* Cancels those that were not asked for since the last call. */
void tasks_end_round(void);

/* Returns whether any has ended since the last call. */
bool tasks_have_news(void);
