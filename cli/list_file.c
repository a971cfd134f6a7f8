#include "cli/list_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

#define LIST_PART_SIZE (128 * KiB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The length of the invisible character that the text starts with, or that it ends with; or 0.
 * Lists that were joined with `cat` have byte order marks in the middle. */
static size_t blank_length(const char *start, const char *end, bool at_end)
{
    static const char *const blanks[] = { " ", "\t", "\r", "\u00a0", "\u200b", BYTE_ORDER_MARK };
    for (size_t i = 0; i < ARRAY_LEN(blanks); i++) {
        size_t length = strlen(blanks[i]);
        if (length <= (size_t)(end - start) &&
            memcmp(at_end ? end - length : start, blanks[i], length) == 0)
            return length;
    }
    return 0;
}

static char *trim(char *start, char *end)
{
    for (size_t length; (length = blank_length(start, end, false));)
        start += length;
    char *whole_end = end;
    for (size_t length; (length = blank_length(start, end, true));)
        end -= length;
    /* In a line of fields, a last tab starts a field that is empty. */
    char *tab = memchr(start, '\t', (size_t)(end - start))
                    ? memchr(end, '\t', (size_t)(whole_end - end))
                    : NULL;
    end = tab ? tab + 1 : end;
    *end = '\0';
    return start;
}

/* Visits the lines that end within `data`, and returns where the rest begins; NULL to stop. */
static char *visit_lines(char *data, const char *limit, char separator, line_visitor *visit,
                         void *context)
{
    for (char *end; (end = memchr(data, separator, (size_t)(limit - data))); data = end + 1) {
        *end = '\0';
        const char *line = separator ? trim(data, end) : data;
        if (*line && !visit(context, line))
            return NULL;
    }
    return data;
}

static char separator_of(const char *start, size_t size)
{
    if (memchr(start, '\0', size))
        return '\0';
    return !memchr(start, '\n', size) && memchr(start, '\r', size) ? '\r' : '\n';
}

static bool visit_list(FILE *list, const char *file, line_visitor *visit, void *context)
{
    static char data[LIST_PART_SIZE + 1];
    size_t size = fread(data, 1, LIST_PART_SIZE, list);
    data[size] = '\0';
    if (text_after(data, "\xff\xfe") || text_after(data, "\xfe\xff")) {
        log_error("the list %s is in UTF-16; save it as UTF-8", file);
        return false;
    }
    char separator = separator_of(data, size);
    char *rest = data + (text_after(data, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
    for (; !ferror(list); rest = data) {
        if (feof(list))
            data[size++] = separator;
        rest = visit_lines(rest, data + size, separator, visit, context);
        if (!rest || feof(list))
            return rest != NULL;
        size -= (size_t)(rest - data);
        memmove(data, rest, size);
        size += fread(data + size, 1, LIST_PART_SIZE - size, list);
        if (rest == data || (separator && memchr(data, '\0', size))) {
            log_error("the list %s has a line that is no path; give one path a line", file);
            return false;
        }
    }
    return false;
}

bool list_file_each_line(const char *file, line_visitor *visit, void *context)
{
    /* /dev/stdin would not do: it cannot reopen a socket, or another user's pipe. */
    FILE *list = strcmp(file, "-") == 0 ? stdin : fopen(file, "re");
    bool ok = list && visit_list(list, file, visit, context);
    if (!list || ferror(list))
        log_error("cannot read the list %s: %s; check the path", file, strerror(errno));
    if (list && list != stdin)
        fclose(list);
    return ok;
}
