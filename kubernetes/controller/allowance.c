#include "kubernetes/controller/allowance.h"

#include <errno.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/path.h"
#include "base/text.h"
#include "kubernetes/common/config.h"
#include "policy/sources.h"

static json_t *own_allowance(const char *space)
{
    return json_object_get(at(chart, "allow.namespaces"), space);
}

struct unit_text allowance_hash(const char *space)
{
    json_auto_t *both = json_pack("[O?O?]", at(chart, "allow.endpoints"), own_allowance(space));
    return hash_json(both);
}

bool allowance_has_identity(const char *space)
{
    return flag_at(own_allowance(space), "identity");
}

/* The scheme, the host and the port. */
static struct path_text origin_of(const char *url)
{
    const char *host = strstr(url, "://");
    host = host ? host + strlen("://") : url;
    return format_path("%.*s", (int)(strchrnul(host, '/') - url), url);
}

static bool lists(const json_t *allowed, const char *origin)
{
    EACH_ITEM(at(allowed, "endpoints"), listed)
        if (strcasecmp(origin_of(json_string_value(listed) ?: "").text, origin) == 0)
            return true;
    return false;
}

static int check_endpoint(const char *space, const char *url, struct error_text *why)
{
    struct path_text origin = origin_of(url);
    if (lists(at(chart, "allow"), origin.text) || lists(own_allowance(space), origin.text))
        return 0;
    return error_set(
        why, -EPERM,
        "the endpoint %.300s is not allowed; an administrator can add it to the chart's "
        "datasets.allow.endpoints",
        origin.text);
}

static int check_path(const char *space, const char *path, struct error_text *why)
{
    EACH_ITEM(at(own_allowance(space), "paths"), listed)
        if (path_below(path, absolute_path(json_string_value(listed)).text))
            return 0;
    return error_set(why, -EPERM,
                     "file://%.300s is not allowed; an administrator can add it to the chart's "
                     "datasets.allow.namespaces.%s.paths",
                     path, space);
}

/* CONTAINER@ACCOUNT names Microsoft's host, and CONTAINER@HOST any at all. */
static int check_azure_host(const char *space, const char *source, struct error_text *why)
{
    struct path_text origin = origin_of(source);
    const char *host = strchr(origin.text, '@'), *dot = host ? strchr(host, '.') : NULL;
    if (!dot || text_same(dot, ".blob.core.windows.net") || text_same(dot, ".dfs.core.windows.net"))
        return 0;
    return check_endpoint(space, PATH_OF("https://%s", host + 1), why);
}

int allowance_check_mount(const char *space, const struct policy_mount *mount,
                          struct error_text *why)
{
    enum store store = scheme_of(mount->source)->store;
    if (mount->manifest && text_after(mount->manifest, "file://"))
        return error_set(why, -EPERM, "options.manifest: give the URL of an object, not a path");
    if (store == STORE_FILE)
        return check_path(space, text_after(mount->source, "file://"), why);
    if (mount->region && strchr(mount->region, '.')) /* it becomes part of a host's name */
        return error_set(why, -EPERM, "options.region: write one such as eu-west-1, with no dot");
    int err = mount->endpoint ? check_endpoint(space, mount->endpoint, why) : 0;
    if (err == 0 && store & (STORE_WEB | STORE_HDFS))
        err = check_endpoint(space, mount->source, why);
    if (err == 0 && store == STORE_AZURE)
        err = check_azure_host(space, mount->source, why);
    if (err == 0 && store == STORE_AZURE && mount->manifest)
        err = check_azure_host(space, mount->manifest, why);
    return err;
}

/* The other types can name a program to run, a file to read or a URL to fetch. */
int allowance_check_google_key(const char *space, const char *text, struct error_text *why)
{
    json_auto_t *key = json_loads(text_after(text, "\ufeff") ?: text, JSON_REJECT_DUPLICATES, NULL);
    const char *type = text_at(key, "type"), *url = text_at(key, "token_uri");
    if (!key)
        return error_set(why, -EINVAL, "key.json is not JSON; give the file as Google made it");
    if (allowance_has_identity(space))
        return 0;
    if (!text_same(type, "service_account") && !text_same(type, "authorized_user"))
        return error_set(why, -EPERM,
                         "key.json must be of the type service_account or authorized_user, unless "
                         "an administrator sets the chart's datasets.allow.namespaces.%s.identity",
                         space);
    return !*url || text_same(url, "https://oauth2.googleapis.com/token")
               ? 0
               : check_endpoint(space, url, why);
}
