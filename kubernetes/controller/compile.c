#include "kubernetes/controller/compile.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "base/text.h"
#include "kubernetes/common/config.h"
#include "kubernetes/controller/allowance.h"
#include "policy/sources.h"
#include "policy/suggest.h"

enum { FILE_MAX = 256 << 10 };

/* The keys of a mount that neither name a file of the node nor lead to another host. */
static const char *const option_names[] = {
    "metadata_ttl",  "timeout",         "prefetch",   "bandwidth",
    "file_mode",     "attributes",      "manifest",   "region",
    "addressing",    "requester_pays",  "encryption", "kms_key",
    "storage_class", "billing_project", "listing",    NULL,
};

/* A Secret may have each under the policy's name, or under that of the usual variable. */
static const struct {
    unsigned stores;
    const char *name, *variable;
} credential_names[] = {
    { STORE_S3, "access_key_id", "AWS_ACCESS_KEY_ID" },
    { STORE_S3, "secret_access_key", "AWS_SECRET_ACCESS_KEY" },
    { STORE_S3, "session_token", "AWS_SESSION_TOKEN" },
    { STORE_AZURE, "account", "AZURE_STORAGE_ACCOUNT" },
    { STORE_AZURE, "key", "AZURE_STORAGE_KEY" },
    { STORE_AZURE, "sas", "AZURE_STORAGE_SAS_TOKEN" },
    { STORE_AZURE, "tenant_id", "AZURE_TENANT_ID" },
    { STORE_AZURE, "client_id", "AZURE_CLIENT_ID" },
    { STORE_AZURE, "client_secret", "AZURE_CLIENT_SECRET" },
    { STORE_HF, "token", "HF_TOKEN" },
    { STORE_WEB | STORE_HDFS, "token", "token" },
    { STORE_WEB | STORE_HDFS, "user", "username" },
    { STORE_WEB, "password", "password" },
};

/* Sets a value that a policy's expansion gives back as it is. */
static void put_literal(json_t *object, const char *key, const char *value)
{
    value = text_after(value, "\ufeff") ?: value;
    value += strspn(value, " \t\r\n");
    char *text = xmalloc(2 * strlen(value) + 32);
    char *end = stpcpy(text, *value == '~' ? "${ACCEL_UNSET:-}" : "");
    for (; *value; *end++ = *value++)
        if (*value == '$')
            *end++ = '$';
    json_object_set_new(object, key, json_stringn(text, (size_t)(end - text)));
    free(text);
}

static void put_scalar(json_t *object, const char *key, json_t *value)
{
    if (json_is_string(value))
        put_literal(object, key, json_string_value(value));
    else if (json_is_false(value)) /* which is what YAML makes of a bare `off` */
        put_literal(object, key, "off");
    else if (json_is_number(value) || json_is_true(value))
        json_object_set(object, key, value);
    else if (value) /* for the parser to refuse */
        json_object_set_new(object, key, json_array());
}

/* Its name comes from its text, so that a new text changes the policy too. */
static int put_file(json_t *config, json_t *object, const char *key, const char *text,
                    struct error_text *why)
{
    json_auto_t *content = strlen(text) <= FILE_MAX ? json_string(text) : NULL;
    if (!content)
        return error_set(why, -EINVAL, "a file in the Secret is over 256 KiB, or is not UTF-8");
    struct unit_text name = hash_json(content);
    json_object_set(child(config, "files"), name.text, content);
    put_text(object, key, "${" FILES_VARIABLE ":-/files}/%s", name.text);
    return 0;
}

static int add_secret(const char *space, const json_t *secret, enum store store, json_t *config,
                      json_t *mount, struct error_text *why)
{
    json_t *credentials = child(mount, "credentials");
    int err = 0;
    for (size_t i = 0; i < ARRAY_LEN(credential_names); i++) {
        const char *name = credential_names[i].name;
        char *value =
            secret_value(secret, name) ?: secret_value(secret, credential_names[i].variable);
        if (value && credential_names[i].stores & store && !text_is_utf8(value))
            err = error_set(why, -EINVAL, "the Secret's %s is not UTF-8; save it again", name);
        else if (value && credential_names[i].stores & store)
            put_literal(credentials, name, value);
        free(value);
    }
    char *key = store == STORE_GS ? secret_value(secret, "key.json") : NULL;
    char *authorities = secret_value(secret, "ca.crt");
    if (err == 0 && key && (err = allowance_check_google_key(space, key, why)) == 0)
        err = put_file(config, credentials, "file", key, why);
    if (err == 0 && authorities)
        err = put_file(config, mount, "ca_file", authorities, why);
    if (err == 0 && secret && !authorities && json_object_size(credentials) == 0)
        err = error_set(why, -EINVAL,
                        "the Secret %s has no key that this kind of source takes, such as "
                        "AWS_ACCESS_KEY_ID for s3://; docs/kubernetes.md lists them",
                        text_at(secret, "metadata.name"));
    free(key);
    free(authorities);
    bool may_be_anonymous = store & (STORE_S3 | STORE_GS | STORE_AZURE | STORE_HF);
    bool is_named = json_object_size(credentials) > (at(credentials, "account") != NULL);
    if (may_be_anonymous && !is_named && !allowance_has_identity(space))
        json_object_set_new(credentials, "anonymous", json_true());
    if (json_object_size(credentials) == 0)
        json_object_del(mount, "credentials");
    return err;
}

