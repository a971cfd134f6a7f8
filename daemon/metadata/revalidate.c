#include "daemon/metadata/revalidate.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/metadata/links.h"
#include "daemon/metadata/list_ahead.h"
#include "daemon/metadata/list_dir.h"
#include "daemon/metadata/list_flat.h"
#include "daemon/metadata/manifest.h"
#include "daemon/metadata/outage.h"
#include "ipc/overlay.h"

enum {
    STEPS_MAX = 8,
    RELIST_WAIT_MAX = 5000, /* names; an open does not wait for a larger directory to be listed */
};

/* Returns the listing that would renew the answer for a key, or NULL, and puts its directory in
 * `above`. A listing renews a thousand names with one request, but only those that are in it. */
static const struct listing *listing_for(const struct metadata *metadata, const char *key,
                                         struct text *above)
{
    const struct index *ix = &metadata->index.ix;
    struct answer answer = metadata_answer(metadata, key);
    bool by_listing =
        answer.record && answer.error == -ENOENT && answer.record->kind == ENTRY_DIRECTORY;
    const struct record *directory =
        by_listing || !answer.record ? answer.record : index_record(ix, answer.record->parent);
    const struct listing *listing = index_listing(ix, directory);
    bool renews =
        listing && (by_listing || index_writer_is_listed(&metadata->index, answer.record));
    return renews && index_key(ix, directory, above) ? listing : NULL;
}

void metadata_refresh(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    char above[PATH_MAX + 2];
    struct text text = TEXT_ON(above);
    const struct listing *listing = listing_for(metadata, key, &text);
    if (listing) {
        bool quick = listing->count <= RELIST_WAIT_MAX;
        metadata_list(metadata, above, quick ? waiter : NULL);
        if (quick || !waiter)
            return;
    }
    metadata_look_up(metadata, key, waiter);
}

/* For an answer that will soon expire again, so it lists no more than a page. */
static void refresh_briefly(struct metadata *metadata, const char *key, struct waiter *waiter)
{
    char above[PATH_MAX + 2];
    struct text text = TEXT_ON(above);
    const struct listing *listing = listing_for(metadata, key, &text);
    if (listing && listing->count < PAGE_NAMES)
        metadata_list(metadata, above, waiter);
    else
        metadata_look_up(metadata, key, waiter);
}

void metadata_renew(struct metadata *metadata, uint64_t token)
{
    const struct index *ix = &metadata->index.ix;
    char buffer[PATH_MAX + 2];
    struct text key = TEXT_ON(buffer);
    uint32_t now = clock_wall();
    if (metadata->manifest || (ufs_is_down(metadata->ufs) && !outage_wants_probe(metadata)))
        return;
    if ((token ^ 1) == index_hash("", 0) || index_find_key(ix, token ^ 1, &key)) {
        const struct listing *listing =
            index_listing(ix, index_writer_find(&metadata->index, buffer, key.length));
        if (listing && is_due(listing->checked, now, metadata->ttl))
            metadata_list(metadata, buffer, NULL);
    } else if (index_find_key(ix, token, &key) &&
               is_due(metadata_answer(metadata, buffer).checked, now, metadata->ttl)) {
        metadata_refresh(metadata, buffer, NULL);
    }
}

void revalidation_step(struct revalidation *revalidation)
{
    if (revalidation->steps++ == 0)
        revalidation->started = clock_wall();
}

static uint64_t subject_of(const char *key, bool is_listing)
{
    return index_hash(key, strlen(key)) ^ is_listing;
}

static uint32_t ttl_of(const struct revalidation *revalidation, const struct metadata *metadata,
                       bool is_there)
{
    uint32_t ttl =
        is_there || revalidation->freshness == FRESH_ENOUGH ? metadata->ttl : metadata->listing_ttl;
    return revalidation->freshness == FRESH_THIS_SECOND && !metadata->manifest ? MIN(ttl, 1) : ttl;
}

/* Whatever the source said after this revalidation began is accepted, however short the ttl is, and
 * even if another node has changed it again since. */
static bool is_acceptable(const struct revalidation *revalidation, uint64_t subject,
                          uint32_t checked, uint32_t ttl)
{
    return is_fresh(checked, clock_wall(), ttl) ||
           (checked == CHECKED_INVALID && revalidation->last_asked == subject) ||
           (revalidation->steps > 0 && checked >= revalidation->started) ||
           revalidation->steps >= STEPS_MAX;
}

/* What lies below a link or a closed directory is as fresh as that is. */
static bool is_positive(const struct answer *answer)
{
    return answer->error == 0 || answer->error == INDEX_CLOSED ||
           (answer->error == -ENOTDIR && answer->record->kind == ENTRY_LINK);
}

static bool has_acceptable_answer(const struct revalidation *revalidation,
                                  const struct metadata *metadata, const char *key,
                                  const struct answer *answer)
{
    return answer->error != -EAGAIN &&
           is_acceptable(revalidation, subject_of(key, false), answer->checked,
                         ttl_of(revalidation, metadata, is_positive(answer)));
}

