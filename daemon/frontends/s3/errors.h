/* daemon/frontends/s3/errors.h: S3's errors. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/log.h"

#define S3_ERRORS(X)                          \
    X(AccessDenied, 403)                      \
    X(AuthorizationHeaderMalformed, 400)      \
    X(AuthorizationQueryParametersError, 400) \
    X(BadDigest, 400)                         \
    X(EntityTooLarge, 400)                    \
    X(EntityTooSmall, 400)                    \
    X(IncompleteBody, 400)                    \
    X(InsufficientStorage, 507)               \
    X(InternalError, 500)                     \
    X(InvalidAccessKeyId, 403)                \
    X(InvalidArgument, 400)                   \
    X(InvalidDigest, 400)                     \
    X(InvalidPart, 400)                       \
    X(InvalidPartNumber, 416)                 \
    X(InvalidPartOrder, 400)                  \
    X(InvalidRange, 416)                      \
    X(InvalidRequest, 400)                    \
    X(KeyTooLongError, 400)                   \
    X(MalformedXML, 400)                      \
    X(MaxMessageLengthExceeded, 400)          \
    X(MethodNotAllowed, 405)                  \
    X(NoSuchBucket, 404)                      \
    X(NoSuchKey, 404)                         \
    X(NoSuchUpload, 404)                      \
    X(NoSuchVersion, 404)                     \
    X(NotImplemented, 501)                    \
    X(OperationAborted, 409)                  \
    X(PreconditionFailed, 412)                \
    X(QuotaExceeded, 403)                     \
    X(RequestHeaderSectionTooLarge, 400)      \
    X(RequestTimeTooSkewed, 403)              \
    X(ServiceUnavailable, 503)                \
    X(SignatureDoesNotMatch, 403)             \
    X(SlowDown, 503)                          \
    X(XAmzContentSHA256Mismatch, 400)

#define S3_ERROR_ID(name, status) S3_##name,
enum s3_code { S3_OK, S3_ERRORS(S3_ERROR_ID) };

struct s3_error {
    enum s3_code code;
    struct error_text why;
};

/* Returns false, so that a check can end in `return s3_error_set(...)`. */
PRINTF(3) bool s3_error_set(struct s3_error *error, enum s3_code code, const char *format, ...);

/* For the errno and the reason of a call that read or changed a key. */
void s3_error_of_read(struct s3_error *error, int err, const char *why);
void s3_error_of_write(struct s3_error *error, int err, const char *why);

const char *s3_code_name(enum s3_code code);
unsigned s3_code_status(enum s3_code code);
