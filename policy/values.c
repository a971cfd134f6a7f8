#include "policy/values.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/suggest.h"

bool made_of(const char *text, const char *characters)
{
    return *text && text[strspn(text, characters)] == '\0';
}

static bool reject(struct document *doc, const struct field *field, const char *value,
                   const char *advice)
{
    return document_fail(doc, field->line, "%s: \"%.100s\" %s", field->key, value, advice);
}

bool read_size(struct document *doc, const struct field *field, uint64_t *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    if (!parse_size(value.text, out))
        return reject(doc, field, value.text,
                      "is not a size; write a number and a unit, such as 512MiB, 8GiB or 1.5TB");
    if (*out > 0 && *out < 64 * KiB && made_of(value.text, DIGITS "."))
        return reject(doc, field, value.text, "would be bytes; add a unit, such as MiB or GiB");
    return true;
}

bool read_rate(struct document *doc, const struct field *field, uint64_t *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    if (strcasecmp(value.text, "off") == 0 || strcasecmp(value.text, "none") == 0 ||
        strcasecmp(value.text, "unlimited") == 0)
        return true;
    if (!parse_rate(value.text, out))
        return reject(doc, field, value.text,
                      "is not a rate in bytes or in bits; write one such as 500MB/s or 10Gbit/s");
    return *out >= 1000 ||
           reject(doc, field, value.text,
                  "is under 1 kB/s; write one such as 500MB/s, or \"off\" for no limit");
}

bool read_duration(struct document *doc, const struct field *field, uint64_t *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    if (strcasecmp(value.text, "never") == 0)
        *out = DURATION_NEVER;
    else if (!parse_duration(value.text, out))
        return reject(doc, field, value.text,
                      "is not a duration; write one such as 90s, 5m, 1h30m, 7d or never");
    return true;
}

enum setting setting_named(const char *word)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off",
                                         "on",    "n",    "y",  "0",   "1" };
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strcasecmp(word, words[i]) == 0)
            return i % 2 ? SETTING_ON : SETTING_OFF;
    return SETTING_UNSET;
}

bool read_setting(struct document *doc, const struct field *field, enum setting *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    *out = setting_named(value.text);
    return *out != SETTING_UNSET || reject(doc, field, value.text, "is neither true nor false");
}

bool read_choice(struct document *doc, const struct field *field, const char *const choices[],
                 unsigned *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    const char *word = setting_named(value.text) == SETTING_OFF ? "off" : value.text;
    for (unsigned i = 0; choices[i]; i++)
        if (strcasecmp(word, choices[i]) == 0) {
            *out = i;
            return true;
        }
    return document_fail(doc, field->line, "%s: unknown value \"%.100s\"; %s", field->key,
                         value.text, suggest(value.text, choices).text);
}

/* A tool that writes YAML turns 0770 into 504, which would pass for octal and open it to all. */
static bool may_be_decimal(const char *text, unsigned long mode)
{
    unsigned long owner = mode >> 6, group = mode >> 3 & 7, other = mode & 7;
    return text[0] != '0' && ((group & ~owner) || (other & ~group));
}

bool read_mode(struct document *doc, const struct field *field, mode_t *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    const char *digits = text_after(value.text, "0o") ? value.text + 2 : value.text;
    unsigned long mode = strtoul(digits, NULL, 8);
    if (!made_of(digits, "01234567") || mode > 0777 || !(mode & 0400))
        return reject(doc, field, value.text,
                      "is not a mode that lets its owner read; write one in octal, such as 0750");
    if (may_be_decimal(value.text, mode))
        return reject(doc, field, value.text,
                      "looks like a mode in decimal; write it in octal and in quotes, as \"0750\"");
    *out = (mode_t)mode;
    return true;
}

static bool take_id(const char *text, unsigned *out)
{
    unsigned long id = strtoul(text, NULL, 10);
    if (!made_of(text, DIGITS) || id >= UINT32_MAX)
        return false;
    *out = (unsigned)id;
    return true;
}

bool read_id(struct document *doc, const struct field *field, bool is_group, unsigned *out)
{
    struct scalar value;
    if (!field->node || !document_text(doc, field, &value))
        return !field->node;
    if (take_id(value.text, out))
        return true;
    const struct passwd *user = is_group ? NULL : getpwnam(value.text);
    const struct group *group = is_group ? getgrnam(value.text) : NULL;
    if (!user && !group)
        return document_fail(doc, field->line,
                             "%s: \"%.100s\" is no %s here; give a known name or a number",
                             field->key, value.text, is_group ? "group" : "user");
    *out = user ? user->pw_uid : group->gr_gid;
    return true;
}

void cut_trailing_slashes(char *text)
{
    for (size_t length = strlen(text); length > 0 && text[length - 1] == '/';)
        text[--length] = '\0';
}

bool split_host(char *text, unsigned *port)
{
    char *colon = strrchr(text, ':');
    *port = 0;
    if (colon && !strchr(colon, ']')) {
        if (!take_id(colon + 1, port) || *port == 0 || *port > 65535)
            return false;
        *colon = '\0';
    }
    return !*text || made_of(text, text[0] == '[' ? DIGITS "abcdefABCDEF:.[]" : NAME_CHARACTERS);
}

bool check_endpoint(struct document *doc, const struct field *field, char *text,
                    const char *example)
{
    struct scalar host;
    if (strpbrk(text, "@?#")) /* it may hold a secret, so it is not repeated */
        return document_fail(doc, field->line,
                             "%s: the URL may not hold a user, a password or a query; put "
                             "keys under the mount's \"credentials\"",
                             field->key);
    char *rest = strstr(text, "://");
    for (char *c = text; rest && c < rest; c++)
        *c = (char)tolower((unsigned char)*c);
    unsigned port;
    bool valid = rest && (text_after(text, "http://") || text_after(text, "https://"));
    if (valid) {
        rest += 3;
        snprintf(host.text, sizeof host.text, "%.*s", (int)strcspn(rest, "/"), rest);
        valid =
            split_host(host.text, &port) && host.text[0] && made_of(rest, NAME_CHARACTERS "/:[]");
    }
    if (!valid)
        return document_fail(doc, field->line,
                             "%s: \"%.100s\" is not an http or https URL; write one such as %s",
                             field->key, text, example);
    cut_trailing_slashes(text);
    return true;
}

bool read_address(struct document *doc, const struct field *field, char **host, unsigned *port)
{
    struct scalar value;
    if (!document_text(doc, field, &value))
        return false;
    struct scalar name = value;
    if (!split_host(name.text, port) || *port == 0)
        return reject(doc, field, value.text, "is not HOST:PORT; write one such as 127.0.0.1:9477");
    const char *bare = name.text + (name.text[0] == '[');
    *host = xstrndup(bare, strcspn(bare, "]"));
    return true;
}

bool make_path(struct document *doc, unsigned line, const char *text, char **out)
{
    if (text[0] != '/')
        return document_fail(doc, line, "\"%.100s\" is not an absolute path; start it with /",
                             text);
    *out = xstrdup(text);
    path_clean(*out);
    return path_is_key(*out + 1, strlen(*out + 1)) ||
           document_fail(doc, line, "a part of \"%.100s\" is longer than 255 bytes", text);
}

bool read_path(struct document *doc, const struct field *field, char **out)
{
    struct scalar value;
    return document_text(doc, field, &value) && make_path(doc, field->line, value.text, out);
}

bool paths_overlap(const char *a, const char *b)
{
    return path_below(a, b) || path_below(b, a);
}
