/* daemon/frontends/webhdfs/exchange.h: one request, as the operations see it: its state, its
 * parameters and the replies that end it. The rules of gateway/request.h apply. */
#pragma once

#include <jansson.h>

#include "daemon/frontends/gateway/request.h"

typedef void exchange_step(struct gateway_request *request);

/* The request's `state`. Its strings are freed with it. */
struct exchange {
    char *path;          /* as the client names it, made clean */
    struct mount *mount; /* NULL for a directory above the mounts */
    struct vfs *vfs;
    char *key, *other_key;   /* with their links resolved */
    exchange_step *next;     /* follows a piece of work that several operations use */
    struct descent *descent; /* of make_directories_then */
    void *work;              /* what the operation keeps between its steps; freed with the rest */
};

static inline struct exchange *exchange_of(const struct gateway_request *request)
{
    return request->state;
}

/* Runs the step at the loop's next turn. Work of any length goes on through this, since a call on
 * the VFS may end before it returns. */
void exchange_yield(struct gateway_request *request, exchange_step *step);

/* ---- Parameters ---- */

/* The value, whatever the case of the name; NULL if it is missing or empty. */
const char *exchange_parameter(const struct gateway_request *request, const char *name);

/* Each leaves *out alone if the parameter is missing. If it is malformed, each replies and returns
 * false. */
bool take_flag(struct gateway_request *request, const char *name, bool *out);
bool take_count(struct gateway_request *request, const char *name, uint64_t *out);
bool take_mode(struct gateway_request *request, mode_t *out);

/* ---- Replies ---- */

#define JSON_TYPE "application/json; charset=utf-8"

void reply_json(struct gateway_request *request, json_t *body); /* takes over the body */
void reply_boolean(struct gateway_request *request, bool value);

/* A step that gives the result's error, or else an empty reply. */
gateway_step reply_empty;

enum exception {
    EXCEPTION_ACCESS,
    EXCEPTION_ARGUMENT,
    EXCEPTION_BEING_WRITTEN,
    EXCEPTION_EXISTS,
    EXCEPTION_IO,
    EXCEPTION_NO_SPACE,
    EXCEPTION_NOT_EMPTY,
    EXCEPTION_NOT_FOUND,
    EXCEPTION_PARENT_IS_FILE,
    EXCEPTION_UNSUPPORTED,
};

PRINTF(3)
void reply_exception(struct gateway_request *request, enum exception kind, const char *format, ...);

/* The exception for an errno of the VFS about the request's path. `why` may be NULL or empty. */
void reply_error(struct gateway_request *request, int error, const char *why);

/* If the result is an error, replies with it and returns true. */
bool has_failed(struct gateway_request *request, const struct vfs_result *result);

void reply_outside_mounts(struct gateway_request *request);
void reply_refusal(struct gateway_request *request, unsigned status, const char *why);

static inline bool is_missing(int error)
{
    return error == -ENOENT || error == -ENOTDIR;
}

char *key_join(const char *directory, const char *name); /* the caller frees it */
