#include "ufs/auth/aws/sigv4.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "base/alloc.h"

enum { DAY_LENGTH = 8, KEYS_KEPT = 16 };

struct digest {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
};

static struct sigv4_hash to_hex(struct digest digest)
{
    static const char digits[] = "0123456789abcdef";
    struct sigv4_hash hex = { "" };
    for (size_t i = 0; i < sizeof digest.bytes; i++) {
        hex.text[2 * i] = digits[digest.bytes[i] >> 4];
        hex.text[2 * i + 1] = digits[digest.bytes[i] & 15];
    }
    return hex;
}

static EVP_MD *sha256;

static void fetch_sha256(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

/* OpenSSL's SHA256 and HMAC look the algorithm up in every call, under a lock that all threads
 * share. That costs several times as much as the hash of a request. */
static EVP_MD_CTX *begin_hash(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_sha256);
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || !EVP_DigestInit_ex(hash, sha256, NULL))
        abort();
    return hash;
}

static void hash_text(EVP_MD_CTX *hash, const char *text, const char *separator)
{
    EVP_DigestUpdate(hash, text, strlen(text));
    EVP_DigestUpdate(hash, separator, strlen(separator));
}

static struct digest end_hash(EVP_MD_CTX *hash)
{
    struct digest digest;
    EVP_DigestFinal_ex(hash, digest.bytes, NULL);
    EVP_MD_CTX_free(hash);
    return digest;
}

static struct digest hash_after_key(struct digest key, unsigned char mask, const void *data,
                                    size_t size)
{
    unsigned char block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (i < sizeof key.bytes ? key.bytes[i] : 0) ^ mask;
    EVP_MD_CTX *hash = begin_hash();
    EVP_DigestUpdate(hash, block, sizeof block);
    EVP_DigestUpdate(hash, data, size);
    OPENSSL_cleanse(block, sizeof block);
    return end_hash(hash);
}

/* As RFC 2104 defines it. */
static struct digest hmac(struct digest key, const char *message)
{
    struct digest inner = hash_after_key(key, 0x36, message, strlen(message));
    return hash_after_key(key, 0x5c, inner.bytes, sizeof inner.bytes);
}

struct sigv4_hash sigv4_hash_of(const char *text)
{
    EVP_MD_CTX *hash = begin_hash();
    hash_text(hash, text, "");
    return to_hex(end_hash(hash));
}

static struct sigv4_hash hash_request(const struct sigv4_request *request, const char *names)
{
    EVP_MD_CTX *hash = begin_hash();
    hash_text(hash, request->method, "\n");
    hash_text(hash, request->path, "\n");
    hash_text(hash, request->query, "\n");
    for (size_t i = 0; i < request->header_count; i++) {
        hash_text(hash, request->headers[i].name, ":");
        hash_text(hash, request->headers[i].value, "\n");
    }
    hash_text(hash, "", "\n");
    hash_text(hash, names, "\n");
    hash_text(hash, request->payload_hash, "");
    return to_hex(end_hash(hash));
}

static struct digest derive_key(const struct sigv4_request *request, const char *secret)
{
    struct digest key;
    char *seed = xformat("AWS4%s", secret);
    HMAC(sha256, seed, (int)strlen(seed), (const unsigned char *)request->date, DAY_LENGTH,
         key.bytes, NULL);
    secret_free(seed);
    return hmac(hmac(hmac(key, request->region), request->service), "aws4_request");
}

/* A key holds for a day. Each thread keeps some, and knows them by a hash of all they come from. */
static struct digest signing_key(const struct sigv4_request *request, const char *scope,
                                 const char *secret)
{
    static _Thread_local struct kept_key {
        struct digest origin, key;
    } keys[KEYS_KEPT];
    EVP_MD_CTX *hash = begin_hash();
    hash_text(hash, scope, "\n");
    hash_text(hash, secret, "");
    struct digest origin = end_hash(hash);
    struct kept_key *kept = &keys[origin.bytes[0] % KEYS_KEPT];
    if (memcmp(&kept->origin, &origin, sizeof origin) != 0)
        *kept = (struct kept_key){ origin, derive_key(request, secret) };
    return kept->key;
}

