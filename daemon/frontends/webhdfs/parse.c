#include "daemon/frontends/webhdfs/parse.h"

#include <limits.h>
#include <openssl/evp.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "ipc/control.h"
#include "ufs/http/url.h"

char *parse_path(const char *text)
{
    if (*text != '/')
        return NULL;
    char *path = control_decode(text) ?: xstrdup(text), *end = path + 1;
    for (const char *next = end; *next; next++)
        if (*next != '/' || (end[-1] != '/' && next[1] && next[1] != '/'))
            *end++ = *next;
    *end = '\0';
    if (end - path < PATH_MAX && path_is_key(path + 1, (size_t)(end - path - 1)))
        return path;
    free(path);
    return NULL;
}

bool parse_flag(const char *text, bool *out)
{
    *out = strcasecmp(text, "true") == 0;
    return *out || strcasecmp(text, "false") == 0;
}

/* Java clients say "no limit" with the largest long, which has 19 digits. */
bool parse_count(const char *text, uint64_t *out)
{
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    *out = strtoull(text, NULL, 10);
    return *out <= INT64_MAX;
}

bool parse_mode(const char *text, mode_t *out)
{
    if (!*text || text[strspn(text, "01234567")])
        return false;
    unsigned long mode = strtoul(text, NULL, 8);
    *out = (mode_t)mode;
    return mode <= 01777;
}

bool list_has_word(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(word) && strncasecmp(list, word, length) == 0)
            return true;
    }
    return false;
}

bool parse_basic(const char *base64, struct login *out)
{
    size_t length = strlen(base64);
    *out = (struct login){ .id = xzalloc(length + 1) }; /* padding is decoded as NULs */
    if (EVP_DecodeBlock((unsigned char *)out->id, (const unsigned char *)base64, (int)length) < 0)
        return false;
    char *colon = strchr(out->id, ':');
    if (!colon)
        return false;
    *colon = '\0';
    out->secret = xstrdup(colon + 1);
    return true;
}

static char *form_value(const char *form, const char *name_and_sign)
{
    for (size_t length; *form; form += length + (form[length] == '&')) {
        length = strcspn(form, "&");
        const char *start = text_after(form, name_and_sign);
        if (start) {
            char *value = xstrndup(start, (size_t)(form + length - start));
            http_decode(value, true);
            return value;
        }
    }
    return NULL;
}

bool parse_client_credentials(const char *form, struct login *out)
{
    char *grant = form_value(form, "grant_type=");
    *out = (struct login){ form_value(form, "client_id="), form_value(form, "client_secret=") };
    bool is_whole = text_same(grant, "client_credentials") && out->id && out->secret;
    free(grant);
    return is_whole;
}
