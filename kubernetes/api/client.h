/* kubernetes/api/client.h: calls to the API server, as this pod's service account.
 * Threading: any thread; each keeps a connection of its own, and blocks.
 * Errors:    -ENOENT for 404, -EEXIST for 409, -EACCES for 401 and 403, and otherwise -EIO. */
#pragma once

#include "base/log.h"
#include "kubernetes/common/config.h"

#define CORE_API "/api/v1"
#define ACCEL_API "/apis/" GROUP "/v1alpha1"

enum api_verb {
    API_GET,
    API_CREATE,
    API_DELETE,
    API_APPLY, /* server-side: fields that the last apply had and this one lacks are removed */
    API_MERGE,
    API_JSON_PATCH,
};

struct api_call {
    enum api_verb verb;
    const char *path; /* with any query */
    const json_t *body;
    bool is_metadata_only;

    /* If set, the reply is a stream of objects, one a line, and has no `reply`. */
    void (*on_line)(void *context, json_t *object);
    void *context;

    json_t *reply; /* on success; the caller releases it */
    struct error_text why;
};

int api_call(struct api_call *call);
