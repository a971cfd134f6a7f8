/* daemon/frontends/gateway/body.h: gathers a request's body on its HTTP thread, and has the loop
 * write it in batches. The connection rests during a write, so one batch is all that it holds. */
#pragma once

#include "daemon/frontends/gateway/exchange.h"

/* Each may hand the exchange over. */
void body_add(struct exchange *exchange, const char *data, size_t size);
void body_end(struct exchange *exchange);
