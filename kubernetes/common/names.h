/* kubernetes/common/names.h: the names that the chart, the controller and the nodes agree on, and
 * the objects through which the last two talk. They talk in no other way.
 *
 * A *tenant* is a namespace. On each node that it uses it has a daemon, a user and directories of
 * its own, and its pods are given those directories alone.
 *
 * A *config* is a Dataset and its Secrets as a piece of a policy. The controller keeps it in a
 * Secret of its own namespace, under CONFIG_KEY, and every node watches those.
 *
 *   CONFIG  version, namespace, name, revision (changes with the Dataset or a Secret), allowance (a
 *           hash of what the administrator allowed), port (of the tenant's cluster), deleting,
 *           mounts and rules (as in a policy), files: {NAME: text} (which the mounts name),
 *           takes (its part of each limit of a policy)
 *
 * A NodeCache has a node's name. The controller writes its spec, and the node its status.
 *
 *   spec    {tenants: {NAMESPACE: {survey: {NAME: true}, uncached: {NAME: true}, loads: {ID:
 * LOAD}}}} LOAD    dataset, paths, metadataOnly, members (warm the cluster, once it has so many
 * nodes), standby (only keep the daemon running, for another node's load) status  {tenants:
 * {NAMESPACE: REPORT}} REPORT  datasets: {NAME: {revision (the one that is served), error?, held?
 * (why a deleted one stays), probed, size?: {totalBytes, files}}} loads: {ID: {error?}}, of those
 * that have ended usage: {NAME: {cachedBytes, totalBytes, files, complete, hits, misses,
 * pendingChanges,
 *                          isLocal? (it has `write: local`)}} progress: {ID: {files, bytes,
 * doneFiles, doneBytes}}
 */
#pragma once

#define GROUP "data.accel"
#define DRIVER_NAME "csi.accel"
#define FINALIZER GROUP "/in-use"
#define CONFIG_LABEL GROUP "/config"
#define CONFIG_KEY "config"

enum { CONFIG_VERSION = 1 };

/* In a pod. Each Dataset is a name in DATASETS_ROOT. */
#define DATASETS_ROOT "/datasets"
#define SUPPORT_NAME ".accel"
#define POD_SUPPORT DATASETS_ROOT "/" SUPPORT_NAME /* has the libraries and the Python part */

/* The variable through which a policy names a directory that holds a config's files. */
#define FILES_VARIABLE "ACCEL_TENANT_FILES"
