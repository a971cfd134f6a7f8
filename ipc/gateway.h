/* ipc/gateway.h: how `accel run --s3` gives its daemon a gateway. */
#pragma once

/* The number of an inherited TCP socket that listens on loopback. The daemon serves on it the
 * connections of its own user, and no others. `accel run` keeps the socket too, so that nobody else
 * can take the port while the daemon is restarted. */
#define GATEWAY_FD_VARIABLE "ACCEL_GATEWAY_FD"
