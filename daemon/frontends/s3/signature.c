#include "daemon/frontends/s3/signature.h"

#include <openssl/crypto.h>

#include "daemon/frontends/s3/canonical.h"
#include "ufs/http/date.h"

enum { SKEW_MAX_S = 15 * 60, LIFETIME_MAX_S = 7 * 24 * 3600 };

#define ALGORITHM "AWS4-HMAC-SHA256"
#define DATE_FORMAT "%Y%m%dT%H%M%SZ"

bool signature_equals(const char *claimed, const char *right)
{
    return *right && strlen(claimed) == strlen(right) &&
           CRYPTO_memcmp(claimed, right, strlen(right)) == 0;
}

/* Copies the text up to one of `stops`, and moves the cursor past that. False if it does not fit.
 */
static bool take(const char **cursor, const char *stops, char *out, size_t capacity)
{
    size_t length = *cursor ? strcspn(*cursor, stops) : capacity;
    if (length >= capacity)
        return false;
    *(char *)mempcpy(out, *cursor, length) = '\0';
    *cursor += length + ((*cursor)[length] != '\0');
    return true;
}
#define TAKE(cursor, stops, array) take(cursor, stops, array, sizeof(array))

static const char *find_field(const char *fields, const char *name)
{
    for (; *(fields += strspn(fields, ", ")); fields += strcspn(fields, ", "))
        if (text_after(fields, name))
            return fields + strlen(name);
    return NULL;
}

/* Returns the time, or -1. */
static time_t parse_date(const char *text)
{
    struct tm parts = { 0 };
    const char *end = text ? strptime(text, DATE_FORMAT, &parts) : NULL;
    return end && !*end ? timegm(&parts) : http_parse_date(text);
}

static const char *date_of(const struct gateway_request *request)
{
    return gateway_header(request, "x-amz-date") ?: gateway_header(request, "Date");
}

static bool parse_v4(const struct gateway_request *request, const char *fields,
                     struct signature *out, struct s3_error *error)
{
#define FIELD(name) \
    (fields ? find_field(fields, name "=") : gateway_parameter(request, "X-Amz-" name))
    const char *credential = FIELD("Credential"), *value = FIELD("Signature");
    out->signed_headers = FIELD("SignedHeaders");
#undef FIELD
    enum s3_code code =
        fields ? S3_AuthorizationHeaderMalformed : S3_AuthorizationQueryParametersError;
    out->kind = SIGNATURE_V4;
    out->is_in_url = !fields;
    if (!TAKE(&credential, "/", out->key_id) || !TAKE(&credential, "/", out->day) ||
        !TAKE(&credential, "/", out->region) || !text_after(credential, "s3/aws4_request") ||
        !TAKE(&value, ", ", out->value) || !out->signed_headers)
        return s3_error_set(error, code,
                            "it needs a Credential of the form ID/DAY/REGION/s3/aws4_request, "
                            "SignedHeaders and a Signature");
    out->signed_headers_length = strcspn(out->signed_headers, ", ");
    const char *date = fields ? date_of(request) : gateway_parameter(request, "X-Amz-Date");
    time_t time = parse_date(date);
    if (time < 0 ||
        !strftime(out->date, sizeof out->date, DATE_FORMAT, gmtime_r(&time, &(struct tm){ 0 })))
        return s3_error_set(error, S3_AccessDenied, "a signed request needs a valid X-Amz-Date");
    return (strlen(out->day) == sizeof out->day - 1 && text_after(out->date, out->day)) ||
           s3_error_set(error, code, "the day in its Credential is not that of its date");
}

static bool parse_v2(const struct gateway_request *request, const char *fields,
                     struct signature *out, struct s3_error *error)
{
    const char *id = fields ?: gateway_parameter(request, "AWSAccessKeyId");
    const char *value = gateway_parameter(request, "Signature");
    out->kind = SIGNATURE_V2;
    out->is_in_url = !fields;
    return (TAKE(&id, ":", out->key_id) && TAKE(fields ? &id : &value, "", out->value)) ||
           s3_error_set(error, S3_InvalidArgument, "it needs a key's id and a signature");
}

bool signature_parse(const struct gateway_request *request, struct signature *out,
                     struct s3_error *error)
{
    const char *header = gateway_header(request, "Authorization"), *fields;
    const char *algorithm = gateway_parameter(request, "X-Amz-Algorithm");
    *out = (struct signature){ .kind = SIGNATURE_NONE };
    if (header && (fields = text_after(header, ALGORITHM " ")))
        return parse_v4(request, fields, out, error);
    if (header && (fields = text_after(header, "AWS ")))
        return parse_v2(request, fields, out, error);
    if (text_same(algorithm, ALGORITHM))
        return parse_v4(request, NULL, out, error);
    if (gateway_parameter(request, "AWSAccessKeyId"))
        return parse_v2(request, NULL, out, error);
    return (!header && !algorithm) ||
           s3_error_set(error, S3_InvalidArgument, "sign the request with " ALGORITHM);
}

