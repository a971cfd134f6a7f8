/* kubernetes/node/directories.h: a tenant's directories on the node.
 *
 * The chart mounts a directory of the node at /accel/KIND for each kind: `datasets`, `run`, and
 * `disk-N` for each disk. In each, the tenant has a directory that only root and its own group may
 * enter. A pod's volume is a link to what lies below that, which any user may read.
 *
 *   datasets/NAMESPACE/volume/     root's, and read-only in pods: SUPPORT_NAME, and the names
 *                                  of kubernetes/node/links.h
 *   run/NAMESPACE/volume/          the daemon's run directory
 *   run/NAMESPACE/                 also has the files of kubernetes/tenant/tenant.h
 *   disk-N/NAMESPACE/volume/_tier  a disk tier
 *   disk-N/NAMESPACE/volume/NAMESPACE/volume
 *                                  a link to the volume's top, so that the daemon's path of the
 *                                  tier also holds in a pod that has the volume at /accel/disk-N
 *
 * A pod can change what is in the last two kinds of volume, so root follows no path in them once
 * they are made. Errors are negative errnos. */
#pragma once

#include "base/files.h"
#include "base/log.h"
#include "kubernetes/common/config.h"

#define TOP_DIR "/accel"
#define VOLUME_DIR "volume"
#define ROOT_ONLY_DIR "/root" /* hides the token and the cluster's secret from the tenants */

/* Fails if somebody other than root could have made or changed one of the node's directories. */
int directories_check(struct error_text *why);

/* A new object: the number of the user and the group of each tenant that has directories. */
json_t *directories_find(void);

/* Makes those that are missing, and brings the libraries up to date. */
int directories_make(const char *space, uid_t user, struct error_text *why);
void directories_remove(const char *space);

struct path_text directory_of(const char *kind, const char *space);
struct path_text tier_directory(size_t disk, const char *space);
struct path_text volume_on_node(const char *kind,
                                const char *space); /* empty for an unknown kind */
