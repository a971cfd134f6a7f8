/* daemon/frontends/s3/etag.h: the ETags of files. Loop thread only.
 *
 * An object of an S3 source shows that source's ETag. A file that is not there yet, or is in
 * another kind of source, shows one of the gateway's own: what its PUT was told, or else one that
 * is made from its version and does not look like an MD5. So a file's ETag may change when it is
 * uploaded. Clients take that for a change of its bytes, so it waits until they have stopped
 * reading, and conditions accept both. */
#pragma once

#include "daemon/frontends/gateway/request.h"

/* None has quotes. `own` and `source` may be empty. */
struct etags {
    char shown[UFS_TAG_MAX + 1], own[UFS_TAG_MAX + 1], source[UFS_TAG_MAX + 1];
};

enum etag_use {
    ETAG_COMPARED, /* or given to the file's writer */
    ETAG_SHOWN,
    ETAG_READ, /* shown with bytes of the file */
};

/* `attr` and `facts` are what the VFS gave for that key. */
void etags_of(const struct mount *mount, const char *key, const struct attr *attr,
              const struct vfs_facts *facts, enum etag_use use, struct etags *out);

/* Gives a file that was just written its ETag. If its writer `is_told` that one, it is shown as if
 * the file had been read. The latest 65,536 are remembered. */
void etag_remember(const struct mount *mount, const char *key, const struct attr *attr,
                   const char *etag, bool is_told);
