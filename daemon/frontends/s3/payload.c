#include "daemon/frontends/s3/payload.h"

#include <openssl/evp.h>

#include "base/alloc.h"

enum { TRAILERS_MAX = 1024, CHUNK_DIGITS_MAX = 12, MD5_BASE64_LENGTH = 24 };

#define HEX_DIGITS "0123456789abcdefABCDEF"

const struct checksum_name checksum_names[] = {
    { CHECKSUM_CRC32, "CRC32", "x-amz-checksum-crc32", "ChecksumCRC32" },
    { CHECKSUM_CRC32C, "CRC32C", "x-amz-checksum-crc32c", "ChecksumCRC32C" },
    { CHECKSUM_CRC64NVME, "CRC64NVME", "x-amz-checksum-crc64nvme", "ChecksumCRC64NVME" },
    { CHECKSUM_SHA1, "SHA1", "x-amz-checksum-sha1", "ChecksumSHA1" },
    { CHECKSUM_SHA256, "SHA256", "x-amz-checksum-sha256", "ChecksumSHA256" },
    { CHECKSUM_NONE, NULL, NULL, NULL },
};

const struct checksum_name *checksum_name_of(enum checksum_kind kind)
{
    const struct checksum_name *name = checksum_names;
    while (name->kind && name->kind != kind)
        name++;
    return name;
}

struct sigv4_hash checksum_in_hex(struct checksum sum)
{
    struct sigv4_hash hex = { "" };
    unsigned char digest[sizeof sum.base64];
    EVP_DecodeBlock(digest, (unsigned char *)sum.base64, (int)strlen(sum.base64));
    for (size_t i = 0; i < strcspn(sum.base64, "=") * 3 / 4; i++) {
        hex.text[2 * i] = HEX_DIGITS[digest[i] >> 4];
        hex.text[2 * i + 1] = HEX_DIGITS[digest[i] & 15];
    }
    return hex;
}

static struct checksum finish(struct checksum_state **state)
{
    struct checksum sum = *state ? checksum_close(*state) : (struct checksum){ CHECKSUM_NONE, "" };
    *state = NULL;
    return sum;
}

static bool take_data(struct payload *payload, const char *data, size_t size)
{
    enum { SUMS = 4 };
    struct checksum_state *const states[SUMS] = { payload->md5_state, payload->checksum_state,
                                                  payload->sha256_state, payload->chunk_state };
    for (size_t i = 0; i < SUMS; i++)
        if (states[i])
            checksum_add(states[i], data, size);
    payload->size += size;
    return payload->size <= payload->length ||
           s3_error_set(&payload->error, S3_IncompleteBody, "the body is longer than it says");
}

/* Each signature covers the one before, so no chunk can be changed, dropped or moved. */
static bool check_signature(struct payload *payload, const char *claimed, bool is_trailer)
{
    if (!payload->secret)
        return true;
    struct signature *signature = &payload->signature;
    char text[3 * sizeof(struct sigv4_hash)];
    snprintf(text, sizeof text, "%s\n%s%s", signature->value,
             is_trailer ? "" : SIGV4_EMPTY_PAYLOAD "\n",
             checksum_in_hex(finish(&payload->chunk_state)).text);
    struct sigv4_request scope = { .date = signature->date, signature->region, "s3" };
    struct sigv4_hash right =
        sigv4_sign_text(&scope, payload->secret,
                        is_trailer ? "AWS4-HMAC-SHA256-TRAILER" : "AWS4-HMAC-SHA256-PAYLOAD", text);
    memcpy(signature->value, right.text, sizeof right.text);
    payload->chunk_state = checksum_open(CHECKSUM_SHA256);
    return signature_equals(claimed, right.text) ||
           s3_error_set(&payload->error, S3_SignatureDoesNotMatch, "the signature of %s is wrong",
                        is_trailer ? "the trailer" : "a chunk");
}

static bool fail_framing(struct payload *payload)
{
    return s3_error_set(&payload->error, S3_IncompleteBody, "the body is not valid aws-chunked");
}

static bool take_chunk_size(struct payload *payload, const char *line)
{
    size_t digits = strspn(line, HEX_DIGITS);
    if (digits == 0 || digits > CHUNK_DIGITS_MAX || (line[digits] && line[digits] != ';'))
        return fail_framing(payload);
    snprintf(payload->chunk_signature, sizeof payload->chunk_signature, "%s",
             text_after(line + digits, ";chunk-signature=") ?: "");
    payload->chunk_left = strtoull(line, NULL, 16);
    payload->state = payload->chunk_left ? CHUNK_DATA : CHUNK_TRAILERS;
    return payload->chunk_left || check_signature(payload, payload->chunk_signature, false);
}

