/* daemon/frontends/gateway/exchange.h: a request and its reply, as they pass between two threads.
 *
 * An exchange belongs to its HTTP thread, until that suspends the connection and hands it to the
 * loop. It then belongs to the loop, until that resumes the connection. So its fields need no lock,
 * apart from the span, which the loop may take back from a slow client. The loop frees it once the
 * protocol has replied and libmicrohttpd has completed the request, in either order. */
#pragma once

#include <microhttpd.h>

#include "daemon/frontends/gateway/mailbox.h"
#include "daemon/frontends/gateway/request.h"
#include "daemon/frontends/gateway/users.h"

struct exchange;
typedef void exchange_step(struct exchange *exchange);

/* What all exchanges of a gateway share. The HTTP threads use only the mailbox. */
struct gateway_context {
    struct gateway_mailbox mailbox;
    struct node *node;
    const struct gateway_protocol *const *protocols;
    struct gateway_key *keys;
    bool takes_local_users;
    uint64_t
        heap_bytes; /* in the spans that no tier could lend, and promised to those on their way */
    struct exchange *exchanges; /* those that a protocol has got */
};

struct request_body {
    gateway_step *done; /* set while it is being received */
    struct gateway_filter *filter;
    struct vfs_file *file; /* NULL for a body that stays in memory */
    uint64_t limit, size;  /* after the filter */
    uint64_t discards_left;
    char *buffer;
    size_t start, fill, capacity; /* the filter has yet to see the bytes from `start` to `fill` */
    size_t batch;                 /* so many are gathered for one write */
    uint64_t batch_started_at;
    int error;
    bool is_complete;
};

enum disk_move { DISK_MOVE_NONE, DISK_MOVE_RUNNING, DISK_MOVE_DONE };

struct file_reply {
    struct vfs_file *file;
    uint64_t offset, end; /* what is left to send */
    uint64_t start;
    gateway_step *done;
    unsigned status;
    bool has_failed, is_sender;
    uint64_t heap_promise; /* the most that the span which is being borrowed can take of the heap */
    bool must_not_change;  /* it is a staged file, with this time */
    int64_t mtime_ns;
    UT_hash_handle hh;

    pthread_mutex_t lock;
    struct vfs_span *span; /* or NULL */
    uint64_t span_offset, borrowed_at;
    bool is_span_fixed; /* libmicrohttpd has a pointer into it */

    /* A span that is on a disk is moved by a thread of that disk. */
    enum disk_move disk_move;
    struct work work;
    char *target; /* NULL for the socket */
    size_t most;
    ssize_t moved;
};

struct http_reply {
    unsigned status; /* 0 until the protocol has replied */
    char *body;
    uint64_t length;
    char *headers; /* names and values, each with its NUL */
    size_t headers_size, headers_capacity;
    struct MHD_Response *(*make)(struct exchange *exchange); /* runs on the HTTP thread */
};

/* A reply that begins before its protocol has one; see gateway_keep_client. */
struct slow_reply {
    const char *type, *opening;
    uint64_t due_at; /* of its next bytes; 0 if it is none */
    bool has_begun;
    char *rest; /* the loop's own, as are those above */

    const char *pending; /* for the HTTP thread to send */
    bool is_last;
};

enum { HELD_MOUNTS_MAX = 2 };

enum request_stage { STAGE_TARGET, STAGE_HEAD, STAGE_BODY };

struct exchange {
    struct gateway_request request;
    struct gateway_context *context;
    struct MHD_Connection *connection;
    int socket;
    bool is_for_owner; /* it came to the gateway of `accel run --s3` */
    bool has_local_user;
    struct gateway_user user; /* the socket's owner at first, and then whom it acts as */
    struct gateway_field *fields;
    unsigned idle_s; /* 0 for the usual limit */
    unsigned refusal;
    const char *refusal_why;
    struct request_body body;
    struct http_reply reply;
    struct file_reply file;
    struct slow_reply slow;
    atomic_bool is_cut; /* its connection is to be closed */

    /* The HTTP thread's own. */
    enum request_stage stage;
    bool is_served, has_own_timeout;
    struct mail handed_over, completed;
    exchange_step *on_loop;

    /* The loop's own. */
    const struct gateway_protocol *protocol;
    gateway_step *step;
    struct mount *mounts[HELD_MOUNTS_MAX];
    bool is_client[HELD_MOUNTS_MAX];
    bool is_on_loop, has_replied, is_completed;
    struct exchange *prev, *next;

    char target[];
};

static inline struct exchange *exchange_of(const struct gateway_request *request)
{
    return CONTAINER_OF(request, struct exchange, request);
}

/* ---- On an HTTP thread ---- */

struct exchange *exchange_new(struct gateway_context *context, const char *target);
void exchange_hand_over(struct exchange *exchange, exchange_step *on_loop);
void exchange_complete(struct exchange *exchange, bool is_whole);

/* ---- On the loop ---- */

exchange_step exchange_serve;
void exchange_hand_back(struct exchange *exchange);

/* Ends the receiving of the body, and calls its `done`. */
void exchange_end_body(struct exchange *exchange, const struct vfs_result *result);
void exchange_keep_span(struct exchange *exchange, struct vfs_span *span); /* may be NULL */
void exchange_give_back_span(struct exchange *exchange);

/* Has it cut if its mount has stopped, and takes its span back from a slow client. */
void exchange_tick(struct exchange *exchange, uint64_t now);
