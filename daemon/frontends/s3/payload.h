/* daemon/frontends/s3/payload.h: decodes a body from `aws-chunked`, and checks it against all that
 * its request says of it: the length, the chunks' signatures, the hash and the checksum.
 * It is the body's filter, and runs on an HTTP thread. */
#pragma once

#include "daemon/frontends/s3/signature.h"
#include "ufs/core/checksum.h"

enum { PAYLOAD_LINE_MAX = 256 };

enum chunk_state { CHUNK_SIZE, CHUNK_DATA, CHUNK_END, CHUNK_TRAILERS };

struct payload {
    struct gateway_filter filter;
    uint64_t length;       /* as declared, or GATEWAY_LENGTH_UNKNOWN */
    struct s3_error error; /* why the filter has failed */

    /* Once the filter has seen the end. Either may be of no kind. */
    struct checksum md5, checksum;

    /* The rest is private. */
    uint64_t size;
    enum checksum_kind checksum_kind;
    struct checksum_state *md5_state, *checksum_state, *sha256_state;
    const char *claimed_md5, *claimed_sha256;
    char claimed_checksum[sizeof(struct checksum)];

    bool is_chunked;
    enum chunk_state state;
    uint64_t chunk_left;
    char line[PAYLOAD_LINE_MAX];
    size_t line_length, trailer_size;

    char *secret;               /* NULL unless the chunks' signatures are checked */
    struct signature signature; /* its value is that of the chunk before */
    char chunk_signature[sizeof(struct sigv4_hash)];
    struct checksum_state *chunk_state;
    bool awaits_trailer_signature;
};

enum payload_use {
    PAYLOAD_OBJECT,
    PAYLOAD_DOCUMENT,
    PAYLOAD_PART_LIST, /* a checksum in its headers is that of the object */
};

/* `payload` starts as zeros, and payload_clear follows whatever this returns. `secret` is NULL for
 * a local user, whose signatures prove nothing. */
bool payload_init(struct payload *payload, const struct gateway_request *request,
                  enum payload_use use, const struct signature *signature, const char *secret);
void payload_clear(struct payload *payload);

struct checksum_name {
    enum checksum_kind kind;
    const char *algorithm, *header, *element;
};
extern const struct checksum_name checksum_names[]; /* ends in CHECKSUM_NONE */
const struct checksum_name *checksum_name_of(enum checksum_kind kind);

struct sigv4_hash checksum_in_hex(struct checksum sum);