static int add_options(json_t *mount, json_t *options, struct error_text *why)
{
    EACH_PAIR(options, key, value) {
        size_t i = 0;
        while (option_names[i] && !text_same(option_names[i], key))
            i++;
        if (!option_names[i])
            return error_set(why, -EINVAL, "options: a Dataset takes no \"%.100s\"; %s", key,
                             suggest(key, option_names).text);
        put_scalar(mount, key, value);
    }
    return 0;
}

const char *secret_name_of(const json_t *dataset, const json_t *source)
{
    return text_at(at(source, "secretRef") ? source : at(dataset, "spec"), "secretRef.name");
}

static int add_source(const json_t *dataset, const json_t *source, const json_t *secrets,
                      json_t *config, struct error_text *why)
{
    const char *name = text_at(source, "name"), *url = text_at(source, "url");
    const char *write = text_at(at(source, "write") ? source : at(dataset, "spec"), "write");
    bool is_writable = *write && !text_same(write, "off");
    json_t *mount = child(at(config, "mounts"),
                          PATH_OF(DATASETS_ROOT "/%s%s%s", text_at(dataset, "metadata.name"),
                                  *name ? "/" : "", name));
    put_literal(mount, "source", url);
    put_scalar(mount, "endpoint", at(source, "endpoint"));
    put_literal(mount, "write", is_writable ? write : "off");
    /* Only the namespace's pods reach these directories at all, and they may be any user. */
    put_literal(child(mount, "access"), "mode", is_writable ? "0777" : "0755");
    if (flag_at(dataset, "spec.fuse"))
        json_object_set_new(mount, "fuse", json_true());
    const struct scheme *scheme = scheme_of(text_at(mount, "source"));
    int err = add_options(mount, at(source, "options"), why);
    if (err < 0 || !scheme || scheme->store == STORE_FILE) /* the parser explains a bad URL */
        return err;
    return add_secret(text_at(dataset, "metadata.namespace"),
                      json_object_get(secrets, secret_name_of(dataset, source)), scheme->store,
                      config, mount, why);
}

static int add_rule(const json_t *dataset, json_t *given, json_t *config, struct error_text *why)
{
    json_t *rule = json_object();
    json_array_append_new(at(config, "rules"), rule);
    EACH_PAIR(given, key, value)
        put_scalar(rule, text_same(key, "syncEvery") ? "sync_every" : key, value);
    struct path_text root = format_path(DATASETS_ROOT "/%s", text_at(dataset, "metadata.name"));
    struct path_text path = absolute_path(PATH_OF("%s/%s", root.text, text_at(given, "path")));
    if (!path_below(path.text, root.text))
        return error_set(why, -EINVAL, "rules: a path leads out of the Dataset; remove its \"..\"");
    put_literal(rule, "path", path.text);
    return 0;
}

static int check(const char *space, const json_t *config, struct error_text *why)
{
    json_auto_t *document = empty_policy();
    add_to_policy(document, config);
    json_object_set_new(document, "cache",
                        json_pack("{s[{ssss}]}", "disks", "path", "/accel", "size", "1GiB"));
    char *text = json_dumps(document, JSON_COMPACT);
    struct policy *policy = NULL;
    int err = policy_parse("spec", text, strlen(text), &policy, why);
    const char *cause = err < 0 ? text_after(why->text, "spec:1: ") : NULL;
    if (cause)
        error_set(why, err, "%s", cause);
    for (size_t i = 0; err == 0 && i < policy->mount_count; i++)
        err = allowance_check_mount(space, &policy->mounts[i], why);
    policy_free(policy);
    free(text);
    return err;
}

int compile_dataset(const json_t *dataset, const json_t *secrets, json_t *config,
                    struct error_text *why)
{
    json_object_update_new(config, empty_policy());
    int err = 0;
    if (flag_at(dataset, "spec.fuse") && !flag_at(chart, "fuse"))
        return error_set(why, -EPERM,
                         "fuse needs a privileged plugin; an administrator can set the chart's "
                         "datasets.fuse");
    EACH_ITEM(at(dataset, "spec.sources"), source)
        err = err ?: add_source(dataset, source, secrets, config, why);
    EACH_ITEM(at(dataset, "spec.rules"), rule)
        err = err ?: add_rule(dataset, rule, config, why);
    return err ?: check(text_at(dataset, "metadata.namespace"), config, why);
}
