#include "cli/run/report.h"

#include <errno.h>

#include "cli/advice.h"
#include "cli/client.h"
#include "cli/flush.h"
#include "cli/output.h"
#include "cli/run/lookahead.h"
#include "ipc/counters.h"

enum { REPORT_PATIENCE_MS = 3000 };

static double seconds(uint64_t us)
{
    return (double)us / 1e6;
}

static void report_reads(const json_t *mount, const json_t *job, uint64_t elapsed_ms)
{
    uint64_t opens = get_number(job, "opens"), saved = get_number(job, "warm_opens");
    uint64_t data_us = get_number(job, "data_wait_us");
    uint64_t names_us = get_number(job, "metadata_wait_us");
    char mapped[64] = "";
    if (get_number(job, "mapped_bytes"))
        snprintf(mapped, sizeof mapped, " and mapped %s,", SIZE_FIELD(job, "mapped_bytes"));
    log_info("%s: read %s file%s, %s,%s in %s; hit ratio %s (%s hits, %s misses)",
             SHOW_FIELD(mount, "path"), COUNT_TEXT(opens), plural(opens),
             SIZE_FIELD(job, "read_bytes"), mapped, DURATION_TEXT(elapsed_ms),
             format_hit_ratio(job).text, COUNT_FIELD(job, "hits"), COUNT_FIELD(job, "misses"));
    log_info("  readers waited %.2f s in all: %.2f s for data, %.2f s for names and listings",
             seconds(data_us + names_us), seconds(data_us), seconds(names_us));
    if (*get_string(job, "longest_wait_path"))
        log_info("  longest wait: %.2f s for %s", seconds(get_number(job, "longest_wait_us")),
                 SHOW_FIELD(job, "longest_wait_path"));
    log_info("  origin requests saved: %s (one for each file that was cached when opened)",
             COUNT_TEXT(saved));
}

/* The uploads are the mount's, so with the node's daemon they may be other jobs' too. */
static void report_writes(const json_t *mount, const json_t *job)
{
    uint64_t opens = get_number(job, "write_opens"), pending = get_number(mount, "pending_changes");
    log_info("%s: wrote %s file%s, %s; writers waited %.2f s in all", SHOW_FIELD(mount, "path"),
             COUNT_TEXT(opens), plural(opens), SIZE_FIELD(job, "written_bytes"),
             seconds(get_number(job, "write_wait_us")));
    uint64_t busy_ms = get_number(mount, "upload_us") / 1000;
    if (busy_ms && sent_bytes(mount))
        log_info("  the mount has uploaded %s, at %s/s", SIZE_TEXT(sent_bytes(mount)),
                 SIZE_TEXT(sent_bytes(mount) * 1000 / busy_ms));
    if (pending)
        log_info("  %s change%s, %s, still to upload; the oldest has waited %s",
                 COUNT_TEXT(pending), plural(pending), SIZE_FIELD(mount, "dirty_bytes"),
                 DURATION_TEXT(get_number(mount, "oldest_pending_ms")));
}

static bool did_anything(const json_t *job)
{
#define OR_COUNTED(name, help) || get_number(job, #name)
    return false CLIENT_COUNTERS(OR_COUNTED);
}

static void report_mount(const json_t *mount, const json_t *job, uint64_t elapsed_ms)
{
    bool has_written = get_number(job, "write_opens") || get_number(job, "write_wait_us");
    if (get_number(job, "opens") || get_number(job, "read_bytes") || !has_written)
        report_reads(mount, job, elapsed_ms);
    if (has_written)
        report_writes(mount, job);
}

void report_job(uint64_t job, uint64_t elapsed_ms, int lookahead_log)
{
    struct error_text why;
    json_t *status = NULL;
    int err = client_status(job, REPORT_PATIENCE_MS, &status, &why);
    if (err == -ETIMEDOUT)
        log_info("no report: %s", why.text);
    if (err < 0)
        return;
    bool reported = false, any_exceeds = false;
    size_t i;
    const json_t *mount;
    json_array_foreach(json_object_get(status, "mounts"), i, mount) {
        const json_t *figures = json_array_get(json_object_get(mount, "jobs"), 0);
        if (did_anything(figures)) {
            report_mount(mount, figures, elapsed_ms);
            reported = true;
        }
        if (data_exceeds_cache(mount, figures)) {
            log_info("  the data exceeds the cache: the mount has %s, and this node holds %s",
                     SIZE_FIELD(mount, "total_bytes"), SIZE_FIELD(mount, "capacity_bytes"));
            any_exceeds = true;
        }
    }
    if (reported)
        lookahead_report(lookahead_log, any_exceeds);
    else
        log_info("read no files from a mount; if that is a surprise, see `accel doctor PROGRAM`");
    advice_print(status, elapsed_ms);
    json_decref(status);
}
