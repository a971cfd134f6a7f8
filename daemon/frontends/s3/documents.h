/* daemon/frontends/s3/documents.h: reads the XML that clients send. Any thread may call. */
#pragma once

#include "daemon/frontends/s3/errors.h"
#include "ufs/core/checksum.h"

enum {
    DELETE_KEYS_MAX = 1000,
    DELETE_XML_MAX = 2 << 20,
    PARTS_MAX = 10000,
    PARTS_XML_MAX = 4 << 20,
};

struct delete_item {
    char *key;
    char *version, *etag, *size, *modified; /* its conditions; each may be NULL */
};

struct delete_list {
    struct delete_item *items;
    size_t count;
    bool is_quiet;
};

struct listed_part {
    unsigned number;
    char etag[33];            /* without quotes; empty if it is no MD5 */
    struct checksum checksum; /* or of no kind */
};

struct part_list {
    struct listed_part *parts;
    size_t count;
};

/* Each list starts as zeros, and its owner frees it whatever these return. */
bool delete_list_parse(const char *xml, size_t size, struct delete_list *out,
                       struct s3_error *error);
void delete_list_free(struct delete_list *list);
bool part_list_parse(const char *xml, size_t size, struct part_list *out, struct s3_error *error);
