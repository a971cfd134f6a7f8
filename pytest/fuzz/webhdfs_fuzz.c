/* The text that a WebHDFS client sends. The first byte chooses the parser. */
#include "base/path.h"
#include "base/text.h"
#include "daemon/frontends/webhdfs/parse.h"
#include "daemon/frontends/webhdfs/token.h"
#include "ipc/control.h"
#include "pytest/fuzz/support/fuzz.h"

/* A path is clean, and the name that a listing gives it leads back to it. */
static void check_path(const char *text)
{
    char *path = parse_path(text);
    if (!path)
        return;
    CHECK(*path == '/' && strlen(path) < PATH_MAX && path_is_key(path + 1, strlen(path + 1)));
    char *shown = control_encode(path), *again = parse_path(shown);
    CHECK(text_same(path, again));
    free(again);
    free(shown);
    free(path);
}

static void check_values(const char *text)
{
    uint64_t count;
    mode_t mode;
    bool flag;
    CHECK(!parse_count(text, &count) || count <= INT64_MAX);
    CHECK(!parse_mode(text, &mode) || !(mode & ~01777u));
    CHECK(!parse_flag(text, &flag) || strlen(text) == (flag ? 4 : 5));
    CHECK(!list_has_word(text, "overwrite") || strcasestr(text, "overwrite"));
}

static void check_login(const char *text, bool (*parse)(const char *, struct login *))
{
    struct login login;
    CHECK(!parse(text, &login) || strlen(login.id) + strlen(login.secret) < strlen(text));
    free(login.id);
    free(login.secret);
}

static void check_basic(const char *text)
{
    check_login(text, parse_basic);
}

static void check_form(const char *text)
{
    check_login(text, parse_client_credentials);
}

/* As a token it is worth nothing, and as a key's id it gives one that holds until it expires. */
static void check_token(const char *text)
{
    CHECK(!token_is_valid(text, "secret", 0));
    char *token = token_new(text, "secret", 100);
    CHECK(token_is_valid(token, "secret", 99) == (*text != '\0'));
    CHECK(!*text || text_same(token_key_id(token), text));
    CHECK(!token_is_valid(token, "secret", 100) && !token_is_valid(token, "another", 99));
    free(token);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const checks[])(const char *) = { check_path, check_values, check_basic,
                                                    check_form, check_token };
    struct input input = input_of(data, size);
    size_t choice = input_choice(&input, ARRAY_LEN(checks));
    char *text = input_text(input);
    checks[choice](text);
    free(text);
    return 0;
}
