/* ufs/auth/aws/sigv4.h: AWS Signature Version 4. libcurl 7.88 has its own, but signs headers
 * wrongly when one name starts another, and will not take a date. Any thread may call. */
#pragma once

#include "ufs/core/credentials.h"
#include "ufs/http/call.h"

#define SIGV4_EMPTY_PAYLOAD "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

struct sigv4_header {
    const char *name, *value;
};

/* Everything is in canonical form already: the path and the query encoded, the query sorted, the
 * headers sorted and their names in lower case. */
struct sigv4_request {
    const char *method, *path, *query, *payload_hash;
    const struct sigv4_header *headers;
    size_t header_count;
    const char *date; /* 20130524T000000Z */
    const char *region, *service;
};

/* The value of the Authorization header. The caller frees it. */
char *sigv4_authorization(const struct sigv4_request *request, const char *key_id,
                          const char *secret);

/* Signs a call that has its URL, with the query in sorted order. The signature covers the host and
 * every header that starts with "x-" or "content-". */
void sigv4_sign(struct http_call *call, const struct credential *who, const char *payload_hash,
                const char *region, const char *service, time_t now);

struct sigv4_hash {
    char text[sizeof SIGV4_EMPTY_PAYLOAD];
};
struct sigv4_hash sigv4_hash_of(const char *text); /* SHA-256, in hex */

/* The signature alone, for a server to compare. */
struct sigv4_hash sigv4_signature(const struct sigv4_request *request, const char *secret);

/* Signs `text` with the request's date and scope, as a chunk or a trailer of its body is signed.
 * `algorithm` is the first line of the string to sign, and `text` the lines after the scope. */
struct sigv4_hash sigv4_sign_text(const struct sigv4_request *request, const char *secret,
                                  const char *algorithm, const char *text);
