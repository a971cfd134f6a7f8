#include "ufs/backends/cloud/entries.h"

#include <string.h>

#include "ufs/core/stored.h"

const char *cloud_name_entry(struct ufs_entry *entry, const char *prefix)
{
    const char *name = text_after(entry->name, prefix);
    if (!name)
        return "it has a key outside the prefix that was asked for";
    size_t length = strlen(name);
    bool has_slash = length > 0 && name[length - 1] == '/';
    if (has_slash || entry->attr.kind == ENTRY_DIRECTORY) {
        stored_filter(&entry->attr, UFS_ATTRIBUTES_OFF); /* they come from a request of their own */
        entry->attr =
            (struct ufs_attr){ .kind = ENTRY_DIRECTORY, .mtime_ns = entry->attr.mtime_ns };
    }
    memmove(entry->name, name, length - has_slash);
    entry->name[length - has_slash] = '\0';
    return NULL;
}

const char *cloud_add_entry(struct ufs_result *page, const char *prefix, const char *key,
                            const struct ufs_attr *attr)
{
    if (page->entry_count == CLOUD_PAGE_ENTRIES_MAX)
        return "it has too many names for one page";
    ufs_result_add_entry(page, key, strlen(key), attr);
    return cloud_name_entry(&page->entries[page->entry_count - 1], prefix);
}
