/* kubernetes/controller/secrets.h: the Secrets that Datasets name. They are fetched by name and
 * again after a while, since a watch would take the right to list every Secret of the cluster. */
#pragma once

#include "kubernetes/common/json.h"

/* Call it before each pass. It forgets the Secrets that nobody has asked for lately. */
void secrets_begin_pass(void);

/* Borrowed until the next call. Returns -ENOENT, -EACCES, or -EIO if the API server fails and the
 * Secret was never seen. One that `is_urgent` is fetched again even if it is not old. */
int secrets_get(const char *space, const char *name, bool is_urgent, const json_t **secret);
