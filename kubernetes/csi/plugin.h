/* kubernetes/csi/plugin.h: CSI's identity and node services, and the registration with the kubelet,
 * all on one socket. It checks the form of each request, and leaves the rest to its hooks.
 * Threading: the hooks run on threads of the plugin's, several at once, and may block. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/log.h"

/* The errors are those of a gRPC method (kubernetes/csi/grpc.h). */
struct plugin_hooks {
    /* `attributes` has the volume's own, and those that the kubelet adds about the pod. */
    int (*publish)(const char *target, bool is_read_only, const json_t *attributes,
                   struct error_text *why);
    int (*unpublish)(const char *target, struct error_text *why);
};

int plugin_start(const char *socket, const char *node, const struct plugin_hooks *hooks,
                 struct error_text *why);
