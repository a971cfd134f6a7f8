/* daemon/frontends/s3/s3.h: Amazon S3's API over the mounts, as a protocol of the gateway.
 * It takes every path, so it comes last among the protocols. docs/gateway.md says what it serves.
 */
#pragma once

#include "daemon/frontends/gateway/request.h"

extern const struct gateway_protocol s3_protocol;
