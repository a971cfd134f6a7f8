/* daemon/store/posix_mount.h: a mount's policy, in the terms of the formats in ipc/. */
#pragma once

#include "ipc/posix.h"
#include "policy/policy.h"

/* A mount over its own source leaves permissions to the kernel. */
static inline struct posix_mount posix_mount_of(const struct policy_mount *policy, uint64_t id)
{
    const struct access_scope *access = &policy->access;
    bool is_writable = policy->write != WRITE_OFF;
    return (struct posix_mount){ id,
                                 access->owner,
                                 access->group,
                                 posix_default_mode(policy->file_mode, access->mode, is_writable),
                                 is_writable,
                                 policy_is_shared(policy) && !policy_is_in_place(policy),
                                 access->mode };
}

/* A mount with a manifest never asks its source, so its names do not expire. */
static inline uint32_t ttl_in_seconds(const struct policy_mount *config, uint64_t ms)
{
    return config->manifest || ms / 1000 >= INT32_MAX ? TTL_NEVER : (uint32_t)DIV_UP(ms, 1000);
}
