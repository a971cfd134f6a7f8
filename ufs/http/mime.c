#include "ufs/http/mime.h"

#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"

static const char unknown_type[] = "application/octet-stream";

static struct mime_extension {
    char *name;
    const char *type;
    size_t position; /* in the table */
} * extensions;
static size_t extension_count;

/* A line is a type and then its extensions. */
static void take_line(char *line)
{
    static const char space[] = " \t\r\n";
    char *rest, *kept_type = NULL;
    line[strcspn(line, "#")] = '\0';
    const char *type = strtok_r(line, space, &rest);
    for (const char *name; type && (name = strtok_r(NULL, space, &rest));) {
        kept_type = kept_type ?: xstrdup(type);
        struct mime_extension extension = { xstrdup(name), kept_type, extension_count };
        APPEND(extensions, extension_count) = extension;
    }
}

static int by_name_latest_first(const void *left, const void *right)
{
    const struct mime_extension *a = left, *b = right;
    return strcasecmp(a->name, b->name)
               ?: (a->position < b->position) - (a->position > b->position);
}

static int compare_with_name(const void *name, const void *extension)
{
    return strcasecmp(name, ((const struct mime_extension *)extension)->name);
}

void mime_load(const char *path)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, table) > 0;)
        take_line(line);
    free(line);
    fclose(table);
    if (extensions)
        qsort(extensions, extension_count, sizeof *extensions, by_name_latest_first);
}

/* The last line that names an extension wins, as in Python's mimetypes and so in the clouds' own
 * commands. A dot at the start of a name begins no extension. */
const char *mime_type_of(const char *key)
{
    const char *slash = strrchr(key, '/'), *name = slash ? slash + 1 : key;
    const char *dot = strrchr(name, '.');
    if (!dot || dot == name || !extensions)
        return unknown_type;
    const struct mime_extension *found =
        bsearch(dot + 1, extensions, extension_count, sizeof *extensions, compare_with_name);
    while (found && found > extensions && compare_with_name(dot + 1, found - 1) == 0)
        found--;
    return found ? found->type : unknown_type;
}

const char *mime_type_for(const char *key, const char *origin, const char *type, bool is_ours)
{
    const char *by_name = mime_type_of(key);
    if (!type)
        return by_name;
    bool was_by_name = is_ours && strcmp(type, mime_type_of(origin)) == 0;
    return was_by_name && by_name != unknown_type ? by_name : type;
}
