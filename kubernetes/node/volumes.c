#include "kubernetes/node/volumes.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "kubernetes/api/watch.h"

#define VOLUMES_FILE TOP_DIR "/datasets/.volumes.json"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"

/* The kubelet gives up on a call after two minutes, and tries again after any error. A Dataset is
 * often made in the same breath as its pod. */
enum { POLL_MS = 25, CONFIG_WAIT_MS = 5000, DAEMON_WAIT_MS = 30000, FLUSH_WAIT_MS = 100000 };

struct volume {
    const char *space, *target;
    json_t *names;
    struct unit_text ticket;
};

void volumes_restore(void)
{
    agent.volumes = load_json(VOLUMES_FILE) ?: json_object();
}

static int save(struct error_text *why)
{
    announce_change();
    int err = save_json(VOLUMES_FILE, agent.volumes, 0600);
    return err == 0 ? 0
                    : error_set(why, err, "cannot record the volume: %s; check the kubelet's disk",
                                strerror(-err));
}

static void remove_entry(json_t *tenants, const char *space, const char *key)
{
    json_object_del(json_object_get(tenants, space), key);
    if (json_object_size(json_object_get(tenants, space)) == 0)
        json_object_del(tenants, space);
}

void volumes_prune(void)
{
    json_auto_t *all = json_deep_copy(agent.volumes);
    EACH_PAIR(all, space, targets)
        EACH_PAIR(targets, target, names) {
            int parent = (int)path_parent_length(target, strlen(target));
            if (access(PATH_OF("%.*s", parent, target), F_OK) < 0 && errno == ENOENT)
                remove_entry(agent.volumes, space, target);
        }
    struct error_text why;
    if (!same_json(all, agent.volumes) && save(&why) < 0)
        log_warning("%s", why.text);
}

/* It lets go of the lock between tries. */
static int await(int (*check)(const struct volume *, struct error_text *),
                 const struct volume *volume, unsigned ms, struct error_text *why)
{
    int err;
    for (uint64_t deadline = clock_ms() + ms;
         (err = check(volume, why)) < 0 && err != -EIO && clock_ms() < deadline;) {
        pthread_mutex_unlock(&agent.lock);
        usleep(POLL_MS * 1000);
        pthread_mutex_lock(&agent.lock);
    }
    return err;
}

static int check_configs(const struct volume *volume, struct error_text *why)
{
    const json_t *configs = json_object_get(agent.configs, volume->space);
    if (json_object_get(json_object_get(agent.volumes, volume->space), volume->target))
        return 0;
    EACH_PAIR(volume->names, name, mark) {
        const json_t *config = json_object_get(configs, name);
        if (!config || flag_at(config, "deleting"))
            return error_set(why, -ENOENT,
                             "namespace %s has no Dataset %s, or it is bad or being deleted; see "
                             "`kubectl get datasets`",
                             volume->space, name);
    }
    return configs ? 0
                   : error_set(
                         why, -ENOENT,
                         "namespace %s has no Dataset that can be used; see `kubectl get datasets`",
                         volume->space);
}

static int check_daemon(const struct volume *volume, struct error_text *why)
{
    const json_t *report = json_object_get(agent.reports, volume->space);
    EACH_PAIR(volume->names, name, mark) {
        const json_t *state = json_object_get(at(report, "datasets"), name);
        if (!at(state, "revision"))
            return error_set(why, -EAGAIN, "this node does not serve the Dataset %s yet: %s", name,
                             at(state, "error") ? text_at(state, "error")
                                                : "see the log of its accel pod");
    }
    return json_object_size(at(report, "usage"))
               ? 0
               : error_set(
                     why, -EAGAIN,
                     "the namespace's daemon has not started; see the log of the node's accel pod");
}

static bool is_name(const char *name)
{
    return *name && strlen(name) <= 63 && !name[strspn(name, NAME_CHARACTERS)];
}

static int read_names(const char *list, json_t *names, struct error_text *why)
{
    char *copy = xstrdup(list), *rest = copy;
    int err = 0;
    for (const char *name; (name = strsep(&rest, "., "));)
        if (is_name(name))
            json_object_set_new(names, name, json_true());
        else if (*name)
            err = error_set(why, -EINVAL, "\"%.100s\" is no Dataset's name; part names with dots",
                            name);
    free(copy);
    return err;
}

