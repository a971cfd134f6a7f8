/* cli/run/gateway.h: `accel run --s3`, which has the job's daemon serve S3 to the job's user.
 * The daemon starts between the two calls. It thus inherits the socket, and keeps the endpoints
 * that lead to the stores, while the job gets neither. */
#pragma once

#include "base/log.h"

/* Returns the listening socket, which stays open until we exit, or a negative errno. */
int gateway_listen(struct error_text *why);

/* Points the S3 clients of the programs that we start from now on at the socket. */
void gateway_announce(int listener);
