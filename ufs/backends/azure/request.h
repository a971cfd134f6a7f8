/* ufs/backends/azure/request.h: what all requests to Azure Blob Storage share: their addresses, a
 * blob's properties, and the meaning of errors. An error's message quotes signatures and URLs, so
 * only its code is ever read. */
#pragma once

#include "ufs/backends/cloud/cloud.h"

#define AZURE_VERSION "2021-12-02"
#define AZURE_METADATA_START "x-ms-meta-"
#define AZURE_ID_HEADER AZURE_METADATA_START "accel_id"

struct azure_op {
    struct cloud_op cloud;
    bool puts_from_url; /* a copy is made by Put Blob From URL */

    /* What the blob inherits: see origin.h. The lists hold the headers of a request. */
    struct curl_slist *properties, *metadata;
    char *tags;
    bool changes_type;
    const struct http_step *after_origin;
};

static inline struct azure_op *azure_op_of(struct http_op *op)
{
    return (struct azure_op *)op;
}

/* Starts the target. With no key it names the container. */
void azure_address(struct http_op *op, const char *key);

/* A HEAD of op->key. Its success gives the id, and an attr that says whether it is a folder. */
void azure_build_stat(struct http_op *op);
const struct http_step *azure_handle_stat(struct http_op *op);
bool azure_is_folder(const struct http_op *op);

bool azure_error_is(const struct http_op *op, const char *code);
bool azure_is_missing(struct http_op *op); /* the blob is, and not the container */
void azure_refuse(struct http_op *op);