static int make_link(const char *source, const char *target, struct error_text *why)
{
    if (text_same(link_target(target).text, source))
        return 0;
    rmdir(target); /* some kubelets make it */
    return symlink(source, target) == 0 ? 0
                                        : error_set(why, errno == EEXIST ? -EEXIST : -EIO,
                                                    "cannot make %s: %s; check datasets.kubeletDir",
                                                    target, strerror(errno));
}

static int check_attributes(const json_t *attributes, struct error_text *why)
{
    EACH_PAIR((json_t *)attributes, key, value)
        if (!strchr(key, '/') && !text_same(key, "content") && !text_same(key, "datasets"))
            return error_set(why, -EINVAL,
                             "volumeAttributes takes `content` and `datasets`, not \"%.100s\"",
                             key);
    return 0;
}

static int publish(const char *target, bool is_read_only, const json_t *attributes,
                   struct error_text *why)
{
    /* The kubelet sets this, in the place of any that the pod's author gave. */
    const char *space =
        json_string_value(json_object_get(attributes, "csi.storage.k8s.io/pod.namespace"));
    const char *kind = at(attributes, "content") ? text_at(attributes, "content") : "datasets";
    json_auto_t *names = json_object();
    struct volume volume = { space, target, .names = names };
    if (!space || !is_name(space) || !text_is_utf8(target))
        return error_set(why, -EINVAL,
                         "the request names no pod; the CSIDriver needs podInfoOnMount");
    struct path_text source = volume_on_node(kind, space);
    if (!source.text[0])
        return error_set(why, -EINVAL,
                         "content: \"%.100s\" is not `datasets`, `run` or a disk such as `disk-0`",
                         kind);
    if (text_same(kind, "datasets") && !is_read_only)
        return error_set(why, -EINVAL,
                         "the volume of the Datasets' names needs `readOnly: true`, which does not "
                         "keep a pod from writing to them");
    int err = check_attributes(attributes, why)
                  ?: read_names(text_at(attributes, "datasets"), names, why);

    pthread_mutex_lock(&agent.lock);
    err = err ?: await(check_configs, &volume, CONFIG_WAIT_MS, why);
    if (err == 0) {
        json_object_set(child(agent.volumes, space), target, names);
        err = save(why) ?: await(check_daemon, &volume, DAEMON_WAIT_MS, why);
    }
    pthread_mutex_unlock(&agent.lock);
    return err ?: make_link(source.text, target, why);
}

static int check_flush(const struct volume *volume, struct error_text *why)
{
    const json_t *end = json_object_get(
        at(json_object_get(agent.reports, volume->space), "flushes"), volume->ticket.text);
    if (!end)
        return error_set(why, -EAGAIN, "what the pod wrote is still being uploaded");
    return at(end, "error") ? error_set(why, -EIO, "%s", text_at(end, "error")) : 0;
}

/* A pod is not gone until this returns, so a drain waits for it. */
static int flush(struct volume *volume, struct error_text *why)
{
    snprintf(volume->ticket.text, sizeof volume->ticket.text, "%016" PRIx64, random_id());
    json_object_set(child(agent.flushes, volume->space), volume->ticket.text, volume->names);
    announce_change();
    int err = await(check_flush, volume, FLUSH_WAIT_MS, why);
    remove_entry(agent.flushes, volume->space, volume->ticket.text);
    return err;
}

static int unpublish(const char *target, struct error_text *why)
{
    struct volume volume = { .target = target };
    char *space = NULL;
    pthread_mutex_lock(&agent.lock);
    EACH_PAIR(agent.volumes, tenant, targets)
        if (!space && (volume.names = json_incref(json_object_get(targets, target))))
            volume.space = space = xstrdup(tenant);
    bool was_used = space && link_target(target).text[0] && json_object_get(agent.reports, space);
    int err = was_used ? flush(&volume, why) : 0;
    if (err == 0 && remove(target) < 0 && errno != ENOENT)
        err = error_set(why, -EIO, "cannot remove %s: %s", target, strerror(errno));
    if (err == 0 && space) {
        remove_entry(agent.volumes, space, target);
        err = save(why);
    }
    pthread_mutex_unlock(&agent.lock);
    json_decref(volume.names);
    free(space);
    return err;
}

const struct plugin_hooks volume_hooks = { publish, unpublish };
