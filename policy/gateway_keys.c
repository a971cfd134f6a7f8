#include "policy/gateway_keys.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "policy/values.h"

/* The value is not repeated, since a file's contents may have been pasted in place of its path. */
static bool read_secret_path(struct document *doc, const struct field *field, char **out)
{
    struct scalar value;
    doc->secret = true;
    bool ok = document_text(doc, field, &value);
    doc->secret = false;
    if (ok && value.text[0] != '/')
        return document_fail(doc, field->line, "%s: give a file's absolute path", field->key);
    return ok && make_path(doc, field->line, value.text, out);
}

static bool read_tls(struct document *doc, const struct field *tls, struct policy_gateway *gateway)
{
    enum { CERT_FILE, KEY_FILE, N };
    static const char *const keys[N + 1] = { "cert_file", "key_file" };
    struct field f[N];
    return !tls->node || (document_fields(doc, tls, keys, f) &&
                          read_secret_path(doc, &f[CERT_FILE], &gateway->cert_file) &&
                          read_secret_path(doc, &f[KEY_FILE], &gateway->key_file));
}

static bool read_key(struct document *doc, const struct field *item, void *context)
{
    enum { ID, SECRET_FILE, USER, N };
    static const char *const keys[N + 1] = { "id", "secret_file", "user" };
    struct policy_gateway *gateway = context;
    struct field f[N];
    struct scalar id;
    if (gateway->key_count == POLICY_GATEWAY_KEYS_MAX)
        return document_fail(doc, item->line,
                             "more than %d keys; let programs of one user share a key",
                             POLICY_GATEWAY_KEYS_MAX);
    if (!document_is_mapping(item))
        return document_fail(
            doc, item->line,
            "write a key as {id: spark, secret_file: /etc/accel/spark.key, user: spark}");
    if (!document_fields(doc, item, keys, f) || !document_text(doc, &f[ID], &id))
        return false;
    if (!made_of(id.text, NAME_CHARACTERS) || strlen(id.text) > POLICY_KEY_ID_MAX)
        return document_fail(doc, f[ID].line,
                             "id: give a name of up to %d letters, digits, \".\", \"-\" and \"_\"",
                             POLICY_KEY_ID_MAX);
    for (size_t i = 0; i < gateway->key_count; i++)
        if (strcmp(gateway->keys[i].id, id.text) == 0)
            return document_fail(doc, f[ID].line, "two keys have the id \"%s\"; rename one",
                                 id.text);
    APPEND(gateway->keys, gateway->key_count) = (struct policy_key){
        .id = xstrdup(id.text), .has_user = f[USER].node != NULL, .uid = geteuid()
    };
    struct policy_key *key = &gateway->keys[gateway->key_count - 1];
    return read_secret_path(doc, &f[SECRET_FILE], &key->secret_file) &&
           read_id(doc, &f[USER], false, &key->uid);
}

bool read_gateway(struct document *doc, const struct field *section, struct policy_gateway **out)
{
    enum { LISTEN, TLS, KEYS, LOCAL_USERS, N };
    static const char *const keys[N + 1] = { "listen", "tls", "keys", "local_users" };
    struct field f[N];
    enum setting local_users = SETTING_UNSET;
    if (!section->node)
        return true;
    struct policy_gateway *gateway = *out = NEW(struct policy_gateway);
    strcpy(doc->context, "gateway: ");
    if (!document_fields(doc, section, keys, f) ||
        !read_address(doc, &f[LISTEN], &gateway->host, &gateway->port) ||
        !read_tls(doc, &f[TLS], gateway) || !document_each_item(doc, &f[KEYS], read_key, gateway) ||
        !read_setting(doc, &f[LOCAL_USERS], &local_users))
        return false;
    gateway->local_users = local_users == SETTING_ON;
    return gateway->key_count > 0 || gateway->local_users ||
           document_fail(
               doc, section->line,
               "nobody could sign in; add a key under \"keys\", or \"local_users: true\"");
}

void free_gateway(struct policy_gateway *gateway)
{
    if (!gateway)
        return;
    for (size_t i = 0; i < gateway->key_count; i++) {
        free(gateway->keys[i].id);
        free(gateway->keys[i].secret_file);
    }
    free(gateway->keys);
    free(gateway->host);
    free(gateway->cert_file);
    free(gateway->key_file);
    free(gateway);
}
