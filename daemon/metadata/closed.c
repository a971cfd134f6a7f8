#include "daemon/metadata/closed.h"

#include "base/keyset.h"
#include "base/path.h"
#include "daemon/metadata/attributes.h"
#include "daemon/metadata/learn.h"

void metadata_set_closed_rule(struct metadata *metadata, closed_rule *rule, void *context)
{
    metadata->index.rules.is_closed = rule;
    metadata->index.rules.closed_context = context;
}

void metadata_on_withdrawn(struct metadata *metadata, void (*withdrawn)(void *context))
{
    metadata->withdrawn = withdrawn;
}

void metadata_link_closed(struct metadata *metadata, struct metadata *closed)
{
    if (metadata->closed)
        metadata->closed->open = NULL;
    metadata->closed = closed;
    if (closed) {
        closed->open = metadata;
        metadata_on_change(closed, metadata->index.rules.changed,
                           metadata->index.rules.changed_context);
    }
    attributes_configure(metadata);
}

struct metadata *metadata_closed(const struct metadata *metadata)
{
    return metadata->closed;
}

/* The rule may close a name that has no record, such as one that is yet to be uploaded. */
bool metadata_is_closed(const struct metadata *metadata, const char *key)
{
    const struct index_rules *rules = &metadata->index.rules;
    if (!rules->is_closed || !metadata->index.ix.header)
        return false;
    size_t whole = strlen(key);
    for (size_t length = whole; length > 0; length = path_parent_length(key, length)) {
        const struct record *record = metadata_find(metadata, key, length);
        if (record && record->kind != ENTRY_ABSENT)
            return record_is_closed(record);
        struct attr unknown = { .kind = attr_kind(length < whole) };
        if (rules->is_closed(rules->closed_context, key, length, &unknown))
            return true;
    }
    return false;
}

bool metadata_may_prefetch(const struct metadata *metadata, const char *key,
                           const struct record *file)
{
    if (!record_is_cacheable(file) || !metadata->open)
        return record_is_cacheable(file);
    const struct index_rules *rules = &metadata->open->index.rules;
    struct attr attr = record_attr(file);
    return metadata_is_closed(metadata->open, key) ||
           (rules->is_closed && rules->is_closed(rules->closed_context, key, strlen(key), &attr));
}

void metadata_note_withdrawal(struct metadata *metadata)
{
    metadata->index.rules.has_withdrawn = true;
}

struct search {
    const struct index_writer *index;
    struct keyset misjudged;
};

static void check_record(void *context, struct record *record, const char *key)
{
    struct search *search = context;
    const struct index_rules *rules = &search->index->rules;
    struct attr attr = record_attr(record);
    if (attr.kind != ENTRY_FILE && attr.kind != ENTRY_DIRECTORY)
        return;
    bool is_closed =
        rules->is_closed && rules->is_closed(rules->closed_context, key, strlen(key), &attr);
    if (is_closed != record_is_closed(record))
        keyset_add(&search->misjudged, key);
}

int metadata_reconsider(struct metadata *metadata, const char *key, struct error_text *why)
{
    struct index_writer *index = &metadata->index;
    struct search search = { .index = index };
    struct record *top = *key ? metadata_find(metadata, key, strlen(key)) : NULL;
    if (top)
        check_record(&search, top, key);
    else if (!*key)
        index_writer_each(index, check_record, &search);

    int err = 0;
    KEYSET_EACH(&search.misjudged, member) {
        err = err ?: metadata_make_room(metadata, 1, RECORD_SIZE_MAX, why);
        struct record *record = metadata_find(metadata, member->key, strlen(member->key));
        if (err == 0 && record)
            index_writer_reconsider(index, record, member->key);
        else if (record)
            index_writer_remove(index, record);
        if (err == 0 && record)
            metadata_pass_on(metadata, member->key, strlen(member->key));
    }
    keyset_clear(&search.misjudged);
    return metadata_explain_room(metadata, metadata_finish_withdrawal(metadata), why) ?: err;
}
