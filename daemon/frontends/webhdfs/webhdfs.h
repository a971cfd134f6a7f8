/* daemon/frontends/webhdfs/webhdfs.h: Hadoop's WebHDFS API, as a protocol of the gateway. Its paths
 * are the mounts' paths; docs/hadoop.md lists the operations. Loop thread only. */
#pragma once

#include "daemon/frontends/control/control.h"
#include "daemon/frontends/gateway/request.h"

extern const struct gateway_protocol webhdfs_protocol;

/* Call it before the first request. Block locations are asked of the nodes through `control`. */
void webhdfs_start(struct control *control);
