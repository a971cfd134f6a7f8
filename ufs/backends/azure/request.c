#include "ufs/backends/azure/request.h"

#include <ctype.h>

#include "base/alloc.h"
#include "ufs/backends/azure/account.h"
#include "ufs/backends/azure/listing.h"
#include "ufs/http/date.h"
#include "ufs/http/object.h"

enum { SKEW_MAX_S = 14 * 60, CODE_MAX = 64 };

void azure_address(struct http_op *op, const char *key)
{
    http_op_add_path(op, "/", cloud_of(op)->bucket, "$");
    if (key)
        http_op_add_path(op, "/", key, "/");
}

void azure_build_stat(struct http_op *op)
{
    op->http.head = true;
    azure_address(op, op->key);
}

bool azure_is_folder(const struct http_op *op)
{
    return strcasecmp(http_header(&op->http, "x-ms-meta-" AZURE_FOLDER_NAME) ?: "", "true") == 0;
}

const struct http_step *azure_handle_stat(struct http_op *op)
{
    http_object_take(op);
    op->result->attr.kind = attr_kind(azure_is_folder(op) && op->result->attr.size == 0);
    http_object_take_attributes(op, AZURE_METADATA_START);
    op->result->id = http_parse_id(http_header(&op->http, AZURE_ID_HEADER));
    return NULL;
}

bool azure_error_is(const struct http_op *op, const char *code)
{
    return text_same(http_header(&op->http, "x-ms-error-code"), code);
}

bool azure_is_missing(struct http_op *op)
{
    return azure_error_is(op, "BlobNotFound");
}

static const struct http_error errors[] = {
    { "ContainerNotFound", EIO, ERROR_PERMANENT,
      "no such container; check the mount's source and account" },
    { "InvalidResourceName", EIO, ERROR_PERMANENT,
      "no container or blob has such a name; check the source" },
    { "InvalidUri", EIO, ERROR_PERMANENT,
      "check the name, and that an emulator's endpoint ends in /ACCOUNT" },
    { "BlobArchived", EIO, ERROR_PERMANENT, "the blob is archived; rehydrate it first" },
    { "BlobBeingRehydrated", EIO, ERROR_PERMANENT,
      "the blob is archived; wait for its rehydration" },
    { "ServerBusy", EIO, ERROR_TRANSIENT, "the store is throttling; lighten its load" },
    { "OperationTimedOut", EIO, ERROR_TRANSIENT, "the store gave up; check the network" },
    { "Md5Mismatch", EIO, ERROR_TRANSIENT, "the bytes were damaged on the way; check the network" },
    { "AccountIsDisabled", EACCES, ERROR_PERMANENT,
      "the account is disabled; check its subscription" },
    { "AuthorizationFailure", EACCES, ERROR_PERMANENT,
      "access denied; check the account's firewall, and what the credentials allow" },
    { "AuthorizationSourceIPMismatch", EACCES, ERROR_PERMANENT,
      "the SAS is for other addresses; make one for this machine" },
    { "KeyBasedAuthenticationNotPermitted", EACCES, ERROR_PERMANENT,
      "the account allows no keys; sign in with an identity" },
    { "BlobUsesCustomerSpecifiedEncryption", EACCES, ERROR_PERMANENT,
      "it is encrypted with a customer-provided key or another scope; check kms_key" },
    { "RequestForbiddenByContainerEncryptionPolicy", EACCES, ERROR_PERMANENT,
      "the container allows only its own encryption scope; remove kms_key" },
    { "BlobImmutableDueToPolicy", EPERM, ERROR_PERMANENT,
      "a policy keeps the blob; write another name" },
    { "BlobImmutableDueToLegalHold", EPERM, ERROR_PERMANENT,
      "a legal hold keeps the blob; release it" },
    { "SnapshotsPresent", EPERM, ERROR_PERMANENT, "the blob has snapshots; delete those first" },
    { "LeaseIdMissing", EBUSY, ERROR_PERMANENT,
      "someone holds a lease on the blob; break it, or wait" },
    { "InvalidBlobType", EPERM, ERROR_PERMANENT,
      "an append or page blob has that name; delete it first" },
    { "BlobOperationNotSupported", EPERM, ERROR_PERMANENT,
      "what has that name cannot be replaced by a blob; remove it first" },
    { "InvalidBlobOrBlock", EIO, ERROR_PERMANENT,
      "another tool left blocks under that name; write a small file over it, then try again" },
    { "InvalidHeaderValue", EINVAL, ERROR_PERMANENT,
      "check the mount's storage_class and kms_key, and that the server has API " AZURE_VERSION },
    { "CannotVerifyCopySource", EIO, ERROR_PERMANENT,
      "the store cannot read the blob to copy; check the account's firewall, and that the "
      "credentials may read" },
    { 0 },
};

