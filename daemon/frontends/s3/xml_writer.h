/* daemon/frontends/s3/xml_writer.h: builds the XML of a reply on the heap. */
#pragma once

#include "base/text.h"

#define XML_DECLARATION "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"

/* It starts as zeros. Whoever made it frees text.data. */
struct xml_writer {
    struct text text;
    bool encodes_keys; /* with percent signs, as `encoding-type=url` asks */
};

void xml_begin(struct xml_writer *xml, const char *root);
void xml_put_markup(struct xml_writer *xml, const char *markup);
void xml_open(struct xml_writer *xml, const char *name);
void xml_close(struct xml_writer *xml, const char *name);

/* Each adds a whole element. A text that is NULL adds none. */
void xml_put(struct xml_writer *xml, const char *name, const char *text);
void xml_put_key(struct xml_writer *xml, const char *name, const char *key);
void xml_put_number(struct xml_writer *xml, const char *name, uint64_t number);
void xml_put_time(struct xml_writer *xml, const char *name, int64_t seconds);
void xml_put_etag(struct xml_writer *xml, const char *etag); /* it adds the quotes */
void xml_put_user(struct xml_writer *xml, const char *name, uint32_t uid);
