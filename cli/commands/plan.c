/* cli/commands/plan.c: `accel plan`. It goes to each mount's own socket, so any user of a mount may
 * plan. */
#include <errno.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/install.h"
#include "cli/list_file.h"
#include "cli/mounts.h"
#include "cli/output.h"
#include "cli/paths.h"
#include "ipc/counters.h"

enum {
    PART_SIZE = REQUEST_SIZE_MAX - sizeof(struct request),
    UNREAD_MAX = 100000, /* of a stream; several times what the daemon fetches ahead */
    POLL_US = 100000,
    SAMPLES = 3,
    SAMPLES_PATIENCE_MS = 1000,
};

/* The keys of one mount that have not been sent yet. */
struct mount_plan {
    int socket;      /* -1 until a part has been sent */
    bool has_ranges; /* from the first line with a range on */
    uint64_t unread; /* of the items that have been sent */
    size_t size;
    char keys[PART_SIZE];
};

struct plan {
    const struct table *table;
    struct request request;
    struct mount_plan *parts[MOUNTS_MAX];
    uint64_t planned, outside;
    char *first_outside;
    char *samples[SAMPLES]; /* the first paths */
    bool streams, has_ended;
};

static struct mount_plan *part_of(struct plan *plan, size_t mount)
{
    if (!plan->parts[mount]) {
        plan->parts[mount] = NEW(struct mount_plan);
        plan->parts[mount]->socket = -1;
    }
    return plan->parts[mount];
}

static bool send_part(struct plan *plan, size_t mount, bool is_last)
{
    struct mount_plan *part = part_of(plan, mount);
    struct mount_call call = {
        &plan->table->mounts[mount], plan->request,          part->keys, part->size,
        CLIENT_PATIENCE_MS,          .socket = &part->socket
    };
    call.request.flags = (part->socket < 0 ? REQUEST_FIRST_PART : 0) |
                         (is_last ? REQUEST_LAST_PART : 0) |
                         (part->has_ranges ? REQUEST_RANGES : 0);
    struct error_text why;
    int err = client_ask_mount(&call, NULL, &why);
    part->size = 0;
    part->unread = call.progress;
    if (err == -EACCES && plan->planned == 0) /* there was nothing to withdraw there */
        return true;
    if (call.refusal == -ESRCH) /* a later plan has replaced this one, or nobody reads it */
        return plan->has_ended = true;
    if (err < 0)
        log_error("%s: %s", plan->table->mounts[mount].path, why.text);
    return err == 0;
}

/* The readers may first need what is still unsent for another mount. */
static bool await_readers(struct plan *plan, size_t mount)
{
    bool ok = true;
    while (ok && plan->parts[mount]->unread > UNREAD_MAX) {
        usleep(POLL_US);
        for (size_t i = 0; ok && i < plan->table->count; i++)
            if (i == mount || (plan->parts[i] && plan->parts[i]->size))
                ok = send_part(plan, i, false);
    }
    return ok && !plan->has_ended;
}

static bool add_path(struct plan *plan, const char *given, const struct plan_range *range)
{
    struct path_text path = { "" };
    struct error_text why;
    int err = paths_resolve(plan->table, given, &path, &why);
    if (err < 0 && err != -ENOENT) {
        log_error("%s", why.text);
        return false;
    }
    const struct table_mount *mount = mount_holding(plan->table, path.text);
    const char *key = mount ? path_below(path.text, mount->path) : "";
    size_t size = strlen(key) + 1;
    if (!*key || !path_is_key(key, size - 1)) {
        if (plan->outside++ == 0)
            plan->first_outside = xstrdup(given);
        return true;
    }
    size_t number = (size_t)(mount - plan->table->mounts);
    struct mount_plan *part = part_of(plan, number);
    if (plan->planned < SAMPLES)
        plan->samples[plan->planned] = xstrdup(path.text);
    plan->planned++;
    bool begins_ranges = (range->offset || range->length) && !part->has_ranges;
    if ((part->size + size + sizeof *range > PART_SIZE || (begins_ranges && part->size > 0)) &&
        !send_part(plan, number, false))
        return false;
    if (plan->streams && !await_readers(plan, number))
        return false;
    part->has_ranges |= begins_ranges;
    char *end = mempcpy(part->keys + part->size, key, size);
    part->size =
        (size_t)((char *)mempcpy(end, range, part->has_ranges ? sizeof *range : 0) - part->keys);
    return true;
}

/* A name may hold tabs too, so a line has a range only if its last field but one starts as a number
 * does. */
