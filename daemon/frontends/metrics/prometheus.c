#include "daemon/frontends/metrics/prometheus.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "daemon/node/report/counters.h"
#include "daemon/node/report/members.h"
#include "daemon/node/report/usage.h"

#define MOUNT_GAUGES(X)                                                                        \
    X(cached_bytes, "Bytes of file data in the cache.", usage.cached_bytes)                    \
    X(pinned_bytes, "Bytes of file data that are cached and pinned.", usage.pinned_bytes)      \
    X(known_bytes, "Total size of the files that the index has.", usage.total_bytes)           \
    X(known_files, "Files that the index has.", usage.files)                                   \
    X(dirty_bytes, "Bytes that were written and that only this node has.", writes.dirty_bytes) \
    X(pending_changes, "Changes that are not in the source yet.", writes.pending_changes)      \
    X(failed_uploads, "Pending changes whose last try failed.", writes.failed_uploads)         \
    X(oldest_pending_seconds, "How long the oldest pending change has waited.",                \
      writes.oldest_pending_ms / 1000)                                                         \
    X(uploading_bytes, "Bytes that the uploads under way have sent.", writes.uploading_bytes)  \
    X(jobs, "Jobs that use the mount now.", activity->running_jobs)                            \
    X(waiting_requests, "Requests from programs that wait for an answer.", activity->waiting)

static void write_family(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP accel_%s %s\n# TYPE accel_%s %s\n", name, help, name, type);
}

static void write_label(FILE *out, const char *name, const char *bytes)
{
    char *text = control_encode(bytes);
    fprintf(out, "%s=\"", name);
    for (const char *c = text; *c; c++) {
        if (*c == '\\' || *c == '"' || *c == '\n')
            fputc('\\', out);
        fputc(*c == '\n' ? 'n' : *c, out);
    }
    fputc('"', out);
    free(text);
}

/* All but the closing brace and the value. */
static void begin_sample(FILE *out, const char *name, const char *suffix, const struct mount *mount)
{
    fprintf(out, "accel_%s%s{", name, suffix);
    write_label(out, "mount", mount_path(mount));
}

static void end_with_count(FILE *out, const char *labels, uint64_t count)
{
    fprintf(out, "%s} %" PRIu64 "\n", labels, count);
}

static void end_with_seconds(FILE *out, const char *labels, uint64_t us)
{
    fprintf(out, "%s} %" PRIu64 ".%06" PRIu64 "\n", labels, us / 1000000, us % 1000000);
}

static void write_counter(FILE *out, const struct node *node, size_t counter)
{
    const char *base = counter_info[counter].name, *help = counter_info[counter].help;
    const char *after_unit = text_after(help, "Microseconds");
    size_t length = strlen(base) - (after_unit ? strlen("_us") : 0);
    char *name = xformat("%.*s%s_total", (int)length, base, after_unit ? "_seconds" : "");
    char *text = xformat("%s%s", after_unit ? "Seconds" : "", after_unit ? after_unit : help);
    write_family(out, name, "counter", text);
    EACH_MOUNT(node, mount) {
        begin_sample(out, name, "", mount);
        (after_unit ? end_with_seconds : end_with_count)(out, "", counter_value(mount, counter));
    }
    free(name);
    free(text);
}

#define GAUGE_INFO(name, help, value) { #name, help },
#define GAUGE_VALUE(name, help, value) value,

static void write_gauges(FILE *out, const struct node *node)
{
    static const struct {
        const char *name, *help;
    } gauges[] = { MOUNT_GAUGES(GAUGE_INFO) };
    for (size_t i = 0; i < ARRAY_LEN(gauges); i++) {
        write_family(out, gauges[i].name, "gauge", gauges[i].help);
        EACH_MOUNT(node, mount) {
            struct usage usage = usage_of_mount(mount);
            struct write_figures writes = writer_figures(mount_writer(mount));
            const struct activity_totals *activity = activity_totals(mount_vfs(mount));
            const uint64_t values[] = { MOUNT_GAUGES(GAUGE_VALUE) };
            begin_sample(out, gauges[i].name, "", mount);
            end_with_count(out, "", values[i]);
        }
    }
}

