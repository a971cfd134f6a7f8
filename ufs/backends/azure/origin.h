/* ufs/backends/azure/origin.h: what a blob that is about to be made inherits from write->origin:
 * its properties, metadata and index tags. Tags need rights that the usual roles lack, and are left
 * behind if those are missing. */
#pragma once

#include "ufs/backends/azure/request.h"

/* Reads all that from the origin, if there is one, and continues with `then`. */
const struct http_step *azure_inherit(struct http_op *op, const struct http_step *then);

/* These add headers to a request. The first also gives a new blob its type, the second its id. */
void azure_add_properties(struct http_op *op);
void azure_add_metadata_and_tags(struct http_op *op);

/* If the tags may be why the request was refused, drops them and returns true. */
bool azure_drop_tags(struct http_op *op);

void azure_clear_origin(struct http_op *op);

void azure_add_metadata(struct http_op *op); /* with the id and the stored attributes */
