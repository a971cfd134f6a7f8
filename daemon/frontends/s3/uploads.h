/* daemon/frontends/s3/uploads.h: the multipart uploads under way. Each part is a file with no name
 * on its mount, so it counts against the staging space, and goes with the daemon. Loop thread only.
 * An upload may be freed at any return to the loop, unless it is being completed. */
#pragma once

#include <uthash.h>

#include "daemon/frontends/gateway/request.h"
#include "daemon/frontends/s3/documents.h"

enum { UPLOADS_MAX = 10000, UPLOAD_IDLE_MS = 6 * 3600 * 1000 };

struct uploaded_part {
    struct listed_part;
    struct vfs_file *file; /* NULL once its completion has taken it */
    uint64_t size;
    time_t modified;
};

enum multipart_state {
    MULTIPART_OPEN,
    MULTIPART_COMPLETING,
    MULTIPART_COMPLETE, /* it is kept a while, for a client that missed the reply */
};

struct multipart {
    char id[33]; /* later ones sort higher */
    char *bucket, *key;
    struct mount *mount; /* held; NULL once it is complete */
    uid_t uid;
    enum multipart_state state;
    time_t started;
    uint64_t used_at;
    struct uploaded_part *parts; /* by number */
    size_t part_count;
    char *etag; /* once it is complete */
    UT_hash_handle hh;
};

/* NULL if there are too many. */
struct multipart *multiparts_add(struct mount *mount, const char *bucket, const char *key,
                                 uid_t uid);
struct multipart *multiparts_find(const char *id);
const struct multipart *multiparts_first(void); /* hh.next leads to the other unfinished ones */

/* Takes over the part's file, unless it returns false since all uploads have too many parts. */
bool multiparts_put_part(struct multipart *upload, const struct uploaded_part *part);
struct uploaded_part *multiparts_find_part(const struct multipart *upload, unsigned number);

void multiparts_complete(struct multipart *upload, const char *etag);
void multiparts_remove(struct multipart *upload);

/* Removes those that nobody has used for UPLOAD_IDLE_MS, and those whose mount has stopped. */
void multiparts_expire(uint64_t now);
