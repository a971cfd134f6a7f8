#include "daemon/frontends/s3/buckets.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/path.h"

/* The mount's prefix in that bucket, without a slash; NULL if it is not in it. */
static const char *prefix_in(const struct mount *mount, const char *bucket)
{
    const struct policy_mount *config = mount_config(mount);
    if (!config || mount_state(mount) != MOUNT_SERVING)
        return NULL;
    if (text_same(config->bucket, bucket))
        return "";
    const char *name = text_after(config->source, "s3://");
    const char *rest = name ? text_after(name, bucket) : NULL;
    return !rest || (*rest && *rest != '/') ? NULL : rest + (*rest == '/');
}

static int rights_on(const struct gateway_request *request, const struct mount *mount)
{
    static uid_t daemon_uid = (uid_t)-1;
    if (daemon_uid == (uid_t)-1)
        daemon_uid = geteuid();
    const struct policy_mount *config = mount_config(mount);
    return posix_mount_rights(request->caller, &config->access, daemon_uid) &
           (config->write == WRITE_OFF ? R_OK : R_OK | W_OK);
}

static bool refuse_access(struct s3_error *error, const char *bucket)
{
    return s3_error_set(error, S3_AccessDenied,
                        "this user is not within the `access` of the mount for s3://%s", bucket);
}

bool bucket_check(const struct gateway_request *request, const char *bucket, struct s3_error *error)
{
    bool exists = false;
    EACH_MOUNT(request->node, mount) {
        if (!prefix_in(mount, bucket))
            continue;
        if (rights_on(request, mount) & R_OK)
            return true;
        exists = true;
    }
    return exists ? refuse_access(error, bucket)
                  : s3_error_set(error, S3_NoSuchBucket,
                                 "no mount covers s3://%s; add a mount with that source to accel's "
                                 "policy, or give one `bucket: %s`",
                                 bucket, bucket);
}

/* Of several mounts that the caller may read, the longest prefix wins, and then one that the caller
 * may write to. Reads and writes of a key go to the same one, and so see each other. */
bool bucket_route(const struct gateway_request *request, const char *bucket, const char *key,
                  struct place *out, struct s3_error *error)
{
    size_t best = 0;
    bool is_covered = false;
    EACH_MOUNT(request->node, mount) {
        const char *prefix = prefix_in(mount, bucket);
        const char *rest = prefix ? text_after(key, prefix) : NULL;
        if (!rest || (*prefix && *rest != '/'))
            continue;
        int rights = rights_on(request, mount);
        size_t rank = rights & R_OK ? 1 + 2 * strlen(prefix) + !!(rights & W_OK) : 0;
        is_covered = true;
        if (rank > best)
            *out = (struct place){ mount, strlen(prefix) + (*prefix != '\0') };
        best = MAX(best, rank);
    }
    if (best > 0)
        return true;
    if (is_covered)
        return refuse_access(error, bucket);
    return bucket_check(request, bucket, error) &&
           s3_error_set(error, S3_AccessDenied,
                        "no mount covers all of s3://%s/%s; use keys below a mount's source and a "
                        "slash, or add a mount that covers these to accel's policy",
                        bucket, key);
}

bool bucket_leads_to_mount(const struct gateway_request *request, const char *bucket,
                           const char *key)
{
    size_t length = strlen(key);
    length -= length > 0 && key[length - 1] == '/';
    EACH_MOUNT(request->node, mount) {
        const char *prefix = prefix_in(mount, bucket);
        if (prefix && *prefix && strncmp(prefix, key, length) == 0 &&
            (!prefix[length] || prefix[length] == '/') && rights_on(request, mount) & R_OK)
            return true;
    }
    return false;
}

static int compare_bucket_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void add_name(char ***names, size_t *count, const char *name)
{
    char *copy = xstrndup(name, strcspn(name, "/"));
    for (size_t i = 0; i < *count; i++)
        if (strcmp((*names)[i], copy) == 0) {
            free(copy);
            return;
        }
    APPEND(*names, *count) = copy;
}

char **bucket_names(const struct gateway_request *request, size_t *count)
{
    char **names = NULL;
    *count = 0;
    EACH_MOUNT(request->node, mount) {
        const struct policy_mount *config = mount_config(mount);
        if (!config || !(rights_on(request, mount) & R_OK))
            continue;
        if (config->bucket)
            add_name(&names, count, config->bucket);
        if (text_after(config->source, "s3://"))
            add_name(&names, count, text_after(config->source, "s3://"));
    }
    if (names)
        qsort(names, *count, sizeof *names, compare_bucket_names);
    return names;
}

bool bucket_find_object(const struct gateway_request *request, const char *bucket, const char *key,
                        struct s3_object *out, struct s3_error *error)
{
    struct place place = { 0 };
    if (strlen(key) > S3_KEY_MAX)
        return s3_error_set(error, S3_KeyTooLongError, "a key may have %d bytes", S3_KEY_MAX);
    if (!bucket_route(request, bucket, key, &place, error))
        return false;
    const char *rest = key + place.prefix_length;
    size_t length = strlen(rest);
    out->mount = place.mount;
    out->is_directory = length == 0 || rest[length - 1] == '/';
    length -= length > 1 && out->is_directory;
    *(char *)mempcpy(out->key, rest, length) = '\0';
    return (*key && path_is_key(out->key, length) && text_is_utf8(out->key)) ||
           s3_error_set(error, S3_InvalidArgument,
                        "a key must be a path in UTF-8, with no part that is empty, \".\", \"..\" "
                        "or longer than 255 bytes");
}

bool bucket_check_writable(const struct gateway_request *request, const struct mount *mount,
                           struct s3_error *error)
{
    const struct policy_mount *config = mount_config(mount);
    if (config && rights_on(request, mount) & W_OK)
        return true;
    s3_error_of_write(error,
                      !config                      ? -ECANCELED
                      : config->write == WRITE_OFF ? -EROFS
                                                   : -EACCES,
                      "");
    return false;
}
