/* preload/runtime/credentials.h: who this thread is. The kernel is asked each time, since a process
 * may change its ids at any moment. */
#pragma once

#include "ipc/posix.h"
#include "preload/runtime/process.h"

/* `is_real` picks the real ids, as access() does. End with credentials_end, whatever the result. */
int credentials_take(struct caller *caller, bool is_real);
void credentials_end(const struct caller *caller);

/* It differs whenever the effective ids or the groups do. */
uint64_t credentials_hash(void);

/* Whether this process is in a user namespace that gives ids other numbers than the machine does.
 */
bool credentials_are_mapped(void);
