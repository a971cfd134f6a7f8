#include "daemon/frontends/webhdfs/authenticate.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "daemon/frontends/webhdfs/parse.h"
#include "daemon/frontends/webhdfs/token.h"

enum { TOKEN_LIFE_S = 3600, FORM_MAX = 8 << 10 };

#define WRONG_KEY "no key has that id and secret; see `gateway.keys` in accel's policy"

/* Frees the login. */
static const struct gateway_key *key_of_login(const struct gateway_request *request,
                                              struct login *login, bool is_whole, char **token)
{
    const struct gateway_key *key = is_whole ? gateway_find_key(request, login->id) : NULL;
    if (key && !secrets_match(login->secret, gateway_key_secret(key)))
        key = NULL;
    if (key && token)
        *token = token_new(login->id, login->secret, (uint64_t)clock_wall() + TOKEN_LIFE_S);
    free(login->id);
    free(login->secret);
    return key;
}

static const struct gateway_key *key_of_token(const struct gateway_request *request,
                                              const char *token)
{
    const char *id = token_key_id(token);
    const struct gateway_key *key = id ? gateway_find_key(request, id) : NULL;
    return key && token_is_valid(token, gateway_key_secret(key), clock_wall()) ? key : NULL;
}

static const char *after_scheme(const char *header, const char *scheme)
{
    size_t length = strlen(scheme);
    if (!header || strncasecmp(header, scheme, length) != 0 || header[length] != ' ')
        return NULL;
    return header + length + strspn(header + length, " ");
}

static int prove_identity(struct gateway_request *request, struct error_text *why)
{
    const char *header = gateway_header(request, "Authorization");
    const char *basic = after_scheme(header, "Basic");
    const char *token = after_scheme(header, "Bearer") ?: exchange_parameter(request, "delegation");
    const struct gateway_key *key;
    struct login login;
    if (token) {
        if (!(key = key_of_token(request, token)))
            return error_set(why, -EACCES, "the token is wrong or has expired; get a new one");
    } else if (basic && request->is_from_browser) {
        return error_set(why, -EACCES, "a password from a web browser is not accepted");
    } else if (basic) {
        if (!(key = key_of_login(request, &login, parse_basic(basic, &login), NULL)))
            return error_set(why, -EACCES, WRONG_KEY);
    } else if (header) {
        return error_set(why, -EACCES, "send a key by Basic or OAuth 2; Kerberos is not supported");
    } else {
        return gateway_act_as_local_user(request, why);
    }
    gateway_act_as_key(request, key);
    return 0;
}

bool authenticate(struct gateway_request *request)
{
    struct error_text why;
    int err = prove_identity(request, &why);
    if (err == 0 && exchange_parameter(request, "doas"))
        err = error_set(&why, -EACCES, "no user may act as another; give that user a key");
    if (err < 0)
        reply_exception(request, EXCEPTION_ACCESS, "Failed to authenticate: %s", why.text);
    return err == 0;
}

static void refuse_grant(struct gateway_request *request, const char *error, const char *words)
{
    gateway_reply(request, 400, JSON_TYPE,
                  xformat("{\"error\":\"%s\",\"error_description\":\"%s\"}", error, words));
}

static void on_form(struct gateway_request *request, const struct vfs_result *form)
{
    struct login login = { 0 };
    char *token = NULL;
    bool is_whole = form->error == 0 && parse_client_credentials(form->data, &login);
    if (key_of_login(request, &login, is_whole, &token)) {
        gateway_add_header(request, "Cache-Control", "no-store");
        reply_json(request, json_pack("{ss ss si}", "access_token", token, "token_type", "Bearer",
                                      "expires_in", TOKEN_LIFE_S));
    } else if (is_whole) {
        refuse_grant(request, "invalid_client", WRONG_KEY);
    } else {
        refuse_grant(request, "invalid_request",
                     "POST a form of at most 8 KiB with grant_type=client_credentials, client_id "
                     "and client_secret");
    }
    free(token);
}

void grant_token(struct gateway_request *request)
{
    gateway_receive(request, FORM_MAX, NULL, on_form);
}
