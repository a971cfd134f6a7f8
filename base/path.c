#include "base/path.h"

#include <limits.h>
#include <string.h>

static bool is_dots(const char *name, size_t length)
{
    return name[0] == '.' && (length == 1 || (length == 2 && name[1] == '.'));
}

bool path_name_is_valid(const char *name, size_t length)
{
    return length > 0 && length <= NAME_MAX && !is_dots(name, length) &&
           !memchr(name, '/', length) && !memchr(name, '\0', length);
}

bool path_is_key(const char *path, size_t length)
{
    if (length >= PATH_MAX)
        return false;
    for (const char *end = path + length; path < end;) {
        const char *slash = memchr(path, '/', (size_t)(end - path));
        size_t part = (size_t)((slash ? slash : end) - path);
        if (part == 0 || part > NAME_MAX || is_dots(path, part) || slash == end - 1)
            return false;
        path += part + 1;
    }
    return true;
}

void path_clean(char *path)
{
    size_t kept = 0;
    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t length = strcspn(part, "/");
        if (!is_dots(part, length)) {
            path[kept++] = '/';
            memmove(path + kept, part, length);
            kept += length;
        } else if (length == 2) {
            kept = path_parent_length(path, kept);
        }
        part += length;
    }
    path[kept ? kept : 1] = '\0';
}

const char *path_below(const char *path, const char *top)
{
    size_t length = strlen(top);
    if (strncmp(path, top, length) != 0)
        return NULL;
    if (length == 0 || top[length - 1] == '/' || path[length] == '\0')
        return path + length;
    return path[length] == '/' ? path + length + 1 : NULL;
}

size_t path_parent_length(const char *key, size_t length)
{
    const char *slash = memrchr(key, '/', length);
    return slash ? (size_t)(slash - key) : 0;
}

size_t path_common_length(const char *a, const char *b)
{
    size_t i = 0;
    while (a[i] && a[i] == b[i])
        i++;
    bool whole_parts = (a[i] == '\0' || a[i] == '/') && (b[i] == '\0' || b[i] == '/');
    return whole_parts ? i : path_parent_length(a, i);
}
