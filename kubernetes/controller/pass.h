/* kubernetes/controller/pass.h: one pass of the controller over the whole cluster. Each step
 * writes only what differs from what it finds. */
#pragma once

#include "kubernetes/api/watch.h"

struct collection {
    struct watch *watch;
    json_t *objects; /* as they were when the pass began */
};

struct pass {
    struct collection datasets, loads, configs, caches, nodes, pods;
    bool writes_figures; /* otherwise a status is written only if more than its figures changed */

    /* From nodes_gather. The first has the pod of each node that has one, by the node's name. */
    json_t *agents;
    json_t *reports; /* {NAMESPACE: {NODE: REPORT}} */

    /* The steps fill these in, by the node's name, and nodes_write applies them. */
    json_t *specs, *labels;
};

void nodes_gather(struct pass *pass);
void datasets_reconcile(struct pass *pass);
void loads_reconcile(struct pass *pass);
void nodes_write(struct pass *pass);

/* Whether a node has an agent, and suits the `nodeAffinity` of a Dataset or a DataLoad. */
bool node_suits(const struct pass *pass, const char *node, const json_t *object);

/* The same suitable node each time for the objects of one namespace, and one whose agent is ready
 * if there is any; or NULL. `also` may be NULL. */
const char *node_for(const struct pass *pass, const json_t *dataset, const json_t *also);

/* The object called `part` in what a node is to do for an object's namespace. */
json_t *node_work(struct pass *pass, const char *node, const json_t *object, const char *part);
