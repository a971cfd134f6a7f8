/* daemon/frontends/gateway/identity.c: decides whom a request acts as. */
#include <unistd.h>

#include "daemon/frontends/gateway/exchange.h"
#include "daemon/frontends/gateway/head.h"

enum { UNMAPPED_UID = 65534 }; /* what the kernel shows for a user of another namespace */

const struct gateway_key *gateway_find_key(const struct gateway_request *request, const char *id)
{
    const struct exchange *exchange = exchange_of(request);
    struct gateway_key *key = NULL;
    if (!exchange->is_for_owner)
        HASH_FIND_STR(exchange->context->keys, id, key);
    return key;
}

const char *gateway_key_secret(const struct gateway_key *key)
{
    return key->secret;
}

static void act_as_user(struct exchange *exchange)
{
    exchange->request.caller = &exchange->user.caller;
    exchange->request.job = exchange->user.job;
}

void gateway_act_as_key(struct gateway_request *request, const struct gateway_key *key)
{
    struct exchange *exchange = exchange_of(request);
    exchange->has_local_user = false;
    user_clear(&exchange->user);
    user_copy(&exchange->user, &key->user);
    act_as_user(exchange);
}

/* A relay on loopback would lend its user to strangers, and is most likely root or the daemon's
 * user. A browser would lend its user to any page, and a page's own name may lead to loopback. */
static const char *reason_to_refuse(const struct exchange *exchange)
{
    const struct gateway_request *request = &exchange->request;
    uid_t uid = exchange->user.caller.uid;
    if (!exchange->is_for_owner && !exchange->context->takes_local_users)
        return "the gateway needs one of the `keys` of its policy";
    if (exchange->is_for_owner && (!exchange->has_local_user || uid != geteuid()))
        return "this gateway serves only the user who started its `accel run --s3`";
    if (!exchange->has_local_user)
        return "only a client on the gateway's loopback is a local user; use a key";
    if (!exchange->is_for_owner && (uid == 0 || uid == geteuid() || uid == UNMAPPED_UID))
        return "root, nobody and the daemon's user do not count as local users; use a key";
    if (request->is_from_browser)
        return "a web browser does not count as a local user; use a presigned URL";
    if (gateway_header(request, "Forwarded") || gateway_header(request, "X-Forwarded-For") ||
        gateway_header(request, "Via"))
        return "a request that came through a proxy is not a local user's; use a key";
    if (!host_is_loopback(request->host))
        return "a local user must call the gateway localhost, 127.0.0.1 or [::1]; or use a key";
    return NULL;
}

int gateway_act_as_local_user(struct gateway_request *request, struct error_text *why)
{
    struct exchange *exchange = exchange_of(request);
    const char *reason = reason_to_refuse(exchange);
    if (reason)
        return error_set(why, -EACCES, "%s", reason);
    const char *job = exchange->is_for_owner ? getenv(JOB_VARIABLE) : NULL;
    if (job)
        text_take_hex(&job, &exchange->user.job);
    act_as_user(exchange);
    return 0;
}
