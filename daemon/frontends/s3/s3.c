/* daemon/frontends/s3/s3.c: authenticates a request, and finds its operation. */
#include "daemon/frontends/s3/s3.h"

#include "base/alloc.h"
#include "daemon/frontends/s3/canonical.h"
#include "daemon/frontends/s3/operations.h"
#include "daemon/frontends/s3/uploads.h"

enum scope { ON_SERVICE, ON_BUCKET, ON_OBJECT };

/* The first row that fits is taken. */
static const struct route {
    enum scope scope;
    const char *method, *parameter;
    s3_operation *serve;
} routes[] = {
    { ON_OBJECT, "GET", "uploadId", s3_list_parts },
    { ON_OBJECT, "GET", "tagging", s3_get_tags },
    { ON_OBJECT, "GET", NULL, s3_get_object },
    { ON_OBJECT, "HEAD", NULL, s3_head_object },
    { ON_OBJECT, "PUT", "uploadId", s3_put_part },
    { ON_OBJECT, "PUT", NULL, s3_put_object },
    { ON_OBJECT, "POST", "uploads", s3_create_upload },
    { ON_OBJECT, "POST", "uploadId", s3_complete_upload },
    { ON_OBJECT, "DELETE", "uploadId", s3_abort_upload },
    { ON_OBJECT, "DELETE", NULL, s3_delete_object },
    { ON_BUCKET, "GET", "location", s3_get_location },
    { ON_BUCKET, "GET", "versioning", s3_get_versioning },
    { ON_BUCKET, "GET", "versions", s3_list_versions },
    { ON_BUCKET, "GET", "uploads", s3_list_uploads },
    { ON_BUCKET, "GET", NULL, s3_list_objects },
    { ON_BUCKET, "HEAD", NULL, s3_head_bucket },
    { ON_BUCKET, "PUT", NULL, s3_create_bucket },
    { ON_BUCKET, "POST", "delete", s3_delete_objects },
    { ON_BUCKET, "DELETE", NULL, s3_delete_bucket },
    { ON_SERVICE, "GET", NULL, s3_list_buckets },
};

static const struct route *find_route(const struct gateway_request *request, enum scope scope)
{
    for (const struct route *route = routes; route < routes + ARRAY_LEN(routes); route++)
        if (route->scope == scope && strcmp(route->method, request->method) == 0 &&
            (!route->parameter || gateway_parameter(request, route->parameter)))
            return route;
    return NULL;
}

static bool is_argument(const char *name)
{
    // clang-format off
    static const char *const arguments[] = {
        "continuation-token", "delimiter", "encoding-type", "key-marker", "marker", "prefix",
        "start-after", "upload-id-marker", "version-id-marker", "versionId",
    };
    // clang-format on
    for (size_t i = 0; i < ARRAY_LEN(arguments); i++)
        if (strcmp(name, arguments[i]) == 0)
            return true;
    return is_amz_name(name);
}

/* A parameter with no value names another operation: PUT /key?acl must not replace the object. */
static const char *find_unknown_operation(const struct gateway_request *request,
                                          const struct route *route)
{
    for (size_t i = 0; i < request->parameter_count; i++) {
        const struct gateway_field *each = &request->parameters[i];
        bool is_stray_part =
            strcmp(each->name, "partNumber") == 0 && route && route->serve == s3_put_object;
        if (is_stray_part || (!*each->value && !is_argument(each->name) &&
                              !(route && text_same(route->parameter, each->name))))
            return each->name;
    }
    return NULL;
}

/* To ignore one of these would store or show an object with less protection than was asked for.
 * The last holds the key of an object that its client has encrypted. */
static const char *find_unknown_header(const struct gateway_request *request)
{
    static const char *const prefixes[] = { "server-side-encryption", "object-lock-",
                                            "copy-source-server-side-", "write-offset-bytes",
                                            "meta-x-amz-" };
    for (size_t i = 0; i < request->header_count; i++) {
        const char *name = request->headers[i].name;
        for (size_t p = 0; is_amz_name(name) && p < ARRAY_LEN(prefixes); p++)
            if (strncasecmp(name + strlen("x-amz-"), prefixes[p], strlen(prefixes[p])) == 0)
                return name;
    }
    return NULL;
}

