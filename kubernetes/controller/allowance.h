/* kubernetes/controller/allowance.h: what the administrator lets a namespace's Datasets use, in the
 * chart's `datasets.allow`. Errors: -EPERM, with the value that would allow it. */
#pragma once

#include "base/log.h"
#include "kubernetes/common/json.h"
#include "policy/policy.h"

/* It changes whenever what the namespace may use does. */
struct unit_text allowance_hash(const char *space);

/* Whether it may use the identity of the node's pod, and credential files that lead elsewhere. */
bool allowance_has_identity(const char *space);

/* These take what the policy's parser has made, so that they see what the daemon will. */
int allowance_check_mount(const char *space, const struct policy_mount *mount,
                          struct error_text *why);
int allowance_check_google_key(const char *space, const char *text, struct error_text *why);
