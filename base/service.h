/* base/service.h: the daemon's side of systemd's protocols for notifications and for the file
 * descriptor store. base/fd_store.h is the other side, for supervisors of our own.
 *
 * With no service manager, nothing is sent and nothing is found. One thread only. */
#pragma once

#include <stdbool.h>

enum { SERVICE_NAME_MAX = 80 };

/* Takes over the descriptors that the manager has passed. Call it before any thread starts. */
void service_start(void);

void service_notify(const char *state);

/* The manager keeps a duplicate, and passes it to each later daemon until it is removed. */
void service_store_fd(const char *name, int fd);
void service_remove_fd(const char *name);

/* A passed descriptor whose name starts with `prefix`, which the caller then owns; or -1. `name`
 * may be NULL. */
int service_take_fd(const char *prefix, char name[SERVICE_NAME_MAX]);

/* Takes over `fd` as if the manager had passed it, for a part that restarts within this process. */
void service_put_back_fd(const char *name, int fd);

/* Whether the stop that is under way is the first half of a restart. */
void service_expect_restart(void);
bool service_is_restarting(void);
