#include "daemon/metadata/links.h"

#include "base/alloc.h"
#include "base/containers.h"
#include "base/path.h"
#include "daemon/metadata/learn.h"

enum { READS_AHEAD = 16, NAMES_AHEAD = 256 };

struct link_read {
    struct metadata *metadata;
    struct ufs_op op;
    struct ufs_attr attr;
    struct waiter *waiters, lookup;
    UT_hash_handle hh;
    char key[];
};

static void finish(struct waiter *lookup, const struct outcome *outcome)
{
    struct link_read *read = CONTAINER_OF(lookup, struct link_read, lookup);
    TABLE_REMOVE(read->metadata->link_reads, read);
    waiters_wake(&read->waiters, outcome);
    ufs_result_free(&read->op.result);
    free(read);
}

static void on_read(struct ufs_op *op)
{
    struct link_read *read = CONTAINER_OF(op, struct link_read, op);
    const struct ufs_result *result = &op->result;
    struct outcome outcome = { result->error, result->why };
    struct error_text why;
    bool is_gone = result->error ? !result->why : result->size != read->attr.size;
    if (is_gone && !read->metadata->manifest) {
        metadata_look_up(read->metadata, read->key, &read->lookup);
        return;
    }
    if (is_gone) {
        outcome = (struct outcome){ -ESTALE, "the source no longer has the link that the mount's "
                                             "manifest names; write a new manifest" };
    } else if (!result->error && memchr(result->data, '\0', result->size)) {
        outcome = (struct outcome){ -EIO, "the link's target has a NUL byte; make the link anew" };
    } else if (!result->error) {
        char *target = xstrndup(result->data, result->size);
        if (metadata_learn_target(read->metadata, read->key, read->attr.version, target, &why) < 0)
            outcome = (struct outcome){ -EIO, why.text };
        free(target);
    }
    finish(&read->lookup, &outcome);
}

static void start(struct metadata *metadata, const char *key, const struct record *link,
                  struct waiter *waiter)
{
    size_t length = strlen(key);
    struct link_read *read;
    HASH_FIND(hh, metadata->link_reads, key, length, read);
    if (!read) {
        read = xzalloc(sizeof *read + length + 1);
        memcpy(read->key, key, length + 1);
        read->metadata = metadata;
        read->attr = record_ufs_attr(link);
        read->lookup.wake = finish;
        read->op = (struct ufs_op){
            .request = { UFS_READ, read->key, .length = link->size, .tag = read->attr.tag },
            .background = !waiter,
            .done = on_read,
        };
        HASH_ADD_KEYPTR(hh, metadata->link_reads, read->key, length, read);
        ufs_submit(metadata->ufs, &read->op);
    } else if (waiter) {
        ufs_hurry(&read->op);
    }
    waiters_add(&read->waiters, waiter);
}

void link_read(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    const struct index *ix = &metadata->index.ix;
    const struct record *link = metadata_find(metadata, key, strlen(key));
    start(metadata, key, link, waiter);

    const struct listing *listing = index_listing(ix, index_record(ix, link->parent));
    if (!listing || !metadata->lists_ahead)
        return;
    uint32_t at = listing_after(ix, listing, link->text, link->name_length);
    for (uint32_t end = MIN(at + NAMES_AHEAD, listing->count), links = 0;
         at < end && links < READS_AHEAD; at++) {
        const struct record *next = listing_child(ix, listing, at);
        char buffer[PATH_MAX + 2];
        struct text next_key = TEXT_ON(buffer);
        links += next && next->kind == ENTRY_LINK;
        if (next && next->kind == ENTRY_LINK && !next->link_length &&
            index_key(ix, next, &next_key))
            start(metadata, buffer, next, NULL);
    }
}
