/* kubernetes/controller/controller.h: turns Datasets into configs, gives the nodes their work, and
 * sums up their reports (kubernetes/common/names.h). All that it knows is in the API server, so it
 * may be killed at any time. */
#pragma once

int controller_run(void); /* it does not return */
