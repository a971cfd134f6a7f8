#include "daemon/frontends/s3/markers.h"

#include <xxhash.h>

#include "base/alloc.h"
#include "base/containers.h"

enum { MARKERS_MAX = 65536 };

struct marker {
    XXH128_hash_t name;
    UT_hash_handle hh;
};

static struct marker *markers; /* the oldest first */

static struct marker *find(XXH128_hash_t name)
{
    struct marker *marker;
    HASH_FIND(hh, markers, &name, sizeof name, marker);
    return marker;
}

bool marker_exists(const struct mount *mount, const char *key, size_t length)
{
    return find(XXH3_128bits_withSeed(key, length, mount_id(mount)));
}

void marker_note(const struct mount *mount, const char *key, bool exists)
{
    XXH128_hash_t name = XXH3_128bits_withSeed(key, strlen(key), mount_id(mount));
    struct marker *marker = find(name);
    if (!marker && exists && HASH_COUNT(markers) == MARKERS_MAX)
        marker = markers;
    if (marker) {
        TABLE_REMOVE(markers, marker);
        free(marker);
    }
    if (exists) {
        marker = NEW(struct marker);
        marker->name = name;
        HASH_ADD(hh, markers, name, sizeof name, marker);
    }
}
