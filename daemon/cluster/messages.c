#include "daemon/cluster/messages.h"

#include "base/alloc.h"

enum { PAGE_ENTRIES_MAX = 20000 };

static bool is_address_or_empty(const char text[ADDRESS_MAX + 1])
{
    struct address address;
    return !text[ADDRESS_MAX] &&
           (!*text || (address_parse(text, 0, &address) && !address_is_wildcard(&address)));
}

const struct heartbeat *heartbeat_in(struct rpc_message message)
{
    const struct heartbeat *head = message.head;
    bool is_valid = message.head_size == sizeof *head && head->incarnation &&
                    head->capacity <= INT64_MAX && !head->name[POLICY_NAME_MAX] &&
                    is_address_or_empty(head->address) && is_address_or_empty(head->target);
    return is_valid ? head : NULL;
}

const char *take_text(const char **cursor, const char *end, size_t size_max)
{
    const char *text = *cursor;
    const char *nul = text < end ? memchr(text, '\0', MIN((size_t)(end - text), size_max)) : NULL;
    if (nul)
        *cursor = nul + 1;
    return nul ? text : NULL;
}

int page_pack(const struct ufs_result *page, void **body, size_t *size)
{
    const struct ufs_entry *entry, *end = page->entries + page->entry_count;
    *size = 0;
    for (entry = page->entries; entry < end; entry++)
        *size += sizeof(struct page_entry) + strlen(entry->name) + strlen(entry->attr.tag) + 2 +
                 (entry->attr.mode & ATTR_HAS_ANY ? sizeof(struct page_attributes) : 0);
    if (*size > RPC_BODY_MAX || page->entry_count > PAGE_ENTRIES_MAX)
        return -EMSGSIZE;
    char *out = *body = *size ? xmalloc(*size) : NULL;
    for (entry = page->entries; out && entry < end; entry++) {
        const struct ufs_attr *attr = &entry->attr;
        int64_t mtime_ns = attr->mode & ATTR_HAS_TIMES ? attr->uploaded_ns : attr->mtime_ns;
        struct page_entry fixed = { attr->size, attr_seconds(mtime_ns),
                                    (uint8_t)(attr->kind ?: ENTRY_FILE),
                                    (attr->mode & ATTR_HAS_ANY) != 0 };
        struct page_attributes stored = { attr->mtime_ns, attr->atime_ns, attr->mode, attr->uid,
                                          attr->gid };
        out = mempcpy(out, &fixed, sizeof fixed);
        out = mempcpy(out, &stored, fixed.has_attributes ? sizeof stored : 0);
        out = stpcpy(out, entry->name) + 1;
        out = stpcpy(out, entry->attr.tag) + 1;
    }
    return 0;
}

static bool take_entry(const char **cursor, const char *end, struct ufs_result *page)
{
    struct page_entry fixed;
    if ((size_t)(end - *cursor) < sizeof fixed || page->entry_count == PAGE_ENTRIES_MAX)
        return false;
    memcpy(&fixed, *cursor, sizeof fixed);
    *cursor += sizeof fixed;
    struct page_attributes stored = { .mtime_ns = attr_time(fixed.mtime) };
    size_t stored_size = fixed.has_attributes ? sizeof stored : 0;
    bool is_link = fixed.kind == ENTRY_LINK && fixed.size > 0 && fixed.size <= LINK_TARGET_MAX;
    if ((size_t)(end - *cursor) < stored_size ||
        (fixed.kind != ENTRY_FILE && fixed.kind != ENTRY_DIRECTORY && !is_link))
        return false;
    memcpy(&stored, *cursor, stored_size);
    *cursor += stored_size;
    const char *name = take_text(cursor, end, PATH_MAX);
    const char *tag = name ? take_text(cursor, end, UFS_TAG_MAX + 1) : NULL;
    if (!tag)
        return false;
    struct ufs_entry entry = { xstrdup(name),
                               { .size = fixed.size,
                                 .mtime_ns = stored.mtime_ns,
                                 .kind = fixed.kind,
                                 .mode = stored.mode & (ATTR_PERMISSIONS | ATTR_HAS_ANY),
                                 .uid = stored.uid,
                                 .gid = stored.gid,
                                 .atime_ns = stored.atime_ns,
                                 .uploaded_ns = attr_time(fixed.mtime),
                                 .is_described = true } };
    memcpy(entry.attr.tag, tag, strlen(tag));
    APPEND(page->entries, page->entry_count) = entry;
    return true;
}

bool page_unpack(struct rpc_message reply, struct ufs_result *page, uint32_t *age_ms)
{
    const struct page_head *head = reply.head;
    *page = (struct ufs_result){ 0 };
    if (reply.head_size < sizeof *head)
        return false;
    const char *cursor = head->cursor, *end = (const char *)head + reply.head_size;
    const char *next = take_text(&cursor, end, UFS_CURSOR_MAX + 1);
    if (!next)
        return false;
    *age_ms = head->age_ms;
    page->attr.kind = attr_kind(head->exists);
    page->cursor = head->has_cursor ? xstrdup(next) : NULL;
    if (reply.body_size == 0)
        return true;
    for (cursor = reply.body, end = cursor + reply.body_size; cursor < end;)
        if (!take_entry(&cursor, end, page))
            return false;
    return true;
}