static bool take_trailer(struct payload *payload, char *line)
{
    char *value = strchr(line, ':');
    if ((payload->trailer_size += strlen(line) + 1) > TRAILERS_MAX || (*line && !value))
        return fail_framing(payload);
    if (!value)
        return true;
    *value++ = '\0';
    value += strspn(value, " ");
    if (strcasecmp(line, "x-amz-trailer-signature") == 0) {
        payload->awaits_trailer_signature = false;
        return check_signature(payload, value, true);
    }
    const char *expected = checksum_name_of(payload->checksum_kind)->header;
    if (!expected || strcasecmp(line, expected) != 0 || *payload->claimed_checksum)
        return s3_error_set(&payload->error, S3_InvalidRequest,
                            "the body has a trailer that x-amz-trailer does not name");
    snprintf(payload->claimed_checksum, sizeof payload->claimed_checksum, "%s", value);
    const char *const signed_parts[] = { expected, ":", value, "\n" };
    for (size_t i = 0; payload->chunk_state && i < ARRAY_LEN(signed_parts); i++)
        checksum_add(payload->chunk_state, signed_parts[i], strlen(signed_parts[i]));
    return true;
}

static bool take_line(struct payload *payload)
{
    size_t length = payload->line_length;
    payload->line[length - (length > 0 && payload->line[length - 1] == '\r')] = '\0';
    payload->line_length = 0;
    if (payload->state == CHUNK_SIZE)
        return take_chunk_size(payload, payload->line);
    if (payload->state == CHUNK_TRAILERS)
        return take_trailer(payload, payload->line);
    payload->state = CHUNK_SIZE;
    return *payload->line ? fail_framing(payload)
                          : check_signature(payload, payload->chunk_signature, false);
}

static bool decode(struct payload *payload, char *data, size_t *size)
{
    const char *in = data, *end = data + *size;
    *size = 0;
    for (bool is_valid; in < end;) {
        if (payload->state == CHUNK_DATA) {
            size_t length = MIN(payload->chunk_left, (size_t)(end - in));
            is_valid = take_data(payload, memmove(data + *size, in, length), length);
            in += length;
            *size += length;
            if ((payload->chunk_left -= length) == 0)
                payload->state = CHUNK_END;
        } else if (*in == '\n') {
            in++;
            is_valid = take_line(payload);
        } else {
            payload->line[payload->line_length++] = *in++;
            is_valid = (in[-1] && payload->line_length < PAYLOAD_LINE_MAX) || fail_framing(payload);
        }
        if (!is_valid)
            return false;
    }
    return true;
}

static bool check_whole(struct payload *payload)
{
    struct s3_error *error = &payload->error;
    if (payload->line_length > 0 && !take_line(payload))
        return false;
    if ((payload->is_chunked && payload->state != CHUNK_TRAILERS) ||
        payload->awaits_trailer_signature ||
        (payload->length != GATEWAY_LENGTH_UNKNOWN && payload->size != payload->length))
        return s3_error_set(error, S3_IncompleteBody, "the body is shorter than it says");
    payload->md5 = finish(&payload->md5_state);
    payload->checksum = finish(&payload->checksum_state);
    if (payload->claimed_sha256 &&
        strcasecmp(payload->claimed_sha256, checksum_in_hex(finish(&payload->sha256_state)).text) !=
            0)
        return s3_error_set(error, S3_XAmzContentSHA256Mismatch,
                            "the body does not have the hash in x-amz-content-sha256");
    if (payload->claimed_md5 && payload->md5.kind &&
        strcmp(payload->claimed_md5, payload->md5.base64) != 0)
        return s3_error_set(error, S3_BadDigest, "the body does not have its Content-MD5");
    return !payload->checksum_kind ||
           strcmp(payload->claimed_checksum, payload->checksum.base64) == 0 ||
           s3_error_set(error, S3_BadDigest, "the body does not have its %s",
                        checksum_name_of(payload->checksum_kind)->header);
}