static void write_histogram(FILE *out, const char *name, const struct mount *mount,
                            const char *labels, const struct latency *latency)
{
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket <= LATENCY_BOUNDS; bucket++) {
        count += latency->counts[bucket];
        begin_sample(out, name, "_bucket", mount);
        if (bucket < LATENCY_BOUNDS)
            fprintf(out, "%s,le=\"%g\"", labels, (double)latency_bound_us(bucket) / 1e6);
        else
            fprintf(out, "%s,le=\"+Inf\"", labels);
        end_with_count(out, "", count);
    }
    begin_sample(out, name, "_sum", mount);
    end_with_seconds(out, labels, latency->total_us);
    begin_sample(out, name, "_count", mount);
    end_with_count(out, labels, count);
}

static void write_histograms(FILE *out, const struct node *node)
{
    const char *name = "request_duration_seconds";
    write_family(out, name, "histogram", "Time from a program's request to its last reply.");
    EACH_MOUNT(node, mount) {
        write_histogram(out, name, mount, ",kind=\"data\"",
                        &activity_totals(mount_vfs(mount))->waits[WAIT_DATA]);
        write_histogram(out, name, mount, ",kind=\"metadata\"",
                        &activity_totals(mount_vfs(mount))->waits[WAIT_METADATA]);
    }
    name = "origin_duration_seconds";
    write_family(out, name, "histogram", "Time that one request to the source took.");
    EACH_MOUNT(node, mount)
        write_histogram(out, name, mount, "", ufs_latency(metadata_ufs(mount_metadata(mount))));
}

static void write_tiers(FILE *out, const struct store *store, bool used)
{
    const char *name = used ? "tier_used_bytes" : "tier_size_bytes";
    write_family(out, name, "gauge",
                 used ? "Space that the tier takes, indexes included."
                      : "Space that the tier may take.");
    struct tier_report report;
    for (unsigned i = 0; store_report_tier(store, i, &report); i++) {
        if (!report.holds_blocks)
            continue;
        fprintf(out, "accel_%s{tier=\"%u\",kind=\"%s\",", name, i,
                report.is_memory ? "memory" : "disk");
        write_label(out, "path", report.path);
        end_with_count(out, "", used ? report.used : report.size);
    }
}

static void write_node_gauge(FILE *out, const char *name, const char *help, uint64_t value)
{
    write_family(out, name, "gauge", help);
    fprintf(out, "accel_%s %" PRIu64 "\n", name, value);
}

/* Members get no series of their own, since N nodes that are scraped would then give N squared. */
static void write_cluster(FILE *out, const struct cluster *cluster)
{
    struct member_summary members = members_summarize(cluster);
    write_node_gauge(out, "cluster_members_up", "Members that answer, this node among them.",
                     members.up);
    write_node_gauge(out, "cluster_members_down",
                     "Members that keep their place in the ring and are not asked just now.",
                     members.down);
    write_node_gauge(out, "cluster_capacity_bytes", "Cache of the members that answer.",
                     members.capacity);
    write_node_gauge(
        out, "cluster_problem",
        "1 while the list of nodes cannot be renewed, or a listed node has not joined.",
        cluster && cluster_problem(cluster));
}

char *prometheus_text(struct node *node)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        abort();
    node_collect_counters(node, NULL);
    for (size_t counter = 0; counter < ARRAY_LEN(counter_info); counter++)
        write_counter(out, node, counter);
    write_gauges(out, node);
    write_histograms(out, node);
    write_tiers(out, node_context(node)->store, false);
    write_tiers(out, node_context(node)->store, true);
    write_cluster(out, node_context(node)->cluster);
    write_family(out, "evictions_total", "counter", "Extents of 2 MiB that were evicted.");
    fprintf(out, "accel_evictions_total %" PRIu64 "\n", store_evictions(node_context(node)->store));
    write_family(out, "build_info", "gauge", "Always 1; the label has the daemon's version.");
    fputs("accel_build_info{version=\"" ACCEL_VERSION "\"} 1\n", out);
    if (fclose(out) != 0)
        abort();
    return text;
}
