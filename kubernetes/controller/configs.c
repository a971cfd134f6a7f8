#include "kubernetes/controller/configs.h"

#include <errno.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/text.h"
#include "kubernetes/controller/allowance.h"
#include "kubernetes/controller/compile.h"
#include "kubernetes/controller/secrets.h"

#define NAME_PREFIX "dataset-"

enum { TENANTS_MAX = 10000 };

/* A namespace's configs make one policy, and the nodes add a rule to each mount and a few keys. */
static const struct {
    const char *key;
    json_int_t most;
} limits[] = { { "sources", POLICY_MOUNTS_MAX },
               { "rules", POLICY_RULES_MAX - POLICY_MOUNTS_MAX },
               { "bytes of settings", POLICY_SIZE_MAX * 3 / 4 } };

/* What the last compilation of each Dataset gave, by the name of its config's Secret:
 * {generation, revision, config, error, code, stored (what that Secret has), seen (its version)} */
static json_t *results;
static json_t *ports; /* by namespace. A namespace keeps its port for as long as it has a Dataset */
static json_t *totals; /* by namespace: how much of each limit its stored configs take */

static struct path_text name_for(const json_t *dataset)
{
    return format_path(NAME_PREFIX "%s", text_at(dataset, "metadata.uid"));
}

static void keep_only(json_t *object, const json_t *kept)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value)
        if (!json_object_get(kept, key))
            json_object_del(object, key);
}

static void add_to_totals(const char *space, const json_t *config, int sign)
{
    for (size_t i = 0; i < ARRAY_LEN(limits); i++)
        add_number(child(totals, space), limits[i].key,
                   sign * json_integer_value(json_array_get(at(config, "takes"), i)));
}

static bool fits(const json_t *result, struct outcome *outcome)
{
    const char *space = text_at(result, "config.namespace");
    add_to_totals(space, at(result, "stored"), -1);
    add_to_totals(space, at(result, "config"), 1);
    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        if (number_at(child(totals, space), limits[i].key) <= limits[i].most)
            continue;
        outcome_set(outcome, "Failed", "TooMany",
                    "the namespace's Datasets would have over %lld %s; delete some", limits[i].most,
                    limits[i].key);
        add_to_totals(space, at(result, "config"), -1);
        add_to_totals(space, at(result, "stored"), 1);
        return false;
    }
    return true;
}

static void note_stored(json_t *result, const json_t *secret)
{
    json_t *version = at(secret, "metadata.resourceVersion");
    if (!same_json(version, at(result, "seen"))) {
        json_object_set(result, "seen", version);
        json_object_set_new(result, "stored", config_in_secret(secret) ?: json_object());
    }
    const json_t *stored = at(result, "stored");
    const char *space = text_at(stored, "namespace");
    add_to_totals(space, stored, 1);
    if (at(stored, "port") && !json_object_get(ports, space))
        json_object_set(ports, space, at(stored, "port"));
}

void configs_begin_pass(struct pass *pass)
{
    json_auto_t *names = json_object(), *spaces = json_object();
    results = results ?: json_object();
    ports = ports ?: json_object();
    EACH_PAIR(pass->datasets.objects, key, dataset) {
        child(names, name_for(dataset).text);
        child(spaces, text_at(dataset, "metadata.namespace"));
    }
    keep_only(results, names);
    keep_only(ports, spaces);
    replace_json(&totals, json_object());
    EACH_PAIR(pass->configs.objects, name, secret)
        if (json_object_get(names, name))
            note_stored(child(results, name), secret);
        else
            watch_write(pass->configs.watch, API_DELETE, name, "", NULL);
    secrets_begin_pass();
}

static json_int_t port_of(const char *space)
{
    if (json_object_get(ports, space))
        return json_integer_value(json_object_get(ports, space));
    /* A port that has just been given up is then unlikely to be the next one. */
    json_int_t first = number_at(chart, "firstPort"),
               place = XXH32(space, strlen(space), 0) % TENANTS_MAX;
    bool is_taken[TENANTS_MAX] = { false };
    EACH_PAIR(ports, other, port)
        if (json_integer_value(port) >= first && json_integer_value(port) < first + TENANTS_MAX)
            is_taken[json_integer_value(port) - first] = true;
    for (int tries = 0; is_taken[place] && tries < TENANTS_MAX; tries++)
        place = (place + 1) % TENANTS_MAX;
    put_number(ports, space, first + place);
    return first + place;
}

