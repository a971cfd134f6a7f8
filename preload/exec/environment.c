#include "preload/exec/environment.h"

#include "ipc/counters.h"
#include "ipc/layout.h"

#define PRELOAD "LD_PRELOAD"
#define LIBRARIES "LD_LIBRARY_PATH"
#define SEPARATORS ": "

size_t count_strings(char *const strings[])
{
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

/* The entry of a preload list that has this library's file name. */
static const char *own_entry(const char *list, size_t *length)
{
    const char *name = strrchr(process.library_path, '/');
    for (; name && list && *(list += strspn(list, SEPARATORS)); list += *length) {
        *length = strcspn(list, SEPARATORS);
        const char *slash = memrchr(list, '/', *length), *last = slash ? slash + 1 : list;
        if ((size_t)(list + *length - last) == strlen(name + 1) && text_after(last, name + 1))
            return list;
    }
    return NULL;
}

bool environment_is_complete(char *const variables[])
{
    size_t length;
    return own_entry(variable_in(variables, PRELOAD), &length) &&
           (process.run_dir_is_default || variable_in(variables, RUN_DIR_VARIABLE));
}

static bool is_relative(const char *path)
{
    return path && *path && *path != '/';
}

bool environment_is_relative(char *const variables[])
{
    size_t length;
    return (process.run_dir_was_relative &&
            is_relative(variable_in(variables, RUN_DIR_VARIABLE))) ||
           (process.trace_was_relative && is_relative(variable_in(variables, TRACE_VARIABLE))) ||
           (is_relative(process.loaded_as) &&
            is_relative(own_entry(variable_in(variables, PRELOAD), &length)));
}

static size_t length_or_0(const char *string)
{
    return string ? strlen(string) : 0;
}

size_t environment_text_size(char *const variables[], const char *libraries)
{
    enum { NAMES_AND_JOB = 128 };
    return NAMES_AND_JOB + strlen(process.library_path) + strlen(process.run_dir) +
           strlen(process.trace_path) + length_or_0(variable_in(variables, PRELOAD)) +
           (*libraries ? strlen(libraries) + length_or_0(variable_in(variables, LIBRARIES)) : 0);
}

/* Adds or replaces a variable. The caller then adds its value to `text`. */
static void begin_variable(char *variables[], const char *name, struct text *text)
{
    const char *old = variable_in(variables, name);
    while (*variables && (!old || *variables != old - strlen(name) - 1))
        variables++;
    if (!*variables)
        variables[1] = NULL;
    if (text->length)
        text_add_bytes(text, "", 1);
    *variables = text->data + text->length;
    text_add(text, name);
    text_add(text, "=");
}

static void rewrite_preload(char *variables[], bool restore, struct text *text)
{
    size_t length = 0;
    const char *list = variable_in(variables, PRELOAD), *own = own_entry(list, &length);
    if (!process.loaded_as || (own ? *own == '/' : !restore))
        return;
    begin_variable(variables, PRELOAD, text);
    if (own)
        text_add_bytes(text, list, (size_t)(own - list));
    text_add(text, process.library_path);
    text_add(text, !own && list && *list ? ":" : "");
    text_add(text, own ? own + length : list ? list : "");
}

void environment_drop_code_dirs(void)
{
    static const char marker[] = "/" CODE_DIR_PREFIX;
    char *list = (char *)variable_in(environ, LIBRARIES);
    if (!list)
        return;
    size_t dropped = 0, length;
    while (memmem(list + dropped, length = strcspn(list + dropped, ":"), marker, strlen(marker)))
        dropped += length + (list[dropped + length] == ':');
    if (dropped)
        memmove(list, list + dropped, strlen(list + dropped) + 1);
}

void environment_rewrite(char *const variables[], bool restore, const char *libraries, char *out[],
                         struct text *text)
{
    size_t count = count_strings(variables);
    for (size_t i = 0; i < count; i++)
        out[i] = variables[i];
    out[count] = NULL;

    rewrite_preload(out, restore, text);
    const char *run_dir = variable_in(out, RUN_DIR_VARIABLE);
    if (run_dir ? process.run_dir_was_relative && is_relative(run_dir)
                : restore && !process.run_dir_is_default) {
        begin_variable(out, RUN_DIR_VARIABLE, text);
        text_add(text, process.run_dir);
    }
    if (process.trace_was_relative && is_relative(variable_in(out, TRACE_VARIABLE))) {
        begin_variable(out, TRACE_VARIABLE, text);
        text_add(text, process.trace_path);
    }
    if (restore && process.job && !variable_in(out, JOB_VARIABLE)) {
        begin_variable(out, JOB_VARIABLE, text);
        text_add_hex(text, process.job);
    }
    if (*libraries) {
        const char *old = variable_in(out, LIBRARIES);
        begin_variable(out, LIBRARIES, text);
        text_add(text, libraries);
        text_add(text, old && *old ? ":" : "");
        text_add(text, old ? old : "");
    }
}
