/* daemon/frontends/s3/get.c: GetObject, HeadObject and GetObjectTagging. */
#include <inttypes.h>
#include <unistd.h>

#include "base/alloc.h"
#include "daemon/frontends/s3/conditions.h"
#include "daemon/frontends/s3/operations.h"
#include "ufs/http/mime.h"

enum { TRIES_MAX = 3 };

struct get {
    char *resolved; /* the key that links lead to; NULL until one is met */
    bool has_range, looks_up;
    struct byte_range range;
    uint64_t offset; /* at which the reply is expected to start */
    unsigned tries;
    struct vfs_file *file; /* the request has taken it over */
    gateway_step *with_entry;
};

static struct get *get_of(const struct gateway_request *request)
{
    return s3_of(request)->operation;
}

static void clear_get(void *operation)
{
    free(((struct get *)operation)->resolved);
}

static const char *key_of(const struct gateway_request *request)
{
    return get_of(request)->resolved ?: s3_of(request)->object.key;
}

static gateway_step after_lookup, after_open, after_resolve;

static void start(struct gateway_request *request)
{
    struct vfs *vfs = s3_of(request)->vfs;
    if (get_of(request)->looks_up)
        vfs_access_object(vfs, GATEWAY_CALL(request, after_lookup), key_of(request), R_OK);
    else
        vfs_open(vfs, GATEWAY_CALL(request, after_open), key_of(request), O_RDONLY);
}

/* Links are looked for only once one may be in the way, so that other keys pay nothing. */
static void recover(struct gateway_request *request, const struct vfs_result *result)
{
    struct get *get = get_of(request);
    if ((result->error == -ELOOP || result->error == -ENOTDIR) && !get->resolved)
        vfs_resolve(s3_of(request)->vfs, GATEWAY_CALL(request, after_resolve), key_of(request),
                    true);
    else if (result->error == -ESTALE && ++get->tries < TRIES_MAX)
        start(request);
    else
        s3_fail_read(request, result);
}

static void after_resolve(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0) {
        s3_fail_read(request, result);
        return;
    }
    get_of(request)->resolved = xstrdup(result->key);
    start(request);
}

/* Returns false once it has dealt with a result that does not show the object. */
static bool shows_object(struct gateway_request *request, const struct vfs_result *result)
{
    bool wants_directory = s3_of(request)->object.is_directory;
    int err = result->error;
    if (err == 0 && S_ISLNK(result->st.st_mode))
        err = -ELOOP;
    else if (err == 0 && S_ISDIR(result->st.st_mode) != wants_directory)
        err = wants_directory ? -ENOENT : -EISDIR;
    if (err < 0)
        recover(request, &(struct vfs_result){ err, .why = result->why });
    return err == 0;
}

/* The caller may be told the ETag that it knows, of the two that a file has had. */
static void add_validators(struct gateway_request *request, const struct etags *etags,
                           time_t modified)
{
    const char *list =
        gateway_header(request, "If-Match") ?: gateway_header(request, "If-None-Match");
    gateway_add_header(request, "ETag", "\"%s\"", etag_matches(list ?: "", etags) ?: etags->shown);
    s3_add_last_modified(request, modified);
}

/* Returns false once it has replied. Otherwise *range is what to send, with that *status. */
static bool choose_range(struct gateway_request *request, const struct vfs_result *file,
                         const struct etags *etags, struct byte_range *range, unsigned *status)
{
    const struct get *get = get_of(request);
    const char *if_range = gateway_header(request, "If-Range");
    uint64_t size = (uint64_t)file->st.st_size;
    enum verdict verdict = conditions_judge(request, "", etags, file->st.st_mtime);
    bool is_partial = get->has_range && (!if_range || etag_matches(if_range, etags));
    *range = is_partial ? get->range : (struct byte_range){ .length = size };
    *status = is_partial ? 206 : 200;
    if (verdict == CONDITIONS_FAIL) {
        s3_fail(request, S3_PreconditionFailed, "the object does not meet the request's condition");
    } else if (verdict == CONDITIONS_NOT_MODIFIED) {
        add_validators(request, etags, file->st.st_mtime);
        gateway_reply_length(request, 304, size);
    } else if (range_fit(range, size) || !is_partial) {
        return true;
    } else if (!gateway_header(request, "Range")) {
        *status = 200; /* the one part of an empty object */
        return true;
    } else {
        gateway_add_header(request, "Content-Range", "bytes */%" PRIu64, size);
        s3_fail(request, S3_InvalidRange, "the object has %" PRIu64 " bytes", size);
    }
    return false;
}

