#include "preload/read/links.h"

#include "base/path.h"
#include "preload/read/closed.h"
#include "preload/read/lookup.h"
#include "preload/read/upper.h"

/* Each returns false unless it has that version of the link. */

static bool read_from_index(const struct name *name, uint64_t version, char *target)
{
    int err;
    struct view *view = view_of(name->mount, &err);
    const struct record *record =
        view ? index_find(&view->ix, name->key, name->length, name->hash) : NULL;
    size_t length = record && record->version == version ? record->link_length : 0;
    const char *text = length && length < PATH_MAX ? record_link_target(&view->ix, record) : NULL;
    if (text)
        *(char *)mempcpy(target, text, length) = '\0';
    return text && index_is_live(&view->ix);
}

static bool read_from_stub(const struct name *name, const struct overlay_entry *entry, char *target)
{
    SCRATCH_OR_RETURN(buffer, false);
    const char *text = upper_stub_source(name, entry->attr.version, &buffer);
    if (!text || !*text)
        return false;
    struct name source = name_of(name->mount, text, strlen(text));
    if (entry->kind == OVERLAY_REDIRECT)
        return read_from_index(&source, entry->attr.version, target);
    memcpy(target, text, source.length + 1);
    return true;
}

long link_read(const struct name *name, const struct found *found, char *target)
{
    const struct overlay_entry *entry = &found->entry;
    if (overlay_needs_index(entry) ? read_from_index(name, entry->attr.version, target)
                                   : read_from_stub(name, entry, target))
        return (long)strlen(target);
    struct found latest;
    int err = closed_stat(name, 0, &latest, target);
    return err < 0                                ? err
           : latest.entry.attr.kind != ENTRY_LINK ? -EINVAL
           : *target                              ? (long)strlen(target)
                                                  : -ENOENT;
}

bool link_is_ruled_out(const struct name *name, long error)
{
    if ((error != -ENOENT && error != -ENOTDIR && error != -ELOOP) || !name->length ||
        name->mount == &ancestors || name->mount->is_passthrough)
        return true;
    if (error != -ENOENT)
        return false;
    struct name parent =
        name_of(name->mount, name->key, path_parent_length(name->key, name->length));
    return !parent.length || lookup_is_plain_directory(&parent);
}

/* It goes upwards, so the usual missing name costs one lookup: that of its directory. */
long link_find(const struct name *name, bool may_be_last, char *target)
{
    SCRATCH_OR_RETURN(key, -ENOMEM);
    text_add_bytes(&key, name->key,
                   may_be_last ? name->length : path_parent_length(name->key, name->length));
    for (int races = 0; key.length && races < VERSION_TRIES_MAX;) {
        struct name above = name_of(name->mount, key.data, key.length);
        struct found found;
        int err = lookup(&above, OP_LOOKUP, &found);
        if (err == -ENOENT || err == -ENOTDIR) {
            text_cut(&key, path_parent_length(key.data, key.length));
            continue;
        }
        if (err < 0 || found.entry.attr.kind != ENTRY_LINK)
            return 0;
        long length = link_read(&above, &found, target);
        if (length != -EINVAL && length != -ENOENT) /* or it has just been replaced */
            return length < 0 ? length : (long)key.length;
        races++;
    }
    return 0;
}
