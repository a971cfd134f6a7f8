/* daemon/frontends/gateway/head.h: makes a request of a target and the headers that libmicrohttpd
 * has split. Its own decoding of a target loses "%2F" and all after "%00". Any thread may call. */
#pragma once

#include "daemon/frontends/gateway/request.h"

struct head {
    const char *method, *target;
    struct gateway_field headers[GATEWAY_HEADERS_MAX];
    size_t header_count; /* it may be more than were kept */
};

/* Fills the request with copies, which lie in the block that *storage gets and the caller frees.
 * Returns 0, or the status of a refusal with *why; the request then has at least its path. */
unsigned head_parse(const struct head *head, struct gateway_request *request,
                    struct gateway_field **storage, const char **why);

/* Whether a Host header names loopback in a way that no DNS record can imitate. */
bool host_is_loopback(const char *host);