/* Adds the Dataset's Secrets to `secrets`, and their versions to `inputs`. */
static bool fetch_secrets(const json_t *dataset, bool is_urgent, json_t *secrets, json_t *inputs,
                          struct outcome *outcome)
{
    EACH_ITEM(at(dataset, "spec.sources"), source) {
        const char *name = secret_name_of(dataset, source);
        const json_t *secret = NULL;
        if (!*name || json_object_get(secrets, name))
            continue;
        int err = secrets_get(text_at(dataset, "metadata.namespace"), name, is_urgent, &secret);
        if (err == -ENOENT)
            outcome_set(outcome, "Failed", "SecretNotFound",
                        "the Secret %s is not in this namespace; create it", name);
        else if (err < 0)
            outcome_set(outcome, "Failed", "SecretNotRead",
                        "the controller cannot read the Secret %s; see its log and its role", name);
        if (err < 0)
            return false;
        json_object_set(secrets, name, (json_t *)secret);
        json_array_append(inputs, at(secret, "metadata.resourceVersion"));
    }
    return true;
}

static void compile(const json_t *dataset, const json_t *secrets, const char *revision,
                    json_t *result)
{
    const char *space = text_at(dataset, "metadata.namespace");
    json_auto_t *config =
        json_pack("{si ss ss ss ss sI}", "version", CONFIG_VERSION, "namespace", space, "name",
                  text_at(dataset, "metadata.name"), "revision", revision, "allowance",
                  allowance_hash(space).text, "port", port_of(space));
    struct error_text why = { "" };
    int err = compile_dataset(dataset, secrets, config, &why);
    json_t *mounts = at(config, "mounts"), *rules = at(config, "rules");
    size_t bytes = json_dumpb(mounts, NULL, 0, 0) + json_dumpb(rules, NULL, 0, 0);
    json_object_set_new(
        config, "takes",
        json_pack("[iii]", (int)json_object_size(mounts), (int)json_array_size(rules), (int)bytes));
    put_text(result, "revision", "%s", revision);
    put_text(result, "error", "%s", why.text);
    put_number(result, "code", err);
    json_object_set(result, "config", err == 0 ? config : json_null());
}

static void store(struct pass *pass, const json_t *dataset, json_t *result, const json_t *config)
{
    struct path_text name = name_for(dataset);
    json_auto_t *wanted = json_copy((json_t *)config);
    json_object_set_new(wanted, "deleting",
                        json_boolean(at(dataset, "metadata.deletionTimestamp")));
    if (same_json(wanted, at(result, "stored")))
        return;
    watch_write(pass->configs.watch, API_APPLY, name.text, "",
                json_pack("{ss ss s{ss s{ss}} so}", "apiVersion", "v1", "kind", "Secret",
                          "metadata", "name", name.text, "labels", CONFIG_LABEL, "true", "data",
                          config_as_secret_data(wanted)));
}

struct unit_text config_reconcile(struct pass *pass, const json_t *dataset, struct outcome *outcome)
{
    struct path_text name = name_for(dataset);
    struct unit_text allowance = allowance_hash(text_at(dataset, "metadata.namespace"));
    json_t *result = child(results, name.text), *generation = at(dataset, "metadata.generation");
    json_auto_t *secrets = json_object();
    json_auto_t *inputs = json_pack("[sOs]", name.text, at(dataset, "spec"), allowance.text);
    bool is_edited = !same_json(generation, at(result, "generation"));
    json_object_set(result, "generation", generation);
    if (!json_object_get(pass->configs.objects, name.text))
        json_object_del(result, "stored");

    if (fetch_secrets(dataset, is_edited, secrets, inputs, outcome)) {
        struct unit_text revision = hash_json(inputs);
        if (!text_same(revision.text, text_at(result, "revision")))
            compile(dataset, secrets, revision.text, result);
        json_int_t code = number_at(result, "code");
        if (code < 0) {
            outcome_set(outcome, "Failed", code == -EPERM ? "NotAllowed" : "Invalid", "%s",
                        text_at(result, "error"));
        } else if (fits(result, outcome)) {
            store(pass, dataset, result, at(result, "config"));
            return revision;
        }
    }
    if (!at(result, "stored"))
        return (struct unit_text){ "" };
    if (text_same(text_at(result, "stored.allowance"), allowance.text))
        store(pass, dataset, result, at(result, "stored"));
    else
        watch_write(pass->configs.watch, API_DELETE, name.text, "", NULL);
    return (struct unit_text){ "" };
}
