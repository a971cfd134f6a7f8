#include "cli/tally.h"

#include "base/alloc.h"
#include "cli/client.h"
#include "cli/output.h"
#include "cli/paths.h"
#include "cli/progress.h"
#include "ipc/control.h"

enum { FAILURES_SHOWN = 20 };

struct run {
    json_t *sum;
    struct progress progress;
    bool more_batches;
};

static uint64_t added(const json_t *sum, const json_t *part, const char *key)
{
    return get_number(sum, key) + get_number(part, key);
}

static void show_progress(const json_t *part, void *context)
{
    struct run *run = context;
    struct progress_figures figures = {
        .files = added(run->sum, part, "files"),
        .bytes = added(run->sum, part, "bytes"),
        .done_bytes = added(run->sum, part, "done_bytes"),
        .listing = run->more_batches || get_flag(part, "listing"),
    };
    progress_draw(&run->progress, &figures);
}

static void add_part(json_t *sum, json_t *part)
{
    const char *key;
    json_t *value;
    json_object_foreach(part, key, value) {
        if (json_is_integer(value))
            json_object_set_new(sum, key, json_integer((json_int_t)added(sum, part, key)));
        else if (json_is_array(value) && json_array_extend(json_object_get(sum, key), value) < 0)
            json_object_set(sum, key, value);
    }
}

json_t *tally_run(const char *command, const struct arguments *arguments)
{
    json_t *paths = paths_gather(arguments);
    if (!paths)
        return NULL;
    bool warms = strcmp(command, "warm") == 0;
    size_t next = 0, limit = strcmp(command, "du") == 0 ? CONTROL_ENTRIES_MAX : SIZE_MAX;
    struct run run = { json_object(), progress_start(warms && !arguments->metadata), true };
    struct problem why;
    int err = 0;
    while (err == 0 && run.more_batches) {
        json_t *request = json_pack("{so}", "paths", paths_next_batch(paths, &next, limit));
        json_t *part = NULL;
        if (warms)
            json_object_set_new(request, "metadata", json_boolean(arguments->metadata));
        run.more_batches = next < json_array_size(paths);
        err = client_ask(command, request, show_progress, &run, &part, &why);
        add_part(run.sum, part);
        json_decref(part);
    }
    progress_erase(&run.progress);
    json_decref(paths);
    if (err == 0)
        return run.sum;
    log_error("%s", why.text);
    json_decref(run.sum);
    return NULL;
}

int tally_finish(json_t *tally)
{
    const json_t *failures = json_object_get(tally, "failures");
    uint64_t count = get_number(tally, "failure_count");
    size_t shown = MIN(json_array_size(failures), FAILURES_SHOWN);
    fflush(stdout);
    for (size_t i = 0; i < shown; i++) {
        const json_t *failure = json_array_get(failures, i);
        log_error("%s: %s", SHOW_FIELD(failure, "path"), SHOW_FIELD(failure, "reason"));
    }
    if (count > shown)
        log_error("and %s more failure%s", COUNT_TEXT(count - shown), plural(count - shown));
    json_decref(tally);
    return count ? EXIT_FAILURE : EXIT_SUCCESS;
}
