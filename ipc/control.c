#include "ipc/control.h"

#include <stdio.h>

#include "base/alloc.h"

#define MARK "\xef\xbf\xbd" /* U+FFFD */

enum { MARK_LENGTH = sizeof MARK - 1, ESCAPE_LENGTH = MARK_LENGTH + 2 };

/* The length of the UTF-8 character at s, or 0 if there is none or it is the mark. */
static size_t plain_length(const unsigned char *s)
{
    uint32_t code;
    size_t length = text_decode(s, &code);
    return code == 0xfffd ? 0 : length;
}

char *control_encode(const char *bytes)
{
    size_t capacity = strlen(bytes) * ESCAPE_LENGTH + 1;
    struct text text = text_over(xmalloc(capacity), capacity);
    for (const unsigned char *s = (const unsigned char *)bytes; *s;) {
        size_t length = plain_length(s);
        if (length) {
            text_add_bytes(&text, (const char *)s, length);
            s += length;
        } else {
            char escape[ESCAPE_LENGTH + 1];
            snprintf(escape, sizeof escape, MARK "%02x", *s++);
            text_add(&text, escape);
        }
    }
    return text.data;
}

char *control_decode(const char *text)
{
    char *bytes = xmalloc(strlen(text) + 1), *end = bytes;
    while (*text) {
        const char *digits = text_after(text, MARK);
        if (!digits) {
            *end++ = *text++;
        } else if (strspn(digits, "0123456789abcdef") >= 2 && digits[0] >= '8') {
            *end++ = (char)strtoul((char[]){ digits[0], digits[1], '\0' }, NULL, 16);
            text += ESCAPE_LENGTH;
        } else {
            free(bytes);
            return NULL;
        }
    }
    *end = '\0';
    return bytes;
}
