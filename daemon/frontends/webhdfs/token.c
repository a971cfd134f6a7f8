#include "daemon/frontends/webhdfs/token.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/alloc.h"
#include "base/text.h"
#include "ufs/auth/oauth.h"

/* A token is VERSION, 16 hex digits of expiry, the signature in base64url, and the key's id. */
#define VERSION "v1."
enum { ID_AT = sizeof VERSION - 1 + 16 + DIV_UP(SHA256_DIGEST_LENGTH * 8, 6) };

char *token_new(const char *id, const char *secret, uint64_t expiry)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    char *claim = xformat("accel WebHDFS token " VERSION "%016" PRIx64 "%s", expiry, id);
    if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), (unsigned char *)claim, strlen(claim),
              digest, NULL))
        abort();
    char *signature = oauth_base64url(digest, sizeof digest);
    char *token = xformat(VERSION "%016" PRIx64 "%s%s", expiry, signature, id);
    free(signature);
    free(claim);
    return token;
}

const char *token_key_id(const char *token)
{
    return strlen(token) > ID_AT ? token + ID_AT : NULL;
}

bool token_is_valid(const char *token, const char *secret, uint64_t now)
{
    const char *id = token_key_id(token), *rest = text_after(token, VERSION);
    uint64_t expiry;
    if (!id || !rest || !text_take_hex(&rest, &expiry) || expiry <= now)
        return false;
    char *expected = token_new(id, secret, expiry);
    bool is_valid = secrets_match(token, expected);
    free(expected);
    return is_valid;
}

bool secrets_match(const char *a, const char *b)
{
    unsigned char digests[2][SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)a, strlen(a), digests[0]) &&
           SHA256((const unsigned char *)b, strlen(b), digests[1]) &&
           CRYPTO_memcmp(digests[0], digests[1], SHA256_DIGEST_LENGTH) == 0;
}
