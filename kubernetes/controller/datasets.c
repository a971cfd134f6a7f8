/* kubernetes/controller/datasets.c: a Dataset's finalizer, phase and figures, and the nodes'
 * labels. */
#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"
#include "cli/output.h"
#include "kubernetes/controller/configs.h"

/* By then a node that had only just begun to serve the Dataset has said so. */
enum { REPORT_DELAY_S = 3 };

/* What the nodes say of one Dataset. */
struct findings {
    json_t *sums;
    const json_t *size;
    bool is_probed;
    const char *error, *error_node, *hold, *hold_node;
};

static json_t *part_of(const json_t *report, const char *part, const json_t *dataset)
{
    return json_object_get(at(report, part), text_at(dataset, "metadata.name"));
}

static json_t *reports_on(const struct pass *pass, const json_t *dataset)
{
    return json_object_get(pass->reports, text_at(dataset, "metadata.namespace"));
}

static void add_report(struct findings *found, const char *node, const json_t *state,
                       const json_t *usage, const char *revision)
{
    static const char *const counts[] = { "cachedBytes", "hits", "misses", "pendingChanges" };
    for (size_t i = 0; i < ARRAY_LEN(counts); i++)
        add_number(found->sums, counts[i], number_at(usage, counts[i]));
    add_number(found->sums, "nodes", number_at(usage, "cachedBytes") > 0);
    if (!found->hold || at(state, "held"))
        found->hold = text_at(state, "held"), found->hold_node = node;
    if (at(state, "error") && !found->error)
        found->error = text_at(state, "error"), found->error_node = node;
    if (!text_same(text_at(state, "revision"), revision))
        return;
    found->is_probed |= flag_at(state, "probed");
    const json_t *size = flag_at(usage, "complete") ? usage : at(state, "size");
    if (size &&
        (!found->size || number_at(size, "totalBytes") > number_at(found->size, "totalBytes")))
        found->size = size;
}

static void gather(const struct pass *pass, const json_t *dataset, const char *revision,
                   struct findings *found)
{
    EACH_PAIR(reports_on(pass, dataset), node, report) {
        const json_t *state = part_of(report, "datasets", dataset);
        const json_t *usage = part_of(report, "usage", dataset);
        if (state && json_object_get(pass->agents, node))
            add_report(found, node, state, usage, revision);
        else if (number_at(usage, "pendingChanges"))
            found->hold = "it has uploads left and no accel pod", found->hold_node = node;
    }
}

static void put_figures(json_t *status, const json_t *size, json_t *sums)
{
    uint64_t total = get_number(size, "totalBytes"), cached = get_number(sums, "cachedBytes");
    put_number(status, "cachedBytes", (json_int_t)cached);
    put_number(status, "nodes", number_at(sums, "nodes"));
    put_number(status, "pendingChanges", number_at(sums, "pendingChanges"));
    put_text(status, "cached", "%s", SIZE_TEXT(cached));
    put_text(status, "hitRatio", "%s", format_hit_ratio(sums).text);
    if (!at(size, "totalBytes"))
        return;
    put_number(status, "totalBytes", (json_int_t)total);
    put_number(status, "files", number_at(size, "files"));
    put_text(status, "totalSize", "%s", SIZE_TEXT(total));
    put_text(status, "cachedPercent", "%s", format_percent(MIN(cached, total), total).text);
}

/* The label is the node's share of the Dataset in percent, rounded down to tens, or 1. */
static void add_labels(struct pass *pass, const json_t *dataset, json_int_t total)
{
    struct path_text label = format_path("%s." GROUP "/%s", text_at(dataset, "metadata.namespace"),
                                         text_at(dataset, "metadata.name"));
    EACH_PAIR(reports_on(pass, dataset), node, report) {
        json_int_t cached = number_at(part_of(report, "usage", dataset), "cachedBytes");
        int tens = cached >= total ? 10 : (int)(10.0 * (double)cached / (double)total);
        if (cached > 0 && json_object_get(pass->agents, node))
            put_text(child(pass->labels, node), label.text, "%d", total && tens ? 10 * tens : 1);
    }
}