static void add_headers(struct gateway_request *request, const struct vfs_result *file,
                        const struct etags *etags, struct byte_range range, unsigned status)
{
    static const struct gateway_field overrides[] = {
        { "response-cache-control", "Cache-Control" },
        { "response-content-disposition", "Content-Disposition" },
        { "response-content-encoding", "Content-Encoding" },
        { "response-content-language", "Content-Language" },
        { "response-expires", "Expires" },
    };
    add_validators(request, etags, file->st.st_mtime);
    gateway_add_header(request, "Accept-Ranges", "bytes");
    gateway_add_header(request, "Content-Type", "%s",
                       gateway_parameter(request, "response-content-type")
                           ?: mime_type_of(s3_of(request)->key));
    if (status == 206)
        gateway_add_header(request, "Content-Range", "bytes %" PRIu64 "-%" PRIu64 "/%jd",
                           range.offset, range.offset + range.length - 1,
                           (intmax_t)file->st.st_size);
    for (size_t i = 0; i < ARRAY_LEN(overrides); i++)
        if (gateway_parameter(request, overrides[i].name))
            gateway_add_header(request, overrides[i].value, "%s",
                               gateway_parameter(request, overrides[i].name));
}

/* These are the attributes of the version whose bytes are sent. */
static void after_getattr(struct gateway_request *request, const struct vfs_result *result)
{
    struct etags etags;
    struct byte_range range;
    unsigned status;
    if (!shows_object(request, result))
        return;
    etags_of(s3_of(request)->object.mount, key_of(request), &result->attr, &result->facts,
             ETAG_READ, &etags);
    if (!choose_range(request, result, &etags, &range, &status))
        return;
    add_headers(request, result, &etags, range, status);
    gateway_keep_version(request, result);
    gateway_reply_file(request, status, get_of(request)->file, range.offset, range.length, recover);
}

static void after_first_bytes(struct gateway_request *request, const struct vfs_result *result)
{
    if (result->error < 0)
        recover(request, result);
    else
        vfs_getattr(get_of(request)->file, GATEWAY_CALL(request, after_getattr));
}

static void after_open(struct gateway_request *request, const struct vfs_result *result)
{
    struct get *get = get_of(request);
    if (result->error < 0) {
        recover(request, result);
        return;
    }
    get->file = result->file;
    gateway_start_reading(request, get->file, get->offset,
                          get->has_range ? get->range.length : UINT64_MAX, after_first_bytes);
}

static void after_lookup(struct gateway_request *request, const struct vfs_result *result)
{
    if (shows_object(request, result))
        get_of(request)->with_entry(request, result);
}

static void answer_from_entry(struct gateway_request *request, const struct vfs_result *result)
{
    struct s3_request *s3 = s3_of(request);
    struct etags etags;
    struct byte_range range;
    unsigned status;
    if (s3->object.is_directory) {
        s3_reply_marker(request, result->st.st_mtime);
        return;
    }
    etags_of(s3->object.mount, key_of(request), &result->attr, &result->facts, ETAG_SHOWN, &etags);
    if (!choose_range(request, result, &etags, &range, &status))
        return;
    if (strcmp(request->method, "HEAD") == 0) {
        add_headers(request, result, &etags, range, status);
        gateway_reply_length(request, status, range.length);
        return;
    }
    get_of(request)->offset = range.offset;
    vfs_open(s3->vfs, GATEWAY_CALL(request, after_open), key_of(request), O_RDONLY);
}

/* An open of an unknown key fetches its first block along with its entry. A request that may not
 * want that block looks the key up first. */
static void begin(struct gateway_request *request, bool looks_up, gateway_step *with_entry)
{
    struct get *get = s3_begin(request, sizeof *get, clear_get);
    uint64_t part = 0;
    if (!s3_number(request, "partNumber", &part)) {
        s3_reply_error(request);
        return;
    }
    if (part > 1) {
        s3_fail(request, S3_InvalidPartNumber, "the gateway shows each object as one part");
        return;
    }
    get->range.length = UINT64_MAX;
    get->has_range = range_parse(gateway_header(request, "Range"), &get->range) || part;
    get->offset = get->range.offset;
    get->with_entry = with_entry;
    get->looks_up = looks_up || s3_of(request)->object.is_directory || get->range.is_suffix ||
                    get->offset >= BLOCK_SIZE || gateway_header(request, "If-None-Match") ||
                    gateway_header(request, "If-Modified-Since");
    start(request);
}

void s3_get_object(struct gateway_request *request)
{
    begin(request, false, answer_from_entry);
}

void s3_head_object(struct gateway_request *request)
{
    begin(request, true, answer_from_entry);
}

static void answer_with_no_tags(struct gateway_request *request,
                                const struct vfs_result *result UNUSED)
{
    struct xml_writer xml = { 0 };
    xml_begin(&xml, "Tagging");
    xml_put(&xml, "TagSet", "");
    s3_reply_xml(request, &xml, "Tagging");
}

/* The AWS CLI asks before it copies a large object. */
void s3_get_tags(struct gateway_request *request)
{
    begin(request, true, answer_with_no_tags);
}
