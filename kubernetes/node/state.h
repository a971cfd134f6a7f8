/* kubernetes/node/state.h: what the agent's threads share. Each holds `agent.lock` while it uses
 * any of it, or calls a function of this folder but for those that say otherwise. */
#pragma once

#include <pthread.h>

#include "kubernetes/node/directories.h"

struct agent {
    pthread_mutex_t lock;
    json_t *configs; /* {NAMESPACE: {NAME: CONFIG}} */
    json_t *work;    /* `tenants` of the NodeCache's spec */
    json_t *volumes; /* {NAMESPACE: {target path: {NAME: true}}}: the Datasets that each names */
    json_t *flushes; /* {NAMESPACE: {TICKET: {NAME: true}}} */
    json_t *reports; /* {NAMESPACE: the last report of its process} */
};

extern struct agent agent;