static int set_finalizer(struct pass *pass, const char *key, const json_t *dataset, bool is_wanted)
{
    const json_t *old = at(dataset, "metadata.finalizers");
    if (has_text(old, FINALIZER) == is_wanted)
        return 0;
    json_t *list = is_wanted ? json_pack("[s]", FINALIZER) : json_array();
    EACH_ITEM(old, other)
        if (!text_same(json_string_value(other), FINALIZER))
            json_array_append(list, other);
    return watch_write(pass->datasets.watch, API_MERGE, key, "",
                       json_pack("{s{so sO}}", "metadata", "finalizers", list, "resourceVersion",
                                 at(dataset, "metadata.resourceVersion")));
}

/* One node tries the sources of each revision and lists them. After that none has to. */
static void judge(struct pass *pass, const json_t *dataset, const struct findings *found,
                  json_t *status, struct outcome *outcome)
{
    const char *name = text_at(dataset, "metadata.name");
    const json_t *old = at(dataset, "status");
    bool is_same = same_json(at(old, "revision"), at(status, "revision"));
    bool was_listed = is_same && flag_at(old, "listed");
    bool is_probed =
        was_listed || found->is_probed || (is_same && text_same(text_at(old, "phase"), "Ready"));
    bool is_listed = was_listed || (found->is_probed && found->size);
    const char *surveyor = is_listed ? NULL : node_for(pass, dataset, NULL);
    json_object_set_new(status, "listed", json_boolean(is_listed));
    if (surveyor)
        json_object_set_new(node_work(pass, surveyor, dataset, "survey"), name, json_true());

    if (found->error)
        outcome_set(outcome, "Failed", "NodeError", "%s (node %s)", found->error,
                    found->error_node);
    else if (is_probed)
        outcome_set(outcome, "Ready", "Served", "pods find it at " DATASETS_ROOT "/%s", name);
    else if (surveyor)
        outcome_set(outcome, "Pending", "Probing", "node %s is trying the sources", surveyor);
    else if (json_object_size(pass->agents))
        outcome_set(outcome, "Failed", "NoNode", "no node with an accel pod suits nodeAffinity");
    else
        outcome_set(outcome, "Pending", "NoAgent", "no node has an accel pod; see its DaemonSet");
}

static void reconcile(struct pass *pass, const char *key, const json_t *dataset)
{
    time_t deleted = parse_time(text_at(dataset, "metadata.deletionTimestamp"));
    if (!deleted && set_finalizer(pass, key, dataset, true) < 0)
        return;
    struct outcome outcome;
    struct unit_text revision = config_reconcile(pass, dataset, &outcome);
    json_auto_t *sums = json_object();
    json_auto_t *status = json_pack("{ss}", "revision", revision.text);
    struct findings found = { .sums = sums };
    gather(pass, dataset, revision.text, &found);
    put_figures(status, found.size ?: at(dataset, "status"), sums);
    add_labels(pass, dataset, number_at(status, "totalBytes"));
    if (at(dataset, "spec.nodeAffinity"))
        EACH_PAIR(pass->agents, node, pod)
            if (!node_suits(pass, node, dataset))
                json_object_set_new(node_work(pass, node, dataset, "uncached"),
                                    text_at(dataset, "metadata.name"), json_true());

    if (deleted && !found.hold && time(NULL) >= deleted + REPORT_DELAY_S) {
        set_finalizer(pass, key, dataset, false);
        return;
    }
    if (deleted && found.hold && *found.hold)
        outcome_set(&outcome, "Terminating", "InUse", "it waits for node %s: %s", found.hold_node,
                    found.hold);
    else if (deleted)
        outcome_set(&outcome, "Terminating", "Releasing", "it waits for the nodes to let it go");
    else if (revision.text[0])
        judge(pass, dataset, &found, status, &outcome);
    status_write(pass, pass->datasets.watch, dataset, "Ready", &outcome, status);
}

void datasets_reconcile(struct pass *pass)
{
    configs_begin_pass(pass);
    EACH_PAIR(pass->datasets.objects, key, dataset)
        reconcile(pass, key, dataset);
}
