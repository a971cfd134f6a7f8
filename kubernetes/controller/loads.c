/* kubernetes/controller/loads.c: the runs of each DataLoad. A run is known by its start time. */
#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/output.h"
#include "kubernetes/controller/schedule.h"
#include "kubernetes/controller/status.h"

struct run {
    const json_t *load, *dataset;
    json_t *status, *paths;
    struct outcome outcome;
};

static bool make_paths(struct run *run)
{
    struct path_text root = format_path(DATASETS_ROOT "/%s", text_at(run->load, "spec.dataset"));
    EACH_ITEM(at(run->load, "spec.paths"), given) {
        struct path_text path =
            absolute_path(PATH_OF("%s/%s", root.text, json_string_value(given)));
        if (!path_below(path.text, root.text))
            return false;
        json_array_append_new(run->paths, encode_string(path.text));
    }
    if (json_array_size(run->paths) == 0)
        json_array_append_new(run->paths, json_string(root.text));
    return true;
}

static void put_progress(json_t *status, json_t *sums, bool is_complete)
{
    uint64_t bytes = get_number(sums, "bytes"), done = get_number(sums, "doneBytes");
    json_object_update(status, sums);
    put_text(status, "loaded", "%s", SIZE_TEXT(done));
    put_text(status, "progress", "%s",
             (is_complete ? format_percent(1, 1) : format_percent(done, bytes)).text);
}

/* To spread the data, one node warms the cluster, and the others only keep their daemons running.
 */
static void advance(struct pass *pass, struct run *run, const char *leader)
{
    json_auto_t *inputs =
        json_pack("[OOO]", at(run->load, "metadata.uid"), at(run->load, "metadata.generation"),
                  at(run->status, "startTime"));
    json_auto_t *sums =
        json_pack("{sisisisi}", "files", 0, "bytes", 0, "doneFiles", 0, "doneBytes", 0);
    json_auto_t *order =
        json_pack("{sO sO sb}", "dataset", at(run->load, "spec.dataset"), "paths", run->paths,
                  "metadataOnly", flag_at(run->load, "spec.metadataOnly"));
    json_auto_t *standby = json_pack("{sb}", "standby", true);
    struct unit_text id = hash_json(inputs);
    bool spreads = at(chart, "cluster") && !flag_at(run->load, "spec.everyNode");
    const json_t *reports =
        json_object_get(pass->reports, text_at(run->load, "metadata.namespace"));
    json_int_t members = 0, working = 0;
    outcome_set(&run->outcome, "Complete", "Loaded", "all of it is loaded");
    EACH_PAIR(pass->agents, node, pod) {
        if (!node_suits(pass, node, run->dataset) || !node_suits(pass, node, run->load))
            continue;
        bool works = !spreads || text_same(node, leader);
        json_object_set(node_work(pass, node, run->load, "loads"), id.text,
                        works ? order : standby);
        members++;
        if (!works)
            continue;
        const json_t *report = json_object_get(reports, node);
        const json_t *end = json_object_get(at(report, "loads"), id.text);
        add_fields(sums, json_object_get(at(report, "progress"), id.text));
        working += !end;
        if (at(end, "error"))
            outcome_set(&run->outcome, "Failed", "LoadFailed", "%s (node %s)",
                        text_at(end, "error"), node);
    }
    if (spreads)
        put_number(order, "members", members);
    if (working)
        outcome_set(&run->outcome, "Loading", "Loading", "it is being loaded on %lld node%s",
                    members, plural((uint64_t)members));
    put_progress(run->status, sums, text_same(run->outcome.phase, "Complete"));
    if (!working)
        put_text(run->status, "completionTime", "%s", format_time(time(NULL)).text);
    time_t seconds = time(NULL) - parse_time(text_at(run->status, "startTime"));
    put_text(run->status, "duration", "%s", DURATION_TEXT((uint64_t)MAX(seconds, 0) * 1000));
}

/* Returns whether a run is due. A time that passes during a run is left out. */
static bool is_due(struct run *run, const json_t *last)
{
    const char *schedule = text_at(run->load, "spec.schedule");
    time_t ended = parse_time(text_at(run->status, "completionTime"));
    time_t next = schedule_next(
        schedule, ended ?: parse_time(text_at(run->load, "metadata.creationTimestamp")));
    json_object_del(run->status, "nextTime");
    if (*schedule && !next) {
        outcome_set(
            &run->outcome, "Failed", "Invalid",
            "schedule: give the five fields of a crontab line in numbers, such as \"0 3 * * *\"");
        return false;
    }
    if (*schedule ? next <= time(NULL) : !ended)
        return true;
    if (*schedule)
        put_text(run->status, "nextTime", "%s", format_time(next).text);
    if (ended)
        outcome_set(&run->outcome, text_at(run->status, "phase"), text_at(last, "reason"), "%s",
                    text_at(last, "message"));
    else
        outcome_set(&run->outcome, "Pending", "Scheduled", "it waits for its schedule");
    return false;
}

static void decide(struct pass *pass, struct run *run, const json_t *last)
{
    const char *name = text_at(run->load, "spec.dataset"), *leader;
    bool is_running = at(run->status, "startTime") && !at(run->status, "completionTime");
    if (!is_running && !is_due(run, last))
        return;
    if (!make_paths(run)) {
        outcome_set(&run->outcome, "Failed", "Invalid",
                    "paths: one leads out of the Dataset; remove its \"..\"");
    } else if (!run->dataset || at(run->dataset, "metadata.deletionTimestamp")) {
        outcome_set(&run->outcome, "Pending", "NoDataset",
                    "the Dataset %s is not in this namespace; create it", name);
    } else if (!is_running && !text_same(text_at(run->dataset, "status.phase"), "Ready")) {
        outcome_set(&run->outcome, "Pending", "DatasetNotReady", "the Dataset %s is not ready",
                    name);
    } else if (!(leader = node_for(pass, run->dataset, run->load))) {
        outcome_set(&run->outcome, "Pending", "NoNode",
                    "no node with an accel pod suits nodeAffinity");
    } else {
        if (!is_running) {
            replace_json(&run->status, json_object());
            put_text(run->status, "startTime", "%s", format_time(time(NULL)).text);
        }
        advance(pass, run, leader);
    }
}

void loads_reconcile(struct pass *pass)
{
    EACH_PAIR(pass->loads.objects, key, load) {
        const json_t *last = json_array_get(at(load, "status.conditions"), 0);
        bool is_edited =
            !same_json(at(last, "observedGeneration"), at(load, "metadata.generation"));
        struct run run = {
            load,
            json_object_get(pass->datasets.objects,
                            PATH_OF("%s/%s", text_at(load, "metadata.namespace"),
                                    text_at(load, "spec.dataset"))),
            .status = is_edited ? json_object() : json_copy(at(load, "status")),
            .paths = json_array(),
        };
        decide(pass, &run, last);
        status_write(pass, pass->loads.watch, load, "Complete", &run.outcome, run.status);
        json_decref(run.status);
        json_decref(run.paths);
    }
}
