#include "cli/flush.h"

#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cli/client.h"
#include "cli/mounts.h"
#include "cli/output.h"
#include "cli/progress.h"

enum {
    RETRY_US = 50000,
    QUIET_MS = 1000,
    LOG_FIRST_MS = 10000,
    LOG_EVERY_MS = 30000,
    STATUS_PATIENCE_MS = 1000
};

uint64_t sent_bytes(const json_t *mount)
{
    return get_number(mount, "uploaded_bytes") + get_number(mount, "uploading_bytes");
}

/* One mount's part of a flush. */
struct wait {
    struct mount_call call;
    struct flush *flush;
    struct progress progress;
    uint64_t first_uploaded, next_line_ms;
};

/* A terminal gets a bar, and a log a line now and then. */
static void show_progress(struct wait *wait)
{
    struct error_text why;
    json_t *status = NULL;
    struct mount_call call = { wait->call.mount,
                               { .op = OP_STATUS, .id = 1 },
                               .patience_ms = STATUS_PATIENCE_MS,
                               .deadline = wait->call.deadline };
    if (client_ask_mount(&call, &status, &why) < 0)
        return;
    const json_t *mount = json_array_get(json_object_get(status, "mounts"), 0);
    uint64_t uploaded = get_number(mount, "uploaded_bytes"),
             left = get_number(mount, "dirty_bytes");
    wait->first_uploaded = MIN(wait->first_uploaded, uploaded);
    uint64_t bytes = uploaded - wait->first_uploaded + left,
             done = sent_bytes(mount) - wait->first_uploaded;
    json_t *totals =
        json_pack("{sI sI}", "bytes", (json_int_t)bytes, "done_bytes", (json_int_t)done);
    progress_draw(&wait->progress, totals);
    if (!wait->progress.drawn && clock_ms() >= wait->next_line_ms) {
        uint64_t changes = get_number(mount, "pending_changes");
        log_info("%s: waiting for %s change%s, %s, to reach the source", SHOW_FIELD(mount, "path"),
                 COUNT_TEXT(changes), plural(changes), SIZE_TEXT(left));
        wait->next_line_ms = clock_ms() + LOG_EVERY_MS;
    }
    json_decref(totals);
    json_decref(status);
}

static bool while_waiting(struct mount_call *call)
{
    struct wait *wait = CONTAINER_OF(call, struct wait, call);
    if (clock_ms() - wait->flush->started_ms >= QUIET_MS)
        show_progress(wait);
    return wait->flush->should_stop && wait->flush->should_stop();
}

void print_write_problem(FILE *to, const json_t *problem)
{
    fprintf(to, "%s: %s", SHOW_FIELD(problem, "path"), SHOW_FIELD(problem, "reason"));
    if (*get_string(problem, "kept_in"))
        fprintf(to, "; its %s are kept in %s", SIZE_FIELD(problem, "bytes"),
                SHOW_FIELD(problem, "kept_in"));
    fputc('\n', to);
}

bool flush_mount(struct flush *flush, const struct table_mount *mount, const char *key,
                 bool was_named)
{
    struct {
        struct mutation mutation;
        char keys[PATH_MAX + 1];
    } body = { { .op = MUTATION_FLUSH, .flags = flush->flags, .process_id = random_id() }, "" };
    snprintf(body.keys, PATH_MAX, "%s", key);
    flush->started_ms = flush->started_ms ?: clock_ms();
    struct wait wait = { .flush = flush,
                         .progress = { true, .last_ms = clock_ms() },
                         .first_uploaded = UINT64_MAX,
                         .next_line_ms = flush->started_ms + LOG_FIRST_MS };
    wait.call =
        (struct mount_call){ mount,
                             { .op = OP_MUTATE, .id = 1, .job = flush->job },
                             &body,
                             sizeof body.mutation + strlen(body.keys) + 1,
                             CLIENT_PATIENCE_MS,
                             while_waiting,
                             .deadline =
                                 flush->timeout_ms ? flush->started_ms + flush->timeout_ms : 0 };
    struct error_text why;
    json_t *reply = NULL;
    int err;
    for (uint64_t deadline = 0;; usleep(RETRY_US)) {
        err = client_ask_mount(&wait.call, &reply, &why);
        if (!deadline)
            deadline = clock_ms() + flush->patience_ms;
        if ((err != -ECONNREFUSED && err != -ECONNRESET) || clock_ms() >= deadline)
            break;
    }
    progress_erase(&wait.progress);
    if (err == -EACCES && !was_named)
        return true;
    if (err < 0)
        log_error("cannot flush %s: %s", SHOW(mount->path), why.text);
    size_t i;
    const json_t *problem;
    json_array_foreach(json_object_get(reply, "problems"), i, problem) {
        fputs("accel: ", stderr);
        print_write_problem(stderr, problem);
    }
    uint64_t left = get_number(reply, "left");
    if (left)
        log_error("%s: %s change%s did not reach the source as written; see `accel status`",
                  SHOW(mount->path), COUNT_TEXT(left), plural(left));
    flush->open_files += get_number(reply, "open_files");
    json_decref(reply);
    return err == 0 && left == 0;
}

bool flush_all(struct flush *flush)
{
    struct table *table = NULL;
    struct error_text why;
    bool is_done = true;
    if (mounts_load(&table, &why) == 0)
        for (size_t i = 0; i < table->count; i++)
            if (table->mounts[i].is_writable)
                is_done &= flush_mount(flush, &table->mounts[i], "", false);
    free(table);
    return is_done;
}
