/* daemon/frontends/gateway/users.h: the users whom requests act as: those of the policy's keys, and
 * the owners of sockets on loopback. Any thread may call, and the calls that make something block.
 */
#pragma once

#include <uthash.h>

#include "ipc/counters.h"
#include "ipc/posix.h"
#include "policy/policy.h"

struct gateway_user {
    struct caller caller;
    uint64_t job;
    char job_name[JOB_NAME_MAX];
};

void user_copy(struct gateway_user *to, const struct gateway_user *from);
void user_clear(struct gateway_user *user);

/* The owner of the other end of an accepted socket. It fails with -ENOENT unless that is an
 * established socket on this machine's loopback. */
int user_of_socket(int fd, struct gateway_user *out);

bool socket_is_on_loopback(int fd); /* by its own address */

struct gateway_key {
    char *id, *secret;
    struct gateway_user user;
    UT_hash_handle hh;
};

/* Reads the secrets into a table by id, which the caller frees even after a failure. */
int keys_load(const struct policy_gateway *policy, struct gateway_key **keys,
              struct error_text *why);
void keys_free(struct gateway_key *keys);
