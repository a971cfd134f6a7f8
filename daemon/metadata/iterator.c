#include "daemon/metadata/iterator.h"

#include "base/path.h"

struct iterator_step metadata_next(const struct metadata *metadata, size_t top_length,
                                   struct text *key)
{
    const struct index *ix = metadata_index(metadata);
    for (size_t length = key->length;; length = path_parent_length(key->data, length)) {
        const struct record *directory = metadata_find(metadata, key->data, length);
        const struct listing *listing = index_listing(ix, directory);
        if (record_is_listable(directory) && !listing)
            return (struct iterator_step){ .is_blocked = true, .unlisted = length };
        const char *name = key->data + length + (key->data[length] == '/');
        for (uint32_t i = listing ? listing_after(ix, listing, name, strcspn(name, "/")) : 0;
             listing && i < listing->count; i++) {
            struct record *child = index_record(ix, listing->children[i]);
            if (record_is_dead(child) || length + child->name_length + 2 > key->capacity)
                continue;
            text_cut(key, length);
            key_add_name(key, child);
            return (struct iterator_step){ .record = child };
        }
        if (length <= top_length)
            return (struct iterator_step){ 0 };
    }
}
