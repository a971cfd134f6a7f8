#include "kubernetes/common/json.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/files.h"
#include "base/log.h"
#include "base/text.h"

json_t *at(const json_t *json, const char *path)
{
    for (;; path++) {
        size_t length = strcspn(path, ".");
        json_t *found = json_object_getn(json, path, length);
        path += length;
        if (!*path)
            return found;
        json = found;
    }
}

const char *text_at(const json_t *json, const char *path)
{
    return json_string_value(at(json, path)) ?: "";
}

json_int_t number_at(const json_t *json, const char *path)
{
    return json_integer_value(at(json, path));
}

bool flag_at(const json_t *json, const char *path)
{
    return json_is_true(at(json, path));
}

json_t *child(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_object());
    return json_object_get(object, key);
}

void put_number(json_t *object, const char *key, json_int_t number)
{
    json_object_set_new(object, key, json_integer(number));
}

void add_number(json_t *object, const char *key, json_int_t number)
{
    put_number(object, key, json_integer_value(json_object_get(object, key)) + number);
}

void put_text(json_t *object, const char *key, const char *format, ...)
{
    struct error_text raw;
    va_list arguments;
    va_start(arguments, format);
    error_vset(&raw, format, arguments);
    va_end(arguments);
    char printable[4 * sizeof raw.text];
    struct text text = TEXT_ON(printable);
    text_add_printable(&text, raw.text);
    json_object_set_new(object, key, json_string(printable));
}

bool has_text(const json_t *array, const char *text)
{
    EACH_ITEM(array, item)
        if (text_same(json_string_value(item), text))
            return true;
    return false;
}

bool same_json(const json_t *a, const json_t *b)
{
    return a == b || json_equal(a, b);
}

struct unit_text hash_json(const json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    struct unit_text hash;
    snprintf(hash.text, sizeof hash.text, "%016" PRIx64,
             XXH3_64bits(text, text ? strlen(text) : 0));
    free(text);
    return hash;
}

json_t *load_json(const char *path)
{
    return json_load_file(path, 0, NULL);
}

int save_json(const char *path, const json_t *json, unsigned mode)
{
    char *text = json_dumps(json, JSON_COMPACT);
    int err = replace_file(path, text, strlen(text), mode);
    free(text);
    return err;
}

void print_line(const json_t *json)
{
    json_dumpf(json, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
}

void replace_json(json_t **place, json_t *json)
{
    json_t *old = *place;
    *place = json;
    json_decref(old);
}
