/* daemon/frontends/webhdfs/token.h: a bearer token that stands for a key until it expires.
 * It is signed with the key's secret, and the daemon stores nothing. So it holds on each node that
 * has the key and over restarts, and ends with the secret. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

char *token_new(const char *id, const char *secret, uint64_t expiry); /* the caller frees it */

/* The id of the key that a token claims to stand for, within the token; NULL if it has none. */
const char *token_key_id(const char *token);

/* `now` is in the unit of the expiry. */
bool token_is_valid(const char *token, const char *secret, uint64_t now);

/* The time that it takes says nothing about either. */
bool secrets_match(const char *a, const char *b);
