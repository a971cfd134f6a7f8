#include "kubernetes/api/watch.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

enum { PAUSE_MAX_MS = 15000, WATCH_SECONDS = 300 };

struct watch {
    struct watch_config config;
    json_t *objects;          /* NULL before the first listing */
    struct unit_text version; /* where the stream goes on; empty if it needs a listing first */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static bool has_changed;

void announce_change(void)
{
    pthread_mutex_lock(&lock);
    has_changed = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

bool await_change(unsigned timeout_ms)
{
    struct timespec deadline = time_of_ns((int64_t)clock_ns() + timeout_ms * INT64_C(1000000));
    pthread_mutex_lock(&lock);
    while (!has_changed && pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool result = has_changed;
    has_changed = false;
    pthread_mutex_unlock(&lock);
    return result;
}

static struct path_text key_of(const struct watch *watch, const json_t *object)
{
    const char *space =
        watch->config.is_in_own_namespace ? "" : text_at(object, "metadata.namespace");
    return format_path("%s%s%s", space, *space ? "/" : "", text_at(object, "metadata.name"));
}

/* The key of the collection is empty. */
static struct path_text path_of(const struct watch *watch, const char *key)
{
    const struct watch_config *config = &watch->config;
    const char *slash = strchr(key, '/'), *name = slash ? slash + 1 : key;
    struct path_text space = { "" };
    if (config->is_in_own_namespace)
        space = format_path("/namespaces/%s", text_at(chart, "namespace"));
    else if (slash)
        space = format_path("/namespaces/%.*s", (int)(slash - key), key);
    return format_path("%s%s/%s%s%s", config->api, space.text, config->plural, *name ? "/" : "",
                       name);
}

static uint64_t version_of(const json_t *object)
{
    return strtoull(text_at(object, "metadata.resourceVersion"), NULL, 10);
}

/* The reply to a write and the event for it arrive in either order. */
static void keep_newer(struct watch *watch, json_t *objects, json_t *object)
{
    struct path_text key = key_of(watch, object);
    json_object_del(at(object, "metadata"), "managedFields");
    if (version_of(object) >= version_of(json_object_get(objects, key.text)))
        json_object_set(objects, key.text, object);
}

static void note_version(struct watch *watch, const json_t *object)
{
    snprintf(watch->version.text, sizeof watch->version.text, "%s",
             text_at(object, "metadata.resourceVersion"));
}

static void on_event(void *context, json_t *event)
{
    struct watch *watch = context;
    const char *type = text_at(event, "type");
    json_t *object = at(event, "object");
    if (!watch->version.text[0])
        return;
    note_version(watch, object); /* an ERROR has none */
    if (!watch->version.text[0] || text_same(type, "BOOKMARK"))
        return;
    pthread_mutex_lock(&lock);
    if (text_same(type, "DELETED"))
        json_object_del(watch->objects, key_of(watch, object).text);
    else
        keep_newer(watch, watch->objects, object);
    pthread_mutex_unlock(&lock);
    announce_change();
}

static int get(struct watch *watch, const char *query, struct api_call *call)
{
    struct path_text path =
        format_path("%s?%s&%s", path_of(watch, "").text, query, watch->config.selector ?: "");
    call->path = path.text;
    call->is_metadata_only = watch->config.is_metadata_only;
    int err = api_call(call);
    call->path = NULL;
    if (err < 0)
        log_warning("%s; trying again", call->why.text);
    return err;
}

static int list(struct watch *watch)
{
    struct api_call call = { .verb = API_GET };
    int err = get(watch, "timeoutSeconds=30", &call);
    if (err < 0)
        return err;
    json_t *objects = json_object();
    EACH_ITEM(at(call.reply, "items"), object)
        keep_newer(watch, objects, object);
    note_version(watch, call.reply);
    json_decref(call.reply);
    pthread_mutex_lock(&lock);
    replace_json(&watch->objects, objects);
    pthread_mutex_unlock(&lock);
    announce_change();
    return 0;
}

/* Times are random, so that the nodes do not all come back at once. */
static int follow(struct watch *watch)
{
    struct api_call call = { API_GET, .on_line = on_event, .context = watch };
    return get(watch,
               PATH_OF("watch=1&allowWatchBookmarks=true&timeoutSeconds=%u&resourceVersion=%s",
                       WATCH_SECONDS + (unsigned)(random_id() % WATCH_SECONDS),
                       watch->version.text),
               &call);
}

static void *run(void *context)
{
    struct watch *watch = context;
    for (unsigned pause_ms = 0;; usleep((pause_ms + (unsigned)(random_id() % pause_ms)) * 500)) {
        int err = watch->version.text[0] ? 0 : list(watch);
        err = err < 0 ? err : follow(watch);
        pause_ms = err < 0 ? MIN(2 * pause_ms + 500, PAUSE_MAX_MS) : 500;
    }
    return NULL;
}

struct watch *watch_start(const struct watch_config *config)
{
    struct watch *watch = NEW(struct watch);
    watch->config = *config;
    watch->config.selector = xstrdup_or_null(config->selector);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, watch) != 0) {
        log_error("cannot start a thread; raise the pod's limit on processes");
        exit(EXIT_FAILURE);
    }
    return watch;
}

json_t *watch_objects(struct watch *watch)
{
    pthread_mutex_lock(&lock);
    while (!watch->objects)
        pthread_cond_wait(&changed, &lock);
    json_t *copy = json_copy(watch->objects);
    pthread_mutex_unlock(&lock);
    return copy;
}

int watch_write(struct watch *watch, enum api_verb verb, const char *key, const char *subresource,
                json_t *body)
{
    struct path_text path =
        format_path("%s%s", path_of(watch, verb == API_CREATE ? "" : key).text, subresource);
    struct api_call call = { verb, path.text, body,
                             .is_metadata_only = watch->config.is_metadata_only };
    int err = api_call(&call);
    json_decref(body);
    if (err < 0 && err != -ENOENT && err != -EEXIST)
        log_warning("%s", call.why.text);
    pthread_mutex_lock(&lock);
    /* An object that is not there may just have been deleted, so only its event may add it. */
    if (err == 0 && verb != API_DELETE && json_object_get(watch->objects, key))
        keep_newer(watch, watch->objects, call.reply);
    pthread_mutex_unlock(&lock);
    json_decref(call.reply);
    return err;
}

int watch_set(struct watch *watch, const char *key, const char *part, json_t *value)
{
    struct path_text path = format_path("/%s", part);
    return watch_write(watch, API_JSON_PATCH, key, text_same(part, "status") ? path.text : "",
                       json_pack("[{ss ss sO}]", "op", "add", "path", path.text, "value", value));
}
