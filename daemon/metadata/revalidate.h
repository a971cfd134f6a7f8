/* daemon/metadata/revalidate.h: gets an answer that is fresh enough, one step at a time.
 *
 * Each call returns the answer, or -EINPROGRESS if `waiter` will be woken. The caller then makes
 * the same call again, unless it was woken with an error. -ENOENT, -ENOTDIR and INDEX_CLOSED
 * are answers, and -EIO means that the source keeps contradicting itself. Loop thread only. */
#pragma once

#include "daemon/metadata/metadata.h"

enum freshness {
    FRESH_AS_CONFIGURED,
    FRESH_ENOUGH,      /* metadata_ttl holds for listings and missing names too */
    FRESH_THIS_SECOND, /* whatever the ttls allow */
};

/* Starts as zeros. */
struct revalidation {
    enum freshness freshness; /* the caller may set it */
    uint32_t started;         /* wall time of its first step */
    unsigned steps;
    uint64_t last_asked; /* a hash of what its latest step was about */
};

#define SOURCE_INCONSISTENT "the source's answers contradict each other; check it, and try again"

/* Counts a step that the caller takes itself. */
void revalidation_step(struct revalidation *revalidation);

int revalidate_entry(struct revalidation *revalidation, struct metadata *metadata, const char *key,
                     struct waiter *waiter, struct record **out);
int revalidate_listing(struct revalidation *revalidation, struct metadata *metadata,
                       const char *key, struct waiter *waiter, struct listing **out);

/* Like revalidate_entry, but it also leaves a link's target in its record. -EINVAL for no link. */
int revalidate_link(struct revalidation *revalidation, struct metadata *metadata, const char *key,
                    struct waiter *waiter, struct record **out);

/* Leaves the directory's time in its record, if the index has that directory. */
int revalidate_directory_time(struct revalidation *revalidation, struct metadata *metadata,
                              const char *key, struct waiter *waiter);
