/* kubernetes/api/watch.h: a copy of a collection of objects, which a thread keeps up to date.
 * Ownership: a watch lasts as long as the process. The objects in it must not be changed.
 * Threading: any thread. */
#pragma once

#include "kubernetes/api/client.h"

struct watch;

struct watch_config {
    const char *api, *plural;
    bool is_in_own_namespace, is_metadata_only;
    const char *selector; /* a part of a query; or NULL */
};

struct watch *watch_start(const struct watch_config *config);

/* A new object that has each object under "NAMESPACE/NAME", or under "NAME" if it has no namespace
 * or the watch has only one. It waits for the first listing. */
json_t *watch_objects(struct watch *watch);

/* Changes the object with that key, or its `subresource` such as "/status", and brings the copy up
 * to date. It consumes `body`, and logs a failure unless the object has gone or changed meanwhile.
 */
int watch_write(struct watch *watch, enum api_verb verb, const char *key, const char *subresource,
                json_t *body);

/* Sets the whole "spec" or "status" of such an object. It does not consume `value`. */
int watch_set(struct watch *watch, const char *key, const char *part, json_t *value);

/* Waits until any watch has changed, or somebody has announced a change, since the last call.
 * Returns false if the time passes first. One thread may call it. */
bool await_change(unsigned timeout_ms);
void announce_change(void);
