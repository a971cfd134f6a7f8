/* kubernetes/common/json.h: reads and builds JSON by paths such as "metadata.name". What is
 * missing, or of another type, reads as NULL, "", 0 or false. Results are borrowed unless it says
 * otherwise. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/macros.h"
#include "base/units.h"

json_t *at(const json_t *json, const char *path);
const char *text_at(const json_t *json, const char *path);
json_int_t number_at(const json_t *json, const char *path);
bool flag_at(const json_t *json, const char *path);

/* The object under `key`, which is made if it is missing. */
json_t *child(json_t *object, const char *key);

void put_number(json_t *object, const char *key, json_int_t number);
void add_number(json_t *object, const char *key, json_int_t number);

/* The text is made printable, and so is valid UTF-8. It is cut at about 1,000 bytes. */
PRINTF(3) void put_text(json_t *object, const char *key, const char *format, ...);

bool has_text(const json_t *array, const char *text);

/* Unlike json_equal, it takes NULL for the same as NULL. */
bool same_json(const json_t *a, const json_t *b);

struct unit_text hash_json(const json_t *json); /* 16 hex digits */

json_t *load_json(const char *path);                                /* a new reference, or NULL */
int save_json(const char *path, const json_t *json, unsigned mode); /* 0 or a negative errno */

void print_line(const json_t *json); /* on stdout, at once */

/* Puts a new reference in the place of an old one. */
void replace_json(json_t **place, json_t *json);

/* These declare their variables. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define EACH_PAIR(object, key, value)                                                         \
    for (const char *key = json_object_iter_key(json_object_iter(object)), *more_##key = key; \
         more_##key; more_##key = NULL)                                                       \
        for (json_t * value;                                                                  \
             key && (value = json_object_iter_value(json_object_key_to_iter(key)));           \
             key = json_object_iter_key(                                                      \
                 json_object_iter_next(object, json_object_key_to_iter(key))))

#define EACH_ITEM(array, item)                                                \
    for (size_t at_##item = 0, more_##item = 1; more_##item; more_##item = 0) \
        for (json_t * item; (item = json_array_get(array, at_##item)); at_##item++)
// NOLINTEND(bugprone-macro-parentheses)
