/* daemon/frontends/gateway/request.h: an HTTP request, as a protocol of the gateway gets it.
 *
 * A protocol gets a request once its head has arrived. It finds out who sent it, may receive its
 * body, makes calls on the VFS, and ends with exactly one gateway_reply or gateway_reply_file. It
 * does so even if the client has gone or the mount has stopped, and must not touch the request
 * afterwards. Just one of the calls here may be under way at a time.
 *
 * Threading: the loop thread only, except for a body's filter.
 * Ownership: the request's strings, its caller and the mounts that it holds last until `release`.
 * Errors:    a negative errno. -ECONNRESET means that the client has gone. */
#pragma once

#include "daemon/node/node.h"

enum {
    GATEWAY_HEAD_MAX = 16 << 10, /* the target and the headers together */
    GATEWAY_HEADERS_MAX = 128,
    GATEWAY_PARAMETERS_MAX = 64,
};

#define GATEWAY_LENGTH_UNKNOWN UINT64_MAX

struct gateway_field {
    const char *name, *value;
};

struct gateway_request {
    struct node *node;
    const char *method;
    const char *raw_path; /* as it was sent, without the query */
    const char *path;     /* decoded as by http_decode, and not checked */
    const char *host;     /* the Host header; empty if there is none */
    /* Parameters are decoded, with a space for "+", and one without a value has an empty one. */
    const struct gateway_field *headers, *parameters;
    size_t header_count, parameter_count;
    uint64_t body_length; /* or GATEWAY_LENGTH_UNKNOWN */
    bool is_tls;
    bool is_from_browser; /* a web page may have made it, so credentials that a browser adds by
                             itself, such as Basic, prove nothing */
    const struct caller *caller; /* NULL until it is authenticated */
    uint64_t job;
    void *state; /* the protocol's `state_size` bytes, which start as zeros */
};

struct gateway_protocol {
    const char *prefix; /* it gets the paths that start so, unless an earlier protocol does */
    size_t state_size;
    void (*serve)(struct gateway_request *request);
    /* Replies to a request that is past a limit, in place of `serve`. */
    void (*refuse)(struct gateway_request *request, unsigned status, const char *why);
    /* The rest may be NULL. */
    void (*release)(struct gateway_request *request); /* frees what `state` has, after the reply */
    void (*tick)(void);                               /* a few times a second */
};

const char *gateway_header(const struct gateway_request *request, const char *name); /* or NULL */
const char *gateway_parameter(const struct gateway_request *request, const char *name);

/* Lets the client be silent for longer than usual, until this request ends. */
void gateway_allow_idle(struct gateway_request *request, unsigned seconds);

/* ---- Who sent it ---- */

struct gateway_key;

/* NULL if there is no such key, as always on the gateway of `accel run --s3`. */
const struct gateway_key *gateway_find_key(const struct gateway_request *request, const char *id);
const char *gateway_key_secret(const struct gateway_key *key);

/* Each sets `caller` and `job`. The first is for a request that has proved that it has the secret.
 * The second takes the user who owns the client's socket, or fails with -EACCES and the remedy. */
void gateway_act_as_key(struct gateway_request *request, const struct gateway_key *key);
int gateway_act_as_local_user(struct gateway_request *request, struct error_text *why);

/* ---- Calls on the VFS ---- */

/* Holds a mount until the request ends, and counts the request among the mount's clients. If the
 * mount stops, the connection is cut. A request may hold two. */
struct vfs *gateway_hold(struct gateway_request *request, struct mount *mount);

/* A call by the request's caller and job. Its context is the request. */
typedef void gateway_step(struct gateway_request *request, const struct vfs_result *result);
struct vfs_call gateway_call(struct gateway_request *request, gateway_step *done);

/* Releases a file, which may be NULL, and does not wait: for one whose release cannot matter. */
void gateway_drop_file(struct vfs_file *file);

/* A call as an argument: vfs_lookup(vfs, GATEWAY_CALL(request, after_lookup), key). */
#define GATEWAY_CALL(request, done) ((struct vfs_call[]){ gateway_call(request, done) })

/* ---- The body ---- */

/* Decodes or checks a body as it arrives, on an HTTP thread. `run` changes the bytes in place, and
 * returns how many are left, or an error that ends the body. Its last call has `is_last`. */
struct gateway_filter {
    ssize_t (*run)(struct gateway_filter *filter, char *data, size_t size, bool is_last);
};

/* Each receives the whole body, or fails with -EFBIG past `limit` bytes. `filter` may be NULL.
 * `done` gets `size`, and from the first also `data`, which ends in a NUL and lasts as long as the
 * request. The second writes from offset 0, or at the end with O_APPEND, and leaves the file open.
 */
void gateway_receive(struct gateway_request *request, size_t limit, struct gateway_filter *filter,
                     gateway_step *done);
void gateway_receive_file(struct gateway_request *request, struct vfs_file *file, uint64_t limit,
                          struct gateway_filter *filter, gateway_step *done);

/* ---- The reply ---- */

/* A value that is empty or has a control character is left out. */
PRINTF(3)
void gateway_add_header(struct gateway_request *request, const char *name, const char *format, ...);

/* Takes over `body`, which is text on the heap or NULL. Then `type` may be NULL too. */
void gateway_reply(struct gateway_request *request, unsigned status, const char *type, char *body);

/* For work that may outlast a client's timeout. If gateway_reply has not come within some seconds,
 * the client gets status 200 and `opening`, and then blanks until the rest of that reply's body. So
 * the body must start with `opening` and tell of an error by itself. Both strings must last. */
void gateway_keep_client(struct gateway_request *request, const char *type, const char *opening);

/* Answers a HEAD with the length that a GET would have. */
void gateway_reply_length(struct gateway_request *request, unsigned status, uint64_t length);

/* Takes over a file that is open for reading, and waits for its bytes at `offset`. The file then
 * has its version, so a vfs_getattr fetches nothing. It is optional, and gateway_reply_file may
 * follow. */
void gateway_start_reading(struct gateway_request *request, struct vfs_file *file, uint64_t offset,
                           uint64_t length, gateway_step *done);

/* A program may write a staged file anew while it is being sent. This has the connection cut then,
 * unless the file was an open log when vfs_getattr gave `described`. */
void gateway_keep_version(struct gateway_request *request, const struct vfs_result *described);

/* Takes over a file that is open for reading, and sends a range that lies within it. Bytes are
 * fetched as the client takes them. If the first cannot be read, the headers are dropped, and
 * `failed` must reply instead. A later failure cuts the connection. */
void gateway_reply_file(struct gateway_request *request, unsigned status, struct vfs_file *file,
                        uint64_t offset, uint64_t length, gateway_step *failed);
