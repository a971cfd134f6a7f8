#include "daemon/cluster/sharing/listing_cache.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/cluster/messages.h"

#define PAGE_BYTES_MAX (32 * MiB)

enum { PAGE_LIFE_MS = 60000 };

struct listing_cache {
    const struct freshness *freshness;
    struct ufs *ufs;
    struct page *pages; /* by name, oldest first */
    uint64_t bytes;
    struct page_reader *hits; /* readers of cached pages, who are hits when `timer` fires */
    uv_timer_t timer;
};

struct page {
    struct listing_cache *cache;
    struct ufs_op op;
    uint64_t asked_at;
    bool is_fetched, is_in_table;
    uint8_t attributes;
    struct page_reader *readers;
    unsigned references; /* one each for the op, the table and every reader */
    void *body;
    size_t body_size, name_size;
    UT_hash_handle hh;
    char name[]; /* a letter for the verb, the key, and the cursor if there is one */
};

struct page_reader {
    struct page *page;
    uint64_t asked_at;
    page_done *done;
    void *context;
    struct page_reader *prev, *next;
};

static uint64_t size_of(const struct page *page)
{
    return sizeof *page + page->name_size + page->body_size;
}

static void release(struct page *page)
{
    if (--page->references > 0)
        return;
    ufs_result_free(&page->op.result);
    free(page->body);
    free(page);
}

static void evict(struct listing_cache *cache, struct page *page)
{
    cache->bytes -= size_of(page);
    TABLE_REMOVE(cache->pages, page);
    page->is_in_table = false;
    release(page);
}

static void serve_reader(struct page_reader *reader)
{
    struct page *page = reader->page;
    const struct ufs_result *result = &page->op.result;
    _Alignas(uint64_t) char buffer[sizeof(struct page_head) + UFS_CURSOR_MAX + 1];
    struct page_head *head = (struct page_head *)buffer;
    struct rpc_message message = { 0 };
    if (!result->error) {
        *head = (struct page_head){
            (uint32_t)(reader->asked_at - MIN(reader->asked_at, page->asked_at)),
            result->attr.kind == ENTRY_DIRECTORY, .has_cursor = result->cursor != NULL,
            .attributes = page->attributes
        };
        char *end = stpcpy(head->cursor, result->cursor ? result->cursor : "") + 1;
        message = (struct rpc_message){ head, (size_t)(end - buffer), NULL, page->body_size };
        if (page->body)
            message.body = memcpy(xmalloc(page->body_size), page->body, page->body_size);
    }
    reader->done(reader->context, result->error ? result : NULL, message);
    release(page);
    free(reader);
}

static void serve_readers(struct page_reader **list)
{
    struct page_reader *reader, *next, *all = *list;
    *list = NULL;
    DL_FOREACH_SAFE(all, reader, next)
        serve_reader(reader);
}

static void on_timer(uv_timer_t *timer)
{
    serve_readers(&CONTAINER_OF(timer, struct listing_cache, timer)->hits);
}

static void on_listed(struct ufs_op *op)
{
    struct page *page = CONTAINER_OF(op, struct page, op);
    struct listing_cache *cache = page->cache;
    struct ufs_result *result = &op->result;
    size_t size = 0;
    if (!result->error && result->cursor && strlen(result->cursor) > UFS_CURSOR_MAX)
        result->error = -EMSGSIZE;
    if (!result->error && (result->error = page_pack(result, &page->body, &size)) == 0) {
        struct ufs_result rest = { .attr = result->attr, .cursor = result->cursor };
        result->cursor = NULL;
        ufs_result_free(result);
        *result = rest;
        page->body_size = size;
        cache->bytes += page->is_in_table ? size : 0;
    }
    page->is_fetched = true;
    if (result->error && page->is_in_table)
        evict(cache, page);
    serve_readers(&page->readers);
    release(page);
    while (cache->pages && cache->bytes > PAGE_BYTES_MAX)
        evict(cache, cache->pages);
}

static struct page *fetch(struct listing_cache *cache, const struct ufs_request *request,
                          const struct text *name)
{
    struct page *page = xzalloc(sizeof *page + name->length);
    *page = (struct page){
        cache,           .asked_at = clock_ms(),    .is_in_table = true,
        .references = 2, .name_size = name->length, .attributes = ufs_attributes_shown(cache->ufs)
    };
    const char *key = (char *)memcpy(page->name, name->data, name->length) + 1;
    page->op =
        (struct ufs_op){ .request = { request->verb, key,
                                      .cursor = request->cursor ? key + strlen(key) + 1 : NULL },
                         .background = true,
                         .done = on_listed };
    HASH_ADD_KEYPTR(hh, cache->pages, page->name, name->length, page);
    cache->bytes += size_of(page);
    ufs_submit(cache->ufs, &page->op);
    return page;
}

