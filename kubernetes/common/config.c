#include "kubernetes/common/config.h"

#include <openssl/evp.h>

#include "base/alloc.h"

json_t *chart;

char *secret_value(const json_t *secret, const char *key)
{
    const char *encoded = json_string_value(json_object_get(at(secret, "data"), key));
    if (!encoded)
        return NULL;
    /* The padding becomes NUL bytes. */
    unsigned char *value = xzalloc(strlen(encoded) + 1);
    if (EVP_DecodeBlock(value, (const unsigned char *)encoded, (int)strlen(encoded)) < 0)
        value[0] = '\0';
    return (char *)value;
}

json_t *config_in_secret(const json_t *secret)
{
    char *text = secret_value(secret, CONFIG_KEY);
    json_t *config = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    if (number_at(config, "version") != CONFIG_VERSION)
        replace_json(&config, NULL);
    return config;
}

json_t *config_as_secret_data(const json_t *config)
{
    char *text = json_dumps(config, JSON_COMPACT | JSON_SORT_KEYS);
    unsigned char *encoded = xmalloc(DIV_UP(strlen(text), 3) * 4 + 1);
    EVP_EncodeBlock(encoded, (unsigned char *)text, (int)strlen(text));
    json_t *data = json_pack("{ss}", CONFIG_KEY, encoded);
    free(encoded);
    free(text);
    return data;
}

json_t *empty_policy(void)
{
    return json_pack("{s{} s[]}", "mounts", "rules");
}

void add_to_policy(json_t *policy, const json_t *config)
{
    json_object_update(at(policy, "mounts"), at(config, "mounts"));
    json_array_extend(at(policy, "rules"), at(config, "rules"));
}
