#include "daemon/frontends/s3/xml_writer.h"

#include <stdio.h>
#include <time.h>

#include "base/alloc.h"
#include "ufs/http/url.h"
#include "ufs/http/xml.h"
#include "ufs/ufs.h"

enum { ESCAPED_MAX = sizeof "&#60;" - 1, FIRST_CAPACITY = 1024 };

static void reserve(struct xml_writer *xml, size_t size)
{
    struct text *text = &xml->text;
    if (text->length + size < text->capacity)
        return;
    text->capacity = MAX(2 * (text->length + size), FIRST_CAPACITY);
    text->data = xrealloc(text->data, text->capacity);
}

void xml_put_markup(struct xml_writer *xml, const char *markup)
{
    reserve(xml, strlen(markup));
    text_add(&xml->text, markup);
}

static void put_tag(struct xml_writer *xml, const char *before, const char *name, const char *after)
{
    xml_put_markup(xml, before);
    xml_put_markup(xml, name);
    xml_put_markup(xml, after);
}

void xml_begin(struct xml_writer *xml, const char *root)
{
    bool is_error = strcmp(root, "Error") == 0; /* clients look for it with no namespace */
    put_tag(xml, XML_DECLARATION "<", root,
            is_error ? ">" : " xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
}

void xml_open(struct xml_writer *xml, const char *name)
{
    put_tag(xml, "<", name, ">");
}

void xml_close(struct xml_writer *xml, const char *name)
{
    put_tag(xml, "</", name, ">");
}

/* Bytes that are not UTF-8 would make the whole document unreadable. */
void xml_put(struct xml_writer *xml, const char *name, const char *text)
{
    if (!text)
        return;
    char *encoded = text_is_utf8(text) ? NULL : http_encoded(text, "/ ");
    reserve(xml, 2 * strlen(name) + sizeof "<></>" + ESCAPED_MAX * strlen(encoded ?: text));
    xml_add_element(&xml->text, name, encoded ?: text);
    free(encoded);
}

void xml_put_key(struct xml_writer *xml, const char *name, const char *key)
{
    char *encoded = key && xml->encodes_keys ? http_encoded(key, "/") : NULL;
    xml_put(xml, name, encoded ?: key);
    free(encoded);
}

void xml_put_number(struct xml_writer *xml, const char *name, uint64_t number)
{
    char digits[24];
    struct text text = TEXT_ON(digits);
    text_add_number(&text, (int64_t)number);
    xml_put(xml, name, digits);
}

void xml_put_time(struct xml_writer *xml, const char *name, int64_t seconds)
{
    char text[40];
    strftime(text, sizeof text, "%FT%T.000Z", gmtime_r(&(time_t){ seconds }, &(struct tm){ 0 }));
    xml_put(xml, name, text);
}

void xml_put_etag(struct xml_writer *xml, const char *etag)
{
    char quoted[UFS_TAG_MAX + sizeof "\"\""];
    snprintf(quoted, sizeof quoted, "\"%s\"", etag);
    xml_put(xml, "ETag", quoted);
}

void xml_put_user(struct xml_writer *xml, const char *name, uint32_t uid)
{
    xml_open(xml, name);
    xml_put_number(xml, "ID", uid);
    xml_put_number(xml, "DisplayName", uid);
    xml_close(xml, name);
}
