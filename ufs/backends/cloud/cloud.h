/* ufs/backends/cloud/cloud.h: what the object stores share: S3, Google Cloud Storage and Azure Blob
 * Storage. Lookups, listings and the outline of a read are the same for all three, and are done
 * here. A store supplies a struct cloud_dialect, and its own write steps.
 * Threading: as in ufs/http/operation.h. */
#pragma once

#include "ufs/backends/cloud/entries.h"
#include "ufs/http/operation.h"

/* In all of these, op->key is the object's whole key. */
struct cloud_dialect {
    struct http_dialect http; /* its first_step is cloud_first_step */
    const char *name;
    bool has_folders;                  /* an empty folder may exist with no object below its name */
    bool has_folder_blobs;             /* a directory's marker has no slash at its end */
    bool hides_parts;                  /* of ufs/spill.h, from the pages of a listing */
    bool (*can_name)(const char *key); /* a request for this key would mean this very key */
    bool (*is_missing)(struct http_op *op); /* the error reply says that the object is missing */
    bool (*is_denied)(struct http_op *op);  /* it denies permission; NULL if any 403 does */

    /* `page_size` is 0 for the largest. `cursor` may be NULL. */
    void (*build_listing)(struct http_op *op, const char *prefix, bool flat, unsigned page_size,
                          const char *cursor);
    const char *after_parameter; /* starts a listing at a key, and follows the others; or NULL */
    const char *(*parse_listing)(const char *body, size_t size, const char *prefix,
                                 struct ufs_result *result);

    /* May be NULL. It gets the final result of a listing, or of a lookup that found a directory,
     * and continues with steps that take out the directories which no longer exist. */
    const struct http_step *(*confirm_directories)(struct http_op *op);

    /* These two `handle` functions get only successful replies. */
    struct http_step read; /* gives attr and data, or continues with cloud_stat */
    struct http_step stat; /* gives attr and id */
    const struct http_step *(*first_write_step)(struct http_op *op);
};

/* The state of a back end starts with this. It does not change once it is open. */
struct cloud {
    struct http_source source;
    char *endpoint;                /* with no slash at its end; NULL for AWS's own */
    char *bucket;                  /* or container */
    char *prefix;                  /* empty, or ends in a slash */
    char *storage_class, *kms_key; /* or NULL */
    bool lists_only_directories;   /* the prefix of a listing must end in a slash */
};

struct cloud_op {
    struct http_op op;
    char listed[2 * CLOUD_KEY_MAX]; /* the prefix of the latest listing */
    bool is_name_denied;            /* the keys that start with op->key may not be listed */
    bool is_object_missing, is_empty_below;
    bool rules_out_link; /* a page of the keys that start with op->key has */
    bool has_listed_below;
    bool may_be_hidden; /* by a directory of the same name */
};

static inline const struct cloud *cloud_of(const struct http_op *op)
{
    return (const struct cloud *)op->source;
}

static inline struct cloud_op *cloud_op_of(struct http_op *op)
{
    return (struct cloud_op *)op;
}

static inline const struct cloud_dialect *cloud_dialect_of(const struct http_op *op)
{
    return (const struct cloud_dialect *)op->source->dialect;
}

/* Takes the bucket, the prefix and the settings. `cloud` starts as zeros, and needs cloud_close
 * even if this fails. `ca_variable` is as in tls_proxy_config_open. */
int cloud_open(struct cloud *cloud, const struct cloud_dialect *dialect,
               const struct ufs_config *config, const char *ca_variable, struct error_text *why);
int cloud_set_endpoint(struct cloud *cloud, const char *url, const char *origin,
                       struct error_text *why);
void cloud_close(void *cloud); /* frees it too */

const struct http_step *cloud_first_step(struct http_op *op);

/* The `build` of WRITE_BEGIN for a store that does not name uploads. It sends nothing. */
void cloud_name_session(struct http_op *op);
