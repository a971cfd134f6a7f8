#include "daemon/vfs/pending.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))

WEAK bool writer_closes(const struct writer *writer, const char *key, size_t length)
{
    return false;
}
WEAK const char *writer_shown_key(const struct writer *writer, const char *key)
{
    return key;
}
WEAK bool writer_file_is_open(const struct writer *writer, uint64_t file)
{
    return true;
}
WEAK void writer_observe(struct writer *writer, void (*observe)(void *, const struct write_event *),
                         void *context)
{
}
WEAK bool metadata_is_closed(const struct metadata *metadata, const char *key)
{
    return false;
}
WEAK void metadata_on_withdrawn(struct metadata *metadata, void (*withdrawn)(void *context))
{
}
WEAK void metadata_on_change(struct metadata *metadata, void (*changed)(void *, const char *),
                             void *context)
{
}
WEAK void fetcher_link_closed(struct fetcher *fetcher, struct fetcher *closed)
{
}
WEAK void metadata_set_closed_rule(struct metadata *metadata, closed_rule *rule, void *context)
{
}
WEAK int metadata_reconsider(struct metadata *metadata, const char *key, struct error_text *why)
{
    return 0;
}
WEAK int revalidate_link(struct revalidation *revalidation, struct metadata *metadata,
                         const char *key, struct waiter *waiter, struct record **out)
{
    return -EINVAL;
}
WEAK bool writer_exempts(const struct writer *writer, const struct caller *caller)
{
    return false;
}
