/* daemon/frontends/gateway/reply.h: the replies that the loop prepares and an HTTP thread sends. */
#pragma once

#include "daemon/frontends/gateway/exchange.h"

/* On the loop: ends the protocol's part, with a reply whose body comes from `make`. */
void reply_with(struct exchange *exchange, unsigned status, uint64_t length,
                struct MHD_Response *(*make)(struct exchange *exchange));

void reply_tick(struct exchange *exchange, uint64_t now); /* on the loop; for gateway_keep_client */

enum MHD_Result reply_queue(struct exchange *exchange); /* on the HTTP thread */
void file_reply_forget(struct exchange *exchange);      /* there too, before it completes */
