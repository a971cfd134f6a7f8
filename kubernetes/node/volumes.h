/* kubernetes/node/volumes.h: publishes volumes. The kubelet's target path becomes a symbolic link
 * to one of the directories of the pod's namespace, which the container runtime then mounts. So
 * this takes no privilege, and a running pod needs nothing more of the plugin. */
#pragma once

#include "kubernetes/csi/plugin.h"
#include "kubernetes/node/state.h"

/* Reads `agent.volumes` as an earlier agent left it. */
void volumes_restore(void);

/* Forgets the volumes of pods that the kubelet has removed without a word. */
void volumes_prune(void);

extern const struct plugin_hooks volume_hooks; /* they take the lock themselves */
