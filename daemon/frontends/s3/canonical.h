/* daemon/frontends/s3/canonical.h: puts a request that has arrived into the form that its sender
 * signed, and gives the signature that it should have. */
#pragma once

#include "daemon/frontends/gateway/request.h"
#include "ufs/auth/aws/sigv4.h"

/* Clients differ on whether they sign the path that they send. In version 4 its normal form has the
 * usual encoding, and in version 2 a slash after a bare bucket. */
enum path_form { PATH_AS_SENT, PATH_NORMAL };

/* Each gives an empty signature if it can make none. `scope` has the payload's hash, the date, the
 * region and the service. */
struct sigv4_hash canonical_v4(const struct gateway_request *request, const char *signed_headers,
                               size_t length, enum path_form form, struct sigv4_request scope,
                               const char *secret);
struct sigv4_hash canonical_v2(const struct gateway_request *request, bool is_in_url,
                               enum path_form form, const char *host_bucket, const char *secret);

static inline bool is_amz_name(const char *name)
{
    return strncasecmp(name, "x-amz-", strlen("x-amz-")) == 0;
}
