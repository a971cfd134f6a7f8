/* daemon/frontends/s3/signature.h: checks AWS signatures of versions 4 and 2, in a header or in a
 * presigned URL. It reads only the request's head. */
#pragma once

#include "daemon/frontends/gateway/request.h"
#include "daemon/frontends/s3/errors.h"
#include "ufs/auth/aws/sigv4.h"

enum signature_kind { SIGNATURE_NONE, SIGNATURE_V2, SIGNATURE_V4 };

struct signature {
    enum signature_kind kind;
    bool is_in_url;
    char key_id[POLICY_KEY_ID_MAX + 1];
    char value[sizeof(struct sigv4_hash)];

    /* Of version 4. */
    char date[sizeof "20130524T000000Z"], day[sizeof "20130524"], region[64];
    const char *signed_headers; /* it points into the request */
    size_t signed_headers_length;
};

bool signature_parse(const struct gateway_request *request, struct signature *out,
                     struct s3_error *error);

/* `host_bucket` is the bucket if the Host header names it, and else NULL. */
bool signature_check(const struct gateway_request *request, const struct signature *signature,
                     const char *host_bucket, const char *secret, time_t now,
                     struct s3_error *error);

/* It takes constant time, and nothing equals an empty one. */
bool signature_equals(const char *claimed, const char *right);
