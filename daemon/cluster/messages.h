/* daemon/cluster/messages.h: the heads and bodies of the messages between nodes. Numbers are
 * little-endian, every text ends in a NUL, and a change here raises RPC_VERSION. A request about a
 * source starts with the source's id; if no mount has that source, the reply is -ENODEV. */
#pragma once

#include "daemon/cluster/rpc.h"
#include "policy/address.h"
#include "policy/policy.h"
#include "ufs/ufs.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "messages are sent as they lie in memory");

/* TOPIC_HEARTBEAT. The request and the reply each describe their sender. */
struct heartbeat {
    uint64_t incarnation; /* random at each start, and never 0 */
    uint64_t started_ms;  /* by the sender's clock */
    uint64_t capacity;
    /* These two are empty until a node that listens on every interface has learnt them. */
    char name[POLICY_NAME_MAX + 1], address[ADDRESS_MAX + 1];
    char target[ADDRESS_MAX + 1]; /* the address that was called; empty in a reply */
};

/* Returns the message's head, or NULL if that is not a valid heartbeat. */
const struct heartbeat *heartbeat_in(struct rpc_message message);

enum {
    BLOCK_BACKGROUND = 1,
    BLOCK_SPECULATIVE = 2, /* cache it only in space that nobody uses */
    BLOCK_RELAYED = 4,     /* sent by another of its owners, so it is not passed on again */
    BLOCK_KEEP_ONLY = 8,   /* for a replica: load it, and send nothing */
};

/* TOPIC_BLOCK. With no version, it asks for the first block of a version that the source had at
 * most `max_age_ms` ago. The reply's head is the file's attributes, and its body is the block,
 * which may be a piece (ipc/arena.h). */
struct block_request_head {
    uint64_t source, version, block, job;
    uint32_t max_age_ms, group_length, flags, reserved;
    char key[];
};

#define GROUP_LENGTH_UNKNOWN UINT32_MAX

/* The encoding of a file's attributes. */
struct wire_attr {
    uint64_t size;
    int64_t mtime;
    uint32_t age;           /* in seconds */
    uint8_t has_attributes; /* it has stored ones, which the receiver asks the source for */
    uint8_t reserved[11];
    char tag[UFS_TAG_MAX + 1];
};

/* TOPIC_LISTING asks for one page of a listing. The reply's head is a `page_head`. For each entry,
 * its body has a `page_entry`, the name and the tag. */
struct listing_request_head {
    uint64_t source;
    uint32_t max_age_ms;
    uint8_t is_background, is_flat, has_cursor, reserved;
    char text[]; /* the key, and then the cursor */
};

struct page_head {
    uint32_t age_ms;
    uint8_t exists, has_cursor;
    uint8_t attributes; /* the enum ufs_attributes that the page was made with */
    uint8_t reserved;
    char cursor[];
};

struct __attribute__((packed)) page_entry {
    uint64_t size;
    int64_t mtime;
    uint8_t kind;
    uint8_t has_attributes; /* a `page_attributes` follows */
};

struct __attribute__((packed)) page_attributes {
    int64_t mtime_ns, atime_ns;
    uint32_t mode, uid, gid;
};

/* TOPIC_INVALIDATION. The head is the source's id alone. For each change, the body has an
 * `enum invalidation` in one byte, and the key. */
enum { INVALIDATIONS_MAX = 1024 };

/* Returns the text at *cursor and moves past it, or NULL if it has no NUL within `size_max`. */
const char *take_text(const char **cursor, const char *end, size_t size_max);

/* The body is NULL if the page is empty. -EMSGSIZE if it does not fit in one message. */
int page_pack(const struct ufs_result *page, void **body, size_t *size);
/* Returns false if the reply is not a page. The caller frees *page in either case. */
bool page_unpack(struct rpc_message reply, struct ufs_result *page, uint32_t *age_ms);