/* Returns whether the bucket is in the host's name. Only BUCKET.localhost needs no DNS record. */
static bool find_bucket(const struct gateway_request *request, struct s3_request *s3)
{
    const char *suffix = ".localhost", *name = request->host;
    size_t length = strcspn(name, ":");
    bool is_in_host = length > strlen(suffix) &&
                      !strncasecmp(name + length - strlen(suffix), suffix, strlen(suffix));
    s3->key = request->path + 1;
    if (is_in_host) {
        length -= strlen(suffix);
    } else {
        length = strcspn(name = s3->key, "/");
        s3->key += length + (name[length] == '/');
    }
    memcpy(s3->bucket, name, MIN(length, sizeof s3->bucket - 1));
    return is_in_host;
}

/* A local user's client signs with whatever keys the job has, so only a key of ours is checked. */
static bool authenticate(struct gateway_request *request, struct s3_request *s3, bool is_in_host)
{
    struct signature *signature = &s3->signature;
    bool is_parsed = signature_parse(request, signature, &s3->error);
    const struct gateway_key *key = gateway_find_key(request, signature->key_id);
    if (key) {
        const char *secret = gateway_key_secret(key);
        if (!is_parsed || !signature_check(request, signature, is_in_host ? s3->bucket : NULL,
                                           secret, time(NULL), &s3->error))
            return false;
        s3->secret = request->body_length ? xstrdup(secret) : NULL;
        gateway_act_as_key(request, key);
        return true;
    }
    struct error_text why;
    if (gateway_act_as_local_user(request, &why) == 0)
        return true;
    if (is_parsed && signature->kind == SIGNATURE_NONE)
        s3_error_set(&s3->error, S3_AccessDenied, "the request is not signed, and %s", why.text);
    else if (is_parsed)
        s3_error_set(&s3->error, S3_InvalidAccessKeyId, "the request's key is not known, and %s",
                     why.text);
    return false;
}

static bool check_operation(const struct gateway_request *request, const struct route *route,
                            struct s3_error *error)
{
    const char *unknown = find_unknown_operation(request, route) ?: find_unknown_header(request);
    const char *version = gateway_parameter(request, "versionId");
    if (unknown)
        return s3_error_set(error, S3_NotImplemented,
                            "the gateway does not take \"%s\"; send that to the source itself",
                            unknown);
    if (!route)
        return s3_error_set(error, S3_MethodNotAllowed, "the gateway has no such operation");
    return !version || !*version || strcmp(version, "null") == 0 ||
           s3_error_set(error, S3_NoSuchVersion, "the gateway has only an object's latest version");
}

static void serve_object(struct gateway_request *request, const struct route *route)
{
    struct s3_request *s3 = s3_of(request);
    if (bucket_find_object(request, s3->bucket, s3->key, &s3->object, &s3->error)) {
        s3->vfs = gateway_hold(request, s3->object.mount);
        route->serve(request);
    } else if (route->parameter || !s3_serve_directory_above(request)) {
        s3_reply_error(request);
    }
}

static void serve(struct gateway_request *request)
{
    struct s3_request *s3 = s3_of(request);
    bool is_in_host = find_bucket(request, s3);
    enum scope scope = *s3->key ? ON_OBJECT : *s3->bucket ? ON_BUCKET : ON_SERVICE;
    const struct route *route = find_route(request, scope);
    if (!authenticate(request, s3, is_in_host) || !check_operation(request, route, &s3->error) ||
        (scope == ON_BUCKET && !bucket_check(request, s3->bucket, &s3->error)))
        s3_reply_error(request);
    else if (scope == ON_OBJECT)
        serve_object(request, route);
    else
        route->serve(request);
}

static void refuse(struct gateway_request *request, unsigned status, const char *why)
{
    s3_fail(request,
            status == 503   ? S3_ServiceUnavailable
            : status == 431 ? S3_RequestHeaderSectionTooLarge
                            : S3_InvalidRequest,
            "%s", why);
}

static void release(struct gateway_request *request)
{
    struct s3_request *s3 = s3_of(request);
    if (s3->clear_operation)
        s3->clear_operation(s3->operation);
    if (s3->payload)
        payload_clear(s3->payload);
    free(s3->operation);
    free(s3->payload);
    secret_free(s3->secret);
}

static void tick(void)
{
    multiparts_expire(clock_ms());
}

const struct gateway_protocol s3_protocol = {
    "", sizeof(struct s3_request), serve, refuse, release, tick,
};
