/* kubernetes/controller/compile.h: makes a Dataset into the `mounts`, `rules` and `files` of a
 * config, and checks them with the daemon's own parser. Every value of the Dataset and its Secrets
 * stays text. Errors: -EINVAL, or -EPERM for what is not allowed. No message holds a value of a
 * Secret. */
#pragma once

#include "base/log.h"
#include "kubernetes/common/json.h"

/* `secrets` has those that the Dataset names, by their names. */
int compile_dataset(const json_t *dataset, const json_t *secrets, json_t *config,
                    struct error_text *why);

/* The name of the Secret for one of its sources, or "". */
const char *secret_name_of(const json_t *dataset, const json_t *source);
