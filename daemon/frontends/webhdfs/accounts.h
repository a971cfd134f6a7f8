/* daemon/frontends/webhdfs/accounts.h: the names of users and groups. The user database may be on
 * the network, so a thread asks it, and its answers are kept for ten minutes. Loop thread only. */
#pragma once

#include "daemon/frontends/webhdfs/exchange.h"

struct account {
    bool is_group;
    uint32_t id;
    const char
        *name; /* if it is set, the id is to be found; it stays NO_ACCOUNT if there is none */
};

#define NO_ACCOUNT UINT32_MAX

/* Finds the missing half of each, and then runs `next`, perhaps before it returns. The accounts
 * must last until then. */
void accounts_find(struct gateway_request *request, struct account *accounts, size_t count,
                   exchange_step *next);

/* The name that was found for an id, or else its number. */
json_t *account_name(bool is_group, uint32_t id);
