#include "daemon/frontends/s3/errors.h"

#include <errno.h>
#include <string.h>

#define S3_ERROR_INFO(name, status) { #name, status },
static const struct {
    const char *name;
    unsigned status;
} codes[] = { { "", 200 }, S3_ERRORS(S3_ERROR_INFO) };

const char *s3_code_name(enum s3_code code)
{
    return codes[code].name;
}

unsigned s3_code_status(enum s3_code code)
{
    return codes[code].status;
}

bool s3_error_set(struct s3_error *error, enum s3_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_vset(&error->why, format, arguments);
    va_end(arguments);
    error->code = code;
    return false;
}

struct meaning {
    int err;
    enum s3_code code;
    const char *why;
};

static bool explain(struct s3_error *error, int err, const char *why, const struct meaning *table,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (table[i].err == -err)
            return !s3_error_set(error, table[i].code, "%s%s%s", table[i].why, *why ? ": " : "",
                                 why);
    return false;
}

void s3_error_of_read(struct s3_error *error, int err, const char *why)
{
    static const struct meaning table[] = {
        { ENOENT, S3_NoSuchKey, "the key does not exist" },
        { ENOTDIR, S3_NoSuchKey, "the key does not exist" },
        { EISDIR, S3_NoSuchKey, "the key does not exist, but others start with it and a slash" },
        { ELOOP, S3_NoSuchKey, "the key is a symbolic link that leads to no file" },
        { EXDEV, S3_AccessDenied, "the key is a symbolic link that leads out of its mount" },
        { EACCES, S3_AccessDenied,
          "the mount's `access`, a mode or the source does not allow this user that" },
        { EPERM, S3_AccessDenied, "this user may not do that to the key" },
        { EINVAL, S3_InvalidArgument, "a mount cannot hold that key" },
        { ENAMETOOLONG, S3_KeyTooLongError, "the key is too long for its mount" },
        { ECANCELED, S3_ServiceUnavailable, "the mount is stopping; try again" },
        { ESTALE, S3_ServiceUnavailable, "the object changed meanwhile; try again" },
        { ECONNRESET, S3_IncompleteBody, "the connection was lost" },
    };
    if (!explain(error, err, why, table, ARRAY_LEN(table)))
        s3_error_set(error, S3_InternalError, "%s", *why ? why : strerror(-err));
}

void s3_error_of_write(struct s3_error *error, int err, const char *why)
{
    static const struct meaning table[] = {
        { EROFS, S3_AccessDenied, "the mount is read-only; give it a `write` mode in the policy" },
        { ENOTDIR, S3_InvalidRequest,
          "a file has the name of one of the key's directories; delete that first" },
        { EISDIR, S3_InvalidRequest,
          "a directory has that name; delete the keys below it first, or choose another" },
        { ENOSPC, S3_InsufficientStorage, "the first disk tier has no room to stage it" },
        { EDQUOT, S3_QuotaExceeded, "it would exceed a `quota` of the policy" },
        { EFBIG, S3_EntityTooLarge, "it is larger than the gateway or the source takes" },
    };
    if (!explain(error, err, why, table, ARRAY_LEN(table)))
        s3_error_of_read(error, err, why);
}
