/* cli/commands/status.c: `accel status`. */
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/flush.h"
#include "cli/nodes.h"
#include "cli/output.h"

enum { WAIT_DEFAULT_MS = 60000, RETRY_US = 10000 };

/* A daemon that is starting makes a socket before it opens it to other users. */
enum { DENIAL_FINAL_MS = 1000 };

static int wait_for_status(uint64_t timeout_ms, json_t **status, struct error_text *why)
{
    uint64_t start = clock_ms(), denied_since = start;
    for (uint64_t spent = 0; spent < timeout_ms; spent = clock_ms() - start) {
        int err = client_status(0, timeout_ms - spent, status, why);
        if (err == 0 || err == -EPERM || err == -ENOTDIR)
            return err;
        if (err != -EACCES)
            denied_since = clock_ms();
        else if (clock_ms() - denied_since >= DENIAL_FINAL_MS)
            return err;
        usleep(RETRY_US);
    }
    return error_set(why, -ETIMEDOUT, "after %s: %s", DURATION_TEXT(timeout_ms), why->text);
}

static void print_tiers(const json_t *status)
{
    size_t i;
    const json_t *tier;
    printf("\n%-6s %11s %11s  %s\n", "TIER", "SIZE", "USED", "PATH");
    json_array_foreach(json_object_get(status, "tiers"), i, tier)
        printf("%-6s %11s %11s  %s\n", SHOW_FIELD(tier, "kind"), SIZE_FIELD(tier, "size_bytes"),
               SIZE_FIELD(tier, "used_bytes"), SHOW_FIELD(tier, "path"));
}

static void print_writes(const json_t *mount)
{
    const json_t *problem, *problems = json_object_get(mount, "write_problems");
    if (strcmp(get_string(mount, "write"), "off") == 0 && json_array_size(problems) == 0)
        return;
    printf("  writes     %s: %s dirty, %s open, %s pending, %s failed; %s uploaded\n",
           SHOW_FIELD(mount, "write"), SIZE_FIELD(mount, "dirty_bytes"),
           COUNT_FIELD(mount, "open_files"), COUNT_FIELD(mount, "pending_changes"),
           COUNT_FIELD(mount, "failed_uploads"), SIZE_FIELD(mount, "uploaded_bytes"));
    if (get_number(mount, "pending_changes"))
        printf("             the oldest pending change has waited %s\n",
               DURATION_TEXT(get_number(mount, "oldest_pending_ms")));
    size_t i;
    json_array_foreach(problems, i, problem) {
        printf("  %-10s ", SHOW_FIELD(problem, "kind"));
        print_write_problem(stdout, problem);
    }
}

static void print_mount(const json_t *mount)
{
    printf("\n%s <- %s\n", SHOW_FIELD(mount, "path"), SHOW_FIELD(mount, "source"));
    printf("  total      %s in %s file%s%s\n", SIZE_FIELD(mount, "total_bytes"),
           COUNT_FIELD(mount, "files"), plural(get_number(mount, "files")),
           get_flag(mount, "complete") ? "" : " so far (`accel du` lists the rest)");
    printf("  cached     %s (%s): %s in memory, %s pinned\n", SIZE_FIELD(mount, "cached_bytes"),
           format_percent(get_number(mount, "cached_bytes"), get_number(mount, "total_bytes")).text,
           SIZE_FIELD(mount, "memory_bytes"), SIZE_FIELD(mount, "pinned_bytes"));
    printf("  hit ratio  %s: %s hits, %s misses, %s read\n", format_hit_ratio(mount).text,
           COUNT_FIELD(mount, "hits"), COUNT_FIELD(mount, "misses"),
           SIZE_FIELD(mount, "read_bytes"));
    printf("  origin     %s in %s requests: %s retried, %s failed\n",
           SIZE_FIELD(mount, "origin_bytes"), COUNT_FIELD(mount, "origin_requests"),
           COUNT_FIELD(mount, "origin_retries"), COUNT_FIELD(mount, "origin_errors"));
    if (get_number(mount, "peer_requests") || get_number(mount, "peer_served_bytes"))
        printf("  peers      %s in %s requests: %s fell back to the source; %s served\n",
               SIZE_FIELD(mount, "peer_bytes"), COUNT_FIELD(mount, "peer_requests"),
               COUNT_FIELD(mount, "peer_fallbacks"), SIZE_FIELD(mount, "peer_served_bytes"));
    print_writes(mount);
    if (get_flag(mount, "origin_down"))
        printf(
            "  DOWN       the source is down, and cached names are served past metadata_ttl: %s\n",
            SHOW_FIELD(mount, "origin_problem"));
}

