/* ufs/s3/replies.h: the XML that S3 answers with. Any thread may call. */
#pragma once

#include "ufs/backend.h"

enum { S3_LISTING_SIZE_MAX = 16 << 20, S3_PAGE_ENTRIES_MAX = 20000 };

/* Adds a ListObjectsV2 page to `result`. Each name is what follows `prefix` in a key, without a
 * directory's slash. Returns what is wrong with the page, or NULL. */
const char *s3_parse_listing(const char *xml, size_t size, const char *prefix,
                             struct ufs_result *result);

/* The fields are empty where the reply has none. */
struct s3_error {
    char code[64], message[200], region[64];
};
void s3_parse_error(const char *xml, size_t size, struct s3_error *error);
