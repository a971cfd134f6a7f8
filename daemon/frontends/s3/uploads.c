#include "daemon/frontends/s3/uploads.h"

#include <sys/resource.h>

#include "base/alloc.h"
#include "base/containers.h"

enum { COMPLETE_KEPT = 1024, ALL_PARTS_MAX = 100000, DESCRIPTORS_PER_PART = 4 };

static struct multipart *unfinished, *complete; /* the oldest first */
static size_t all_parts;

struct multipart *multiparts_add(struct mount *mount, const char *bucket, const char *key,
                                 uid_t uid)
{
    if (HASH_COUNT(unfinished) >= UPLOADS_MAX)
        return NULL;
    struct multipart *upload = NEW(struct multipart);
    struct text id = TEXT_ON(upload->id);
    text_add_hex(&id, (uint64_t)clock_wall_ns());
    text_add_hex(&id, random_id());
    upload->bucket = xstrdup(bucket);
    upload->key = xstrdup(key);
    mount_hold(upload->mount = mount);
    upload->uid = uid;
    upload->started = time(NULL);
    upload->used_at = clock_ms();
    HASH_ADD_STR(unfinished, id, upload);
    return upload;
}

struct multipart *multiparts_find(const char *id)
{
    struct multipart *upload;
    HASH_FIND_STR(unfinished, id, upload);
    if (!upload)
        HASH_FIND_STR(complete, id, upload);
    return upload;
}

const struct multipart *multiparts_first(void)
{
    return unfinished;
}

static int compare_number(const void *number, const void *part)
{
    return (int)*(const unsigned *)number - (int)((const struct uploaded_part *)part)->number;
}

struct uploaded_part *multiparts_find_part(const struct multipart *upload, unsigned number)
{
    return upload->parts ? bsearch(&number, upload->parts, upload->part_count,
                                   sizeof *upload->parts, compare_number)
                         : NULL;
}

/* A part is an open file, and the parts may have a quarter of the daemon's descriptors. */
static bool has_room_for_part(void)
{
    struct rlimit files = { RLIM_INFINITY, RLIM_INFINITY };
    getrlimit(RLIMIT_NOFILE, &files);
    return all_parts < MIN(files.rlim_cur / DESCRIPTORS_PER_PART, ALL_PARTS_MAX);
}

bool multiparts_put_part(struct multipart *upload, const struct uploaded_part *part)
{
    struct uploaded_part *place = multiparts_find_part(upload, part->number);
    if (place) {
        gateway_drop_file(place->file);
    } else if (has_room_for_part()) {
        all_parts++;
        place = &APPEND(upload->parts, upload->part_count);
        for (; place > upload->parts && place[-1].number > part->number; place--)
            place[0] = place[-1];
    } else {
        return false;
    }
    *place = *part;
    return true;
}

static void end(struct multipart *upload)
{
    TABLE_REMOVE(unfinished, upload);
    for (size_t i = 0; i < upload->part_count; i++)
        gateway_drop_file(upload->parts[i].file);
    all_parts -= upload->part_count;
    free(upload->parts);
    mount_release(upload->mount);
    upload->parts = NULL;
    upload->part_count = 0;
    upload->mount = NULL;
}

void multiparts_remove(struct multipart *upload)
{
    if (upload->state == MULTIPART_COMPLETE)
        TABLE_REMOVE(complete, upload);
    else
        end(upload);
    free(upload->bucket);
    free(upload->key);
    free(upload->etag);
    free(upload);
}

void multiparts_complete(struct multipart *upload, const char *etag)
{
    end(upload);
    upload->state = MULTIPART_COMPLETE;
    upload->etag = xstrdup(etag);
    if (HASH_COUNT(complete) == COMPLETE_KEPT)
        multiparts_remove(complete);
    HASH_ADD_STR(complete, id, upload);
}

void multiparts_expire(uint64_t now)
{
    struct multipart *upload, *next;
    HASH_ITER(hh, unfinished, upload, next) {
        bool is_abandoned = now - upload->used_at >= UPLOAD_IDLE_MS;
        if (upload->state != MULTIPART_OPEN ||
            (!is_abandoned && mount_state(upload->mount) == MOUNT_SERVING))
            continue;
        log_warning("gateway: the unfinished upload of s3://%s/%s was dropped, since %s",
                    upload->bucket, upload->key,
                    is_abandoned ? "nothing came for 6 hours" : "its mount has stopped");
        multiparts_remove(upload);
    }
}
