/* daemon/fetch/linger.c: blocks that stay on the heap until their readers have had them. */
#include "base/clock.h"
#include "daemon/fetch/parts.h"

enum {
    UNREAD_MS = 2000,
    AFTER_END_MS = 100, /* for another reader that is just behind */
    OVERHEAD = 1024,    /* so that tiny blocks are bounded too */
};

void linger_begin(struct load *load)
{
    load->expires_at = clock_ms() + UNREAD_MS;
    load->fetcher->lingering_bytes += load->length + OVERHEAD;
    DL_APPEND(load->fetcher->lingering, load);
}

void linger_end(struct load *load)
{
    load->fetcher->lingering_bytes -= load->length + OVERHEAD;
    DL_DELETE(load->fetcher->lingering, load);
}

void linger_prolong(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t block)
{
    struct load *load = load_find(fetcher, key, version, block);
    if (load && load->state == LOAD_LINGERING && load->counts_as_unstored)
        load->expires_at = clock_ms() + UNREAD_MS;
}

void linger_trim(struct fetcher *fetcher)
{
    struct load *load, *next;
    DL_FOREACH_SAFE(fetcher->lingering, load, next) {
        if (fetcher->lingering_bytes <= LINGERING_MAX)
            break;
        load_free(load);
    }
}

const void *fetch_bytes(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t offset,
                        uint64_t *length)
{
    struct load *load = load_find(fetcher, key, version, offset / BLOCK_SIZE);
    uint64_t start = offset % BLOCK_SIZE;
    if (!load || load->state != LOAD_LINGERING || start >= load->length)
        return NULL;
    *length = MIN(*length, load->length - start);
    DL_DELETE(fetcher->lingering, load);
    if (start + *length == load->length) {
        load->expires_at = clock_ms() + AFTER_END_MS;
        load_count_as_unstored(load, false);
        DL_PREPEND(fetcher->lingering, load);
    } else {
        load->expires_at = clock_ms() + UNREAD_MS;
        DL_APPEND(fetcher->lingering, load);
    }
    return load->data + start;
}

void fetch_forget(struct fetcher *fetcher, volume_filter *chosen, void *context)
{
    struct load *load, *next;
    DL_FOREACH_SAFE(fetcher->lingering, load, next)
        if (chosen(context, load->key))
            load_free(load);
}
