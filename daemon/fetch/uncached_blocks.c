#include "daemon/fetch/uncached_blocks.h"

#include "base/clock.h"

enum {
    UNREAD_MS = 2000,
    AFTER_END_MS = 100, /* for another reader that is just behind */
    OVERHEAD = 1024,    /* so that tiny blocks are bounded too */
};

void uncached_add(struct load *load)
{
    load->expires_at = clock_ms() + UNREAD_MS;
    load->fetcher->heap_bytes += load->length + OVERHEAD;
    DL_APPEND(load->fetcher->on_heap, load);
}

void uncached_remove(struct load *load)
{
    load->fetcher->heap_bytes -= load->length + OVERHEAD;
    DL_DELETE(load->fetcher->on_heap, load);
}

void fetch_keep_on_heap(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t block)
{
    struct load *load = load_find(fetcher, key, version, block);
    if (load && load->state == LOAD_ON_HEAP && load->counts_as_unstored)
        load->expires_at = clock_ms() + UNREAD_MS;
}

void uncached_trim(struct fetcher *fetcher)
{
    struct load *load, *next;
    DL_FOREACH_SAFE(fetcher->on_heap, load, next) {
        if (fetcher->heap_bytes <= HEAP_BYTES_MAX)
            break;
        load_free(load);
    }
}

void uncached_tick(struct fetcher *fetcher)
{
    uint64_t now = metadata_is_closing(fetcher->metadata) ? UINT64_MAX : clock_ms();
    struct load *load, *next;
    DL_FOREACH_SAFE(fetcher->on_heap, load, next)
        if (load->expires_at <= now)
            load_free(load);
}

bool fetcher_has_unstored_blocks(const struct fetcher *fetcher)
{
    return fetcher->unstored_bytes > 0;
}

const void *fetch_bytes(struct fetcher *fetcher, const char *key, uint64_t version, uint64_t block,
                        uint64_t offset, uint64_t *length)
{
    struct load *load = load_find(fetcher, key, version, block);
    uint64_t start = offset - block_start(block);
    if (!load || load->state != LOAD_ON_HEAP || start >= load->length ||
        metadata_is_closed(fetcher->metadata, key))
        return NULL;
    *length = MIN(*length, load->length - start);
    DL_DELETE(fetcher->on_heap, load);
    if (start + *length == load->length) {
        load->expires_at = clock_ms() + AFTER_END_MS;
        load_count_as_unstored(load, false);
        DL_PREPEND(fetcher->on_heap, load);
    } else {
        load->expires_at = clock_ms() + UNREAD_MS;
        DL_APPEND(fetcher->on_heap, load);
    }
    return load->data + start;
}

void uncached_forget(struct fetcher *fetcher, volume_filter *chosen, void *context)
{
    struct load *load, *next;
    DL_FOREACH_SAFE(fetcher->on_heap, load, next)
        if (chosen(context, load->key))
            load_free(load);
}
