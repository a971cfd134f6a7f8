/* policy/document.h: YAML as the policy reads it: bounded in depth and in alias expansion, with
 * merge keys, ${VAR}, and errors that give the line. It knows none of the policy's keys.
 * Every function returns false once it has put an error in the document's `why`. */
#pragma once

#include <stdbool.h>
#include <yaml.h>

#include "base/log.h"

enum {
    DOCUMENT_DEPTH_MAX = 16,
    DOCUMENT_ANCHORS_MAX = 1024,
    DOCUMENT_KEYS_MAX = 1024, /* in one mapping */
    DOCUMENT_VISITS_MAX = 100000,
    DOCUMENT_VALUE_MAX = 4096,
};

struct document {
    const char *name;
    struct error_text *why;
    char context[256]; /* what is being read, such as "mount /data: " */
    bool secret;       /* the value being read is one: an error repeats no part of it */
    bool multiline;    /* it is a list of words, in which a line break counts as a space */
    bool has_lines;
    yaml_document_t yaml;
    unsigned visits;
};

/* One entry of a mapping or a list. An absent one has no node. */
struct field {
    const char *key;
    yaml_node_t *node;
    unsigned line;
};

struct scalar {
    char text[DOCUMENT_VALUE_MAX];
};

bool document_open(struct document *doc, const char *text, size_t size, struct field *root);

/* Starts a document that comes from no file. It is one mapping, and its fields have no lines. */
void document_open_empty(struct document *doc);
bool document_add_pair(struct document *doc, const char *key, size_t key_length, const char *value,
                       size_t value_length);
struct field document_root(struct document *doc);

void document_close(struct document *doc);
PRINTF(3) bool document_fail(struct document *doc, unsigned line, const char *format, ...);

/* Calls `visit` for each entry of a mapping or item of a list. An empty value counts as both. */
typedef bool document_visitor(struct document *doc, const struct field *field, void *context);
bool document_each_pair(struct document *doc, const struct field *mapping, document_visitor *visit,
                        void *context);
bool document_each_item(struct document *doc, const struct field *list, document_visitor *visit,
                        void *context);

/* Sorts a mapping's entries into `fields` by `keys`, which ends in NULL. Any other key is an error,
 * unless it starts with "x-": those are a place for anchors. */
bool document_fields(struct document *doc, const struct field *mapping, const char *const keys[],
                     struct field fields[]);

bool document_is_mapping(const struct field *field);
bool document_text(struct document *doc, const struct field *field, struct scalar *out);

/* Fails if the text has a character that its author cannot see. */
bool document_check_visible(struct document *doc, unsigned line, const char *text);

/* Replaces ${VAR}, ${VAR:-default}, $$ and a leading ~, and drops the spaces round the result. */
bool document_expand(struct document *doc, unsigned line, const char *raw, struct scalar *out);
