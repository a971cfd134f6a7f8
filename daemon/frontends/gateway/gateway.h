/* daemon/frontends/gateway/gateway.h: the HTTP server under the S3 and WebHDFS front ends.
 *
 * It listens where the policy's `gateway` says, and on the socket that `accel run --s3` hands over.
 * With neither, it opens no socket and starts no thread. Its own threads parse HTTP, run TLS and
 * move bodies, and the protocols run on the loop; see request.h.
 *
 * Threading: the loop thread only. gateway_prepare reads files and the user database, and blocks.
 * Errors:    a negative errno, and a line for the user in *why. */
#pragma once

#include "daemon/frontends/gateway/request.h"

struct gateway;

/* `protocols` ends in a NULL, and must outlive the gateway. The last one's prefix is empty. */
struct gateway *gateway_new(struct node *node, const struct gateway_protocol *const protocols[]);

/* For each policy, the first too. The first does all that can fail, and one of the others follows.
 * Requests that are under way end as they began, and later ones get the new keys. */
int gateway_prepare(struct gateway *gateway, const struct policy *policy, struct error_text *why);
void gateway_commit(struct gateway *gateway);
void gateway_abort(struct gateway *gateway); /* does nothing if none is prepared */

/* A few times a second, until it is closed. It lets go of the mounts that have stopped. */
void gateway_tick(struct gateway *gateway);

/* Cuts every connection. It may be closed once it is idle. */
void gateway_stop(struct gateway *gateway);
bool gateway_is_idle(const struct gateway *gateway);
void gateway_close(struct gateway *gateway);
