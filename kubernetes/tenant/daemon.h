/* kubernetes/tenant/daemon.h: the tenant's acceld, and the Datasets that it serves. What it served
 * last is kept in the working directory, so that the next process starts with the same. */
#pragma once

#include "base/log.h"
#include "kubernetes/common/json.h"

void daemon_open(void);

/* Copies what the daemon logs, for that long. Returns whether it runs. */
bool daemon_attend(unsigned ms);

/* {NAME: CONFIG}, or NULL if no daemon has run here since the node started. */
json_t *daemon_datasets(void);

/* Starts or reloads the daemon, unless it has all that already. A Dataset that it refuses stays as
 * it was, and gets the reason in `errors`. */
void daemon_apply(json_t *base, json_t *datasets, json_t *errors);

/* The reply to `status`, or NULL. A daemon that stays silent for minutes is killed. */
json_t *daemon_status(void);

/* Waits while the daemon uploads what was written. */
void daemon_stop(void);

/* The name of the Dataset in which a path lies. */
struct dataset_name {
    char text[64];
};
struct dataset_name dataset_at(const char *path);
