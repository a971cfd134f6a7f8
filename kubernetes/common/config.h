/* kubernetes/common/config.h: the chart's settings, and configs (kubernetes/common/names.h). */
#pragma once

#include "kubernetes/common/json.h"
#include "kubernetes/common/names.h"

/* The JSON in $ACCEL_SETTINGS, which the chart's `accel.settings` describes. It never changes. */
extern json_t *chart;

/* The value of a Secret's key, which the caller frees; or NULL. */
char *secret_value(const json_t *secret, const char *key);

/* These return new references. The first gives NULL for a Secret that has no config of this
 * version. */
json_t *config_in_secret(const json_t *secret);
json_t *config_as_secret_data(const json_t *config);

/* A policy with the mounts and rules of no config, and a function that adds those of one. */
json_t *empty_policy(void);
void add_to_policy(json_t *policy, const json_t *config);