static char *join_names(const struct sigv4_request *request)
{
    size_t size = 1;
    for (size_t i = 0; i < request->header_count; i++)
        size += strlen(request->headers[i].name) + 1;
    char *names = xzalloc(size), *end = names;
    for (size_t i = 0; i < request->header_count; i++)
        end = stpcpy(stpcpy(end, i ? ";" : ""), request->headers[i].name);
    return names;
}

static char *scope_of(const struct sigv4_request *request)
{
    return xformat("%.*s/%s/%s/aws4_request", DAY_LENGTH, request->date, request->region,
                   request->service);
}

struct sigv4_hash sigv4_sign_text(const struct sigv4_request *request, const char *secret,
                                  const char *algorithm, const char *text)
{
    char *scope = scope_of(request);
    char *to_sign = xformat("%s\n%s\n%s\n%s", algorithm, request->date, scope, text);
    struct digest signature = hmac(signing_key(request, scope, secret), to_sign);
    free(to_sign);
    free(scope);
    return to_hex(signature);
}

struct sigv4_hash sigv4_signature(const struct sigv4_request *request, const char *secret)
{
    char *names = join_names(request);
    struct sigv4_hash hash = hash_request(request, names);
    free(names);
    return sigv4_sign_text(request, secret, "AWS4-HMAC-SHA256", hash.text);
}

char *sigv4_authorization(const struct sigv4_request *request, const char *key_id,
                          const char *secret)
{
    char *names = join_names(request), *scope = scope_of(request);
    char *value = xformat("AWS4-HMAC-SHA256 Credential=%s/%s,SignedHeaders=%s,Signature=%s", key_id,
                          scope, names, sigv4_signature(request, secret).text);
    free(scope);
    free(names);
    return value;
}

/* Gives one new string with the name in lower case, and the value with runs of blanks made one. */
static struct sigv4_header canonical_header(const char *line)
{
    char *name = xstrdup(line), *value = strchr(name, ':'), *out = value + 1;
    *value++ = '\0';
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    for (const char *c = value + strspn(value, " \t"); *c; c++)
        if (!isblank((unsigned char)*c))
            *out++ = *c;
        else if (c[1] && !isblank((unsigned char)c[1]))
            *out++ = ' ';
    *out = '\0';
    return (struct sigv4_header){ name, value };
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct sigv4_header *)a)->name, ((const struct sigv4_header *)b)->name);
}

void sigv4_sign(struct http_call *call, const struct credential *who, const char *payload_hash,
                const char *region, const char *service, time_t now)
{
    const char *host = strstr(call->url, "://") + 3, *path = strchrnul(host, '/');
    const char *query = strchrnul(path, '?');
    char date[17], *bare_path = xstrndup(path, (size_t)(query - path));
    strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){ 0 }));
    http_add_header(call, "host: %.*s", (int)(path - host), host);
    http_add_header(call, "x-amz-date: %s", date);
    if (who->session_token)
        http_add_header(call, "x-amz-security-token: %s", who->session_token);

    struct sigv4_header *headers = NULL;
    size_t count = 0;
    for (const struct curl_slist *line = call->headers; line; line = line->next)
        if (text_after(line->data, "x-") || text_after(line->data, "host:") ||
            strncasecmp(line->data, "content-", strlen("content-")) == 0)
            APPEND(headers, count) = canonical_header(line->data);
    if (headers)
        qsort(headers, count, sizeof *headers, by_name);
    struct sigv4_request request = { http_method_of(call),
                                     bare_path,
                                     query + (*query == '?'),
                                     payload_hash,
                                     headers,
                                     count,
                                     date,
                                     region,
                                     service };
    char *authorization = sigv4_authorization(&request, who->key_id, who->secret);
    http_add_header(call, "Authorization: %s", authorization);
    free(authorization);
    for (size_t i = 0; i < count; i++)
        free((char *)headers[i].name);
    free(headers);
    free(bare_path);
}
