#include "daemon/frontends/s3/etag.h"

#include <xxhash.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/s3/documents.h"

enum { REMEMBERED_MAX = 65536, READER_PAUSE_MS = 60000 };

#define USUAL_PART (8 * MiB)

/* A file that this node wrote has one version while it is staged, and another afterwards. Its name,
 * its size and its time to the nanosecond stay. */
struct fingerprint {
    uint64_t name, size;
    int64_t mtime_ns;
};

struct remembered {
    struct fingerprint file;
    uint64_t staged_version, uploaded_version; /* the second is 0 until it has been seen */
    uint64_t read_at;                          /* 0 if no reader has seen it */
    UT_hash_handle hh;
    char etag[];
};

#define NO_VERSION UINT64_MAX

static struct remembered *table; /* the oldest first */

static struct fingerprint fingerprint_of(const struct mount *mount, const char *key,
                                         const struct attr *attr)
{
    return (struct fingerprint){ XXH3_64bits_withSeed(key, strlen(key), mount_id(mount)),
                                 attr->size, attr->mtime_ns };
}

static struct remembered *find(struct fingerprint file)
{
    struct remembered *entry;
    HASH_FIND(hh, table, &file, sizeof file, entry);
    return entry;
}

/* If two files have one fingerprint, or a time that was set by hand, either may be the object. */
static struct remembered *add(struct fingerprint file, uint64_t staged_version, const char *etag)
{
    struct remembered *same = find(file);
    struct remembered *old = same ?: HASH_COUNT(table) == REMEMBERED_MAX ? table : NULL;
    size_t size = strlen(etag) + 1;
    struct remembered *entry = xzalloc(sizeof *entry + size);
    entry->file = file;
    entry->staged_version = staged_version;
    if ((same && (same->staged_version != staged_version || same->uploaded_version)) ||
        file.mtime_ns % SECOND_NS == 0)
        entry->uploaded_version = NO_VERSION;
    memcpy(entry->etag, etag, size);
    if (old) {
        TABLE_REMOVE(table, old);
        free(old);
    }
    HASH_ADD(hh, table, file, sizeof file, entry);
    return entry;
}

void etag_remember(const struct mount *mount, const char *key, const struct attr *attr,
                   const char *etag, bool is_told)
{
    if (*etag)
        add(fingerprint_of(mount, key, attr), attr->version, etag)->read_at =
            is_told ? clock_ms() : 0;
}

static struct remembered *recall(struct fingerprint file, uint64_t version, bool is_staged)
{
    struct remembered *entry = find(file);
    if (entry && !is_staged && !entry->uploaded_version)
        entry->uploaded_version = version;
    return entry && version == (is_staged ? entry->staged_version : entry->uploaded_version) ? entry
                                                                                             : NULL;
}

/* It has the form of a multipart upload's, since clients check the bytes against any other. AWS's
 * own client sizes its requests by the number of parts. An object's is the same on every node. */
static void make_etag(const struct attr *attr, bool is_staged, struct text *out)
{
    const uint64_t parts[] = { attr->version, attr->size,
                               is_staged ? (uint64_t)attr->mtime_ns : 0 };
    XXH128_hash_t hash = XXH3_128bits(parts, sizeof parts);
    text_add_hex(out, hash.high64);
    text_add_hex(out, hash.low64);
    text_add(out, "-");
    text_add_number(out, (int64_t)MAX(MIN(DIV_UP(attr->size, USUAL_PART), PARTS_MAX), 1));
}

void etags_of(const struct mount *mount, const char *key, const struct attr *attr,
              const struct vfs_facts *facts, enum etag_use use, struct etags *out)
{
    const struct policy_mount *config = mount_config(mount);
    struct text shown = TEXT_ON(out->shown), own = TEXT_ON(out->own), source = TEXT_ON(out->source);
    struct fingerprint file = fingerprint_of(mount, key, attr);
    struct remembered *entry = recall(file, attr->version, facts->is_staged);
    bool has_source = facts->tag && config && text_after(config->source, "s3://");
    if (has_source)
        text_add(&source, facts->tag);
    if (entry)
        text_add(&own, entry->etag);
    else if (!has_source)
        make_etag(attr, facts->is_staged, &own);

    bool is_being_read = entry && entry->read_at && clock_ms() - entry->read_at < READER_PAUSE_MS;
    text_add(&shown, !has_source || is_being_read ? out->own : out->source);
    if (has_source ? !is_being_read || use != ETAG_READ : use == ETAG_COMPARED)
        return;
    if (!entry && facts->is_staged)
        entry = add(file, attr->version, out->own);
    if (entry)
        entry->read_at = clock_ms();
}
