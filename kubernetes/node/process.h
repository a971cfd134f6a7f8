/* kubernetes/node/process.h: starts a tenant's process (kubernetes/tenant/tenant.h). */
#pragma once

#include "kubernetes/node/state.h"

/* Returns its id, or a negative errno. Its reports go to `agent.reports`. Only a tenant that may
 * use the pod's identity gets the pod's variables and groups. */
pid_t process_start(const char *space, uid_t user);
