/* kubernetes/csi/grpc.h: a gRPC server for unary calls, on a Unix socket.
 * Threading: each connection has a thread, on which its calls run one at a time and may block. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "base/log.h"

struct grpc_call {
    const void *request; /* a message of the method's type */
    struct error_text why;
    uint8_t reply[1024];
    size_t reply_size;
};

struct grpc_method {
    const char *path;
    const ProtobufCMessageDescriptor *request;
    /* Returns 0, or a negative errno and `why`. -EINVAL, -ENOENT, -EEXIST and -EAGAIN become
     * INVALID_ARGUMENT, NOT_FOUND, ALREADY_EXISTS and UNAVAILABLE. NULL gives an empty reply. */
    int (*serve)(struct grpc_call *call);
};

int grpc_reply(struct grpc_call *call, const ProtobufCMessage *reply);

/* Replaces any socket at `path`, and returns once it listens. `methods` ends in one with no path.
 */
int grpc_start(const char *path, const struct grpc_method *methods, struct error_text *why);
