/* daemon/node/report/status.h: the daemon's figures, as the JSON of ipc/control.h. `job` is the one
 * job to give, or 0 for all. The caller frees each result. */
#pragma once

#include "daemon/node/node.h"
#include "daemon/node/report/json.h"

json_t *status_of_node(struct node *node, uint64_t job); /* it collects the counters first */
json_t *status_of_mount(struct mount *mount, uint64_t job);

/* The bodies of the replies to OP_STATUS and to MUTATION_FLUSH. */
char *status_for_user(struct mount *mount, uint64_t job, const struct caller *user);
char *status_of_flush(const struct mount *mount, const struct mutation_request *flush,
                      uint64_t last_change);