struct page_reader *listing_cache_get(struct listing_cache *cache,
                                      const struct ufs_request *request, uint32_t max_age_ms,
                                      bool is_background, page_done *done, void *context)
{
    char buffer[1 + PATH_MAX + 1 + UFS_CURSOR_MAX + 2];
    struct text name = TEXT_ON(buffer);
    text_add(&name, request->verb == UFS_LIST ? "l" : "f");
    text_add_bytes(&name, request->key, strlen(request->key) + 1);
    if (request->cursor)
        text_add_bytes(&name, request->cursor, strlen(request->cursor) + 1);

    uint64_t now = clock_ms();
    max_age_ms = MIN(max_age_ms, freshness_max_age_ms(cache->freshness, request));
    struct page *page;
    HASH_FIND(hh, cache->pages, name.data, name.length, page);
    bool is_fresh = page && now - page->asked_at < max_age_ms;
    if (page && !is_fresh)
        evict(cache, page);
    if (!is_fresh)
        page = fetch(cache, request, &name);

    struct page_reader *reader = NEW(struct page_reader);
    *reader = (struct page_reader){ page, now, done, .context = context };
    page->references++;
    if (page->is_fetched) {
        DL_APPEND(cache->hits, reader);
        uv_timer_start(&cache->timer, on_timer, 0, 0);
    } else {
        DL_APPEND(page->readers, reader);
    }
    if (!is_background)
        listing_cache_hurry(reader);
    return reader;
}

void listing_cache_hurry(struct page_reader *reader)
{
    if (!reader->page->is_fetched)
        ufs_hurry(&reader->page->op);
}

static void send_page(void *request, const struct ufs_result *failure, struct rpc_message page)
{
    rpc_reply(request, failure ? -EIO : 0, page);
}

static void on_hurried(void *reader)
{
    listing_cache_hurry(reader);
}

/* A flat listing's prefix is a directory and the start of a name, which may be empty or dots. */
static bool is_listable(const struct ufs_request *request)
{
    size_t length = strlen(request->key);
    if (request->verb == UFS_LIST_FLAT)
        length = path_parent_length(request->key, length);
    return request->key[0] != '/' && (length == 0 || path_is_key(request->key, length));
}

static bool parse_request(struct rpc_message message, struct ufs_request *request)
{
    const struct listing_request_head *head = message.head;
    if (message.head_size < sizeof *head)
        return false;
    const char *cursor = head->text, *end = (const char *)head + message.head_size;
    *request = (struct ufs_request){ head->is_flat ? UFS_LIST_FLAT : UFS_LIST,
                                     .key = take_text(&cursor, end, PATH_MAX) };
    const char *next = request->key ? take_text(&cursor, end, UFS_CURSOR_MAX + 1) : NULL;
    request->cursor = head->has_cursor ? next : NULL;
    return next && is_listable(request);
}

void listing_cache_serve(struct listing_cache *cache, struct rpc_request *request,
                         struct rpc_message message)
{
    const struct listing_request_head *head = message.head;
    struct ufs_request listing;
    if (!parse_request(message, &listing) || (head->is_flat && !ufs_lists_flat(cache->ufs))) {
        rpc_reply(request, -EINVAL, (struct rpc_message){ 0 });
        return;
    }
    struct page_reader *reader = listing_cache_get(cache, &listing, head->max_age_ms,
                                                   head->is_background, send_page, request);
    rpc_watch(request, (struct rpc_request_hooks){ .hurried = on_hurried, .context = reader });
}

struct listing_cache *listing_cache_open(const struct freshness *freshness)
{
    struct listing_cache *cache = NEW(struct listing_cache);
    *cache = (struct listing_cache){ freshness, .ufs = metadata_ufs(freshness->metadata) };
    uv_timer_init(metadata_loop(freshness->metadata), &cache->timer);
    return cache;
}

void listing_cache_tick(struct listing_cache *cache)
{
    while (cache->pages && cache->pages->asked_at + PAGE_LIFE_MS <= clock_ms())
        evict(cache, cache->pages);
}

/* Pages that are still being fetched end when the source is closed. */
void listing_cache_stop(struct listing_cache *cache)
{
    serve_readers(&cache->hits);
    while (cache->pages)
        evict(cache, cache->pages);
}

static void on_closed(uv_handle_t *timer)
{
    free(CONTAINER_OF(timer, struct listing_cache, timer));
}

void listing_cache_close(struct listing_cache *cache)
{
    uv_close((uv_handle_t *)&cache->timer, on_closed);
}
