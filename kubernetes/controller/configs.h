/* kubernetes/controller/configs.h: keeps the config of each Dataset in its Secret. */
#pragma once

#include "kubernetes/controller/status.h"

/* Call it before the next function, in each pass. It removes the configs of Datasets that are gone.
 */
void configs_begin_pass(struct pass *pass);

/* Returns the revision that the nodes should serve. If that is empty, `outcome` says why. A Dataset
 * that turns bad keeps its last good config, unless the administrator allows less than at that
 * time. */
struct unit_text config_reconcile(struct pass *pass, const json_t *dataset,
                                  struct outcome *outcome);
