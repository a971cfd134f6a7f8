/* daemon/metadata/links.h: reads the targets of symbolic links into the index. */
#pragma once

#include "daemon/metadata/state.h"

/* The index has this link, and lacks its target. Whoever reads one link of a directory tends to
 * read the others, so the next few in its listing are read too. */
void link_read(struct metadata *metadata, const char *key, struct waiter *waiter);