int revalidate_entry(struct revalidation *revalidation, struct metadata *metadata, const char *key,
                     struct waiter *waiter, struct record **out)
{
    if (manifest_makes_wait(metadata, waiter))
        return -EINPROGRESS;
    struct answer answer = metadata_answer(metadata, key);
    if (!*key) /* the root is there even if the source has nothing */
        answer.record->checked = clock_wall();
    if (!*key || has_acceptable_answer(revalidation, metadata, key, &answer)) {
        *out = answer.record;
        return answer.error;
    }
    if (revalidation->steps >= STEPS_MAX)
        return -EIO;
    revalidation_step(revalidation);
    revalidation->last_asked = subject_of(key, false);
    uint32_t ttl = ttl_of(revalidation, metadata, is_positive(&answer));
    if (ttl == 0)
        metadata_look_up_anew(metadata, key, waiter);
    else if (ttl < metadata->ttl)
        refresh_briefly(metadata, key, waiter);
    else
        metadata_refresh(metadata, key, waiter);
    return -EINPROGRESS;
}

int revalidate_link(struct revalidation *revalidation, struct metadata *metadata, const char *key,
                    struct waiter *waiter, struct record **out)
{
    int err = revalidate_entry(revalidation, metadata, key, waiter, out);
    if (err < 0 || (*out)->kind != ENTRY_LINK || (*out)->link_length)
        return err < 0 || (*out)->kind == ENTRY_LINK ? err : -EINVAL;
    if (revalidation->steps >= STEPS_MAX)
        return -EIO;
    revalidation_step(revalidation);
    link_read(metadata, key, waiter);
    return -EINPROGRESS;
}

int revalidate_listing(struct revalidation *revalidation, struct metadata *metadata,
                       const char *key, struct waiter *waiter, struct listing **out)
{
    if (manifest_makes_wait(metadata, waiter))
        return -EINPROGRESS;
    struct answer answer = metadata_answer(metadata, key);
    bool is_directory = answer.error == 0 && record_is_listable(answer.record);
    *out = is_directory ? index_listing(&metadata->index.ix, answer.record) : NULL;
    uint32_t ttl = ttl_of(revalidation, metadata, false);
    if (*out && is_acceptable(revalidation, subject_of(key, true), (*out)->checked, ttl))
        return 0;
    bool may_be_directory = answer.error == 0 && answer.record->flags & RECORD_UNLISTED;
    if (!is_directory && !may_be_directory &&
        has_acceptable_answer(revalidation, metadata, key, &answer))
        return answer.error ?: answer.record->kind == ENTRY_DIRECTORY ? INDEX_CLOSED : -ENOTDIR;
    if (revalidation->steps >= STEPS_MAX)
        return -EIO;
    revalidation_step(revalidation);
    if (is_directory && revalidation->steps == 1 && list_ahead_note_miss(metadata, key, waiter))
        return -EINPROGRESS;
    /* A listing that finds nothing does not say whether the name is a file or is absent. */
    bool is_closed = answer.record && record_is_closed(answer.record) && !may_be_directory;
    bool lists = is_directory || (revalidation->steps == 1 && !is_closed);
    revalidation->last_asked = subject_of(key, lists);
    if (lists && ttl == 0)
        metadata_list_anew(metadata, key, waiter);
    else if (lists)
        metadata_list(metadata, key, waiter);
    else
        metadata_look_up(metadata, key, waiter);
    return -EINPROGRESS;
}

static const struct record *last_subdirectory(const struct index *ix,
                                              const struct record *directory)
{
    const struct listing *listing = index_listing(ix, directory);
    for (uint32_t i = listing ? listing->count : 0; i-- > 0;) {
        const struct record *child = listing_child(ix, listing, i);
        if (child && child->kind == ENTRY_DIRECTORY)
            return child;
    }
    return NULL;
}

/* One page of the listing gives the time, so that a stat costs the same in a directory of any size.
 * A directory that holds nothing but directories has the time of the last one. */
int revalidate_directory_time(struct revalidation *revalidation, struct metadata *metadata,
                              const char *key, struct waiter *waiter)
{
    struct record *directory = index_writer_find(&metadata->index, key, strlen(key));
    if (!directory || directory->kind != ENTRY_DIRECTORY)
        return 0;
    if (record_is_closed(directory)) { /* its marker's time is all that may be known of it */
        index_writer_note_time(directory, directory->modified ? 0 : DIRECTORY_TIME, clock_wall());
        return 0;
    }
    if (!is_acceptable(revalidation, subject_of(key, true), directory->dated, metadata->ttl) &&
        !metadata->manifest) {
        revalidation_step(revalidation);
        if (revalidation->steps > 1 || !list_ahead_note_miss(metadata, key, waiter))
            list_dir_page(metadata, key, waiter);
        return -EINPROGRESS;
    }
    const struct record *last =
        directory->modified ? NULL : last_subdirectory(&metadata->index.ix, directory);
    if (last) {
        char *below = xformat("%s/%.*s", key, last->name_length, last->text);
        int err = revalidate_directory_time(revalidation, metadata, below, waiter);
        free(below);
        if (err < 0)
            return err;
    }
    if (!directory->modified)
        directory->modified = last && last->modified ? last->modified : DIRECTORY_TIME;
    return 0;
}
