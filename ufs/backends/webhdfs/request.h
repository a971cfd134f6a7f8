/* ufs/backends/webhdfs/request.h: the WebHDFS dialect. A request goes to whichever name node is
 * active, and then to the data node that this redirects to.
 *
 * WebHDFS needs many small requests that differ only in their query, so all are one kind of step.
 * A handler returns hdfs_ask(...), which names the next request and the handler of its reply. */
#pragma once

#include "ufs/backends/webhdfs/replies.h"
#include "ufs/http/operation.h"

#define HDFS_CSRF_HEADER "X-XSRF-HEADER: accel"
#define HDFS_NONE_ACTIVE \
    "no name node is active; name them all in the source, as in webhdfs://a,b/path"
#define HDFS_NO_TICKET                                                                             \
    "the cluster takes Kerberos, and the daemon has no ticket that it accepts; run kinit, or set " \
    "KRB5_CLIENT_KTNAME for the daemon"

enum { HDFS_BY_KERBEROS = 1 }; /* the kind of a credential whose token, if any, the ticket got */

struct hdfs_cluster {
    struct http_source source; /* its credential is a delegation token, or none */
    char **name_nodes;         /* URLs, up to "/webhdfs/v1" */
    size_t count;
    char *root; /* the source's path, with no slash at either end */
    char *user; /* or NULL */

    /* What its replies have shown. */
    _Atomic size_t active;
    _Atomic bool lacks_batches, ignores_tokens;
    _Atomic bool *wants_kerberos; /* in the login, or NULL if the mount was given a token */
};

/* It is also called after a failure, which is then in op->result: -ENOENT for a missing path. */
typedef const struct http_step *hdfs_handler(struct http_op *op);

struct hdfs_op {
    struct http_op op;
    struct hdfs_exception exception; /* of the current reply */

    /* These apply to the next request only. */
    struct http_payload data; /* for the data node; the operation frees it */
    size_t data_limit;        /* the reply is at most that many bytes of a file */

    /* For the handlers. The operation frees all of them. */
    char *staging, *staged; /* the keys of an upload's directory, and of its file */
    char *piece;            /* of the next piece of an erasure-coded copy; else NULL */
    uint64_t copied;
    bool replaces;
    struct ufs_attempt saved; /* an outcome that waits while one more request is made */

    hdfs_handler *handler; /* the rest is private */
    const char *method;
    char *target;
    size_t name_node, name_nodes_tried;
    uint64_t sent_ms;
};

static inline struct hdfs_op *hdfs_op_of(struct http_op *op)
{
    return (struct hdfs_op *)op;
}

static inline struct hdfs_cluster *cluster_of(const struct http_op *op)
{
    return (struct hdfs_cluster *)op->source;
}

/* `key` is below the source. `query` starts with the operation's name, and is already encoded. */
PRINTF(5)
const struct http_step *hdfs_ask(struct http_op *op, hdfs_handler *handler, const char *method,
                                 const char *key, const char *query, ...);

const struct http_step *hdfs_ask_status(struct http_op *op, hdfs_handler *handler, const char *key);

/* For the handler of that: puts the attr in the result. Returns false if it has an error. */
bool hdfs_take_status(struct http_op *op);

/* Asks for a request whose `query` ends in a parameter that is to be the absolute path of `other`.
 */
const struct http_step *hdfs_ask_with_path(struct http_op *op, hdfs_handler *handler,
                                           const char *method, const char *key, const char *query,
                                           const char *other);

/* Records in an extended attribute of `key` that the current change made the version `tag`. */
const struct http_step *hdfs_set_id(struct http_op *op, hdfs_handler *handler, const char *key,
                                    const char *tag);

/* Whether a refusal of GETXATTRS says only that there is no such attribute to be had. */
bool hdfs_lacks_xattr(struct http_op *op);

/* The functions of a struct http_dialect. */
void hdfs_authorize(struct http_op *op);
void hdfs_refuse(struct http_op *op);
const struct http_step *hdfs_recover(struct http_op *op);
bool hdfs_redirect(struct http_op *op, const char *previous_url);
void hdfs_clear(struct http_op *op);