static ssize_t run(struct gateway_filter *filter, char *data, size_t size, bool is_last)
{
    struct payload *payload = CONTAINER_OF(filter, struct payload, filter);
    bool is_valid =
        payload->is_chunked ? decode(payload, data, &size) : take_data(payload, data, size);
    return is_valid && (!is_last || check_whole(payload)) ? (ssize_t)size : -EBADMSG;
}

static bool find_checksum(struct payload *payload, const struct gateway_request *request)
{
    const char *trailer = gateway_header(request, "x-amz-trailer");
    for (const struct checksum_name *name = checksum_names; name->kind; name++) {
        const char *value = gateway_header(request, name->header);
        if (!value && !(trailer && strcasecmp(trailer, name->header) == 0))
            continue;
        if (payload->checksum_kind)
            return s3_error_set(&payload->error, S3_InvalidRequest, "send only one checksum");
        payload->checksum_kind = name->kind;
        payload->checksum_state = checksum_open(name->kind);
        snprintf(payload->claimed_checksum, sizeof payload->claimed_checksum, "%s", value ?: "");
    }
    return payload->checksum_kind ||
           (!trailer && !gateway_header(request, "x-amz-sdk-checksum-algorithm")) ||
           s3_error_set(&payload->error, S3_InvalidRequest,
                        "send a checksum by CRC32, CRC32C, CRC64NVME, SHA1 or SHA256");
}

static bool expect_chunks(struct payload *payload, const struct gateway_request *request,
                          const char *form, const char *secret)
{
    const char *length = gateway_header(request, "x-amz-decoded-content-length");
    const char *signed_form = text_after(form, "AWS4-HMAC-SHA256-PAYLOAD");
    payload->is_chunked = true;
    payload->length = GATEWAY_LENGTH_UNKNOWN;
    if (length && (!text_take_number(&length, &payload->length) || *length))
        return s3_error_set(&payload->error, S3_InvalidArgument,
                            "x-amz-decoded-content-length must be a number");
    if (!secret || text_after(form, "UNSIGNED-PAYLOAD"))
        return true;
    if (!signed_form || payload->signature.kind != SIGNATURE_V4)
        return s3_error_set(&payload->error, S3_InvalidArgument,
                            "chunks must be unsigned, or signed by AWS4-HMAC-SHA256");
    payload->secret = xstrdup(secret);
    payload->chunk_state = checksum_open(CHECKSUM_SHA256);
    payload->awaits_trailer_signature = *signed_form != '\0';
    return true;
}

bool payload_init(struct payload *payload, const struct gateway_request *request,
                  enum payload_use use, const struct signature *signature, const char *secret)
{
    const char *hash = gateway_header(request, "x-amz-content-sha256") ?: "UNSIGNED-PAYLOAD";
    const char *md5 = payload->claimed_md5 = gateway_header(request, "Content-MD5");
    const char *coding = gateway_header(request, "Content-Encoding");
    payload->filter.run = run;
    payload->length = request->body_length;
    payload->signature = *signature;
    if (md5 && (strlen(md5) != MD5_BASE64_LENGTH || strcspn(md5, "=") != MD5_BASE64_LENGTH - 2))
        return s3_error_set(&payload->error, S3_InvalidDigest,
                            "Content-MD5 must be 16 bytes in base64");
    if (md5 || use == PAYLOAD_OBJECT)
        payload->md5_state = checksum_open(CHECKSUM_MD5);
    if (use != PAYLOAD_PART_LIST && !find_checksum(payload, request))
        return false;
    if (text_after(hash, "STREAMING-"))
        return expect_chunks(payload, request, text_after(hash, "STREAMING-"), secret);
    if (strcmp(hash, "UNSIGNED-PAYLOAD") == 0)
        return !coding || !strstr(coding, "aws-chunked") ||
               !gateway_header(request, "x-amz-decoded-content-length") ||
               expect_chunks(payload, request, hash, secret);
    if (strlen(hash) != strlen(SIGV4_EMPTY_PAYLOAD) || hash[strspn(hash, HEX_DIGITS)])
        return s3_error_set(&payload->error, S3_InvalidArgument,
                            "x-amz-content-sha256 must be a SHA-256 in hex, or UNSIGNED-PAYLOAD");
    payload->claimed_sha256 = hash;
    payload->sha256_state = checksum_open(CHECKSUM_SHA256);
    return true;
}

void payload_clear(struct payload *payload)
{
    finish(&payload->md5_state);
    finish(&payload->checksum_state);
    finish(&payload->sha256_state);
    finish(&payload->chunk_state);
    secret_free(payload->secret);
}
