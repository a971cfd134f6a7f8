/* kubernetes/node/agent.h: the first process of a node's accel pod. It is the CSI plugin, runs a
 * process for each tenant, and puts their reports in the node's NodeCache. It is root, so that it
 * can give each tenant a user of its own, and it never talks to a daemon or to a source. */
#pragma once

int agent_run(void); /* it returns only if it cannot start */
