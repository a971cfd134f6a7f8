/* daemon/frontends/s3/multipart.h: what the operations on one multipart upload share. */
#pragma once

#include "daemon/frontends/s3/request.h"
#include "daemon/frontends/s3/uploads.h"

/* The request's upload, if it is open, or with `may_be_complete` that. Otherwise it replies with an
 * error, and returns NULL. */
struct multipart *multipart_of(struct gateway_request *request, bool may_be_complete);