static bool add_line(void *plan, const char *line)
{
    struct plan_range range = { 0 };
    const char *last = strrchr(line, '\t');
    const char *tab = last ? memrchr(line, '\t', (size_t)(last - line)) : NULL;
    if (!tab || !strchr("-0123456789", tab[1]))
        return add_path(plan, line, &range);
    const char *rest = tab + 1;
    if (!text_take_number(&rest, &range.offset) || *rest++ != '\t' ||
        !text_take_number(&rest, &range.length) || rest[strspn(rest, " ")]) {
        log_error("the line \"%.200s\" has no valid range; write PATH, OFFSET and LENGTH with tabs "
                  "between them, and the numbers in bytes",
                  line);
        return false;
    }
    return range.length == 0 || add_path(plan, PATH_OF("%.*s", (int)(tab - line), line), &range);
}

/* The daemon passes over missing files, so a list of another form, such as one with labels, would
 * do nothing and say nothing. A writable mount may have files that its source lacks. */
static bool samples_are_missing(const struct plan *plan)
{
    uint64_t deadline = clock_ms() + SAMPLES_PATIENCE_MS;
    for (size_t i = 0; i < MIN(plan->planned, SAMPLES); i++) {
        const struct table_mount *mount = mount_holding(plan->table, plan->samples[i]);
        const char *key = path_below(plan->samples[i], mount->path);
        struct mount_call call = {
            mount,       { .op = OP_LOOKUP, .id = 1 }, key,
            strlen(key), CLIENT_PATIENCE_MS,           .deadline = deadline
        };
        struct error_text why;
        if (mount->is_writable || client_ask_mount(&call, NULL, &why) == 0 ||
            (call.refusal != -ENOENT && call.refusal != -ENOTDIR))
            return false;
    }
    return plan->planned > 0;
}

static bool send_plan(struct plan *plan, const char *file)
{
    bool ok = list_file_each_line(file, add_line, plan);
    if (plan->streams && plan->has_ended)
        return true;
    bool withdraws =
        plan->planned == 0 && plan->outside == 0; /* an empty plan goes to every mount */
    for (size_t i = 0; ok && i < plan->table->count; i++)
        if (plan->parts[i] || withdraws)
            ok = send_part(plan, i, true);
    if (ok && plan->outside > 0)
        log_line(plan->planned ? LOG_WARNING : LOG_ERROR,
                 "%s path%s, such as \"%.200s\", cannot be planned; name files on the mounts that "
                 "`accel status` lists",
                 COUNT_TEXT(plan->outside), plural(plan->outside), plan->first_outside);
    if (ok && samples_are_missing(plan))
        log_warning("the list starts with files that do not exist, such as \"%.200s\"; give one "
                    "path a line, and nothing else",
                    plan->samples[0]);
    return ok && (plan->planned > 0 || plan->outside == 0);
}

static uint64_t own_job(void)
{
    const char *digits = getenv(JOB_VARIABLE);
    uint64_t job = 0;
    return digits && text_take_hex(&digits, &job) && job ? job : job_of_group(getpgrp());
}

static int run_plan(const struct arguments *arguments)
{
    const char *file = arguments->operands[0], *name = arguments->text[FLAG_NAME] ?: "";
    install_preload_self_for(file, arguments->argv);
    struct error_text why;
    struct table *table = NULL;
    if (mounts_load(&table, &why) < 0)
        return fail_with(&why);
    struct plan plan = { .table = table,
                         .request = { .op = OP_PLAN,
                                      .id = random_id(),
                                      .job = own_job(),
                                      .object_version = index_hash(name, strlen(name)) },
                         .streams = arguments->has[FLAG_STREAM] };
    bool ok = send_plan(&plan, file);
    if (ok && !arguments->has[FLAG_QUIET])
        printf("planned %s read%s\n", COUNT_TEXT(plan.planned), plural(plan.planned));
    for (size_t i = 0; i < table->count; i++) {
        if (plan.parts[i] && plan.parts[i]->socket >= 0)
            close(plan.parts[i]->socket);
        free(plan.parts[i]);
    }
    for (size_t i = 0; i < SAMPLES; i++)
        free(plan.samples[i]);
    free(plan.first_outside);
    free(table);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command plan_command = {
    .name = "plan",
    .usage = "[--name NAME] [--quiet] [--stream] FILE",
    .summary = "Announce the order of coming reads",
    .details =
        "FILE has one PATH a line, or PATH<TAB>OFFSET<TAB>LENGTH; - is stdin. It returns at\n"
        "once, and the daemon then stays just ahead of the reader. A plan replaces the job's\n"
        "earlier one of the same name, and an empty one withdraws it.",
    .flags = { { FLAG_NAME, "Tells apart the plans of one job, such as one for each rank" },
               { FLAG_QUIET, "Print only warnings and errors" },
               { FLAG_STREAM, "Send a list of any length only as fast as the job reads" } },
    .operands_min = 1,
    .operands_max = 1,
    .run = run_plan,
};
