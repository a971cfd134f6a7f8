/* ufs/http/object.h: ranged and conditional requests, and the checks that a reply must pass before
 * any of its bytes may reach the cache. */
#pragma once

#include "ufs/http/operation.h"

/* Sets the request's limits for the attempt's range, and adds Range unless it is the whole object.
 * The second also adds If-Match. This is where a read's destination is chosen. */
void http_object_ask_range(struct http_op *op);
void http_object_ask(struct http_op *op);

/* Puts a 2xx reply to such a read, or to a HEAD, in the result, or fails the attempt. The second is
 * for a store whose version is not the ETag. A body that went to the sink gives a size and no
 * data. */
void http_object_take(struct http_op *op);
void http_object_take_as(struct http_op *op, const char *tag);

/* For a dialect's is_streamable: whether `etag`, which may be NULL, is the request's tag. */
bool http_object_is_version(const struct http_op *op, const char *etag);

/* If the result holds the whole object and `claimed`, in base64, is not its checksum, fails the
 * attempt so that it is retried. A request that wants a CRC gets it. `claimed` may be NULL. */
void http_object_verify(struct http_op *op, enum checksum_kind kind, const char *claimed);

/* Adds the stored attributes that the reply has in headers which start with `prefix`. */
void http_object_take_attributes(struct http_op *op, const char *prefix);

/* Adds those of the write as such headers. See stored_pairs_of for `dash`. */
void http_object_add_attributes(struct http_op *op, const char *prefix, char dash);

/* Adds the header for a write's `expected`, which may be NULL. */
void http_add_condition(struct http_call *call, const char *expected);

/* Copies an ETag without its quotes, which differ between listings and headers. If it is NULL,
 * empty, too long or unfit for a header, empties the tag and returns false. */
bool http_take_tag(const char *etag, struct ufs_attr *attr);

/* The id of a change, from an object's metadata. It is 0 if `text` is NULL or malformed. */
uint64_t http_parse_id(const char *text);

/* Parses "bytes FIRST-LAST/TOTAL". */
bool http_parse_range(const char *header, uint64_t *first, uint64_t *last, uint64_t *total);
