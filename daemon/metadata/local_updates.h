/* daemon/metadata/local_updates.h: puts into the index what this node has itself done to the
 * source, without asking the source. Loop thread only. */
#pragma once

#include "daemon/metadata/metadata.h"

struct local_update {
    const char *key;
    struct ufs_attr attr;
    bool is_gone;
    uint32_t at;        /* wall time; whatever the index has learnt since then stands */
    const char *target; /* of a link, if the caller has it; else NULL */
};

/* When the oldest request for names that is still under way was sent, or UINT32_MAX. Its answer
 * could undo the record of any later change. */
uint32_t metadata_oldest_request(const struct metadata *metadata);

/* It takes many updates at once, since a listing is copied whenever it grows. */
int metadata_apply_local_updates(struct metadata *metadata, const struct local_update *changes,
                                 size_t count, struct error_text *why);
