/* kubernetes/node/tenants.h: which tenants this node has, and what each is told.
 *
 * A tenant comes with its first pod, load or survey here. It goes, with its directories, once it
 * has none of those and caches nothing. Those that cache get equal shares of each tier. */
#pragma once

#include "kubernetes/node/state.h"

/* Starts those that an earlier agent left. Each goes on as it was last told. */
void tenants_adopt(void);

void tenants_reconcile(void);

/* Has each daemon upload what was written, and waits for that. The directories stay. The caller
 * does not hold the lock. */
void tenants_stop(void);
