#include "kubernetes/csi/plugin.h"

#include <errno.h>
#include <kubernetes/csi/csi.pb-c.h>

#include "kubernetes/common/names.h"
#include "kubernetes/csi/grpc.h"

static struct plugin_hooks hooks;
static const char *node_name;

static int describe_registration(struct grpc_call *call)
{
    Csi__Registration reply = CSI__REGISTRATION__INIT;
    char *version = "1.0.0";
    reply.type = "CSIPlugin";
    reply.name = DRIVER_NAME;
    reply.n_supported_versions = 1;
    reply.supported_versions = &version;
    return grpc_reply(call, &reply.base);
}

static int note_registration(struct grpc_call *call)
{
    const Csi__RegistrationStatus *status = call->request;
    if (status->is_registered)
        log_info("the kubelet has registered " DRIVER_NAME);
    else
        log_error("the kubelet refuses " DRIVER_NAME ": %s", status->error);
    return 0;
}

static int describe_plugin(struct grpc_call *call)
{
    Csi__PluginInfo reply = CSI__PLUGIN_INFO__INIT;
    reply.name = DRIVER_NAME;
    reply.vendor_version = ACCEL_VERSION;
    return grpc_reply(call, &reply.base);
}

static int describe_node(struct grpc_call *call)
{
    Csi__NodeInfo reply = CSI__NODE_INFO__INIT;
    reply.node_id = (char *)node_name;
    return grpc_reply(call, &reply.base);
}

static int check_volume(struct grpc_call *call, const char *id, const char *target)
{
    return *id && *target == '/'
               ? 0
               : error_set(&call->why, -EINVAL, "give a volume id and an absolute target path");
}

static int publish(struct grpc_call *call)
{
    const Csi__Publish *request = call->request;
    if (check_volume(call, request->volume_id, request->target_path) < 0)
        return -EINVAL;
    if (!request->capability || request->capability->block)
        return error_set(&call->why, -EINVAL, "give the capability of a file system volume");
    json_auto_t *attributes = json_object();
    for (size_t i = 0; i < request->n_attributes; i++)
        json_object_set_new(attributes, request->attributes[i]->key,
                            json_string(request->attributes[i]->value));
    return hooks.publish(request->target_path, request->is_read_only, attributes, &call->why);
}

static int unpublish(struct grpc_call *call)
{
    const Csi__Unpublish *request = call->request;
    return check_volume(call, request->volume_id, request->target_path)
               ?: hooks.unpublish(request->target_path, &call->why);
}

static const struct grpc_method methods[] = {
    { "/pluginregistration.Registration/GetInfo", &csi__empty__descriptor, describe_registration },
    { "/pluginregistration.Registration/NotifyRegistrationStatus",
      &csi__registration_status__descriptor, note_registration },
    { "/csi.v1.Identity/GetPluginInfo", &csi__empty__descriptor, describe_plugin },
    { "/csi.v1.Identity/GetPluginCapabilities", &csi__empty__descriptor, NULL },
    { "/csi.v1.Identity/Probe", &csi__empty__descriptor, NULL },
    { "/csi.v1.Node/NodeGetInfo", &csi__empty__descriptor, describe_node },
    { "/csi.v1.Node/NodeGetCapabilities", &csi__empty__descriptor, NULL },
    { "/csi.v1.Node/NodePublishVolume", &csi__publish__descriptor, publish },
    { "/csi.v1.Node/NodeUnpublishVolume", &csi__unpublish__descriptor, unpublish },
    { 0 },
};

int plugin_start(const char *socket, const char *node, const struct plugin_hooks *given,
                 struct error_text *why)
{
    hooks = *given;
    node_name = node;
    return grpc_start(socket, methods, why);
}
