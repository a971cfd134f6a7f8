/* daemon/serve/counters.h: every counter of a mount, for status and for metrics. Those that clients
 * keep come first, in the order of `enum client_counter`. */
#pragma once

#include "daemon/serve/mount.h"

#define COUNTER_INFO(name, help) { #name, help },
static const struct {
    const char *name, *help;
} counter_info[] = { CLIENT_COUNTERS(COUNTER_INFO) UFS_COUNTERS(COUNTER_INFO) };

#define UFS_COUNTER_VALUE(name, help) origin->name,
static inline uint64_t counter_value(const struct mount *mount, size_t counter)
{
    const struct ufs_counters *origin = ufs_counters(mount->names.ufs);
    const uint64_t of_origin[] = { UFS_COUNTERS(UFS_COUNTER_VALUE) };
    return counter < N_CLIENT_COUNTERS ? mount->clients.counts[counter]
                                       : of_origin[counter - N_CLIENT_COUNTERS];
}
