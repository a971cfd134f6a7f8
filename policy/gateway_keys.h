/* policy/gateway_keys.h: the `gateway` section of the policy. */
#pragma once

#include "policy/document.h"
#include "policy/policy.h"

/* Leaves *out NULL if there is no section. Free *out even after a failure. */
bool read_gateway(struct document *doc, const struct field *section, struct policy_gateway **out);
void free_gateway(struct policy_gateway *gateway); /* may be NULL */