static bool check_lifetime(const struct gateway_request *request, const struct signature *signature,
                           time_t now, struct s3_error *error)
{
    bool is_v4 = signature->kind == SIGNATURE_V4;
    const char *text = gateway_parameter(request, is_v4 ? "X-Amz-Expires" : "Expires");
    time_t start = is_v4 ? parse_date(signature->date) : 0;
    uint64_t lifetime;
    if (!text || !text_take_number(&text, &lifetime) || *text)
        return s3_error_set(error, S3_AccessDenied, "the URL does not say when it expires");
    if (is_v4 && lifetime > LIFETIME_MAX_S)
        return s3_error_set(error, S3_AuthorizationQueryParametersError,
                            "X-Amz-Expires may be at most a week, or %d", LIFETIME_MAX_S);
    if (start > now + SKEW_MAX_S)
        return s3_error_set(error, S3_AccessDenied, "Request is not valid yet");
    return (lifetime > 0 && now <= start + (time_t)lifetime) ||
           s3_error_set(error, S3_AccessDenied, "Request has expired");
}

static bool check_time(const struct gateway_request *request, const struct signature *signature,
                       time_t now, struct s3_error *error)
{
    if (signature->is_in_url)
        return check_lifetime(request, signature, now, error);
    time_t time = parse_date(date_of(request));
    if (time < 0)
        return s3_error_set(error, S3_AccessDenied, "a signed request needs a valid Date");
    return labs(time - now) <= SKEW_MAX_S ||
           s3_error_set(error, S3_RequestTimeTooSkewed,
                        "the request's time is %ld s from the gateway's; set the clocks",
                        labs(time - now));
}

static bool is_signed(const struct signature *signature, const char *header)
{
    const char *name = signature->signed_headers, *end = name + signature->signed_headers_length;
    for (size_t length = strlen(header); name < end; name += strcspn(name, ";, ") + 1)
        if (strcspn(name, ";, ") == length && strncasecmp(name, header, length) == 0)
            return true;
    return false;
}

/* Otherwise the holder of a URL for one PUT could add x-amz-copy-source, and read any object. */
static bool check_coverage(const struct gateway_request *request, const struct signature *signature,
                           struct s3_error *error)
{
    if (!is_signed(signature, "host"))
        return s3_error_set(error, S3_AccessDenied, "the Host header must be signed");
    for (size_t i = 0; i < request->header_count; i++) {
        const char *name = request->headers[i].name;
        if (is_amz_name(name) && strcasecmp(name, "x-amz-content-sha256") != 0 &&
            !is_signed(signature, name))
            return s3_error_set(error, S3_AccessDenied, "the header %s must be signed", name);
    }
    return true;
}

static bool matches_v4(const struct gateway_request *request, const struct signature *signature,
                       const char *secret)
{
    const char *payload_hash = gateway_header(request, "x-amz-content-sha256");
    if (signature->is_in_url)
        payload_hash = gateway_parameter(request, "X-Amz-Content-Sha256") ?: "UNSIGNED-PAYLOAD";
    struct sigv4_request scope = { .payload_hash = payload_hash ?: SIGV4_EMPTY_PAYLOAD,
                                   .date = signature->date,
                                   .region = signature->region,
                                   .service = "s3" };
    for (enum path_form form = PATH_AS_SENT; form <= PATH_NORMAL; form++)
        if (signature_equals(signature->value,
                             canonical_v4(request, signature->signed_headers,
                                          signature->signed_headers_length, form, scope, secret)
                                 .text))
            return true;
    return false;
}

static bool matches_v2(const struct gateway_request *request, const struct signature *signature,
                       const char *host_bucket, const char *secret)
{
    for (enum path_form form = PATH_AS_SENT; form <= PATH_NORMAL; form++)
        if (signature_equals(
                signature->value,
                canonical_v2(request, signature->is_in_url, form, host_bucket, secret).text))
            return true;
    return false;
}

bool signature_check(const struct gateway_request *request, const struct signature *signature,
                     const char *host_bucket, const char *secret, time_t now,
                     struct s3_error *error)
{
    bool is_v4 = signature->kind == SIGNATURE_V4;
    if (is_v4 && !signature->is_in_url && request->body_length > 0 &&
        !gateway_header(request, "x-amz-content-sha256"))
        return s3_error_set(error, S3_InvalidRequest,
                            "a body needs the header x-amz-content-sha256, which may be "
                            "UNSIGNED-PAYLOAD");
    if (!check_time(request, signature, now, error) ||
        (is_v4 && !check_coverage(request, signature, error)))
        return false;
    return (is_v4 ? matches_v4(request, signature, secret)
                  : matches_v2(request, signature, host_bucket, secret)) ||
           s3_error_set(error, S3_SignatureDoesNotMatch,
                        "the signature is not that of key \"%s\"; check its secret",
                        signature->key_id);
}
