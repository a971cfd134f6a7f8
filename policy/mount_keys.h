/* policy/mount_keys.h: a mount and its keys, from the policy file or from the --mount flag.
 * Each function adds a mount to the policy, which owns it even after a failure. It returns false
 * once it has put an error in `why`. */
#pragma once

#include "policy/document.h"
#include "policy/policy.h"

document_visitor read_mount; /* of a pair under `mounts`; the context is the policy */

/* The flag is PATH=URL[,KEY=VALUE]... */
bool read_flag_mount(struct error_text *why, const char *flag, struct policy *policy);
