/* daemon/frontends/s3/request.h: what the operations know of their request, and how they answer.
 * The rules of daemon/frontends/gateway/request.h hold. */
#pragma once

#include "daemon/frontends/s3/buckets.h"
#include "daemon/frontends/s3/payload.h"
#include "daemon/frontends/s3/xml_writer.h"

enum { S3_PAGE_MAX = 1000 };

struct s3_request {
    char bucket[POLICY_NAME_MAX + 1];
    const char *key; /* in the bucket; empty for the bucket itself */
    struct s3_object object;
    struct vfs *vfs; /* of the object's mount, which is held */
    struct signature signature;
    char *secret; /* of a request that has a body and was signed with a key */
    struct payload *payload;
    struct s3_error error;
    void *operation; /* its own state, on the heap */
    void (*clear_operation)(void *operation);
    gateway_step *with_document;
};

typedef void s3_operation(struct gateway_request *request);

static inline struct s3_request *s3_of(const struct gateway_request *request)
{
    return request->state;
}

/* Gives the operation its state, as zeros. `clear` may be NULL. */
void *s3_begin(struct gateway_request *request, size_t size, void (*clear)(void *operation));

/* Each replies with an error: the one in s3_request.error, this one, or that of a call. */
void s3_reply_error(struct gateway_request *request);
PRINTF(3) void s3_fail(struct gateway_request *request, enum s3_code code, const char *format, ...);
void s3_fail_read(struct gateway_request *request, const struct vfs_result *result);
void s3_fail_write(struct gateway_request *request, const struct vfs_result *result);

/* Closes the root element, and takes over the text. */
void s3_reply_xml(struct gateway_request *request, struct xml_writer *xml, const char *root);

/* Has the client wait for the XML of an operation that may take minutes. */
void s3_keep_client(struct gateway_request *request);

#define EMPTY_ETAG "d41d8cd98f00b204e9800998ecf8427e" /* the MD5 of no bytes */

/* Answers as for the empty object whose key is a directory's name and a slash. */
void s3_reply_marker(struct gateway_request *request, time_t modified);
void s3_add_last_modified(struct gateway_request *request, time_t modified);

/* Each of these returns false after it has set s3_request.error. */

/* Makes the request's `payload`, for a body of up to `limit` bytes. */
bool s3_expect_body(struct gateway_request *request, enum payload_use use, uint64_t limit);

/* A parameter that is absent leaves *out as it is. */
bool s3_number(struct gateway_request *request, const char *name, uint64_t *out);

/* Starts the XML of a listing, with the request's prefix, delimiter and encoding. */
bool s3_begin_listing(struct gateway_request *request, struct xml_writer *xml, const char *root);

/* The length of a key up to the end of the first delimiter after its prefix; 0 if it has none. */
size_t s3_common_prefix(const char *key, size_t prefix_length, const char *delimiter);

/* Receives a body of XML. `done` gets `data` and `size`, and runs only if that has worked. */
void s3_receive_document(struct gateway_request *request, enum payload_use use, size_t limit,
                         gateway_step *done);
