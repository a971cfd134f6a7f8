/* daemon/metadata/invalidate.h: applies another node's report that the source has changed. The
 * index learns nothing from it. Whatever the change could affect expires, regardless of the ttl,
 * and its next user asks the source. So a report may come late, twice or out of order. Cached bytes
 * stay. Loop thread only. */
#pragma once

#include "base/keyset.h"
#include "daemon/metadata/metadata.h"

enum invalidation {
    INVALIDATE_STORED, /* a file or a directory was made or replaced */
    INVALIDATE_REMOVED,
    INVALIDATE_TREE, /* anything may have happened, at the key and below it */
    N_INVALIDATIONS,
};

void metadata_invalidate(struct metadata *metadata, const char *key,
                         enum invalidation invalidation);

/* Completes each INVALIDATE_TREE. It visits the whole index, so it takes many at once. */
void metadata_invalidate_below(struct metadata *metadata, const struct keyset *tops);

/* Whether the change may have closed something that the index shares: a file with cached bytes, or
 * a directory. Nobody may ever ask for that name again, so the caller should, after invalidating
 * it. Hits below a directory do not look at its record, so those must expire too. */
bool metadata_may_have_closed(const struct metadata *metadata, const char *key);

/* Expires the other names of the key's directory, whose listing has proved to lack attributes. */
void metadata_invalidate_siblings(struct metadata *metadata, const char *key);