/* The code is left empty unless it is alphanumeric. */
static void copy_code(const struct http_call *http, char code[CODE_MAX])
{
    snprintf(code, CODE_MAX, "%s", http_header(http, "x-ms-error-code") ?: "");
    for (const char *c = code; *c; c++)
        if (!isalnum((unsigned char)*c))
            code[0] = '\0';
}

static bool clock_is_off(const struct http_call *http)
{
    time_t theirs = http_parse_date(http_header(http, "Date"));
    return theirs > 0 && llabs(theirs - time(NULL)) > SKEW_MAX_S;
}

/* A private container may answer an anonymous request in any of these ways. */
static bool wants_credentials(long status, const char *code)
{
    return status == 401 || status == 403 || text_same(code, "ResourceNotFound") ||
           text_same(code, "PublicAccessNotPermitted");
}

void azure_refuse(struct http_op *op)
{
    struct ufs_attempt *attempt = op->attempt;
    const struct credential *used = op->credential;
    long status = op->http.status;
    char code[CODE_MAX], said[CODE_MAX + 24];
    copy_code(&op->http, code);
    snprintf(said, sizeof said, "%ld%s%s", status, code[0] ? " " : "", code);
    const struct http_error *known = http_error_apply(op, errors, code);
    bool is_rejected = status == 401 || text_same(code, "AuthenticationFailed");
    /* A new SAS in the file may allow more. */
    if (used->secret ? is_rejected || (status == 403 && used->kind != AZURE_BEARER)
                     : wants_credentials(status, code))
        http_op_reject_credential(op);

    if (!used->secret && wants_credentials(status, code)) {
        ufs_attempt_fail(attempt, -EACCES,
                         "%s: access denied with no credentials, or no such container; set the "
                         "mount's credentials, or AZURE_STORAGE_CONNECTION_STRING for the daemon",
                         said);
    } else if (is_rejected && used->kind == AZURE_KEY && clock_is_off(&op->http)) {
        ufs_attempt_fail(attempt, -EIO, "%s: this machine's clock is off; set it", said);
    } else if (is_rejected) {
        ufs_attempt_fail(attempt, -EACCES, "%s: %s is refused; %s", said, used->identity,
                         used->kind == AZURE_KEY   ? "check it and the account's name"
                         : used->kind == AZURE_SAS ? "check that it is whole and has not expired"
                                                   : "check that it is of the account's tenant");
    } else if (known) {
        ufs_attempt_fail(attempt, -known->error, "%s: %s", said, known->advice);
    } else if (status == 403 && used->kind == AZURE_SAS) {
        ufs_attempt_fail(attempt, -EACCES, "%s: access denied; give %s the permissions %s", said,
                         used->identity, op->write ? "rcwdl" : "rl");
    } else if (status == 403) {
        ufs_attempt_fail(attempt, -EACCES, "%s: access denied; grant Storage Blob Data %s to %s",
                         said, op->write ? "Contributor" : "Reader", used->identity);
    } else {
        ufs_attempt_fail(attempt, -EIO, "%s: check the mount's endpoint and the server's health",
                         said);
    }
}
