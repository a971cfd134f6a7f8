#include "ufs/core/checksum.h"

#include <errno.h>
#include <openssl/evp.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/files.h"

#define PIECE (128 * KiB) /* stays in the processor's cache between the read and the sum */

/* Some builds of libxxhash have this, which takes the processor's widest instructions. */
__attribute__((weak)) __typeof__(XXH3_128bits_update) XXH3_128bits_update_dispatch;

struct checksum_state {
    enum checksum_kind kind;
    struct crc crc;
    EVP_MD_CTX *hash;
    XXH3_state_t *xxh;
};

static enum crc_kind crc_kind_of(enum checksum_kind kind)
{
    return kind < CHECKSUM_MD5 ? (enum crc_kind)kind : CRC_NONE;
}

static unsigned crc_length(enum crc_kind kind)
{
    return kind == CRC_64NVME ? 8 : 4;
}

static struct checksum_state checksum_start(enum checksum_kind kind)
{
    struct checksum_state state = { kind, .crc.kind = crc_kind_of(kind) };
    const EVP_MD *type = kind == CHECKSUM_MD5      ? EVP_md5()
                         : kind == CHECKSUM_SHA1   ? EVP_sha1()
                         : kind == CHECKSUM_SHA256 ? EVP_sha256()
                                                   : NULL;
    /* In FIPS mode, libcrypto refuses MD5. */
    if (type && !((state.hash = EVP_MD_CTX_new()) && EVP_DigestInit_ex(state.hash, type, NULL)))
        state.kind = CHECKSUM_NONE;
    if (kind == CHECKSUM_XXH128 && XXH3_128bits_reset(state.xxh = XXH3_createState()) != XXH_OK)
        state.kind = CHECKSUM_NONE;
    return state;
}

void checksum_add(struct checksum_state *state, const void *data, size_t size)
{
    if (state->kind < CHECKSUM_MD5)
        crc_add(&state->crc, data, size);
    else if (state->kind == CHECKSUM_XXH128)
        (XXH3_128bits_update_dispatch ?: XXH3_128bits_update)(state->xxh, data, size);
    else
        EVP_DigestUpdate(state->hash, data, size);
}

static struct checksum checksum_finish(struct checksum_state *state)
{
    struct checksum sum = { .kind = state->kind };
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    if (state->kind == CHECKSUM_XXH128) {
        XXH128_canonical_t canonical;
        XXH128_canonicalFromHash(&canonical, XXH3_128bits_digest(state->xxh));
        memcpy(digest, canonical.digest, length = sizeof canonical.digest);
    } else if (state->kind >= CHECKSUM_MD5) {
        EVP_DigestFinal_ex(state->hash, digest, &length);
    } else if (state->kind != CHECKSUM_NONE) {
        length = crc_length(state->crc.kind);
        for (unsigned i = 0; i < length; i++)
            digest[i] = (unsigned char)(state->crc.value >> 8 * (length - 1 - i));
    }
    EVP_MD_CTX_free(state->hash);
    XXH3_freeState(state->xxh);
    EVP_EncodeBlock((unsigned char *)sum.base64, digest, (int)length);
    return sum;
}

struct checksum_state *checksum_open(enum checksum_kind kind)
{
    struct checksum_state *state = NEW(struct checksum_state);
    *state = checksum_start(kind);
    return state;
}

struct checksum checksum_close(struct checksum_state *state)
{
    struct checksum sum = checksum_finish(state);
    free(state);
    return sum;
}

struct checksum checksum_of(enum checksum_kind kind, const void *data, size_t size)
{
    struct checksum_state state = checksum_start(kind);
    for (size_t done = 0; done < size; done += GiB)
        checksum_add(&state, (const unsigned char *)data + done, MIN(size - done, GiB));
    return checksum_finish(&state);
}

int checksum_of_file(enum checksum_kind kind, int fd, uint64_t offset, uint64_t size,
                     struct checksum *out)
{
    struct checksum_state state = checksum_start(kind);
    unsigned char *piece = xmalloc(MIN(size, PIECE));
    int err = 0;
    for (uint64_t done = 0; done < size && err == 0; done += PIECE)
        if ((err = pread_fully(fd, piece, MIN(size - done, PIECE), offset + done)) == 0)
            checksum_add(&state, piece, MIN(size - done, PIECE));
    free(piece);
    *out = checksum_finish(&state);
    return err;
}

void sent_sum_free(struct sent_sum *sum)
{
    if (sum->state)
        checksum_close(sum->state);
    sum->state = NULL;
}

void sent_sum_add(struct sent_sum *sum, uint64_t at, const void *data, size_t size, uint64_t length)
{
    sum->checksum = (struct checksum){ 0 };
    if (at != sum->next || at == 0)
        sent_sum_free(sum);
    if (at == 0)
        sum->state = checksum_open(CHECKSUM_XXH128);
    if (!sum->state)
        return;
    checksum_add(sum->state, data, size);
    if ((sum->next = at + size) < length)
        return;
    sum->checksum = checksum_close(sum->state);
    sum->state = NULL;
}

bool checksum_contradicts(enum checksum_kind kind, const char *claimed, const void *data,
                          size_t size)
{
    if (!claimed || !*claimed || strchr(claimed, '-'))
        return false;
    struct checksum sum = checksum_of(kind, data, size);
    return strlen(claimed) == strlen(sum.base64) && strcmp(claimed, sum.base64) != 0;
}

bool checksum_parse_crc(enum checksum_kind kind, const char *base64, struct crc *out)
{
    struct crc crc = { crc_kind_of(kind), 0 };
    unsigned char digest[9];
    unsigned length = crc_length(crc.kind), characters = (length + 2) / 3 * 4;
    if (!crc.kind || !base64 || strlen(base64) != characters || base64[characters - 1] != '=' ||
        EVP_DecodeBlock(digest, (const unsigned char *)base64, (int)characters) < (int)length)
        return false;
    for (unsigned i = 0; i < length; i++)
        crc.value = crc.value << 8 | digest[i];
    *out = crc;
    return true;
}
