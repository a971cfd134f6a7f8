/* daemon/frontends/webhdfs/authenticate.h: finds who sent a request. `user.name` plays no part. */
#pragma once

#include "daemon/frontends/webhdfs/exchange.h"

/* Sets the request's caller, or else replies and returns false. */
bool authenticate(struct gateway_request *request);

/* OAuth 2's token endpoint, at which Hadoop's client trades a key for a bearer token. */
exchange_step grant_token;
