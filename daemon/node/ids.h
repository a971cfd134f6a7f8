/* daemon/node/ids.h: the ids that name sources, mounts and datasets, on disk and between nodes.
 * They depend on the policy alone, so that the next daemon finds the same cache. */
#pragma once

#include "daemon/node/context.h"

/* A hash of all that decides which bytes a key has, so that no cache is taken for another's. */
uint64_t source_id_of(const struct policy_mount *config);

/* The same with the mount's path. A dataset has the id of the mount for which it was made. */
uint64_t mount_id_of(const struct policy_mount *config);

uint64_t closed_id_of(uint64_t dataset_id); /* of its closed half */

size_t id_position(uint64_t id, const uint64_t ids[],
                   size_t count); /* `count` if it is not there */

/* The directory of a mount or a dataset in the run directory. */
struct path_text directory_in_run_dir(const struct node_context *node, uint64_t id);

/* The one on the policy's first disk. With no such disk it is the former, which a reboot ends. */
struct path_text lasting_directory(const struct node_context *node, uint64_t id);
