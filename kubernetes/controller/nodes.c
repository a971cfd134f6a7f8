/* kubernetes/controller/nodes.c: which nodes there are, what they report, and what they are told.
 */
#include <xxhash.h>

#include "base/alloc.h"
#include "base/text.h"
#include "kubernetes/controller/pass.h"

static bool is_ready(const json_t *pod)
{
    EACH_ITEM(at(pod, "status.conditions"), condition)
        if (text_same(text_at(condition, "type"), "Ready"))
            return text_same(text_at(condition, "status"), "True");
    return false;
}

void nodes_gather(struct pass *pass)
{
    EACH_PAIR(pass->pods.objects, name, pod) {
        const char *node = text_at(pod, "spec.nodeName");
        if (json_object_get(pass->nodes.objects, node) &&
            !is_ready(json_object_get(pass->agents, node)))
            json_object_set(pass->agents, node, pod);
    }
    EACH_PAIR(pass->caches.objects, node, cache)
        EACH_PAIR(at(cache, "status.tenants"), tenant, report)
            if (json_object_get(pass->nodes.objects, node))
                json_object_set(child(pass->reports, tenant), node, report);
}

static bool meets(const json_t *requirement, const char *value)
{
    const char *test = text_at(requirement, "operator");
    const json_t *values = at(requirement, "values");
    if (text_same(test, "In") || text_same(test, "NotIn"))
        return (value && has_text(values, value)) == text_same(test, "In");
    if (text_same(test, "Exists") || text_same(test, "DoesNotExist"))
        return !!value == text_same(test, "Exists");
    char *end = NULL;
    long long number = value ? strtoll(value, &end, 10) : 0;
    long long bound = strtoll(json_string_value(json_array_get(values, 0)) ?: "", NULL, 10);
    return end != value && !*end && (text_same(test, "Gt") ? number > bound : number < bound);
}

static bool matches(const json_t *term, const json_t *labels)
{
    EACH_ITEM(at(term, "matchExpressions"), each)
        if (!meets(each, json_string_value(json_object_get(labels, text_at(each, "key")))))
            return false;
    return true;
}

bool node_suits(const struct pass *pass, const char *node, const json_t *object)
{
    const json_t *terms = at(object, "spec.nodeAffinity.required.nodeSelectorTerms");
    if (!json_object_get(pass->agents, node))
        return false;
    EACH_ITEM(terms, term)
        if (matches(term, at(json_object_get(pass->nodes.objects, node), "metadata.labels")))
            return true;
    return !terms;
}

const char *node_for(const struct pass *pass, const json_t *dataset, const json_t *also)
{
    const char *tenant = text_at(dataset, "metadata.namespace"), *best = NULL;
    uint64_t seed = XXH3_64bits(tenant, strlen(tenant)), best_score = 0;
    EACH_PAIR(pass->agents, node, pod) {
        uint64_t score = XXH3_64bits_withSeed(node, strlen(node), seed) >> 1;
        score |= (uint64_t)is_ready(pod) << 63;
        if (score >= best_score && node_suits(pass, node, dataset) && node_suits(pass, node, also))
            best = node, best_score = score;
    }
    return best;
}

json_t *node_work(struct pass *pass, const char *node, const json_t *object, const char *part)
{
    json_t *tenants = child(child(pass->specs, node), "tenants");
    return child(child(tenants, text_at(object, "metadata.namespace")), part);
}

static void write_spec(struct pass *pass, const char *node)
{
    const json_t *cache = json_object_get(pass->caches.objects, node);
    json_t *spec = child(pass->specs, node);
    child(spec, "tenants");
    if (!cache)
        watch_write(pass->caches.watch, API_CREATE, node, "",
                    json_pack("{ss ss s{ss} sO}", "apiVersion", GROUP "/v1alpha1", "kind",
                              "NodeCache", "metadata", "name", node, "spec", spec));
    else if (!same_json(spec, at(cache, "spec")))
        watch_set(pass->caches.watch, node, "spec", spec);
}

static void write_labels(struct pass *pass, const char *node, const json_t *present)
{
    json_t *wanted = json_object_get(pass->labels, node);
    json_auto_t *changes = json_object();
    EACH_PAIR((json_t *)present, key, value)
        if (strstr(key, "." GROUP "/") && !json_object_get(wanted, key))
            json_object_set_new(changes, key, json_null());
    EACH_PAIR(wanted, key, value)
        if (!same_json(value, json_object_get(present, key)))
            json_object_set(changes, key, value);
    if (json_object_size(changes))
        watch_write(pass->nodes.watch, API_MERGE, node, "",
                    json_pack("{s{sO}}", "metadata", "labels", changes));
}

void nodes_write(struct pass *pass)
{
    EACH_PAIR(pass->agents, node, pod)
        write_spec(pass, node);
    EACH_PAIR(pass->caches.objects, node, cache)
        if (!json_object_get(pass->nodes.objects, node))
            watch_write(pass->caches.watch, API_DELETE, node, "", NULL);
    if (pass->writes_figures)
        EACH_PAIR(pass->nodes.objects, name, node)
            write_labels(pass, name, at(node, "metadata.labels"));
}
