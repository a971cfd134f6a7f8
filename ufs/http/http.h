/* ufs/http/http.h: HTTP requests on transfer threads, each with its own curl multi handle.
 * Threads start as the load needs them, up to one a core. Redirects are never followed, and bodies
 * never decoded. Any thread may call http_send; `done` runs on a transfer thread. */
#pragma once

#include <curl/curl.h>

#include "base/text.h"
#include "ufs/backend.h"

struct http_call {
    struct ufs_attempt *attempt; /* told of progress; the call ends early if it is abandoned */
    char *url;
    struct curl_slist *headers;
    bool head;
    size_t body_limit;
    uint64_t skip;       /* of a 200 reply, the bytes to drop before the body is kept */
    bool cut_at_limit;   /* a 200 reply longer than the limit is cut there, and is no error */
    const char *ca_file; /* or NULL */
    void (*done)(struct http_call *call);

    long status;
    char *body; /* ends in a NUL; `done` may take it */
    size_t size;

    CURL *easy; /* the rest is private */
    CURLcode code;
    size_t capacity;
    bool cut, too_long;
    char detail[CURL_ERROR_SIZE];
    struct http_call *prev, *next;
};

void http_send(struct http_call *call);
void http_stop(void); /* ends every call, and the threads */

/* For `done`. The value lasts until the next http_header on this call. */
const char *http_header(const struct http_call *call, const char *name);

/* If no whole reply came, fails the attempt with the reason and returns true. */
bool http_broke(const struct http_call *call, const char *endpoint);

/* Frees what the call holds, but not the call itself, so that it can be sent again. */
void http_clear(struct http_call *call);

PRINTF(2) void http_add_header(struct http_call *call, const char *format, ...);

/* Percent-encodes all but A-Z, a-z, 0-9, "-._~" and the characters in `keep`. */
void http_add_encoded(struct text *text, const char *raw, const char *keep);
