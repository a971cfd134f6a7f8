#include "daemon/frontends/s3/etag.h"

#include <xxhash.h>

#include "base/alloc.h"
#include "base/containers.h"
#include "daemon/frontends/s3/documents.h"

enum { REMEMBERED_MAX = 65536, READER_PAUSE_MS = 60000 };

#define USUAL_PART (8 * MiB)

/* It stays the same when a file of this node is uploaded, and changes when it is written to. */
struct fingerprint {
    uint64_t identity, size;
    int64_t mtime_ns;
};

struct remembered {
    struct fingerprint file;
    uint64_t read_at; /* 0 if no reader has seen it */
    UT_hash_handle hh;
    char etag[];
};

static struct remembered *table; /* the oldest first */

static struct fingerprint fingerprint_of(const struct attr *attr)
{
    return attr->identity ? (struct fingerprint){ attr->identity, attr->size, attr->mtime_ns }
                          : (struct fingerprint){ attr->version, attr->size, 0 };
}

static struct remembered *find(const struct attr *attr)
{
    struct fingerprint file = fingerprint_of(attr);
    struct remembered *entry = NULL;
    if (attr->identity)
        HASH_FIND(hh, table, &file, sizeof file, entry);
    return entry;
}

static struct remembered *add(const struct attr *attr, const char *etag)
{
    struct remembered *old = find(attr) ?: HASH_COUNT(table) == REMEMBERED_MAX ? table : NULL;
    if (old) {
        TABLE_REMOVE(table, old);
        free(old);
    }
    size_t size = strlen(etag) + 1;
    struct remembered *entry = xzalloc(sizeof *entry + size);
    entry->file = fingerprint_of(attr);
    memcpy(entry->etag, etag, size);
    HASH_ADD(hh, table, file, sizeof entry->file, entry);
    return entry;
}

void etag_remember(const struct attr *attr, const char *etag)
{
    if (attr->identity && *etag)
        add(attr, etag);
}

/* It has the form of a multipart upload's, since clients check the bytes against any other. AWS's
 * own client sizes its requests by the number of parts. */
static void make_etag(const struct attr *attr, struct text *out)
{
    struct fingerprint file = fingerprint_of(attr);
    XXH128_hash_t hash = XXH3_128bits(&file, sizeof file);
    text_add_hex(out, hash.high64);
    text_add_hex(out, hash.low64);
    text_add(out, "-");
    text_add_number(out, (int64_t)MAX(MIN(DIV_UP(attr->size, USUAL_PART), PARTS_MAX), 1));
}

void etags_of(const struct mount *mount, const struct attr *attr, const char *tag,
              enum etag_use use, struct etags *out)
{
    const struct policy_mount *config = mount_config(mount);
    struct text shown = TEXT_ON(out->shown), own = TEXT_ON(out->own), source = TEXT_ON(out->source);
    struct remembered *entry = find(attr);
    if (tag && config && text_after(config->source, "s3://"))
        text_add(&source, tag);
    if (entry)
        text_add(&own, entry->etag);
    else if (attr->identity || source.length == 0)
        make_etag(attr, &own);

    uint64_t now = attr->identity ? clock_ms() : 0;
    bool is_being_read = entry && entry->read_at && now - entry->read_at < READER_PAUSE_MS;
    bool shows_own = source.length == 0 || is_being_read;
    text_add(&shown, shows_own ? out->own : out->source);
    if (attr->identity && (use == ETAG_READ ? shows_own : use == ETAG_SHOWN && source.length == 0))
        (entry ?: add(attr, out->own))->read_at = now;
}