static void print_status(const json_t *status)
{
    printf("acceld %s, pid %" PRIu64, SHOW_FIELD(status, "release"), get_number(status, "pid"));
    if (json_object_get(status, "tiers")) {
        printf(", up %s, eviction %s (%s evictions)\n",
               DURATION_TEXT(get_number(status, "uptime_seconds") * 1000),
               SHOW_FIELD(status, "eviction"), COUNT_FIELD(status, "evictions"));
        print_tiers(status);
        nodes_print_members(status);
    } else {
        puts("; these are the mounts that you may use");
    }
    size_t i;
    const json_t *mount;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        print_mount(mount);
        nodes_print_mount(status, mount);
    }
}

static void print_status_json(json_t *status)
{
    size_t i;
    json_t *mount;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        uint64_t hits = get_number(mount, "hits"), cached = get_number(mount, "cached_bytes");
        json_object_set_new(mount, "hit_ratio",
                            ratio_json(hits, hits + get_number(mount, "misses"), 1));
        json_object_set_new(mount, "cached_percent",
                            ratio_json(cached, get_number(mount, "total_bytes"), 100));
        json_object_del(mount, "jobs");
    }
    print_json(json_incref(status));
}

static int fetch_status(const struct arguments *arguments, json_t **status, struct error_text *why)
{
    uint64_t given_ms = arguments->number[FLAG_TIMEOUT];
    uint64_t patience_ms = given_ms ?: CLIENT_PATIENCE_MS;
    int err = 0;
    if (arguments->has[FLAG_WAIT])
        err = wait_for_status(given_ms ?: WAIT_DEFAULT_MS, status, why);
    else if (!arguments->has[FLAG_CLUSTER])
        err = client_status(0, patience_ms, status, why);
    if (err < 0 || !arguments->has[FLAG_CLUSTER])
        return err;
    json_decref(*status);
    *status = NULL;
    return client_cluster_status(patience_ms, status, why);
}

static int run_status(const struct arguments *arguments)
{
    struct error_text why = { "" };
    json_t *status = NULL;
    int err = fetch_status(arguments, &status, &why);
    json_object_del(status, "caveat"); /* it is the cluster's `problem` */
    if (err < 0)
        log_error("%s", why.text);
    else if (arguments->has[FLAG_JSON])
        print_status_json(status);
    else
        print_status(status);
    nodes_report_problems(status);
    bool ok = err == 0 && nodes_with_problems(status) == 0;
    json_decref(status);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command status_command = {
    .name = "status",
    .usage = "[--cluster] [--json] [--wait] [--timeout TIME]",
    .summary = "Show the tiers, and what each mount has cached, served and fetched",
    .details = "Exits 0 if the daemon serves, and 1 if not. A user other than the daemon's sees\n"
               "the mounts that they may use.",
    .flags = { { FLAG_CLUSTER, "Add every node's figures, and exit 1 if one does not answer" },
               { FLAG_JSON, "Print JSON" },
               { FLAG_WAIT, "Wait until a daemon serves" },
               { FLAG_TIMEOUT, "Give up after this long (10s; with --wait, 60s)" } },
    .run = run_status,
};
