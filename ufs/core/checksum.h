/* ufs/core/checksum.h: the checksums that stores give and take. Any thread may call. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"
#include "ufs/crc.h"

enum checksum_kind {
    CHECKSUM_NONE,
    CHECKSUM_CRC32C = CRC_32C,
    CHECKSUM_CRC32 = CRC_32,
    CHECKSUM_CRC64NVME = CRC_64NVME,
    CHECKSUM_MD5,
    CHECKSUM_SHA1,
    CHECKSUM_SHA256,
    /* No store takes this one. It tells whether a range has changed, which a CRC cannot: a record
     * that ends in its own CRC leaves the CRC around it the same, whatever the record holds. */
    CHECKSUM_XXH128,
};

struct checksum {
    enum checksum_kind kind;
    char base64[45]; /* of the digest; a CRC is big-endian */
};

struct checksum checksum_of(enum checksum_kind kind, const void *data, size_t size);

/* A sum of bytes that arrive in pieces of up to 1 GiB. checksum_close frees it. */
struct checksum_state *checksum_open(enum checksum_kind kind);
void checksum_add(struct checksum_state *state, const void *data, size_t size);
struct checksum checksum_close(struct checksum_state *state);

/* Blocks. Returns 0 or a negative errno, -ENODATA if the file ends early. */
int checksum_of_file(enum checksum_kind kind, int fd, uint64_t offset, uint64_t size,
                     struct checksum *out);

/* The CHECKSUM_XXH128 of a range as it is sent. It starts as zeros. */
struct sent_sum {
    struct checksum checksum; /* of no kind, unless the last pass has covered the whole range */
    struct checksum_state *state;
    uint64_t next;
};

/* Adds the `size` bytes that lie `at` bytes into a range of `length`. At 0, a new pass begins. */
void sent_sum_add(struct sent_sum *sum, uint64_t at, const void *data, size_t size,
                  uint64_t length);
void sent_sum_free(struct sent_sum *sum); /* its checksum stays */

/* True only if `claimed` is a whole base64 digest of that kind, and not that of the data. So NULL,
 * and a hash of part hashes ("...-3"), contradict nothing. */
bool checksum_contradicts(enum checksum_kind kind, const char *claimed, const void *data,
                          size_t size);

/* False unless `base64`, which may be NULL, is a CRC of that kind. */
bool checksum_parse_crc(enum checksum_kind kind, const char *base64, struct crc *out);
